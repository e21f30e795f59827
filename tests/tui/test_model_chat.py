"""The app with the real openai SDK, against a scripted server on loopback."""

import json
import threading

import pytest

from mctl.system.error_log import state_folder
from support.model_server import KEY, ModelServer, Refusal, Reply, call

pytestmark = pytest.mark.slow

START = Reply(calls=[call("start_task", target="spills", objective="spill_bytes", trials=3)])


@pytest.fixture
def server(monkeypatch):
    """The app sees the same events from either API, and tests/agent tries both."""
    with ModelServer() as server:
        server.configure(monkeypatch, api="responses")
        yield server


async def test_case_18_a_models_claim_reaches_no_pane_ledger_or_handoff(server, opened, project):
    server.add(START, Reply("It is now **3x faster**."))
    async with opened((160, 48)) as user:
        await user.send("make spills faster")
        await user.sees("3x faster", "#chat")
        await user.sees("2 of 200 calls", "BudgetPane")
        await user.sees("Baseline not run", "BudgetPane")
        await user.approve()
        await user.sees("The winner is unchecked", "#handoff")
        for key in ("f5", "f6", "f7", "f8"):
            await user.press(key)
            assert "3x" not in user.pane("#panes") + user.pane("StatusBar")
        assert "compile-only" in user.pane("StatusBar")
    assert project.handoff().speedup is None
    assert "3x" not in "".join(each.model_dump_json() for each in (project.handoff(), *project.decisions()))


async def test_the_agent_reads_the_note_of_a_denial(server, opened, project):
    server.add(START, Reply("Waiting."), Reply("Understood."))
    async with opened() as user:
        await user.send("tune it")
        await user.sees("Waiting.")
        await user.sees("Approval needed")
        await user.press("ctrl+g", "left", "enter")
        await user.sees("Why not?")
        await user.send("the cores are busy")
        await user.until(lambda: project.status().state == "denied")
        await user.send("what now?")
        await user.sees("Understood.")
    assert "the cores are busy" in json.dumps(server.requests[-1].body)
    assert project.trials() == []


async def test_a_reply_streams_and_escape_interrupts_it(server, opened):
    server.add(
        Reply("First words, and then a long silence", hold=threading.Event()), Refusal(401), Reply("Back again.")
    )
    async with opened() as user:
        await user.send("hello")
        await user.sees("First words")
        await user.press("escape")
        await user.sees("Interrupted")
        await user.send("again")
        await user.sees("401")
        await user.send("once more")
        await user.sees("Back again.")


async def test_a_models_text_and_a_files_are_shown_as_text(server, opened, project):
    (project.folder / "a.cu").write_text("// [red]odd[/] \x1b]0;title\x07\n")
    words = "[bold]vector<float>[/bold] \x1b[31m &#x202e; [here](http://127.0.0.1/hidden)"
    server.add(Reply(calls=[call("read_file", path="a.cu")]), Reply(words))
    async with opened((100, 40)) as user:
        await user.send("read [b]it")
        await user.sees("[bold]vector<float>[/bold] \ufffd[31m &#x202e; [here](http://127.0.0.1/hidden)")
        assert "read [b]it" in user.screen and "[red]odd" not in user.screen
        await user.press("shift+tab", "enter")
        await user.sees("[red]odd[/]")
        assert "\x1b" not in user.screen


async def test_continue_brings_back_the_chat_and_keeps_no_key(server, opened):
    server.add(Reply("Tiles of 64, then."), Reply("As I said."))
    async with opened() as user:
        await user.send(f"I like 64, and my key is {KEY}")
        await user.sees("Tiles of 64, then.")
        await user.until(lambda: not user.app.chat.replies)
    async with opened(resume=True) as user:
        await user.sees("Tiles of 64, then.")
        await user.send("which size?")
        await user.sees("As I said.")
        await user.press("up", "up")
        await user.until(lambda: user.prompt.startswith("I like 64"))
        await user.press("ctrl+c")
        await user.send("/model none")
        await user.sees("no model", "KeyHints")
    assert "Tiles of 64" in json.dumps(server.requests[-1].body)
    assert not [path for path in state_folder().rglob("*") if path.is_file() and KEY in path.read_text()]
