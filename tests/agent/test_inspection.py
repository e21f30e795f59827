"""The tools that compile, list and profile a task's candidates, on the real compiler and a card that pretends."""

import json
from dataclasses import replace

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.tools.context import Call, ToolContext
from mctl.agent.tools.table import call_tool
from mctl.cli.app import command_line
from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.approval import APPROVAL_CLASSES, Answer, Done
from mctl.records.plan import TaskRequest
from mctl.records.rewrite import Author
from mctl.system.threads import in_background
from support.profiled import Profiled
from support.targets import write_target
from support.waiting import until

pytestmark = pytest.mark.slow

BODY = "float v = x[i * 8 % n];\n  for (int k = 0; k < 40 * V; k++) v = v * v + k;\n  y[i] = v;"
BROKEN = "__global__ void k(const float* x, float* y, int n) {\n  y[0] = first;\n  y[1] = second;\n  third(y);\n}\n"
SOUND = "__global__ void k(const float* x, float* y, int n) { y[threadIdx.x] = x[threadIdx.x]; }"
AUTHOR = Author(name="a model", is_metered=False)


def started(tmp_path, approved, **request):
    project = Project(tmp_path, Settings(), Profiled(), target_kinds)
    path = write_target(tmp_path, BODY, shapes="[{ n = 1000000 }]", tables="[baseline]\nV = 0")
    task_id, lock = project.create(TaskRequest(target=str(path), **request), "a test")
    return project, in_background(project.run, task_id, lock, approved)


def tools(project):
    context = ToolContext(project, attended=False)

    def use(tool, **arguments):
        call = Call("a test", author=AUTHOR)
        return json.loads(call_tool(context, f"mission_control_{tool}", json.dumps(arguments), call).as_json())

    return use


def test_after_a_win_the_champion_is_diagnosed_by_line_and_the_approval_covers_every_look(
    tmp_path, monkeypatch, capsys
):
    project, running = started(tmp_path, APPROVAL_CLASSES)
    running.result()
    use, world = tools(project), project.backend
    found = use("get_diagnosis")
    assert found["diagnosis"] == "positive pattern" and "At k.cu:6, the loads of `x` touch 8.0" in found["root_cause"]
    assert (
        any("k.cu:6" in step for step in project.handoff().next_steps)
        and "A warp for each row" in project.handoff().brief
    )
    assert "8.0x sectors" in use("get_machine_code", hot_spots=1)["listing"] and len(world.profiled) == 1

    for _ in range(2):
        found = use("profile_candidate", candidate="baseline", counters=True)
    assert found["lines"][0]["source"] == "float v = x[i * 8 % n];" and found["counters"]["memory_percent"] == 90
    assert len(set(world.profiled)) == len(world.profiled) == 2 and "```cuda" in found["playbook"]
    assert "st.global" in use("get_machine_code", candidate=2, form="ptx", lines=8)["listing"]
    assert use("get_ceilings")["ceilings"]["tensor_instruction"] == "wgmma"
    assert "no candidate `#1`" in use("profile_candidate", candidate="#1")["error"]["problem"]

    monkeypatch.setattr("mctl.cli.inspect.open_project", lambda _: project)
    for shown, words in {"profile": "| k.cu:6 |", "sass": "; x", "counters": "90%", "ceilings": "800,000"}.items():
        command_line([])(["inspect", "--show", shown], standalone_mode=False)
        assert words in capsys.readouterr().out

    project.settings = replace(project.settings, policy={"compile": "deny"})
    assert "the settings deny" in use("compile_candidate")["error"]["problem"]
    project.settings = Settings()
    (tmp_path / "k.cu").write_text(SOUND)
    assert "has changed" in use("compile_candidate")["error"]["problem"]


def test_what_the_task_was_not_allowed_is_asked_for(tmp_path):
    project, running = started(tmp_path, ["compile", "benchmark"])
    running.result()
    use = tools(project)
    assert project.backend.profiled == [] and "mctl inspect" in project.diagnosis().profile.notes[0]
    assert use("compile_candidate")["resources"]["registers"] > 0
    for arguments, tool, approved in (({}, "profile_candidate", False), ({"code": BROKEN}, "compile_candidate", True)):
        assert use(tool, **arguments)["state"] == "awaiting_approval"
        (approval,) = project.questions()
        project.answer(approval, Answer(approved=approved, by="a person"))
        project.wait_until_answered(approval)
        found = use(tool, **arguments)
        assert ("error" not in found) == approved
    assert project.backend.profiled == [] and found["status"] == "compile_failed"
    assert all(f'"{name}" is undefined' in found["log"] for name in ("first", "second", "third"))
    assert project.rewrites() == [] and not list((tmp_path / ".mctl/rewrites").iterdir())

    strangers = Project(tmp_path, Settings(), project.backend, target_kinds)
    strangers._ledger.save_artifact(project.task().id, "seal", b"")
    context = ToolContext(strangers, attended=False)
    assert call_tool(context, "mission_control_compile_candidate", "{}", Call("a test")).approval
    context.close()


def test_in_a_loop_the_card_covers_new_code_and_nothing_more_is_asked(tmp_path):
    project, running = started(tmp_path, APPROVAL_CLASSES, rewrites=2, author=AUTHOR)
    until(lambda: running.done() or project.task().awaits_rewrite)
    use = tools(project)
    assert "LDG" in use("get_machine_code", code=SOUND)["listing"]
    risky = f'/* mctl\nflags = ["--time=elsewhere.csv"]\n*/\n{SOUND}'
    assert "not on the task's card" in use("compile_candidate", code=risky)["error"]["problem"]
    assert "error" in use("compile_candidate", code=f'#include "/etc/hostname"\n{SOUND}')
    project.end_loop(project.task().id, "a test", Done(reason="enough"))
    running.result()


async def test_the_rules_put_each_look_into_words(tmp_path, say):
    project, running = started(tmp_path, APPROVAL_CLASSES, trials=2)
    running.result()
    bridge = Bridge(project, "ada", attended=False, approved=frozenset(APPROVAL_CLASSES))
    for message, words in {
        "does it compile?": "it compiles, with registers",
        "show me the ptx of the baseline": "ld.global",
        "which lines are hot?": "| Line | Time |",
        "show the counters": "| Counter | Value |",
        "what is this card's peak bandwidth?": "GB/s",
    }.items():
        assert words in (await say(bridge, message)).text, message
