import json
import re
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.events import CommandMeant, ToolStarted
from mctl.agent.tools.table import TOOLS
from mctl.records.approval import Answer
from mctl.records.plan import TaskRequest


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
AXPY = """__global__ void axpy(float alpha, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += alpha * x[i];
}
"""
STARTS = {
    "tune the rmsnorm example, at most 60 trials and 2 minutes": {"target": "rmsnorm", "trials": 60, "minutes": 2},
    f"minimise spills in {SCALE} for sm_80, 30 seconds": {
        "target": SCALE,
        "objective": "spill_bytes",
        "arch": "sm_80",
        "minutes": 0.5,
    },
    "Please optimize GEMM, no more than 1,000 trials.": {"target": "gemm", "trials": 1000},
    "tune gemm but don't exceed 1.5 hours": {"target": "gemm", "minutes": 90},
    "tune gemm, stop after ten minutes": {"target": "gemm", "minutes": 10},
    "tune gemm for half an hour": {"target": "gemm", "minutes": 30},
    "tune gemm, 60 trials,2 min": {"target": "gemm", "trials": 60, "minutes": 2},
    "tune gemm, twenty five trials": {"target": "gemm", "trials": 25},
    "tune gemm, two hundred trials": {"target": "gemm", "trials": 200},
    "tune gemm, 10-20 trials": {"target": "gemm", "trials": 20},
    "tune gemm, 80 trials, 60 trials": {"target": "gemm", "trials": 60},
    "tune gemm with 5 rewrites": {"target": "gemm"},
    "make @kernels/scale.cu faster": {"target": SCALE},
    "speed up scale with a 90s budget": {"target": SCALE, "minutes": 1.5},
    "Make this faster, 30 minutes": {"target": SCALE, "minutes": 30},
    "can you tnue gem?": {"target": "gemm"},
    "this isn't fast enough, speed it up": {"target": SCALE},
    "tune gemm but don't apply it": {"target": "gemm"},
    "tune gemm and show me the results": {"target": "gemm"},
    "tune gemm with compiler controls": {"target": "gemm", "controls": True},
    "try compiler controls on gemm, 300 trials": {"target": "gemm", "controls": True, "trials": 300},
    "tune gemm without compiler controls": {"target": "gemm", "controls": False},
    "tune spills": {"target": "spills"},
    "tune spills for spills": {"target": "spills", "objective": "spill_bytes"},
    "tune the spills example, compile-only": {"target": "spills", "objective": "spill_bytes"},
    "minimise spills in the spills example": {"target": "spills", "objective": "spill_bytes"},
    "stop gemm from spilling": {"target": "gemm", "objective": "spill_bytes"},
    "minimise spills": {"target": SCALE, "objective": "spill_bytes"},
    "reduce register pressure in `gemm`": {"target": "gemm", "objective": "registers"},
    "tune gemm, trials=8, minutes: 1.5": {"target": "gemm", "trials": 8, "minutes": 1.5},
    "mctl tune gemm --trials 8 --seed 3 --l2 warm": {"target": "gemm", "trials": 8, "seed": 3, "l2": "warm"},
}
CALLS = {
    "what would tuning gemm do": ("plan_task", {"target": "gemm"}),
    "tune gemm but do not run it": ("plan_task", {"target": "gemm"}),
    "plan gemm but do not run it": ("plan_task", {"target": "gemm"}),
    "Use Mission Control to propose bounded compiler autotuning guidance for this CUDA path.": ("guidance", {}),
    "propose tuning guidance for @kernels/, 50 trials": ("guidance", {"path": SCALE, "trials": 50}),
    "compare gemm with BM=64": ("start_comparison", {"target": "gemm", "changes": ["BM=64"]}),
    "how is it going?": ("get_status", {}),
    "status of task 0a1b": ("get_status", {"task_id": "0a1b"}),
    "show me the handoff": ("get_handoff_summary", {}),
    "show the SASS of lines 12-30 of trial 4": ("get_machine_code", {"candidate": "4", "lines": "12-30"}),
    "top 5 trials": ("get_trials", {"limit": 5}),
    "which configs did not compile?": ("get_trials", {"status": "compile_failed"}),
    "profile scale for 2 minutes": ("start_profile", {"target": SCALE, "minutes": 2}),
    "read the profile report out.ncu-rep": ("read_profile_report", {"path": "out.ncu-rep"}),
    "why is it not faster?": ("get_diagnosis", {}),
    "diagnose task 0a1b": ("get_diagnosis", {"task_id": "0a1b"}),
    "list the constraints for gemm": ("list_constraints", {"target": "gemm"}),
    "stop tuning": ("stop_task", {}),
    "don't stop, just pause": ("pause_task", {}),
    "resume 12345678": ("resume_task", {"task_id": "12345678"}),
    "what examples are there?": ("get_overview", {}),
    "list the .cu files in kernels": ("list_files", {"path": "kernels", "pattern": "*.cu"}),
    "where is ITEMS defined?": ("search_files", {"text": "ITEMS"}),
    'grep for "factor * x"': ("search_files", {"text": "factor * x"}),
    "show me the source of scale": ("read_file", {"path": "kernels/scale.cu"}),
}
REPLIES = {
    "should I stop?": "question",
    "stop when it plateaus": "question",
    "stop in 5 minutes": "keeps its budget",
    "resume with 500 trials": "keeps its budget",
    "show the results of tuning gemm": "no task has the target",
    "tune gemm and rmsnorm": "Which one?",
    "tune my_other_kernel": "Which one?",
    "./app 4096": "not sure",
    "yes": "Nothing waits for a yes",
    "tune ../elsewhere.toml": "outside the project",
    "what is the weather": "did nothing",
    "xyzzy": "did not understand",
    "help": "No model is in use",
}


