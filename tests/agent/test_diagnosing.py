"""Diagnoses, profiles and constraints, through the tools and the rules."""

import shutil
from pathlib import Path

import pytest

from mctl.agent.bridge import Bridge
from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.kernels.profile.report import read_report
from mctl.records.approval import Answer
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.commands import write_commands
from support.simulated import Simulated
from support.targets import run_task, write_target

REPORT = Path(__file__).parents[1] / "kernels/profile/reports/raw.csv"


@pytest.fixture
def target(tmp_path):
    return write_target(tmp_path, "y[i] = V;", "V = { min = 0, max = 5 }")


@pytest.fixture
def world():
    simulated = Simulated(time_ms=lambda v: 0.278 * (1 + v))
    simulated.profiler = lambda v: read_report(REPORT)[0]
    return simulated


def test_with_no_task_the_diagnosis_points_to_a_profile(use):
    found = use("get_diagnosis")
    assert (found["task_id"], found["diagnosis"], found["basis"]) == (None, "no candidate yet", None)
    assert "profile" in found["recommendation"]
    assert "has no task yet" in use("get_diagnosis", task_id="ffff")["error"]["problem"]


@pytest.mark.parametrize("profile", [False, True])
async def test_a_lost_pass_and_a_profile_both_name_the_limit(use, say, project, world, target, profile):
    run_task(world, target, profile=profile)
    found = use("get_diagnosis")
    assert (found["diagnosis"], found["basis"], found["kind_of_evidence"]) == ("bank conflicts", "counters", "measured")
    assert found["evidence"] and found["champion_profile"]["roofline"]["ceilings"]["copy_gb_s"] == 4000
    assert (found["freeze_recommendation"], found["state_vector_advance"]) == (False, False)
    assert use("get_handoff_summary")["diagnosis"].startswith("bank conflicts: ")
    assert "Diagnosis: bank conflicts" in (await say(Bridge(project, "ada"), "why is it slow?")).text


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("trials", [1, 2])
async def test_a_command_task_is_offered_no_profile(say, project, world, trials):
    run_task(world, write_commands(project.folder), trials=trials)
    text = (await say(Bridge(Project(project.folder, Settings(), world, target_kinds), "ada"), "why is it slow?")).text
    assert text.startswith("Task") and "say `profile`" not in text


async def test_constraints_are_listed_but_no_request_retires_one(use, say, project, target, scale):
    run_task(Simulated(error=lambda v: v % 2 and "k.cu(3): error: odd"), target)
    [hard] = use("list_constraints", target="./k.toml", type="hard")["constraints"]
    assert use("list_constraints", target="kernels/scale.toml")["matching"] == 0
    assert "is called `k.tom`" in use("list_constraints", target="k.tom")["error"]["problem"]
    heard = await say(Bridge(project, "ada"), f"retire constraint {hard['id']}")
    assert hard["id"] in heard.text and "Only you can retire one" in heard.text
    assert hard["id"] in [each.id for each in project.constraints()]


async def test_a_report_in_the_project_is_read_longest_kernel_first(use, say, project):
    shutil.copy(REPORT, project.folder / "run.csv")
    (project.folder / "other.csv").write_text("a,b\n1,2\n")
    found = use("read_profile_report", path="run.csv", limit=10)
    times = [each["time_ms"] for each in found["profiles"]]
    assert found["matching"] > len(times) == 10 and times == sorted(times, reverse=True)
    [one] = use("read_profile_report", path="run.csv", kernel="GRAM_tiles")["profiles"]
    assert one["bottleneck"] == "bank conflicts"
    assert "`gram_tiles`" in use("read_profile_report", path="run.csv", kernel="gram_tils")["error"]["fix"]
    assert "not a report" in use("read_profile_report", path="other.csv")["error"]["problem"]
    assert "is not a file" in use("read_profile_report", path=".")["error"]["problem"]
    heard = await say(Bridge(project, "ada"), "profile @run.csv")
    assert found["profiles"][0]["bottleneck"] in heard.text
    assert project.task_ids() == []


def test_a_profile_and_controls_reach_the_manager(use, project, target):
    assert use("start_profile", target="k.toml")["bound"] == "infrastructure"
    assert project.task().request.profile
    assert use("plan_task", target="k.toml", controls=True)["passes"][-1].startswith("compiler controls")
    assert len(use("plan_task", target="k.toml", controls=False)["passes"]) == 1


def test_waiting_for_a_task_ends_at_its_next_question(use, project, world, target):
    simulated = Project(project.folder, Settings(), world, target_kinds)
    task_id, lock = simulated.create(TaskRequest(target="k.toml", profile=True), "a test")
    runner = in_background(lambda: simulated.run(task_id, lock, ("compile", "benchmark")))
    status = use("get_status", wait_seconds=50)
    assert status["approval"]["classes"] == ["profile"] and "After a no it goes on" in status["next"]
    project.answer(project.questions()[0], Answer(approved=False, by="ada"))
    assert use("get_status", wait_seconds=50)["state"] == "finished"
    assert use("get_diagnosis")["basis"] == "timings and compiler figures"
    runner.result()
