"""The loop of rewrites under one card: from the chat with a scripted model, and through the tools alone."""

import asyncio
import json
import threading

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.mcp.elicitation import form_for
from mctl.agent.tools.context import Call, ToolContext
from mctl.agent.tools.table import call_tool
from mctl.cli.wiring import target_kinds
from mctl.control.apply.flow import ApplyFlow
from mctl.control.approaches.rewrites import stops
from mctl.control.project.project import Project
from mctl.control.task.settings import load_settings
from mctl.records.approval import Answer
from mctl.records.diagnosis import Counters
from mctl.records.rewrite import Author
from support.model_server import APIS, ModelServer, Reply, call
from support.targets import write_target
from support.threaded import Threaded, rewrite

pytestmark = pytest.mark.slow

YES = Answer(approved=True, by="ada")
CLIENT = Author(name="a client", is_metered=False)
BROKEN, LOG = 13, "k.cu(1): error: one\nk.cu(2): error: two\nk.cu(3): error: three"
LAUNCH = "void run(const float* x, float* y, int n) { k<<<(n + 127) / 128, 128>>>(x, y, n); }\n"


@pytest.fixture
def open_here(tmp_path):
    """A kernel takes 1 / V ms. The source has V=1, and the search finds V=2."""
    write_target(tmp_path, "y[i] = x[i];", "V = [1, 2]", preamble="#ifndef V\n#define V 1\n#endif")
    (tmp_path / "main.cu").write_text(f'#include "k.cu"\n{LAUNCH}')
    world = Threaded(time_ms=lambda v: 1 / v, error=lambda v: LOG if v == BROKEN else None)
    world.profiler = lambda v: Counters(kernel="k")
    return lambda: Project(tmp_path, load_settings(tmp_path), world, target_kinds)


@pytest.fixture
def submit(tmp_path):
    def make(value, name="", **more):
        return Reply(
            calls=[call("submit_rewrite", approach=name or f"idea {value}", code=rewrite(tmp_path, [value]))], **more
        )

    return make


@pytest.fixture
def chat(open_here, monkeypatch, say):
    """Says one thing, approves one card, and follows the task to its end."""

    async def run(*script, api="chat", meanwhile=None, **limits):
        server.configure(monkeypatch, api)
        server.add(Reply(calls=[call("start_task", target="k.toml", **limits)]), *script)
        run.project, run.bridge = (project := open_here()), Bridge(project, "ada")
        (task_id,) = (await say(run.bridge, "make this faster")).tasks
        (card,) = project.questions()
        project.answer(card, YES)
        following = asyncio.create_task(run.bridge.follow(task_id, lambda _: None))
        if meanwhile:
            await meanwhile()
        run.is_woken = await asyncio.wait_for(following, 120)
        run.card, run.calls = card.question, server.requests[1:]
        return project.handoff(task_id)

    with ModelServer() as server:
        run.server = server
        yield run


def standings(handoff):
    return [each.standing for each in handoff.rewrites]


@pytest.mark.parametrize("api", APIS)
async def test_twenty_rewrites_take_one_approval_and_no_nudge(chat, submit, say, api):
    wins = iter(range(14, 99, 2))
    values = [{2: 1, 4: BROKEN}.get(number % 5) or next(wins) for number in range(25)]
    note = call("add_note", text="Wider is better.")
    script = [submit(value) for value in values]
    script[0] = Reply(calls=[note, *script[0].calls])
    handoff = await chat(*script, api=api, rewrites=20, minutes=30)

    assert chat.card.loop.bound == "30 min, 20 rewrites in CUDA, 500,000 tokens; no writes"
    assert standings(handoff) == ["promoted", "promoted", "lost", "promoted", "failed"] * 4
    answers = [each.answer.by for each in chat.project._ledger.approvals(handoff.task_id)]
    assert answers[0] == "ada" and set(answers[1:]) == {"ada, on the task's card"}
    sizes = [len(json.dumps(each.body)) for each in chat.calls]
    assert len(sizes) == 20 and sizes[19] <= 2 * sizes[1]
    assert "Wider is better." in chat.calls[19].user_messages[0]
    assert chat.calls[5].tool_results[-1]["rewrite"]["log"] == LOG
    assert (handoff.budget.tokens.used, handoff.budget.rewrites.used) == (2000, 20)
    assert "k.cu" in ApplyFlow(chat.project, handoff.task_id).outcome.files

    chat.server.script.clear()
    chat.server.add(Reply("It is faster."))
    assert chat.is_woken and (await say(chat.bridge, "")).text == "It is faster."
    assert f"Task {handoff.task_id} has ended" in chat.server.requests[-1].user_messages[-1]


