"""The command on machines that are in the way: a full disk, an ASCII locale, and what `doctor` says of a set-up."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mctl.cli.app import command_line
from mctl.cli.doctor import parts_of
from mctl.cli.machine import examples
from mctl.records.errors import InputError
from mctl.system import filesystems
from support.environments import environment


def test_a_copy_on_a_full_disk_says_so_and_leaves_nothing(tmp_path, monkeypatch):
    def fails(_, target):
        target.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", fails)
        with pytest.raises(InputError, match="No space left on device"):
            examples("gemm", folder=tmp_path)
    assert not list(tmp_path.iterdir())
    examples("gemm", folder=tmp_path)
    with pytest.raises(InputError, match="File exists"):
        examples("gemm", folder=tmp_path)
    assert (tmp_path / "gemm/gemm.toml").stat().st_size


@pytest.mark.versions
def test_every_commands_options_can_be_built_and_shown(capsys):
    assert command_line([])(["--help"], standalone_mode=False) == 0
    assert "doctor" in capsys.readouterr().out


def test_what_the_locale_cannot_show_is_escaped(mctl, tmp_path, monkeypatch):
    (tmp_path / "r.csv").write_text("K,time_ms\nbase,9\nZoë,1\n", encoding="utf-8")
    for name, value in (("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0")):
        monkeypatch.setenv(name, value)
    assert r"Zo\xeb" in mctl("plan", "r.csv")


@pytest.mark.parametrize(
    ("release", "works", "said"),
    [
        ("3.7.1", True, "3.7.1, tested"),
        ("4.0.0", True, "4.0.0, newer than"),
        ("3.1.0", False, "install --upgrade torch`"),
    ],
)
def test_doctor_describes_the_projects_own_triton_and_disk(project, tmp_path, monkeypatch, release, works, said):
    monkeypatch.delenv("MCTL_PYTHON", raising=False)
    python = environment(tmp_path / ".venv", triton=release, torch="2", pip="25")
    (tmp_path / "mounts").write_text(f"2 1 0:9 / {tmp_path} rw - nfs4 server:/home rw\n")
    monkeypatch.setattr(filesystems, "_MOUNTS", tmp_path / "mounts")
    parts = {each.name: each for each in parts_of(project)}
    triton = parts["Triton"]
    assert (triton.works, bool(triton.fix)) == (works, not works)
    assert said in triton.detail + triton.fix and str(python) in triton.detail
    assert f"on nfs4, so the ledger is opened in {os.environ['XDG_STATE_HOME']}" in parts["Ledger"].detail


def test_a_broken_environment_that_has_triton_is_an_error_which_its_command_mends(project, tmp_path, monkeypatch):
    monkeypatch.delenv("MCTL_PYTHON", raising=False)
    for python in (environment(tmp_path / ".venv", numpy="2.0"), environment(tmp_path / "venv", triton="3.7.1")):
        python.unlink()
        python.symlink_to(tmp_path / "gone" / "python3")
    triton = next(each for each in parts_of(project) if each.name == "Triton")
    assert not triton.works
    assert f"{tmp_path}/venv is broken: {python} links to {tmp_path}/gone/python3, which is gone" in triton.detail
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    subprocess.run(f"{triton.fix.split('`')[1]} --without-pip", shell=True, check=True)
    assert next(each for each in parts_of(project) if each.name == "Triton").detail == f"3.7.1, tested ({python})"