async def test_a_plain_request_starts_just_what_it_says(bridge):
    for message, arguments in STARTS.items():
        assert await intended(bridge, message) == ("start_task", arguments), message


async def test_other_requests_reach_their_tool(bridge):
    for message, call in CALLS.items():
        assert await intended(bridge, message) == call, message


async def test_some_requests_call_no_tool(bridge):
    for message, words in REPLIES.items():
        bridge.forget()
        tool, reply = await intended(bridge, message)
        assert tool is None and words in reply, message


async def test_a_negation_starts_nothing(bridge):
    requests = ("tune gemm", "make ./app faster", "profile scale", "stop", "resume it", "apply the patch", "undo that")
    forms = (
        "don't {}",
        "please do not {} yet",
        "never {}",
        "no need to {}",
        "I'd rather you didn't {}",
        "let's not {}",
    )
    forms += ("I don't want you to {}", "you shouldn't {}", "{}... actually no", "I'm not asking you to {}")
    forms += ("dont {}", "I didn't say {}", "we can't {} now", "{}? no, don't do that", "I don't think we should {}")
    for message in (form.format(request) for form in forms for request in requests):
        bridge.forget()
        async with aclosing(bridge.reply(message)) as events:
            async for event in events:
                assert not isinstance(event, CommandMeant), message
                if isinstance(event, ToolStarted):
                    assert TOOLS[event.name].effect == "reads", message
                    break


async def test_what_was_passed_over_is_named(bridge, say):
    heard = await say(bridge, "what would tuning gemm do with BM=64, frobnicate, 50")
    assert "I made no use of `frobnicate`, `50`, `BM=64`" in heard.text


async def test_a_missing_target_is_asked_for_once(bridge, tmp_path, scale):
    (tmp_path / "kernels" / "wide.toml").write_text(scale)
    for answer in ("2", "the second one", "wide", "kernels/wide.toml please"):
        assert "1. `kernels/scale.toml`\n2. `kernels/wide.toml`" in (await intended(bridge, "tune it, 7 trials"))[1]
        assert await intended(bridge, answer) == ("start_task", {"target": "kernels/wide.toml", "trials": 7})
    await intended(bridge, "tune kernels/scale.cu")
    assert await intended(bridge, "why is gemm slow?") == ("get_diagnosis", {})


async def test_the_nearest_actions_are_offered_and_one_is_taken_up(bridge):
    tool, reply = await intended(bridge, "gemm")
    offers = re.findall(r"^(\d)\. (.*)", reply, re.MULTILINE)
    assert tool is None and len(offers) in (2, 3)
    number = next(number for number, words in offers if words == "search for a faster configuration")
    assert await intended(bridge, number) == ("start_task", {"target": "gemm"})


@pytest.mark.parametrize(
    "answers",
    [
        ["n=1<<20, THREADS=200"],
        ["n is 1M and we launch 200 threads"],
        ["1,048,576 and 200"],
        ["block size 200", "show me axpy.cu", "2^20"],
        ["n = 1m", "threads=200"],
    ],
)
async def test_a_kernels_sizes_are_asked_for_and_the_answer_outlives_the_process(project, tmp_path, answers):
    (tmp_path / "axpy.cu").write_text(AXPY)
    bridge = Bridge(project, "ada")
    question = (await intended(bridge, "make it faster, 2 minutes"))[1]
    assert "`n`" in question and "`THREADS`" in question
    for answer in answers:
        assert not (tmp_path / "axpy.toml").exists()
        saved, bridge = bridge.save(), Bridge(project, "ada")
        bridge.restore(saved)
        call = await intended(bridge, answer)
    assert call == ("start_task", {"target": "axpy.toml", "minutes": 2})
    plan = project.plan(TaskRequest(target="axpy.toml"))
    assert (plan.baseline["THREADS"], [shape.label for shape in plan.shapes]) == (200, ["n=1048576"])


