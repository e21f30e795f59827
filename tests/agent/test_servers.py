"""Each provider's rule, held by a loopback server."""

import asyncio
import json
import re
import threading
from dataclasses import replace

import pytest

from mctl.agent.bridge import Bridge
from mctl.agent.llm import exchange
from mctl.agent.llm.usage import PromptSize
from mctl.cli.wiring import open_project
from support.model_server import APIS, ModelServer, Refusal, Reply, call

LIST, READ = call("list_files"), call("read_file", path="big.log")
SIGNED = {"extra_content": {"google": {"thought_signature": "EjQKMg=="}}}


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def connect(server, monkeypatch, tmp_path):
    def make(*script, api="chat", **settings):
        server.configure(monkeypatch, api, **settings)
        server.add(*script)
        return Bridge(open_project(tmp_path), "ada")

    return make


def said(request):
    return [item for item in request.items if item.get("role") == "assistant"]


def calls(request):
    return [each for item in said(request) for each in item.get("tool_calls", ())]


PROVIDERS = {
    "gemini": (
        Reply(calls=[replace(LIST, fields=SIGNED)]),
        lambda request: all(each.get("extra_content") == SIGNED["extra_content"] for each in calls(request)),
    ),
    "deepseek": (
        Reply(calls=[LIST], thought="I should list the files first."),
        lambda request: (
            all(each.get("reasoning_content") is not None for each in said(request))
            and all(each["reasoning_content"] == "I should list the files first." for each in said(request)[:1])
        ),
    ),
    "mistral": (
        Reply(calls=[replace(LIST, fields={"id": "D681PevKs"})]),
        lambda request: all(each["id"] == "D681PevKs" for each in calls(request)),
    ),
}


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_message_goes_back_as_it_came_and_only_to_its_model(connect, server, say, provider):
    first, rule = PROVIDERS[provider]

    def held(reply):
        return lambda request: reply if rule(request) else Refusal(400, "the provider's rule is broken")

    bridge = connect(first, held(Reply("None.")), held(Reply("Yes.")), Reply("Hello."))
    assert (await say(bridge, "list")).text == "None."
    later = connect()
    later.restore(bridge.save())
    assert (await say(later, "sure?")).text == "Yes."
    later.use_model("another")
    await say(later, "hello")
    assert not re.search("signature|reasoning_content", json.dumps(server.requests[-1].items))
    assert [bool(re.fullmatch("[a-zA-Z0-9]{9}", each["id"])) for each in calls(server.requests[-1])] == [True]


def roles(request):
    return " ".join(item.get("role", "") for item in request.items)


STANDING_RULES = {
    "mistral's order": (
        PROVIDERS["mistral"][0],
        lambda each: "tool user" not in roles(each),
        Refusal(400, "bad order"),
    ),
    "azure": (
        Reply(calls=[LIST]),
        lambda request: "max_tokens" not in request.body,
        Refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ),
    "a lower cap": (
        Reply(calls=[LIST]),
        lambda request: request.body["max_tokens"] <= 8192,
        Refusal(400, "max_tokens is too large. This model supports at most 8192 tokens."),
    ),
    "responses only": (Reply(calls=[LIST]), lambda each: each.api == "responses", Refusal(400, "Use /v1/responses.")),
}


@pytest.mark.parametrize("provider", STANDING_RULES)
async def test_a_server_that_holds_to_its_rule_completes_a_chat_with_a_tool(connect, server, say, provider):
    first, rule, refusal = STANDING_RULES[provider]
    replies = [first, Reply("None."), Reply("Yes.")]
    bridge = connect(*[lambda request: replies.pop(0) if rule(request) else refusal] * 4, api="auto")
    heard = await say(bridge, "list")
    assert (heard.text, [each.failed for each in heard.finished], heard.notices) == ("None.", [False], [])
    assert (await say(bridge, "sure?")).text == "Yes."


async def test_an_id_that_comes_twice_is_replaced(connect, say):
    same = Reply(calls=[replace(LIST, fields={"id": "call_0"})])
    assert (await say(connect(same, same, Reply("None.")), "list")).text == "None."