@pytest.mark.parametrize(
    ("api", "values", "limits", "tried", "reason"),
    [
        ("chat", [1] * 20, {}, 3, "a dead end: source rewrite failed 3 times"),
        (
            "responses",
            [BROKEN] * 20,
            {"objective": "registers", "arch": "sm_90"},
            9,
            "a dead end: source rewrite failed 3 times",
        ),
        ("chat", [1000, 1015, 1030, 1045, 2000], {}, 4, "frozen: "),
        ("responses", [4, 8], {"trials": 2}, 1, "the trial budget was spent"),
    ],
)
async def test_the_manager_stops_a_model_whatever_it_calls_its_ideas(chat, submit, api, values, limits, tried, reason):
    script = (submit(value, f"breakthrough {number}") for number, value in enumerate(values))
    handoff = await chat(*script, api=api, rewrites=20, **limits)
    assert (len(handoff.rewrites), len(chat.calls), handoff.stop_reason[: len(reason)]) == (tried, tried, reason)
    if "dead end" in reason:
        assert "Losses left before a dead end: 1." in chat.calls[-1].tool_results[-1]["next"]


@pytest.mark.parametrize("api", APIS)
async def test_no_call_is_made_that_could_pass_the_cards_tokens(chat, api):
    def greedy(request):
        most = request.body.get("max_tokens") or request.body["max_output_tokens"]
        return Reply(calls=[call("list_files")], tokens=len(json.dumps(request.body)) // 3 + most)

    handoff = await chat(*[greedy] * 9, api=api, rewrites=9, tokens=60_000)
    assert handoff.stop_reason == "the token budget was spent"
    assert len(chat.calls) == 2 and 50_000 < handoff.budget.tokens.used <= 60_000


async def test_the_cards_minutes_end_a_call_that_is_under_way(chat, monkeypatch):
    monkeypatch.setattr(stops, "MIN_SECONDS", 0.5)
    handoff = await chat(Reply("Hmm", hold=chat.server.closing), rewrites=1, minutes=0.05, trials=2)
    assert (handoff.state, handoff.stop_reason) == ("finished", "the time budget was spent")


async def test_the_author_is_steered_and_stopped_and_keeps_to_its_task(chat, submit, say):
    held, dropped = threading.Event(), Reply("So", ending="drop")
    escape = [call("start_task", target="k.toml"), call("apply_champion")]

    async def meanwhile():
        while len(chat.server.requests) < 2:
            await asyncio.sleep(0.01)
        await say(chat.bridge, "try shared memory")
        chat.project.add_note(None, "Keep it short.", "ada")
        held.set()
        while len(chat.server.requests) < 6:
            await asyncio.sleep(0.01)
        chat.project.stop(None, "ada")

    script = Reply(calls=escape, hold=held), Reply("I will."), dropped, submit(4), Reply(hold=chat.server.closing)
    handoff = await chat(*script, meanwhile=meanwhile, rewrites=5)
    brief, refusals = chat.calls[2].user_messages[0], chat.calls[2].tool_results
    assert "try shared memory" in brief and "ada: Keep it short." in brief
    assert ["is not among your tools" in each["error"]["problem"] for each in refusals] == [True, True]
    assert (handoff.state, handoff.verdict, standings(handoff)) == ("stopped", "improved", ["promoted"])
    assert not chat.is_woken and len(chat.project.task_ids()) == 1


@pytest.fixture
def client(open_here):
    """Starts a loop as an MCP client would, on a connection of its own, and has it approved."""

    def connect(**limits):
        context = ToolContext(project := open_here(), attended=False)

        def use(tool, author=CLIENT, **arguments):
            by = Call(author.name, author=author)
            return json.loads(call_tool(context, f"mission_control_{tool}", json.dumps(arguments), by).as_json())

        use.task_id, use.project = use("start_task", target="k.toml", **limits)["task_id"], project
        (use.card,) = project.questions()
        project.answer(use.card, YES)
        project.wait_until_answered(use.card)
        return use

    return connect


def test_candidates_fly_together_and_a_later_task_starts_from_one(client, tmp_path):
    use = client(rewrites=6)
    assert form_for(use.card.question, tmp_path).message.splitlines()[1:3] == [
        "Risk: rewrite k.cu: runs a model's CUDA unseen; the model reads your source.",
        "Spends: 60 min, 6 rewrites in CUDA, the client's own tokens, uncounted; no writes",
    ]
    assert "Submit the next rewrite (up to 6 more, in cuda)" in use("get_status", wait_seconds=50)["next"]
    use("pause_task")
    flying = [
        use("submit_rewrite", approach="a", code=rewrite(tmp_path, [v]), wait_seconds=0) for v in (8, 4, 16, 6, 7)
    ]
    assert [each["rewrite"]["standing"] for each in flying[:4]] == ["waiting"] * 4
    assert flying[4]["error"]["problem"] == "4 rewrites are in flight"
    use("resume_task")
    assert use("get_rewrite", rewrite=4)["champion"] == "#3, at 62.5 us"
    child = use("submit_rewrite", approach="b", code=(tmp_path / "k.cu").read_text(), parent="#2")["rewrite"]
    assert (child["parent"], child["params"], child["reason"][-12:]) == ("#2", {"V": 4}, "the champion")
    use("add_note", text="16 is the best so far.")
    assert use("finish_rewrites", reason="enough")["stop_reason"] == "the model finished: enough"
    assert "has ended" in use("submit_rewrite", approach="late", parent="#1")["error"]["problem"]

    later, best = client(rewrites=1), f"{use.task_id}#3"
    assert "16 is the best so far." in later("get_rewrite_brief")["markdown"]
    assert later("list_rewrites")["rewrites"][2].startswith(f"{best} a (cuda): promoted at 62.5 us")
    assert later("get_rewrite", rewrite=best, show="source")["rewrite"]["source"] == rewrite(tmp_path, [16])
    again = later("submit_rewrite", approach="again", parent=best)
    assert (again["rewrite"]["standing"], again["rewrite"]["parent"], again["state"]) == ("promoted", best, "finished")


def test_what_the_card_does_not_cover_is_refused_and_costs_nothing(client, tmp_path):
    use, code = client(rewrites=1, trials=10), rewrite(tmp_path, [4])
    python = '"""mctl\nkernel = "k"\n"""\nimport triton\n'
    for arguments, problem in (
        ({"code": python, "language": "triton"}, "triton was not approved"),
        ({"code": code.replace("params", 'flags = ["--keep-dir=out"]\nparams')}, "may write files"),
        ({"code": code.replace("params", 'flags = ["--use_fast_math"]\nparams')}, "gives up precision"),
        (
            {"code": code.replace("params", 'flags = ["--restrict"]\nparams')},
            "could not be put into the user's program",
        ),
        ({"code": code, "trials": 10}, "has 8 trials left"),
        ({"code": code, "parent": "#7"}, "has no rewrite `#7`"),
        ({"code": code, "author": Author(name="another", is_metered=False)}, "the user let a client write"),
    ):
        assert problem in use("submit_rewrite", approach="a", **arguments)["error"]["problem"]
    assert (use.project.rewrites(), list(tmp_path.glob(".mctl/rewrites/*"))) == ([], [])


def test_a_resumed_loop_shows_its_card_again_and_takes_up_what_was_in_flight(client, tmp_path):
    use = client(rewrites=2)
    use("submit_rewrite", approach="a", code=rewrite(tmp_path, [4]))
    use("pause_task")
    use("submit_rewrite", approach="b", code=rewrite(tmp_path, [8]), wait_seconds=0)
    assert use("stop_task")["state"] == "stopped"
    assert use("resume_task")["approval"]["title"] == "Tune and rewrite k.toml (time)"
    use.project.answer(*use.project.questions(), YES)
    use.project.wait_while(use.task_id, lambda status: status.live, 60)
    assert standings(use.project.handoff()) == ["promoted", "promoted"]
