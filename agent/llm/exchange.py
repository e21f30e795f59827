"""One call to a model, whichever API carries it."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...control.task.run import POLL_SECONDS
from ...records.errors import MctlError
from ...system.threads import in_background
from ..tools.base import Tool
from .conversation import Message, Phase, ToolUse
from .endpoint import Endpoint
from .usage import PromptSize, TokenCounts

FIRST_WAIT_SECONDS = 10.0
LENGTH = "its limit on length"


@dataclass(frozen=True)
class ModelRequest:
    """A request is all that one call sends to the model."""

    endpoint: Endpoint
    instructions: str
    entries: tuple[Message, ...]
    tools: tuple[Tool, ...]
    reply_tokens: int


@dataclass
class ReplyEnd:
    """A reply's end is what follows the streamed text. A stream that gives none was dropped."""

    uses: list[ToolUse] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    output: list[dict[str, Any]] = field(default_factory=list)
    phase: Phase | None = None
    counts: TokenCounts = field(default_factory=TokenCounts)
    unseen_characters: int = 0
    """The length of the reasoning and the arguments that were streamed."""
    limit: int = 0
    """The most tokens that the reply was allowed."""
    cut_by: str = ""
    """Why the server ended the reply early, if it did."""

    def cut_off(self, endpoint: Endpoint, consequence: str = "") -> "ModelError":
        if self.cut_by != LENGTH:
            return ModelError(f"the reply was cut off by {self.cut_by}{consequence}", "ask in another way")
        if self.limit >= endpoint.settings.reply_tokens:
            fix = "raise `reply_tokens` or lower `reasoning_effort` under [model]"
        elif self.limit >= endpoint.dialect.reply_tokens:
            fix = "lower `reasoning_effort` under [model], or choose a model that allows longer replies"
        else:
            fix = "raise `context_tokens` or lower `reasoning_effort` under [model], or raise a nearly spent `tokens`"
        return ModelError(f"the reply was cut off by {LENGTH}, {self.limit:,} tokens{consequence}", fix)


@dataclass(frozen=True)
class Unseen:
    """This is a streamed piece that is not shown: reasoning, or a tool call's arguments."""

    characters: int


@dataclass(frozen=True)
class Waiting:
    """The model has shown nothing for this long."""

    seconds: float


class ModelError(MctlError):
    """The call failed. Its text is one line, and holds no key."""


class RefusedError(ModelError):
    """The server generated nothing, so no token was spent."""


class DroppedError(ModelError):
    """The reply broke off. The SDK does not ask again once one has begun."""


class WindowError(RefusedError):
    """The request does not fit the model's context window."""


def truncation_error(endpoint: Endpoint, size: PromptSize) -> ModelError:
    problem = f"{endpoint.host} read only {size.counted:,} tokens of the request, and silently dropped the rest"
    fix = "give the server a larger window (for Ollama, OLLAMA_CONTEXT_LENGTH=32768), and set `context_tokens` to it"
    return ModelError(problem, fix)


async def stream_reply(request: ModelRequest) -> AsyncGenerator[str | Waiting | ReplyEnd, None]:
    """Text, and then the reply's end. Raises ModelError. Closing it closes the connection.

    The call has a thread of its own: the SDK imports and builds models as it goes, which would stall the app.
    """
    loop, abandoned = asyncio.get_running_loop(), threading.Event()
    queue: asyncio.Queue[str | Future[ReplyEnd]] = asyncio.Queue()

    def send(item: str | Future[ReplyEnd]) -> None:
        with suppress(RuntimeError):  # The app has closed its loop.
            loop.call_soon_threadsafe(queue.put_nowait, item)

    async def call() -> ReplyEnd:
        from .client import call_model

        calling = None
        while not abandoned.is_set():
            calling = calling or asyncio.create_task(call_model(request, send))
            await asyncio.wait([calling], timeout=POLL_SECONDS)
            if calling.done():
                return calling.result()
        return ReplyEnd()  # Nobody reads it, and asyncio.run cancels the call.

    in_background(lambda: asyncio.run(call())).add_done_callback(send)
    try:
        since, patience = time.monotonic(), FIRST_WAIT_SECONDS
        while True:
            try:
                async with asyncio.timeout(since + patience - time.monotonic()):
                    item = await queue.get()
            except TimeoutError:
                yield Waiting(patience)
                patience *= 3
                continue
            if not isinstance(item, str):
                break
            yield item
            since, patience = time.monotonic(), FIRST_WAIT_SECONDS
        yield item.result()
    finally:
        abandoned.set()
