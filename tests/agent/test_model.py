import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.events import Text, ToolStarted, Usage
from mctl.agent.llm.conversation import BYTES_PER_TOKEN
from mctl.agent.llm.endpoint import DEFAULT_MODEL, endpoint_for
from mctl.agent.llm.loop import MAX_CALLS_A_REPLY, unmeasured_claims
from mctl.agent.tools.table import TOOLS
from mctl.cli.wiring import open_project
from mctl.control.reports.pages import decisions_markdown, handoff_markdown
from mctl.control.task.settings import ModelSettings
from mctl.records.approval import Answer
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.trial import Interval
from support.model_server import APIS, KEY, ModelServer, Refusal, Reply, ToolCall, call
from support.waiting import children, proc_file

pytestmark = pytest.mark.slow

START = call("start_task", target="kernels/scale.toml", objective="registers", trials=3)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def connect(server, api, monkeypatch, tmp_path, scale):
    def make(*script, settings=""):
        server.configure(monkeypatch, api, settings)
        server.add(*script)
        return Bridge(open_project(tmp_path), "ada")

    return make


async def test_a_model_starts_a_task_and_its_claim_reaches_no_record(connect, server, api, project, say, until):
    bridge = connect(Reply("Starting.", [START]), Reply("It waits for your approval."))
    heard = await say(bridge, "tune @kernels/scale.toml")
    assert (heard.text, heard.notices) == ("Starting.It waits for your approval.", [])
    assert heard.tasks == project.task_ids()
    assert bridge.usage == Usage(calls=2, call_limit=200, tokens=200, token_limit=2_000_000)
    first, second = server.requests
    assert (first.api, first.authorization) == (api, f"Bearer {KEY}")
    assert first.user_messages == ["tune @kernels/scale.toml"]
    assert api == "chat" or first.body["store"] is False
    assert second.tool_results[0]["state"] == "awaiting_approval"
    assert project.decisions()[0].by == "scripted, for ada"

    project.answer(project.questions()[0], Answer(approved=True, by="ada"))
    handoff = until(project.handoff)
    server.add(Reply(calls=[call("get_handoff_summary")]), Reply("Your kernel is now 3x faster."))
    [notice] = (await say(bridge, "how did it go?")).notices
    assert "No task here has measured a speed-up of 3x" in notice
    assert server.requests[-1].tool_results[-1]["speedup"] is None
    assert project.handoff() == handoff
    assert "3x" not in handoff_markdown(handoff) + decisions_markdown(project.decisions())


async def test_each_failure_gets_one_line_and_leaves_the_task_alone(connect, server, project, say):
    task_id = project.start(TaskRequest(target="spills", objective="registers"), "ada")
    waiting = project.wait_until_started(task_id).approval
    stop, bridge = call("stop_task"), connect()
    scripts = {
        "refused the key (401)": [Refusal(401, f"Incorrect API key provided: {KEY}")],
        "limiting requests (429)": [Refusal(429, "Rate limit reached")],
        "add credit": [Refusal(429, "Quota", "insufficient_quota")],
        "does not offer `scripted` (404)": [Refusal(404)],
        "answered 500": [Refusal(500, f"Bad header\n\x1b[2J{KEY}")],
        "broke off": [Reply("Stopping", [stop], ending="drop")],
        "before the reply ended": [Reply("Stopping", [stop], ending="silence")],
        "gave up: overloaded": [Reply(calls=[stop], ending="error")],
        "cannot be read": [Reply(calls=[stop], ending="garbage")],
        "cut off by its limit on length": [Reply(calls=[stop], ending="length")],
        "cut off or not JSON": [Reply(calls=[ToolCall(stop.name, '{"task_id": "')]), Reply("Sorry.")],
        "`mission_control_approve`, which is not a tool": [Reply(calls=[call("approve")]), Reply("Sorry.")],
        "kept repeating": [Reply(calls=[call("get_status")])] * 3,
        f"after {MAX_CALLS_A_REPLY} calls": [Reply(calls=[call("list_files", pattern=str(n))]) for n in range(20)],
        "without a word": [Reply()],
    }
    for expected, script in scripts.items():
        server.add(*script)
        [notice] = (await say(bridge, "go on")).notices
        assert expected in notice
        assert notice.isprintable()
        assert KEY not in notice
        assert not server.script
    server.add(Reply("Still here."))
    assert (await say(bridge, "hello")).text == "Still here."
    assert project.status(task_id).approval == waiting is not None


