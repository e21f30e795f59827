import json
import subprocess
import sys
from contextlib import aclosing

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.events import ToolStarted
from mctl.records.approval import Answer
from mctl.records.task import TaskRequest

pytestmark = pytest.mark.slow


@pytest.fixture
def bridge(project, scale):
    return Bridge(project, "ada")


async def intended(bridge, message):
    """The call that the rules would make. Closing the reply at that point keeps it from being made."""
    async with aclosing(bridge.reply(message)) as events:
        event = await anext(events)
    if isinstance(event, ToolStarted):
        return event.name.removeprefix("mission_control_"), json.loads(event.arguments)
    return None, event.delta


SCALE = "kernels/scale.toml"


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        (
            "tune the rmsnorm example, at most 60 trials and 2 minutes",
            {"target": "rmsnorm", "trials": 60, "minutes": 2},
        ),
        (
            f"minimise spills in {SCALE} for sm_80, 30 seconds",
            {"target": SCALE, "objective": "spill_bytes", "arch": "sm_80", "minutes": 0.5},
        ),
        ("Please optimize GEMM, no more than 1,000 trials.", {"target": "gemm", "trials": 1000}),
        ("tune gemm but don't exceed 1.5 hours", {"target": "gemm", "minutes": 90}),
        ("tune gemm, stop after ten minutes", {"target": "gemm", "minutes": 10}),
        ("tune gemm for half an hour", {"target": "gemm", "minutes": 30}),
        ("tune gemm, 60 trials,2 min", {"target": "gemm", "trials": 60, "minutes": 2}),
        ("make @kernels/scale.cu faster", {"target": SCALE}),
        ("speed up scale with a 90s budget", {"target": SCALE, "minutes": 1.5}),
        ("tune gemm and show me the results", {"target": "gemm"}),
        ("tune gemm with compiler controls", {"target": "gemm", "controls": True}),
        ("try compiler controls on gemm, 300 trials", {"target": "gemm", "controls": True, "trials": 300}),
        ("tune gemm without compiler controls", {"target": "gemm", "controls": False}),
        ("tune spills", {"target": "spills"}),
        ("tune spills for spills", {"target": "spills", "objective": "spill_bytes"}),
        ("tune the spills example, compile-only", {"target": "spills", "objective": "spill_bytes"}),
        ("minimise spills in the spills example", {"target": "spills", "objective": "spill_bytes"}),
        ("reduce register pressure in `gemm`", {"target": "gemm", "objective": "registers"}),
        ("mctl tune gemm --trials 8 --seed 3 --l2 warm", {"target": "gemm", "trials": 8, "seed": 3, "l2": "warm"}),
    ],
)
async def test_a_plain_request_starts_just_what_it_says(bridge, message, arguments):
    assert await intended(bridge, message) == ("start_task", arguments)


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        ("don't tune gemm", "negation"),
        ("do not tune gemm yet", "negation"),
        ("never stop", "negation"),
        ("tune gemm without spills", "negation"),
        ("should I stop?", "question"),
        ("tune it", "Which target?"),
        ("try compiler controls", "Which target?"),
        ("don't try compiler controls on gemm", "negation"),
        ("compare gemm with controls", "searches nothing"),
        ("profile", "Which target?"),
        ("do not profile gemm", "negation"),
        ("profile gemm, 50 trials", "takes no `trials`"),
        ("profile and tune gemm", "one at a time"),
        ("can you profile gemm?", "Nothing has run"),
        ("why is gemm so slow?", "No task has run on `gemm`"),
        ("minimise spills", "Which target?"),
        ("tune gem", "Did you mean `gemm`?"),
        ("tune gemm 50", "`50`"),
        ("tune gemm, -5 trials", "`-5`"),
        ("tune gemm, 1,5 minutes", "`1,5`"),
        ("tune gemm, 10-20 trials", "`10-20`"),
        ("tune gemm for 2 passes", "`2`"),
        ("tune gemm, twenty five trials", "`twenty`"),
        ("tune gemm, at least 60 trials", "`least`"),
        ("tune gemm, 60 trials, 80 trials", "two different values"),
        ("tune gemm and rmsnorm", "one target"),
        ("tune gemm with BM=64", "`BM=64`"),
        ("tune gemm tomorrow", "`tomorrow`"),
        ("tune gemm in 5 minutes time if you must", "`if`"),
        ("what would tuning gemm at 4096 do?", "`4096`"),
        ("stop in 5 minutes", "did nothing"),
        ("resume with 500 trials", "keeps its budget"),
        ("show the results of tuning gemm", "no recent task"),
        ("status, tune gemm, 5 trials", "one at a time"),
        ("replay gemm", "not a recording"),
        ("yes", "never answers an approval"),
        ("go ahead", "Nothing was started"),
        ("tune ../elsewhere.toml", "outside the project"),
        ("what is the weather", "did not understand"),
        ("help", "No model is in use"),
    ],
)
async def test_what_is_unclear_calls_no_tool(bridge, message, reply):
    tool, text = await intended(bridge, message)
    assert tool is None
    assert reply in text