async def test_an_answer_that_cannot_work_writes_nothing_and_may_be_mended(project, tmp_path):
    (tmp_path / "axpy.cu").write_text(AXPY)
    bridge = Bridge(project, "ada")
    assert "did not work" in (await intended(bridge, "tune axpy with n=4096, THREADS=4096"))[1]
    assert not (tmp_path / "axpy.toml").exists()
    assert await intended(bridge, "4096, 128") == ("start_task", {"target": "axpy.toml"})


async def test_a_bundled_recording_is_found_by_its_kind(bridge, project, monkeypatch):
    kernels = [each for each in project.examples() if each.kind == "kernel"]
    recording = kernels[0].model_copy(update={"name": "conv2d-h100", "kind": "recording"})
    monkeypatch.setattr(project, "examples", lambda: [*kernels, recording])
    for message in ("replay the recording", "replay conv2d-h100", "replay the conv2d recording"):
        assert await intended(bridge, message) == ("start_task", {"target": "conv2d-h100"})


async def test_a_proposal_runs_nothing_until_it_is_taken_up(bridge, project, say):
    heard = await say(bridge, "what would minimising registers in scale do, 3 trials")
    assert all(
        word in heard.text for word in ("Nothing has run", "Budget: 3 trials", "Expected evidence", "compile-only")
    )
    assert project.task_ids() == []
    wanted = ("start_task", {"target": SCALE, "objective": "registers", "trials": 3})
    assert await intended(bridge, "go ahead") == wanted


@pytest.mark.slow
async def test_it_is_the_plan_in_view_and_then_the_latest_task(bridge, project, say):
    bridge.look_at(TaskRequest(target="gemm", trials=7))
    assert await intended(bridge, "go ahead") == ("start_task", {"target": "gemm", "trials": 7})
    assert await intended(bridge, "tune it, seed 2") == ("start_task", {"target": "gemm", "trials": 7, "seed": 2})
    assert await intended(bridge, "profile it") == ("start_profile", {"target": "gemm"})
    project.run(*project.create(TaskRequest(target=SCALE, objective="registers", trials=2), "ada"), ["compile"])
    wanted = {"target": SCALE, "objective": "registers", "controls": True}
    assert await intended(bridge, "try compiler controls") == ("start_task", wanted)
    assert await intended(bridge, "why is it slow") == ("get_diagnosis", {})
    bridge.look_at(TaskRequest(target="gemm"))
    assert "No task has run on `gemm`" in (await say(bridge, "why is it slow")).text


@pytest.mark.slow
async def test_a_task_from_request_to_handoff(bridge, project, say, until):
    assert (bridge.label, bridge.usage) == ("rules (no model)", None)
    heard = await say(bridge, "minimise registers in scale, 3 trials")
    assert heard.tasks == project.task_ids()
    assert "Nothing runs until you approve" in heard.text
    assert "never answers an approval" in (await say(bridge, "yes, approve")).text
    assert "awaiting approval" in (await say(bridge, "status")).text
    assert "no handoff yet" in (await say(bridge, "handoff")).text
    project.answer(project.questions()[0], Answer(approved=True, by="ada"))
    until(project.handoff)
    assert f"# Handoff: {SCALE}" in (await say(bridge, "handoff for scale")).text
    assert project.decisions()[0].by == "ada"


@pytest.mark.slow
async def test_no_gpu_is_infrastructure_and_the_offer_can_be_typed_back(bridge, project, say):
    heard = await say(bridge, "tune the rmsnorm example, at most 60 trials and 2 minutes")
    assert "Blocked by infrastructure" in heard.text
    assert project.status(heard.tasks[0]).bound == "infrastructure"
    offer = re.search(r"Without a GPU.*`(.*)`", heard.text)[1]
    assert await intended(bridge, offer) == ("start_task", {"target": "rmsnorm", "objective": "spill_bytes"})


@pytest.mark.slow
def test_making_a_bridge_imports_neither_sdk(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-not-a-real-key")
    script = (
        "import sys; from mctl.agent.bridge import Bridge; from mctl.cli.wiring import open_project;"
        "import mctl.cli.interactive;"
        "print(Bridge(open_project(), 'ada').usage.calls, {'openai', 'mcp'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "0 set()\n"


@pytest.mark.slow
def test_ordinary_requests_reach_their_actions():
    """A model wrote and labelled these. The examples were mended for some of them, so this only guards against loss."""
    here = Path(__file__).parent
    command = [sys.executable, here.parents[1] / "benchmarks/requests.py", here / "requests.tsv", "--misses"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    right, count = map(int, re.search(r"^(\d+) of (\d+)", printed, re.MULTILINE).groups())
    assert right >= 0.95 * count, printed