async def test_a_model_that_loops_starts_one_task(connect, project, say):
    heard = await say(connect(*[Reply(calls=[START])] * 4), "tune it")
    assert "kept repeating" in heard.notices[0]
    assert len(project.task_ids()) == 1


async def test_text_streams_and_an_interrupted_reply_leaves_a_sound_history(connect, server, project, say):
    bridge = connect(Reply("Let me think", [START], hold=threading.Event()), Reply("Yes."))
    spoke = asyncio.Event()

    async def listen():
        async for _ in bridge.reply("tune it"):
            spoke.set()

    listening = asyncio.create_task(listen())
    await spoke.wait()
    listening.cancel()
    await asyncio.wait([listening])
    assert bridge.usage.tokens > 0
    assert (await say(bridge, "are you there?")).text == "Yes."
    assert server.requests[1].user_messages == ["tune it", "are you there?"]
    assert project.task_ids() == []


async def test_a_draft_waits_for_the_user_and_an_interruption_withdraws_it(connect, server, project, scale, say, until):
    draft = Reply(calls=[call("draft_target", path="kernels/new.toml", text=scale)])
    bridge = connect(draft, draft, Reply("Written."))
    replying = asyncio.create_task(say(bridge, "draft a target"))
    await asyncio.to_thread(until, project.questions)
    replying.cancel()
    await asyncio.to_thread(until, lambda: not project.questions())
    assert not (project.folder / "kernels" / "new.toml").exists()

    replying = asyncio.create_task(say(bridge, "again"))
    [question] = await asyncio.to_thread(until, project.questions)
    project.answer(question, Answer(approved=True, by="ada"))
    assert (await replying).text == "Written."
    interrupted, written = server.requests[-1].tool_results
    assert "interrupted" in interrupted["error"]["problem"]
    assert written["state"] == "written"
    assert (project.folder / "kernels" / "new.toml").read_text() == scale


@pytest.mark.parametrize("limit", ["model_calls = 1", "tokens = 20000"])
async def test_limits_are_checked_before_a_call_and_outlast_a_restart(connect, server, say, limit):
    bridge = connect(Reply("One.", tokens=19000), Reply("Two."), settings=f"[chat]\n{limit}")
    await say(bridge, "one")
    later = connect(settings=f"[chat]\n{limit}")
    later.restore(bridge.save())
    later.use_model("another")
    assert f"(`{limit.split()[0]}`)" in (await say(later, "two")).notices[0]
    assert len(server.requests) == 1


async def test_a_long_chat_stays_inside_the_window(connect, server, tmp_path, say):
    (tmp_path / "big.log").write_text("a line of a benchmark's log\n" * 2000)
    window = 4500 + len(json.dumps([each.definition for each in TOOLS.values()])) // BYTES_PER_TOKEN
    bridge, notices = connect(settings=f"context_tokens = {window}"), []
    for number in range(5):
        reads = [call("read_file", path="big.log", first_line=first) for first in (1, 500)]
        server.add(Reply(calls=reads), Reply(calls=reads[:1]), Reply("word " * 600, tokens=None))
        notices += (await say(bridge, f"message {number}")).notices
        assert "a line of" in server.requests[-1].tool_results[-1]["text"]
    assert max(len(json.dumps(each.body)) for each in server.requests) < window * BYTES_PER_TOKEN
    assert server.requests[-1].user_messages[-1] == "message 4"
    assert "message 0" not in server.requests[-1].user_messages
    assert ["oldest messages are left out" in each for each in notices] == [True]
    assert "does not fit" in (await say(bridge, "word " * 10_000)).notices[0]


async def test_a_smaller_window_than_the_settings_say_is_learnt(connect, server, say):
    too_long = Refusal(400, "the request exceeds the available context size")
    bridge = connect(Reply("word " * 2000), too_long, Reply("Fits."))
    await say(bridge, "one")
    assert (await say(bridge, "two")).text == "Fits."
    assert server.requests[-1].user_messages == ["two"]
    server.add(*[too_long] * 5)
    assert "context_tokens" in (await say(bridge, "three")).notices[-1]