@pytest.mark.parametrize(
    ("message", "tool", "arguments"),
    [
        ("what would tuning gemm do", "plan_task", {"target": "gemm"}),
        ("can you tune gemm", "plan_task", {"target": "gemm"}),
        ("show the gemm sweep", "plan_task", {"target": "gemm"}),
        ("tune gemm?", "plan_task", {"target": "gemm"}),
        ("gemm", "plan_task", {"target": "gemm"}),
        ("plan gemm but do not run it", "plan_task", {"target": "gemm"}),
        ("propose tuning guidance for this CUDA path", "plan_task", {"target": SCALE}),
        ("propose tuning guidance for @kernels/", "plan_task", {"target": SCALE}),
        ("compare gemm with BM=64", "start_comparison", {"target": "gemm", "changes": ["BM=64"]}),
        ("how is it going?", "get_status", {}),
        ("status of task 0a1b", "get_status", {"task_id": "0a1b"}),
        ("show me the handoff", "get_handoff_summary", {}),
        ("profile scale for 2 minutes", "start_profile", {"target": SCALE, "minutes": 2}),
        ("read the profile report out.ncu-rep", "read_profile_report", {"path": "out.ncu-rep"}),
        ("why is it slow", "get_diagnosis", {}),
        ("why is it not faster?", "get_diagnosis", {}),
        ("show the profile", "get_diagnosis", {}),
        ("diagnose task 0a1b", "get_diagnosis", {"task_id": "0a1b"}),
        ("list the constraints for gemm", "list_constraints", {"target": "gemm"}),
        ("stop profiling", "stop_task", {}),
        ("stop tuning", "stop_task", {}),
        ("pause", "pause_task", {}),
        ("resume 12345678", "resume_task", {"task_id": "12345678"}),
        ("what examples are there?", "get_overview", {}),
    ],
)
async def test_other_requests_reach_their_tool(bridge, message, tool, arguments):
    assert await intended(bridge, message) == (tool, arguments)


async def test_a_source_with_two_targets_or_none_is_not_guessed(bridge, tmp_path, scale):
    (tmp_path / "kernels" / "wide.toml").write_text(scale)
    (tmp_path / "bare.cu").write_text("")
    assert (
        "Which one: `kernels/scale.toml`, `kernels/wide.toml`?" in (await intended(bridge, "tune kernels/scale.cu"))[1]
    )
    assert "has no target file" in (await intended(bridge, "tune bare.cu"))[1]


async def test_a_bundled_recording_is_found_by_its_kind(bridge, project, monkeypatch):
    kernels = [each for each in project.examples() if each.kind == "kernel"]
    recording = kernels[0].model_copy(update={"name": "conv2d-h100", "kind": "recording"})
    monkeypatch.setattr(project, "examples", lambda: [*kernels, recording])
    for message in ("replay the recording", "replay conv2d-h100", "replay the conv2d recording"):
        assert await intended(bridge, message) == ("start_task", {"target": "conv2d-h100"})


async def test_a_proposal_runs_nothing_until_it_is_taken_up(bridge, project, say):
    heard = await say(bridge, "what would minimising registers in scale do, 3 trials")
    assert all(word in heard.text for word in ("Target:", "at most 3 trials", "Checks", "compile-only"))
    assert project.task_ids() == []
    wanted = ("start_task", {"target": SCALE, "objective": "registers", "trials": 3})
    assert await intended(bridge, "go ahead") == wanted
    assert await intended(bridge, heard.text.split("To start it, say `")[1].split("`")[0]) == wanted


async def test_it_is_the_plan_in_view_and_then_the_latest_task(bridge, project):
    bridge.look_at(TaskRequest(target="gemm", trials=7))
    assert await intended(bridge, "go ahead") == ("start_task", {"target": "gemm", "trials": 7})
    assert await intended(bridge, "tune it, seed 2") == ("start_task", {"target": "gemm", "trials": 7, "seed": 2})
    assert await intended(bridge, "profile it") == ("start_profile", {"target": "gemm"})
    project.run(*project.create(TaskRequest(target=SCALE, objective="registers", trials=2), "ada"), ["compile"])
    wanted = {"target": SCALE, "objective": "registers", "controls": True}
    assert await intended(bridge, "try compiler controls") == ("start_task", wanted)
    assert await intended(bridge, "why is it slow") == ("get_diagnosis", {"task_id": project.task().id})
    bridge.look_at(TaskRequest(target="gemm"))
    assert "No task has run on `gemm`" in (await intended(bridge, "why is it slow"))[1]


async def test_a_task_from_request_to_handoff(bridge, project, say, until):
    assert (bridge.label, bridge.usage) == ("rules (no model)", None)
    heard = await say(bridge, "minimise registers in scale, 3 trials")
    assert heard.tasks == project.task_ids()
    assert "Nothing runs until you approve" in heard.text
    await say(bridge, "yes, approve")
    assert "awaiting approval" in (await say(bridge, "status")).text
    assert "no handoff yet" in (await say(bridge, "handoff")).text
    project.answer(project.questions()[0], Answer(approved=True, by="ada"))
    until(project.handoff)
    assert f"# Handoff: {SCALE}" in (await say(bridge, "handoff for scale")).text
    assert project.decisions()[0].by == "ada"


async def test_no_gpu_is_infrastructure_and_the_offers_can_be_typed_back(bridge, project, say):
    heard = await say(bridge, "tune the rmsnorm example, at most 60 trials and 2 minutes")
    assert "Blocked by infrastructure" in heard.text
    assert project.status(heard.tasks[0]).bound == "infrastructure"
    offers = heard.text.partition("What needs no GPU")[2].split("`")[1::2]
    recordings = [each.name for each in project.examples() if each.kind == "recording"]
    calls = [await intended(bridge, offer) for offer in offers]
    assert {tool for tool, _ in calls} == {"start_task"}
    assert [arguments["target"] for _, arguments in calls] == ["rmsnorm", "spills", *recordings]


def test_making_a_bridge_imports_neither_sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-not-a-real-key")
    script = (
        "import sys; from mctl.agent.bridge import Bridge; from mctl.cli.wiring import open_project;"
        "import mctl.cli.interactive;"
        "print(Bridge(open_project(), 'ada').usage.calls, {'openai', 'mcp'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "0 set()\n"
