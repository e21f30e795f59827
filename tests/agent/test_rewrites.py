"""The tools for rewrites and for applying a champion, and the sentences that the rules turn into commands."""

import json

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.events import CommandMeant
from mctl.agent.llm.loop import unmeasured_claims
from mctl.agent.tools.context import Call, ToolContext
from mctl.agent.tools.table import call_tool
from mctl.records.approval import Answer
from support.targets import run_task, write_target
from support.threaded import rewrite, tuned

YES, NO = Answer(approved=True, by="ada"), Answer(approved=False, by="ada", note="not today")


@pytest.fixture
def project(tmp_path):
    return tuned(tmp_path)


@pytest.fixture
def answer(project, until):
    def give(answer):
        (approval,) = until(project.questions)
        project.answer(approval, answer)
        until(lambda: approval not in project.questions())
        return approval.question

    return give


def test_a_rewrite_is_a_models_waits_for_the_user_and_comes_back_in_the_lineage(use, project, answer, tmp_path):
    code = rewrite(tmp_path, [4, 8])
    started = use("submit_rewrite", approach="wider", code=code)
    assert (started["state"], started["approval"]["classes"][0]) == ("awaiting_approval", "execute")
    assert started["rewrites"] == ["#1 wider, from the source: waiting (its pass has not ended)"]
    assert [(each.model_written, each.lower_precision) for each in project.rewrites()] == [(True, False)]
    assert "+params = { V = [4, 8] }" in answer(YES).actions[0].diff
    assert use("get_status", wait_seconds=50)["state"] == "finished"

    handoff = use("get_handoff_summary")
    assert handoff["rewrites"][0].startswith("#1 wider, from the source: promoted (4.000x")
    assert "Rewrite this kernel" not in json.dumps(handoff) and "+params" not in json.dumps(handoff)
    assert unmeasured_claims("It is 4x faster than its parent, 8x faster in all, and 9x faster.", project) == ["9x"]


def test_a_rewrite_is_held_to_the_chats_ceiling(use, project, answer, tmp_path):
    (tmp_path / "new.cu").write_text(rewrite(tmp_path, [4, 8]))
    for over, problem in (({"trials": 2001}, "2000 of its 2000 trials"), ({"minutes": 121}, "120 of its 120 minutes")):
        assert problem in use("submit_rewrite", approach="a", path="new.cu", **over)["error"]["problem"]
    assert project.rewrites() == []
    use("submit_rewrite", approach="a", path="new.cu", trials=1500, minutes=100)
    left = use("get_overview")["allowance_left"]
    assert left == {"tasks": 19, "trials": 500, "minutes": pytest.approx(20, abs=0.01)}
    answer(NO)
    assert "not approved" in use("get_status", wait_seconds=50)["rewrites"][0]
    assert use("get_overview")["allowance_left"]["trials"] == 2000


def test_a_bad_submission_opens_nothing(use, project, tmp_path):
    (tmp_path / ".hidden.cu").write_text(code := rewrite(tmp_path, [4]))
    for arguments, problem in (
        ({"code": code, "lower_precision": True}, "no argument `lower_precision`"),
        ({"code": code.replace("params", 'flags = ["--use_fast_math"]\nparams')}, "gives up precision"),
        ({}, "either `code` or `path`"),
        ({"code": code, "path": "k.cu"}, "either `code` or `path`"),
        ({"path": ".hidden.cu"}, "off limits"),
        ({"path": "../k.cu"}, "outside the project"),
        ({"path": "k.toml"}, "not a kernel's source"),
    ):
        assert problem in use("submit_rewrite", approach="a", **arguments)["error"]["problem"]
    assert (project.rewrites(), project.task().state) == ([], "finished")


def test_the_brief_comes_whole_in_parts_that_fit_but_not_of_files_that_are_off_limits(use, project, tmp_path):
    context, parts, line = ToolContext(project, attended=False), [], 1
    while line:
        arguments = json.dumps({"first_line": line})
        text = call_tool(context, "mission_control_get_rewrite_brief", arguments, Call("a test", room=2000)).as_json(
            2000
        )
        parts.append((part := json.loads(text))["markdown"])
        line = part["next_line"]
    assert len(parts) > 1 and "\n".join(parts) == project.handoff().brief

    (hidden := tmp_path / ".private").mkdir()
    run_task(project.backend, write_target(hidden, "y[i] = V;", "V = [1]"), tmp_path)
    assert "off limits" in use("get_rewrite_brief")["error"]["problem"]


def test_apply_only_asks_and_a_yes_is_followed_by_a_check(use, project, answer, until, tmp_path):
    before = (tmp_path / "k.cu").read_text()
    assert use("apply_champion")["state"] == use("apply_champion")["state"] == "awaiting_approval"
    assert answer(NO).classes == ("write", "compile", "benchmark")
    assert "not today" in until(lambda: (found := use("apply_champion"))["state"] == "denied" and found)["next"]
    assert (tmp_path / "k.cu").read_text() == before

    use("apply_champion")
    answer(YES)
    checking = until(lambda: (found := use("apply_champion"))["check_task_id"] and found)
    assert (checking["state"], checking["approval"]) == ("written", None)
    assert "#define V 2" in (tmp_path / "k.cu").read_text()
    assert use("get_overview")["allowance_left"]["tasks"] == 19


def test_the_format_guide_comes_with_a_first_draft_of_a_source(use, scale):
    sketch = use("get_target_format", source="kernels/scale.cu")["first_draft"]
    assert 'source = "kernels/scale.cu"' in sketch["text"] and "factor" in sketch["text"] and sketch["blanks"]
    assert "outside the project" in use("get_target_format", source="../scale.cu")["error"]["problem"]


async def test_sentences_about_the_users_files_mean_commands(say, project):
    bridge = Bridge(project, "ada")
    for sentence, line in {
        "submit new.cu": "/submit new.cu",
        "Please submit @src/new.cu as tiled, at most 20 trials": "/submit src/new.cu tiled --trials 20",
        'try "my kernel.py" as a rewrite': "/submit 'my kernel.py'",
        "submit a.cu to task 0a1b2c3d": "/submit a.cu --task 0a1b2c3d",
        "show me the brief": "/brief",
        "show the rewrites": "/rewrites",
        "apply the champion": "/apply",
        "apply it to my source": "/apply",
        "draft a target for src/scale.cu": "/init src/scale.cu",
        "init a.cu, the kernel called scale": "/init a.cu scale",
        "don't apply it": None,
        "should I apply it?": None,
        "rewrite the kernel": None,
        "submit a.cu with lower precision": "/submit a.cu",
        "submit a.cu and b.cu": None,
        "submit a.cu and apply it": "/submit a.cu",
        "put my files back as they were": "/undo",
        "apply gemm": None,
    }.items():
        bridge.forget()
        heard = await say(bridge, sentence)
        assert [each.line for each in heard.events if isinstance(each, CommandMeant)] == [line] * bool(line), sentence
        assert heard.text and not heard.finished
