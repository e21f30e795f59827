"""A call through the openai SDK, with each way that it can fail put into one line."""

import re
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import urlsplit

import openai

from . import api_chat, api_responses
from .endpoint import Dialect, Endpoint
from .exchange import LENGTH, DroppedError, ModelError, ModelRequest, RefusedError, ReplyEnd, Unseen, WindowError

CONNECT_SECONDS = 10.0
_CHARACTERS_PER_TOKEN = 12  # More than any tokenizer packs in, so only a server that ignores the limit gets there.
_LOWEST_CAP = 1024
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long|maximum context", re.IGNORECASE)
_REPLY_LIMIT = re.compile(r"max_?(completion_|output_?|new_)?tokens", re.IGNORECASE)
_WINDOW_FIX = "set `context_tokens` under [model] to the server's window, or give the server a larger one"


async def call_model(request: ModelRequest, on_text: Callable[[str], object]) -> ReplyEnd:
    """Raises ModelError. The SDK retries a call that got no reply; a reply that has begun is never asked for again."""
    endpoint = request.endpoint
    try:
        async with _client(endpoint) as client:
            end = await _in_its_dialect(client, request, on_text)
    except openai.APIStatusError as error:
        raise _refusal(error, endpoint) from None
    except openai.APITimeoutError:
        fix = "check the server, or raise `timeout_seconds` under [model]"
        raise ModelError(f"{endpoint.host} took too long to answer", fix) from None
    except openai.APIConnectionError as error:
        if type(error.__cause__).__name__ not in ("ConnectError", "ProxyError"):
            raise _dropped(endpoint) from None
        fix = "check that the server runs and that OPENAI_BASE_URL names it, or use the rules with `/model none`"
        raise RefusedError(f"cannot reach {endpoint.host}", fix) from None
    except openai.APIError as error:
        if _TOO_LONG.search(f"{error.code} {error.message}"):
            raise WindowError(f"the request is too long for {endpoint.model}", _WINDOW_FIX) from None
        raise ModelError(f"{endpoint.host} gave up: {error.message}", "ask again") from None
    except (ValueError, TypeError, AttributeError):  # The SDK does not validate what a server streams.
        fix = "ask again; if it goes on, check the address and `api` under [model]"
        raise ModelError(f"{endpoint.host} sent a reply that cannot be read", fix) from None
    return end


async def _in_its_dialect(
    client: openai.AsyncOpenAI, request: ModelRequest, on_text: Callable[[str], object]
) -> ReplyEnd:
    """Asks again for as long as a refusal shows what to change. The endpoint keeps the dialect that worked."""
    endpoint, dialect = request.endpoint, request.endpoint.dialect
    while True:
        limit = min(request.reply_tokens, dialect.reply_tokens)
        attempt = replace(request, endpoint=replace(endpoint, dialect=dialect), reply_tokens=limit)
        try:
            end = await _read_reply(client, attempt, on_text)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if (dialect := _corrected(attempt, f"{error.param} {error.message}")) is None:
                raise
        else:
            vars(endpoint.dialect).update(vars(dialect))
            return replace(end, limit=limit)


def _corrected(refused: ModelRequest, said: str) -> Dialect | None:
    """Servers share no code for these refusals, but each names the parameter or the API. No change can come twice."""
    dialect, asked = refused.endpoint.dialect, refused.reply_tokens
    if dialect.api == "chat" and "/responses" in said and refused.endpoint.settings.api == "auto":
        return replace(dialect, api="responses")
    if dialect.limit_name == "max_tokens" and "max_completion_tokens" in said:
        return replace(dialect, limit_name="max_completion_tokens")
    if not _REPLY_LIMIT.search(said) or asked <= _LOWEST_CAP:
        return None
    # Where the window is what binds, the numbers are the window's and the prompt's, and neither is the cap.
    numbers = () if _TOO_LONG.search(said) else map(int, re.findall(r"\b\d{4,7}\b", said))
    cap = max((number for number in numbers if _LOWEST_CAP <= number < asked), default=max(_LOWEST_CAP, asked // 2))
    return replace(dialect, reply_tokens=cap)


async def _read_reply(client: openai.AsyncOpenAI, request: ModelRequest, on_text: Callable[[str], object]) -> ReplyEnd:
    stream = api_responses.stream if request.endpoint.dialect.api == "responses" else api_chat.stream
    end, seen, unseen = None, 0, 0
    async for piece in stream(client, request):
        if isinstance(piece, ReplyEnd):
            end = piece
        elif isinstance(piece, Unseen):
            unseen += piece.characters
        else:
            seen += len(piece)
            on_text(piece)
        if seen + unseen > request.reply_tokens * _CHARACTERS_PER_TOKEN:
            end = ReplyEnd(cut_by=LENGTH)
            break
    if end is None:
        raise _dropped(request.endpoint)
    return replace(end, unseen_characters=unseen)


def _dropped(endpoint: Endpoint) -> ModelError:
    return DroppedError(f"the stream from {endpoint.host} broke off before the reply ended", "ask again")


def _client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    local = urlsplit(endpoint.url).hostname in ("localhost", "127.0.0.1", "::1")  # No proxy can reach those.
    return openai.AsyncOpenAI(
        api_key=endpoint.key or "none",
        base_url=endpoint.url,
        max_retries=endpoint.settings.retries,
        timeout=openai.Timeout(endpoint.settings.timeout_seconds, connect=CONNECT_SECONDS),
        http_client=openai.DefaultAsyncHttpxClient(trust_env=not local),
    )


def _refusal(error: openai.APIStatusError, endpoint: Endpoint) -> RefusedError:
    status, host, body = error.status_code, endpoint.host, error.body
    said = str(body.get("message", body) if isinstance(body, dict) else body or "no reason given").rstrip(".")
    if status == 401:  # Its own words quote part of the key.
        return RefusedError(f"{host} refused the key (401)", "correct OPENAI_API_KEY, and open mctl again")
    if status == 429:
        fix = "add credit to the account" if error.code == "insufficient_quota" else "wait a little, and ask again"
        return RefusedError(f"{host} is limiting requests (429): {said}", fix)
    if status == 413 or _TOO_LONG.search(f"{error.code} {said}"):
        return WindowError(f"the request is too long for {endpoint.model} ({status})", _WINDOW_FIX)
    if status in (403, 404):
        fix = "choose a model with /model, or check the address and `api` under [model]"
        return RefusedError(f"{host} does not offer `{endpoint.model}` ({status}): {said}", fix)
    if status < 500 and endpoint.settings.reasoning_effort and re.search("reasoning|effort", f"{error.param} {said}"):
        return RefusedError(f"{host} answered {status}: {said}", "change or remove `reasoning_effort` under [model]")
    fix = "ask again" if status >= 500 else "check that this model can call tools, and `api` under [model]"
    return RefusedError(f"{host} answered {status}: {said}", fix)
