"""`mctl init`: what it asks, what it writes, and what it says."""

import os
import pty
import re
import tomllib
from pathlib import Path

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.init import TargetDrafter
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.approval import Answer
from mctl.records.errors import InputError, NotApprovedError

SOURCE = """\
__global__ void twice(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "noyau é").mkdir()
    (path := tmp_path / "noyau é" / "my kernel.cu").write_text(SOURCE)
    return path


def test_the_manuals_source_gives_the_manuals_draft_and_then_a_plan(mctl, tmp_path):
    page = (Path(__file__).parents[2] / "docs/init.md").read_text()
    code, text = re.findall(r"```(?:cuda|toml)\n(.*?)```", page, re.DOTALL)
    (tmp_path / "axpy.cu").write_text(code)
    draft, path = mctl("init", "axpy.cu", "--approve", "compile", "--json"), tmp_path / "axpy.toml"
    assert (draft["check"], draft["blanks"], draft["written"]) == ("passed", ["shapes.n"], True)
    assert (draft["path"], draft["text"], path.read_text()) == (str(path), text, text)
    mctl("plan", path, status=2)
    assert "shapes[0].n" in mctl.errors
    path.write_text(text.replace('n = "?"', "n = 4096"))
    assert mctl("plan", path, "--json")["valid"] == 43


def test_without_an_approval_the_draft_is_unchecked_and_says_so(mctl, source, tmp_path):
    text = mctl("init", source, "--print")
    assert tomllib.loads(text)["source"] == "noyau é/my kernel.cu"
    assert "NOT checked" in text
    assert "Unchecked: compile not approved" in mctl.errors
    assert not list(tmp_path.glob("*.toml"))


def test_a_terminal_is_asked_once(mctl, source, project):
    ours, theirs = pty.openpty()
    process = mctl.start("init", source, stdin=theirs)
    shown = ""
    while "Run this?" not in shown:
        shown += (more := os.read(process.stderr.fileno(), 4096).decode(errors="replace"))
        assert more, shown
    os.write(ours, b"y\n")
    errors = process.communicate()[1]
    os.close(ours), os.close(theirs)
    assert (process.returncode, "agree with its cubin" in errors, "Run this?" in errors) == (0, True, False)
    assert [each.what for each in project.decisions()] == ["Approved: compile", "Approved: write"]


def test_a_baseline_that_does_not_compile_still_leaves_its_draft(mctl, source, tmp_path):
    source.write_text(SOURCE.replace("2 * x[i]", "missing(x[i])"))
    draft = mctl("init", source, "--approve", "all", "--json", status=1)
    assert (draft["check"], "missing" in draft["detail"], (tmp_path / "twice.toml").exists()) == ("failed", True, True)


def test_the_cubin_overrules_the_source_on_types(project, source):
    source.write_text(
        "template <bool> struct Pick { using type = double; };\nusing real = Pick<true>::type;\n"
        "__global__ void k(real* y, decltype(sizeof(int)) n) { y[0] = n; }"
    )
    draft = TargetDrafter(project, source, None, None).draft(pytest.fail, ["compile"])
    assert (draft.check, [each["dtype"] for each in tomllib.loads(draft.text)["args"]]) == (
        "passed",
        ["float64", "uint64"],
    )


def test_a_struct_that_was_misread_fails_the_check(project, source):
    hidden = "#ifdef __CUDACC_VER_BUILD__\ndouble a, b, c;\n#endif"  # Only the compiler knows this macro.
    source.write_text(f"struct P {{\n{hidden}\nint n; }};\n__global__ void k(P p) {{}}")
    draft = TargetDrafter(project, source, None, None).draft(pytest.fail, ["compile"])
    assert (draft.check, "expects 32 bytes" in draft.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("taken.toml", "exists"),
        ("link.toml", "exists"),
        ("k.cu", "cannot be a target"),
        ("mctl.toml", "cannot be a target"),
        ("../k.toml", "outside the project"),
        ("absent/k.toml", "not a folder"),
    ],
)
def test_only_a_new_target_file_of_the_project_is_written(project, source, tmp_path, output, message):
    (tmp_path / "taken.toml").write_text("mine")
    (tmp_path / "link.toml").symlink_to("nowhere.toml")
    with pytest.raises(InputError, match=message):
        TargetDrafter(project, source, None, tmp_path / output).create("a test", pytest.fail)


def test_a_file_that_appears_meanwhile_and_a_policy_both_stop_the_write(project, source):
    settings = Settings(policy={"compile": "deny", "write": "deny"})
    denying = Project(project.folder, settings, project.backend, target_kinds)
    drafter = TargetDrafter(denying, source, None, None)
    with pytest.raises(NotApprovedError):
        drafter.create("a test", pytest.fail, ["compile"])
    assert (drafter.draft(pytest.fail, ["compile"]).check, drafter.path.exists()) == ("not_run", False)

    def asked(approval):
        drafter.path.write_text("mine")
        project.answer(approval, Answer(approved=False, by="a test"))

    with pytest.raises(InputError, match="changed after the question"):
        TargetDrafter(project, source, None, None).create("a test", asked)
    assert drafter.path.read_text() == "mine"


@pytest.mark.parametrize("name", ["absent.cu", "noyau é", "notes.txt", "x" * 5000], ids=lambda name: name[:10])
def test_what_is_no_source_is_refused(project, source, tmp_path, name):
    (tmp_path / "notes.txt").write_text(SOURCE)
    with pytest.raises(InputError, match=r"is not (a file|CUDA)"):
        TargetDrafter(project, tmp_path / name, None, None)
