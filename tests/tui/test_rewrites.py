"""Rewrites, /apply and /init in the app, over the real Manager and a simulated device."""

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.errors import InputError
from mctl.records.handoff import Descendant
from mctl.records.plan import TaskRequest
from mctl.records.rewrite import Submission
from mctl.records.trial import Trial
from mctl.system.threads import in_background
from mctl.tui.commands.completion import Completer
from mctl.tui.commands.table import read_submit
from mctl.tui.panes.lineage import branches
from mctl.tui.state.effects import Effects
from mctl.tui.widgets.rows import diff_rows, lay_out
from support.model_server import ModelServer, Reply, call
from support.threaded import rewrite, tuned

pytestmark = pytest.mark.slow


@pytest.fixture
def world(tmp_path):
    return tuned(tmp_path, error=lambda v: 'identifier "j" is undefined' if v == 13 else None).backend


async def test_a_rewrite_is_read_in_full_approved_and_followed_to_a_second_handoff(opened, world, tmp_path):
    lines = [f"// [bold]line {number}" for number in range(30)]
    (tmp_path / "new.cu").write_text(rewrite(tmp_path, [4, 8], lines))
    async with opened(backend=world) as user:
        await user.until(lambda: user.app.controller.task)
        assert "F10" not in user.screen
        await user.send("submit new.cu as wider, at most 7 trials")
        await user.sees("Try rewrite #1 of k.toml: wider")
        await user.press("ctrl+g")
        await user.sees("[Approve once]")
        await user.sees("more lines")
        read = "".join([user.pane("ApprovalCard") async for _ in user.pages(user.app.query_one("ApprovalCard").body)])
        assert all(f"+{line} " in read for line in lines)
        await user.until(lambda: "more line" not in user.screen)
        await user.press("enter")

        await user.sees("Handoff: k.toml")
        await user.sees("8.000x")
        await user.press("f10")
        await user.sees("└ #1 wider promoted 125 us 4.000x champion", "LineageTree")
        await user.press("end")
        await user.sees("+// [bold]line 29")
        await user.press("f4")
        await user.sees("2 rewrite #1, wider: promoted, 4.000x")
        await user.sees("4 of 9")
        await user.press("f5")
        await user.sees("rewrite")
        await user.press("enter")
        await user.sees("#1 wider: promoted")


async def test_a_rewrite_from_another_terminal_brings_its_task_back_and_says_why_it_failed(opened, world, tmp_path):
    elsewhere = Project(tmp_path, Settings(), world, target_kinds)
    first = elsewhere.task().id
    elsewhere.run(*elsewhere.create(TaskRequest(target="k.toml", trials=1), "ada"), APPROVAL_CLASSES)
    async with opened((160, 48)) as user:
        await user.until(lambda: user.app.controller.task)
        opening = elsewhere.submit(first, Submission(name="typo", text=rewrite(tmp_path, [13]), by="ada"))
        runner = in_background(lambda: elsewhere.run(*opening))
        await user.sees(f"Rewrite #1 of task {first}, typo, from ada, starts from the source", "ChatLog")
        await user.sees("#1 typo waiting", "LineageTree")
        await user.approve()
        await user.sees('typo: compile failed: identifier "j" is undefined', "ChatLog")
        await user.sees("#1 typo failed", "LineageTree")
        await user.sees("Diagnosis build failure", "LineagePane")
        await user.sees("Rewrite #1 changed nothing", "ChatLog")
        runner.result()
        await user.send("/brief")
        await user.sees("Rewrite this kernel")


async def test_one_sentence_and_one_approval_run_a_loop_and_wake_the_model(opened, world, tmp_path, monkeypatch):
    submissions = (call("submit_rewrite", approach="wider", code=rewrite(tmp_path, [value])) for value in (13, 8))
    script = [call("start_task", target="k.toml", minutes=30, rewrites=2), *submissions]
    with ModelServer(*(Reply(calls=[each], tokens=700) for each in script), Reply("That is a win.")) as server:
        server.configure(monkeypatch)
        await _watch_the_loop(opened((160, 48), backend=world))
    assert len(server.requests) == 4