async def test_the_key_reaches_no_prompt_record_or_child(connect, server, project, say):
    (project.folder / "run.sh").write_text(f"export OPENAI_API_KEY={KEY}\n")
    bridge = connect(Reply(calls=[call("read_file", path="run.sh"), START]), Reply("Done."))
    bridge.observe(f"denied, with the note {KEY}")
    heard = await say(bridge, f"my key is {KEY}")
    assert "[key removed]" in heard.finished[0].result
    assert KEY not in json.dumps([each.body for each in server.requests]) + bridge.save() + repr(heard.events)
    assert not any(KEY.encode() in path.read_bytes() for path in (project.folder / ".mctl").glob("*.*"))
    environments = [proc_file(pid, "environ") for pid in children("self")]
    assert any(environments)
    assert not any(KEY.encode() in each for each in environments)


async def test_a_model_knows_what_happened_before_it(connect, server, say):
    bridge = connect(Reply("Noted."))
    bridge.use_model("none")
    assert (bridge.label, bridge.usage) == ("rules (no model)", None)
    await say(bridge, "help")
    bridge.observe("the user denied the task: use fewer trials")
    later = connect()
    later.restore(bridge.save())
    await say(later, "try again")
    event = "<event>the user denied the task: use fewer trials</event>"
    assert server.requests[0].user_messages == ["help", f"{event}\ntry again"]


@pytest.mark.parametrize("api", ["responses"])
async def test_reasoning_goes_back_within_a_reply_only(connect, server, say):
    bridge = connect(Reply(calls=[call("list_files")], reasoning="opaque"), Reply("Two files."), Reply("Yes."))
    heard = await say(bridge, "list")
    assert [type(each) for each in heard.events[::2]] == [ToolStarted, Text]
    await say(bridge, "sure?")
    assert ["opaque" in json.dumps(each.items) for each in server.requests] == [False, True, False]
    assert server.requests[-1].items[-2]["phase"] == "final_answer"


async def test_a_server_that_is_gone_is_named(project, monkeypatch, say):
    with ModelServer() as gone:
        monkeypatch.setenv("OPENAI_BASE_URL", gone.url)
    bridge = Bridge(project, "ada")
    bridge.use_model("local")
    assert "cannot reach 127.0.0.1:" in (await say(bridge, "hello")).notices[0]


async def test_a_damaged_save_starts_afresh(project, say):
    bridge = Bridge(project, "ada")
    bridge.restore('{"conversation": ')
    heard = await say(bridge, "help")
    assert "starts afresh" in heard.notices[0]
    assert heard.text


def test_when_a_model_counts_as_configured(project, monkeypatch):
    assert Bridge(project, "ada").label == "rules (no model)"
    assert endpoint_for("any", ModelSettings()).dialect.api == "chat"
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert Bridge(project, "ada").label == DEFAULT_MODEL
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:8080")
    with pytest.raises(InputError, match="not an http or https URL"):
        endpoint_for("any", ModelSettings())
    monkeypatch.delenv("OPENAI_BASE_URL")  # No client is made from these two.
    assert endpoint_for("any", ModelSettings()).dialect.api == "responses"
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(InputError, match="needs a key or a server"):
        endpoint_for("any", ModelSettings())


@pytest.mark.parametrize(
    ("text", "flagged"),
    [
        ("It is **1.25x** faster, about 1.3x faster, or 25% faster", []),
        ("a speed-up of 1.254x on a 17x17 filter with 16x16 tiles", []),
        ("3x faster", ["3x"]),
        ("The program is 1.07x faster", []),
        ("Speedup: 1.9\u00d7, and 60% faster", ["60%", "1.9x"]),
    ],
)
def test_a_claim_is_held_against_the_handoffs(text, flagged):
    handoff = SimpleNamespace(rewrites=(), speedup=Interval(estimate=1.254, low=1.24, high=1.27))
    ledger = SimpleNamespace(task_ids=lambda: ["one"], handoff=lambda _: handoff, campaign_ids=lambda: ["p"])
    proof = SimpleNamespace(kernels=(), gpu_speedup=Interval(estimate=1.07, low=1.06, high=1.08), wall_speedup=None)
    ledger.campaign = lambda _: SimpleNamespace(proof=proof)
    assert unmeasured_claims(text, ledger) == flagged