@pytest.mark.parametrize(
    ("refusal", "then"),
    [
        ("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", {"max_completion_tokens": 20000}),
        ("max_tokens is too large: 20000. This model supports at most 16384 tokens.", {"max_tokens": 16384}),
        ("max_tokens is too large. The maximum context length is 16384, and you sent 5000.", {"max_tokens": 10000}),
        ("Function tools are not supported here. Use /v1/responses instead.", {"max_output_tokens": 20000}),
    ],
)
async def test_a_refusal_corrects_the_request_once(connect, server, say, refusal, then):
    bridge = connect(Refusal(400, refusal), Reply("One."), Reply("Two."), api="auto", settings="reply_tokens = 20000")
    assert [(await say(bridge, "hello")).text for _ in range(2)] == ["One.", "Two."]
    limits = [{key: value for key, value in each.body.items() if key.startswith("max_")} for each in server.requests]
    assert limits == [{"max_tokens": 20000}, then, then]


async def test_a_server_that_takes_no_limit_is_given_up_on(connect, server, say):
    bridge = connect(*[Refusal(400, "bad max_tokens")] * 9, settings="reply_tokens = 4096")
    assert "bad max_tokens" in (await say(bridge, "hello")).notices[0]
    assert [each.body["max_tokens"] for each in server.requests] == [4096, 2048, 1024]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.versions
async def test_a_rate_limit_is_waited_out_and_cached_input_costs_a_tenth(connect, server, say, api):
    script = Refusal(429, headers={"Retry-After": "0.01"}), Reply("Here.", tokens=9000, cached=8000)
    bridge = connect(*script, api=api, retries=1, settings='reasoning_effort = "low"')
    assert (await say(bridge, "hello")).text == "Here."
    assert (bridge.usage.calls, bridge.usage.tokens) == (1, 1800)
    body = server.requests[-1].body
    assert (body["reasoning_effort"] if api == "chat" else body["reasoning"]["effort"]) == "low"
    assert body["max_tokens" if api == "chat" else "max_output_tokens"] >= 25_000


async def test_a_slow_model_is_shown_and_then_timed_out(connect, say, monkeypatch):
    monkeypatch.setattr(exchange, "FIRST_WAIT_SECONDS", 0.05)
    bridge = connect(Reply(thought="Hmm.", hold=threading.Event()), settings="timeout_seconds = 0.3")
    first, *_, last = (await asyncio.wait_for(say(bridge, "hello"), 20)).notices
    assert first == "Still waiting for scripted, after 0.05 s."
    assert "`timeout_seconds`" in last


async def test_reasoning_keeps_its_order_and_its_encrypted_length_takes_no_room(connect, server, say):
    bridge = connect(Reply("Looking.", [LIST, READ], reasoning="x" * 200_000), Reply("Done."), api="responses")
    assert (await say(bridge, "list")).notices == []
    kinds = ["reasoning", "message", "function_call", "reasoning", "function_call", *["function_call_output"] * 2]
    assert [each["type"] for each in server.requests[1].items[1:]] == kinds


async def test_a_failed_response_can_mean_too_long(connect, server, say):
    bridge = connect(Reply("word " * 2000), Reply(ending="overflow"), Reply("Fits."), api="responses")
    await say(bridge, "one")
    assert (await say(bridge, "two")).text == "Fits."
    assert server.requests[-1].user_messages == ["two"]


async def test_a_reply_to_a_silently_truncated_prompt_runs_no_tool(connect, server, say):
    heard = await say(connect(Reply(calls=[LIST], tokens=4096)), "list")
    assert (heard.finished, "OLLAMA_CONTEXT_LENGTH" in heard.notices[0]) == ([], True)

    bridge = connect(Reply("word " * 15_000), Reply(calls=[LIST], tokens=8000), Reply("Fits."))
    await say(bridge, "one")
    heard = await say(bridge, "two")
    assert (heard.text, heard.finished, server.requests[-1].user_messages) == ("Fits.", [], ["two"])


@pytest.mark.parametrize(
    ("size", "earlier", "truncated"),
    [
        ((6000, 4400), None, False),
        ((6000, 3000), None, False),
        ((6000, None), None, False),
        ((6000, 40), None, False),
        ((6000, 4096), None, True),
        ((6000, 2050), None, True),
        ((12000, 8600), (10000, 7200), False),
        ((12000, 6900), (10000, 7200), True),
    ],
)
def test_truncation_shows_in_the_prompt_tokens(size, earlier, truncated):
    assert PromptSize(*size).was_truncated(earlier and PromptSize(*earlier)) is truncated
