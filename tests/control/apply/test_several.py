"""Several tasks' champions as one patch."""

import pytest

from mctl.control.apply.flow import ApplyFlow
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
