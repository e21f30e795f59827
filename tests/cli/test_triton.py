"""A Triton kernel through the real command. The objective needs no GPU."""

import pytest

from support.environments import environment, site_of
from support.without_triton import hide_triton

pytestmark = pytest.mark.slow

TUNE = ("tune", "k.toml", "--objective", "registers", "--arch", "sm_90", "--json")


@pytest.fixture
def ran(tmp_path):
    """The file that the kernel's Python makes."""
    (tmp_path / "k.py").write_text(
        "import triton\nimport triton.language as tl\n"
        f"ONE = tl.constexpr(open({str(tmp_path / 'ran')!r}, 'a').write('x'))\n"
        "@triton.jit\ndef k(y, BLOCK: tl.constexpr):\n"
        "    i = y + tl.arange(0, BLOCK)\n    tl.store(i, tl.load(i) + ONE)\n"
    )
    (tmp_path / "k.toml").write_text(
        'source = "k.py"\nkernel = "k"\nargs = [{ name = "y", dtype = "float32", shape = [8192], role = "inout" }]\n'
        "params = { BLOCK = [8192, 128] }\nbaseline = { BLOCK = 8192 }\n"
    )
    return tmp_path / "ran"


def test_the_python_runs_only_once_execute_is_approved_and_leaves_nothing_behind(mctl, ran, monkeypatch, tmp_path):
    pytest.importorskip("triton")
    for name in ("TRITON_HOME", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "tritons"))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.delenv("MCTL_PYTHON", raising=False)
    python = environment(tmp_path / ".venv", triton=None)  # The project's own, which has nothing else.
    (site_of(python) / "start.pth").write_text(f"import os; open({str(started := tmp_path / 'started')!r}, 'a')\n")
    assert str(python) in str(mctl("plan", *TUNE[1:])["question"]["actions"])
    mctl(*TUNE, "--approve", "compile", status=3)
    assert not ran.exists() and not started.exists()
    handoff = mctl(*TUNE, "--approve", "compile,execute")
    assert started.exists() and handoff["environment"]["compiler"]["path"] == str(site_of(python) / "triton")
    # A module that writes a file is not cached, so the champion is built once more for export.
    assert (handoff["champion"]["params"], ran.read_text()) == ({"BLOCK": 128}, "xxx")
    assert {path.name for path in tmp_path.iterdir()}.isdisjoint({"tritons", "__pycache__"})


def test_a_missing_triton_is_infrastructure(mctl, ran, monkeypatch, tmp_path_factory):
    monkeypatch.delenv("MCTL_PYTHON", raising=False)
    hide_triton(monkeypatch, tmp_path_factory.mktemp("site"))
    assert "'triton>=3.5'`, or set MCTL_PYTHON" in str(mctl(*TUNE, "--approve", "all", status=4))


def test_compiler_controls_are_refused(mctl, ran):
    mctl(*TUNE[:-1], "--controls", "--approve", "all", status=2)
    assert "do not apply to Triton" in mctl.errors
