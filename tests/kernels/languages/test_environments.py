"""Which Python compiles a tile language."""

import sys
from contextlib import closing

import pytest

from mctl.kernels.builder import Builder
from mctl.kernels.compile.cache import cache_key
from mctl.kernels.languages.tiles.environments import find_package
from mctl.kernels.languages.triton.toolchain import identify
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.rewrite import read_rewritten
from mctl.kernels.load.target import read_target
from mctl.kernels.user_config import config_file
from mctl.records.errors import InfrastructureError
from support.environments import environment, site_of


@pytest.fixture(autouse=True)
def nothing_named(monkeypatch):
    monkeypatch.delenv("MCTL_PYTHON", raising=False)


def test_each_way_of_naming_a_python_overrules_the_one_before(small, tmp_path, monkeypatch):
    path = small()

    def made(name):
        return str(environment(tmp_path / name, triton="3.9.0"))

    environment(tmp_path / ".venv", numpy="2.0")  # One without the language does not count.
    assert read_target(path).python == ""
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    assert made("conda") == read_target(path).python
    assert made("venv") == read_target(path).python
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert made("active") == read_target(path).python
    config_file().parent.mkdir()
    config_file().write_text(f'compiler.python = "{tmp_path}/users"')
    assert made("users") == read_target(path).python
    (tmp_path / "pyproject.toml").write_text('[tool.mctl.compiler]\npython = "projects/bin/python"')
    assert made("projects") == read_target(path).python
    monkeypatch.setenv("MCTL_PYTHON", sys.executable)
    assert read_target(path).python == ""
    path.write_text(f'python = "targets"\n{path.read_text()}')
    stated, target = made("targets"), read_target(path)
    assert stated == target.python
    own = {key: target.tables[key] for key in ("kernel", "params", "launch")}
    assert read_rewritten(target, tmp_path / "k.py", own).python == target.python


def test_a_package_is_found_through_a_path_file_and_under_torchs_name_for_it(tmp_path):
    base, python = environment(tmp_path / "base", triton="3.9.0+git1"), environment(tmp_path / "own")
    (info,) = site_of(base).glob("*.dist-info")
    info.rename(info.with_name(f"pytorch_{info.name}"))
    assert find_package("triton", str(python)) is None
    (site_of(python) / "more.pth").write_text(f"import os\n{site_of(base)}\n")
    assert find_package("triton", str(python)) == (site_of(base) / "triton", "3.9.0+git1")


def test_a_cubin_is_cached_for_one_release_and_one_default_of_fusion(small, tmp_path, monkeypatch):
    target = read_target(small())
    job = target.job(target.baseline, target.snapshot(tmp_path / "copy"), "sm_90")
    releases = ("3.6.0", "3.9.0", "3.9.0+git1", "3.9.0")
    pythons = [str(environment(tmp_path / str(at), triton=each)) for at, each in enumerate(releases)]
    keys = [cache_key(job, identify(each)) for each in pythons]
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    assert len({*keys, cache_key(job, identify(pythons[1]))}) == 4 and keys[1] == keys[3]


@pytest.mark.parametrize(
    ("packages", "problem", "command"),
    [
        ({}, "Triton is not installed for {python}", "uv pip install --python {python} 'triton>=3.5'"),
        ({"triton": "3.2.0", "pip": "25"}, "has Triton 3.2.0", "{python} -m pip install 'triton>=3.5'"),
        ({"triton": "3.2.0", "torch": "2.6", "pip": "25"}, "needs 3.5", "{python} -m pip install --upgrade torch"),
    ],
)
def test_a_python_that_cannot_compile_is_told_its_one_command(tmp_path, packages, problem, command):
    python = environment(tmp_path / "env", **packages)
    with pytest.raises(InfrastructureError) as raised:
        identify(str(python))
    assert problem.format(python=python) in raised.value.problem
    assert f"`{command.format(python=python)}`" in raised.value.fix


def test_a_python_that_imports_another_triton_than_the_cache_names_builds_nothing(small, tmp_path, bare_pool):
    python, other = environment(tmp_path / ".venv", triton="3.9.0"), environment(tmp_path / "other", triton="3.6.0")
    (site_of(python) / "first.pth").write_text(f"import sys; sys.path.insert(0, {str(site_of(other))!r})\n")

    class Lent:
        compile, close = bare_pool.compile, lambda _: None

    with closing(Builder(read_target(small()), nominal_limits("sm_90"), Lent(), 60)) as made:  # noqa: SIM117
        with pytest.raises(InfrastructureError, match=f"imports it from {site_of(other)}"):
            made.compile(made.target.baseline)
