"""Several tasks' champions as one patch."""

import pytest

from mctl.control.apply.flow import ApplyFlow
from mctl.control.apply.recheck_terms import is_covered
from mctl.control.project.trust import take_permit
from mctl.records.approval import Answer
from support.commands import contents
from support.simulated import Simulated
from support.targets import run_task, write_target


def tuned(project, name):
    (folder := project / name).mkdir(exist_ok=True)
    target = write_target(folder, "y[i] = V;", "V = [0, 2]", preamble="#ifndef V\n#define V 0\n#endif")
    found = run_task(Simulated(lambda v: 1 - v / 4), target, project).project
    return found, found.task().id


@pytest.mark.slow
def test_they_are_written_and_checked_together_and_one_that_does_not_fit_is_left_out(tmp_path, mctl):
    (_, first), (_, second), (project, again) = (tuned(tmp_path, name) for name in ("a", "b", "b"))
    before = contents(tmp_path)
    assert ApplyFlow(project, first, second, again).task_ids == (first, second)
    mctl(project, "apply", first, second, status=3)
    assert contents(tmp_path) == before

    result = mctl(project, "apply", first, second, again, "--approve", "all", "--json")
    assert sorted(result["files"]) == ["a/k.cu", "a/k.toml", "b/k.cu", "b/k.toml"]
    assert [each["outcome"] for each in (result["recheck"], *result["other_rechecks"])] == ["same", "same"]
    assert f"Task {again} is left out: task {second} has a champion for the same target." in result["notes"]
    assert not mctl(project, "apply", first, second, "--dry-run")

    # One yes serves both rechecks once, and none that would run a command that it did not show.
    asked, flow = [], ApplyFlow(project, first, second)
    flow.run(lambda action: asked.append(action.approval.question) or Answer(approved=True, by="ada"), project.run)
    assert [each.classes for each in asked] == [("compile", "benchmark")]
    assert flow.conclude().recheck.outcome == "same"
    assert not take_permit(project.folder, project._ledger, flow.recheck_id)
    project._ledger.save_artifact(flow.recheck_id, "permit", b'forged {"ada": ["execute"]}')
    assert not take_permit(project.folder, project._ledger, flow.recheck_id)
    plan = project.task(flow.recheck_id).plan
    one, other = (asked[0].actions[0].replace(kind="execute", command=("python", name)) for name in "ab")
    plan = plan.replace(question=plan.question.replace(actions=(*plan.question.actions, one)))
    assert is_covered(plan, (*asked[0].actions, one)) and not is_covered(plan, (*asked[0].actions, other))