async def _watch_the_loop(app):
    async with app as user:
        await user.send("make this faster, 30 minutes")
        await user.sees("30 min, 2 rewrites in CUDA, 500,000 tokens; no writes", "ApprovalCard")
        await user.approve()
        await user.sees("That is a win.", "ChatLog")
        await user.sees("1,400 of 500,000 tokens", "BudgetPane")
        await user.press("f10")
        await user.sees("└ #1 wider failed └ #2 repair: wider promoted", "LineageTree")
        await user.sees("to repair #1", "LineagePane")
        await user.press("up")
        await user.sees('identifier "j" is undefined', "LineagePane")


async def test_apply_writes_after_a_yes_and_tells_how_the_check_went(opened, world, tmp_path):
    async with opened((160, 48), backend=world) as user:
        await user.send("/tune k.toml")
        await user.sees("Approval needed")
        await user.press("ctrl+g", "left", "enter", "enter")
        await user.sees("denied", "StatusBar")
        await user.send("apply the champion")
        await user.sees("+#define V 2")
        assert "#define V 1" in (tmp_path / "k.cu").read_text()
        await user.approve()
        await user.sees("Checked again: your files hold the champion", "ChatLog")
        assert "#define V 2" in (tmp_path / "k.cu").read_text()
        await user.send("/undo")
        await user.sees("+#define V 1", "ApprovalCard")
        await user.approve()
        await user.sees("Took the patch of task", "ChatLog")
        assert "#define V 1" in (tmp_path / "k.cu").read_text()
        await user.send("/clear")
        await user.sees("This is a new chat", "ChatLog")
        assert "patch" not in user.pane("ChatLog") and "patch" not in user.app.chat.bridge.save()


async def test_init_drafts_a_target_and_never_overwrites(opened, tmp_path):
    (tmp_path / "a.cu").write_text("__global__ void fill(float* y, int n) { y[threadIdx.x] = n; }\n")
    async with opened() as user:
        await user.send("/init a.cu")
        await user.approve()
        await user.sees("the arguments agree with its cubin", "ChatLog")
        assert 'kernel = "fill"' in (tmp_path / "fill.toml").read_text()
        await user.send("/init @a.cu")
        await user.sees("exists, and was left alone", "ChatLog")


def test_the_tree_hangs_a_repair_under_what_it_repairs():
    rest = {"name": "", "language": "cuda", "by": "", "model_written": False, "pass_id": 0, "diff": "", "reason": ""}
    links = [(None, None), (None, 1), (2, None), (None, None)]
    lineage = [Descendant(id=n, parent=p, repairs=r, standing="lost", **rest) for n, (p, r) in enumerate(links, 1)]
    assert [f"{stem}{each.id}" for stem, each in branches(lineage)] == ["├ 1", "│ └ 2", "│   └ 3", "└ 4"]


def test_a_long_line_of_a_diff_keeps_every_space_and_its_rest_is_marked():
    lines = [line.plain for line in lay_out(diff_rows("--- a\n+++ b\n+    a  = b - c - d;\x1b"), 12)]
    assert lines[2:4] == ["+    a  = b ", " …- c - d;" + lines[3][10:]] and "\x1b" not in "".join(lines)


def test_a_rewrites_gain_is_not_credited_to_a_parameter():
    effects = Effects("time")
    for number in range(16):
        pad, mark = number % 2, {"rewrite": "#1"} if number >= 8 else {}
        score = 1 + pad if mark else 10
        effects.add(Trial(id=number, pass_id=1, params={**mark, "PAD": pad}, status="ok", score=score))
    assert [(x.rewrite, x.name, round(x.share, 6)) for x in effects.ranked()] == [(1, "PAD", 1), (None, "PAD", 0)]


def test_what_submit_takes_and_what_is_suggested():
    given = read_submit(["a.cu", "tiled", "--trials=5", "--lower-precision"])
    assert (given.file, given.approach, given.trials, given.lower_precision) == ("a.cu", "tiled", 5, True)
    for words in (["a.cu", "b", "c"], ["--trials", "5"], ["a.cu", "--trials", "x"], ["a.cu", "--lower-precision=no"]):
        with pytest.raises(InputError):
            read_submit(words)
    completer = Completer(files=["a.cu", "t1.json", "cache.json.gz", "compile_commands.json"])
    assert [each.word for each in completer.suggest("/tune ")[1]] == ["t1.json", "cache.json.gz"]
    assert [each.word for each in completer.suggest("/submit ")[1]] == ["a.cu"]
