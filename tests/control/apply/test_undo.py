"""Which result `apply` and the tools mean, and taking a patch back."""

import json

import pytest

from mctl.agent.tools.context import Call, ToolContext
from mctl.agent.tools.table import call_tool
from mctl.control.apply.undo import Undo
from mctl.control.project.applied import AppliedPatch
from mctl.control.project.journal import Entry
from mctl.records.approval import Answer
from mctl.records.base import now
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.rewrite import Submission
from support.simulated import Simulated
from support.targets import run_task, write_target

BEFORE = "#define TILE 16\nint a;\nvoid f() {\n  for (;;) g();\n}\n"
AFTER = "#define TILE 64\nint a;\nvoid f() {\n#pragma unroll 4\n  for (;;) g();\n}\n"


def won(folder):
    (folder / "Makefile").write_text("k.o: k.cu\n\tnvcc -DV=0 -c k.cu\n")
    target = write_target(folder, "y[i] = V;", "V = [0, 1, 2]", top='flags = ["-DV=0"]')
    return run_task(Simulated(lambda v: 1 - v / 4), target).project


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def use(project, tool):
    return json.loads(call_tool(ToolContext(project, False), f"mission_control_{tool}", "{}", Call("a test")).as_json())


@pytest.mark.parametrize(
    ("text", "is_in_place", "undone"),
    [
        (AFTER, True, BEFORE),
        ("// mine\n" + AFTER + "int b;\n", True, "// mine\n" + BEFORE + "int b;\n"),
        (AFTER.replace("int a", "long a"), True, BEFORE.replace("int a", "long a")),
        (AFTER.replace("64", "64  // mine"), True, BEFORE.replace("16", "16  // mine")),
        (AFTER.replace("g()", "h()"), True, BEFORE.replace("g()", "h()")),
        (AFTER.replace("64", "16"), False, BEFORE),
        (BEFORE, False, BEFORE),
        (BEFORE + "#pragma unroll 4\n", False, BEFORE + "#pragma unroll 4\n"),
        (AFTER.replace("64", "128"), False, None),
        (AFTER.replace("unroll 4", "unroll 8"), False, None),
        ("", False, None),
    ],
)
def test_edits_since_the_patch_stay_or_stop_the_undo(tmp_path, text, is_in_place, undone):
    entry = Entry(name=b"k.cu", before=BEFORE.encode(), after=AFTER.encode())
    patch = AppliedPatch(task_ids=("0a1b2c3d",), at=now(), entries=(entry,))
    (tmp_path / "k.cu").write_text(text)
    assert patch.is_in_place(tmp_path) == is_in_place
    if undone is None:
        with pytest.raises(InputError, match=r"k\.cu has been edited"):
            patch.steps_back(tmp_path)
    else:
        assert [step.after.decode() for step in patch.steps_back(tmp_path)] == ([] if undone == text else [undone])


def test_a_file_that_the_patch_created_goes_only_if_it_is_unedited(tmp_path):
    patch = AppliedPatch(task_ids=("0a1b2c3d",), at=now(), entries=(Entry(name=b"new.h", before=None, after=b"a\n"),))
    (tmp_path / "new.h").write_text("a\n")
    assert [step.after for step in patch.steps_back(tmp_path)] == [None]
    (tmp_path / "new.h").write_text("a\nb\n")
    with pytest.raises(InputError):
        patch.steps_back(tmp_path)


def test_undo_asks_first_and_applied_follows_the_files(tmp_path, mctl):
    project = won(tmp_path)
    before, makefile = contents(tmp_path), tmp_path / "Makefile"
    mctl(project, "undo", "--approve", "write", status=2)
    mctl(project, "apply", "--approve", "all")
    patched = contents(tmp_path)
    assert use(project, "get_handoff_summary").items() >= {("verdict", "improved"), ("applied", True)}
    mctl(project, "undo", status=3)
    assert contents(tmp_path) == patched

    def edit_and_approve(approval):
        makefile.write_text(makefile.read_text() + "# mine\n")
        project.answer(approval, Answer(approved=True, by="ada"))

    with pytest.raises(InputError, match="changed after the question"):
        project.ask(Undo(project, None), edit_and_approve)
    assert set(mctl(project, "undo", "--approve", "write", "--json")["files"]) == {"Makefile", "k.toml"}
    assert makefile.read_text() == "k.o: k.cu\n\tnvcc -DV=0 -c k.cu\n# mine\n"
    makefile.write_text(makefile.read_text().removesuffix("# mine\n"))
    assert contents(tmp_path) == before
    assert not use(project, "get_handoff_summary")["applied"]
    mctl(project, "undo", "--approve", "write", status=2)
    mctl(project, "apply", "--approve", "all")
    makefile.write_text(makefile.read_text().replace("V=2", "V=0"))
    assert not use(project, "get_handoff_summary")["applied"]


def test_a_denied_task_hides_no_winner_and_a_losing_rewrite_changes_no_verdict(tmp_path, mctl):
    project = won(tmp_path)
    winner = project.task().id
    code = "__global__ void k(const float* x, float* y, int n) { y[0] = 0; }\n"
    slower = Submission(name="slower", text=f"/* mctl\n[params]\nV = [0]\n*/\n{code}", by="ada")
    project.run(*project.submit(winner, slower), ["compile", "benchmark", "execute", "profile"])
    assert [each.promoted for each in project.passes()] == [True, False]
    assert {use(project, tool)["verdict"] for tool in ("get_status", "get_handoff_summary")} == {"improved"}
    project.settings.policy["compile"] = "deny"
    project.run(*project.create(TaskRequest(target="k.toml"), "ada"))
    del project.settings.policy["compile"]
    assert use(project, "get_status")["state"] == "denied"
    for tool in ("get_handoff_summary", "get_trials", "get_diagnosis", "get_rewrite_brief"):
        assert use(project, tool)["task_id"] == winner
    assert "-DV=2" in mctl(project, "apply", "--dry-run")


def test_a_comparison_of_the_baseline_with_itself_has_nothing_to_apply_or_settle(tmp_path, mctl):
    target = write_target(tmp_path, "y[i] = V;", "V = [0, 1]")
    project = run_task(Simulated(noise=0.2), target, compare={}).project
    assert project.handoff().verdict == "inconclusive"
    mctl(project, "apply", status=2)
    assert "compared the baseline with itself" in mctl.errors
    assert "mctl compare" not in mctl.errors
