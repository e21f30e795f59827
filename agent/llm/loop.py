"""The bridge with a model: ask it, run the tools that it calls, and ask again, within limits."""

import asyncio
import json
import re
import secrets
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from pydantic import BaseModel, NonNegativeInt

from ... import prompts
from ...control.project.project import Project
from ...control.task.markdown import printable
from ...records.task import LIVE_STATES, Obstacle
from ...system.environment import without_keys
from ..events import Event, Notice, Text, ToolStarted
from ..tools import table
from ..tools.base import Failure, Tool
from ..tools.context import MAX_RESULT_CHARACTERS, Call, ToolContext
from ..tools.rewrites import submit_rewrite
from ..tools.status import StatusBrief
from .conversation import BYTES_PER_TOKEN, Conversation, Message, ToolUse, call_id, tokens_in
from .endpoint import Endpoint
from .exchange import (
    ModelError,
    ModelRequest,
    RefusedError,
    ReplyEnd,
    Waiting,
    WindowError,
    stream_reply,
    truncation_error,
)
from .usage import PromptSize

MAX_CALLS_A_REPLY = 20
MAX_TOOLS_A_CALL = 8
MAX_REPEATS = 3  # Twice may be a second look. The same call with the same result three times is a loop.
MIN_REPLY_TOKENS = 256
MIN_ROOM_TOKENS = 500  # With less, no tool's result would fit.
_OUTGROWN = "The chat has outgrown the model's context window, so its oldest messages are left out."
_RAISE_LIMIT = "open a new chat, raise it under [chat] in the settings, or use the rules with `/model none`"
_HANDED_OVER = "Task {} needs one approval. It then searches and tries rewrites by itself, and writes no file."
_RECENT_TASKS = 50
_AMOUNT = r"(?<![\w.])(\d+(?:\.\d+)?) ?(x|\u00d7|times|%)(?!\w)"
_CLAIMS = (
    re.compile(rf"{_AMOUNT}[*_`]* (?:faster|quicker|as fast|speed-?up|improvement)", re.IGNORECASE),
    re.compile(rf"(?:speed-?up|faster)[*_`:]*(?: of| by| is| was)?(?: about)? [*_`~]*{_AMOUNT}", re.IGNORECASE),
)


class Spent(BaseModel):
    """This counts a chat's model calls and tokens."""

    calls: NonNegativeInt = 0
    tokens: NonNegativeInt = 0


@dataclass
class Turn:
    """What has happened since the user's message."""

    said: str = ""
    finished: bool = False
    outcomes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    acted: set[tuple[str, str]] = field(default_factory=set)
    loop_id: str | None = None
    """The task, if the reply has started or resumed a loop of rewrites."""
    prompt: PromptSize | None = None
    """The last call's, while nothing of it has been forgotten."""


class ModelLoop:
    """The model loop gives one reply at a time, calling the model and its tools in turn."""

    def __init__(self, endpoint: Endpoint, context: ToolContext, by: str) -> None:
        self.endpoint = endpoint
        self._context = context
        self._by = f"{endpoint.model}, for {by}"
        self._limits = context.project.chat_limits
        self._window = endpoint.settings.context_tokens
        self._instructions = ""
        self._fixed_tokens = 0
        self._told_of_loss = False

    @property
    def _reply_tokens(self) -> int:
        share = max(MIN_REPLY_TOKENS, (self._window - self._fixed_tokens) // 3)
        return min(self.endpoint.dialect.reply_tokens, share)

    @property
    def _room(self) -> int:
        """For the conversation, in tokens."""
        return self._window - self._reply_tokens - self._fixed_tokens

    async def reply(self, message: str, conversation: Conversation, spent: Spent) -> AsyncGenerator[Event, None]:
        turn = Turn()
        try:
            if not self._instructions:
                await asyncio.to_thread(self._prepare)
            self._require_room(entry := conversation.draft(message))
            conversation.begin_turn(entry)
            for _ in range(MAX_CALLS_A_REPLY):
                async with aclosing(self._step(conversation, spent, turn)) as events:
                    async for event in events:
                        yield event
                if turn.loop_id:  # From here on, the model's calls are the card's to bound.
                    words = _HANDED_OVER.format(turn.loop_id)
                    conversation.entries.append(Message(role="assistant", text=words))
                    yield Text(words)
                if turn.finished or turn.loop_id:
                    break
            else:
                raise ModelError(f"the model was stopped after {MAX_CALLS_A_REPLY} calls for one reply", "ask for less")
        except ModelError as error:
            yield Notice(_line(error.problem, error.fix))
        if claims := await asyncio.to_thread(unmeasured_claims, turn.said, self._context.project):
            yield Notice(
                f"No task here has measured a speed-up of {' or '.join(claims)}: that is the model's word.", "info"
            )

    def _prepare(self) -> None:
        instructions = self._prompt()
        described = json.dumps([list(each.definition.values()) for each in self._tools])
        self._fixed_tokens, self._instructions = tokens_in(instructions + described), instructions

    @property
    def _tools(self) -> Sequence[Tool]:
        return tuple(table.TOOLS.values())

    def _prompt(self) -> str:
        return f"{prompts.load('bridge')}\n\n{prompts.load('chat' if self._context.attended else 'chat_turn')}"

    def _call(self, room: int) -> Call:
        return Call(self._by, room=room, author=self.endpoint.author)

    def _uses_in(self, entry: Message, asked: Sequence[ToolUse]) -> Sequence[ToolUse]:
        return asked

    def _require_room(self, entry: Message) -> None:
        if entry.tokens > self._room:
            fix = "shorten it, name a file with @ instead of pasting it, or raise `context_tokens` under [model]"
            raise ModelError(f"that message does not fit a context window of {self._window} tokens", fix)

    async def _step(self, conversation: Conversation, spent: Spent, turn: Turn) -> AsyncGenerator[Event, None]:
        """One call to the model, and the tools that it asks for."""
        if conversation.tokens > self._room:
            turn.prompt = None
        if conversation.fit(self._room) and not self._told_of_loss:
            self._told_of_loss = True
            yield Notice(_OUTGROWN, "info")
        entry, end = Message(role="assistant", model=self.endpoint.model), ReplyEnd()
        estimated = self._fixed_tokens + sum(each.text_tokens for each in conversation.entries)
        try:
            async with aclosing(self._metered_call(conversation, spent)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, ReplyEnd):
                        end = piece
                    elif isinstance(piece, Waiting):
                        yield Notice(f"Still waiting for {self.endpoint.model}, after {piece.seconds:g} s.", "info")
                    elif text := printable(without_keys(piece).replace("\r", "")):
                        entry.text += text
                        yield Text(text)
        except WindowError:
            if self._shrink(conversation):
                return
            raise
        finally:
            turn.said += entry.text + "\n"
            if entry.text:
                conversation.entries.append(entry)
        earlier, turn.prompt = turn.prompt, PromptSize(estimated, end.counts.prompt)
        if not self.endpoint.is_openai and turn.prompt.was_truncated(earlier):
            error = truncation_error(self.endpoint, turn.prompt)
            if entry.text:
                conversation.entries.pop()
            if not self._shrink(conversation, counted=end.counts.prompt):
                raise error
            yield Notice(f"Asking again with less, because {error.problem}.", "info")
            return
        if end.cut_by:
            raise end.cut_off(self.endpoint, ", and no tool in it was run")
        if end.uses and not entry.text:
            conversation.entries.append(entry)
        asked = self._uses_in(entry, end.uses)
        entry.phase, entry.extras, entry.output, turn.finished = end.phase, end.extras, end.output, not asked
        thought = end.unseen_characters - sum(len(use.arguments) for use in end.uses)
        entry.reasoning_tokens = end.counts.reasoning or max(0, thought) // BYTES_PER_TOKEN
        if turn.finished and not (turn.said.strip() or turn.acted):
            raise ModelError("the model ended its reply without a word", "ask again")
        uses = asked[:MAX_TOOLS_A_CALL]
        for use in uses:
            share = self._room * BYTES_PER_TOKEN * 2 // 3 // len(uses)  # A third of the room stays for what was said.
            call = self._call(min(MAX_RESULT_CHARACTERS, share))
            taken = {each.id for message in conversation.entries for each in message.uses}
            if not (use.id and use.id.isprintable()) or use.id in taken or without_keys(use.id) != use.id:
                use.id = call_id(secrets.token_hex())
            async for event in self._use_tool(use, entry, turn, call):
                yield event
        if len(end.uses) > len(uses):
            yield Notice(f"The model asked for {len(end.uses)} tools at once; the first {len(uses)} were run.")

    async def _metered_call(
        self, conversation: Conversation, spent: Spent
    ) -> AsyncGenerator[str | Waiting | ReplyEnd, None]:
        """Charged by estimate as it goes, so that a call that is dropped or interrupted is not free."""
        sent = self._fixed_tokens + conversation.tokens
        request, charged, received = self._request(conversation, sent, spent), sent, 0
        self._charge(spent, 1, sent, is_settled=False)
        try:
            async with aclosing(stream_reply(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, str):
                        received += len(piece)
                    reported = None
                    if isinstance(piece, ReplyEnd):
                        received += max(piece.unseen_characters, sum(len(use.arguments) for use in piece.uses))
                        reported = piece.counts.charged
                    total = reported or sent + received // BYTES_PER_TOKEN
                    self._charge(spent, 0, total - charged, isinstance(piece, ReplyEnd))
                    charged = total
                    yield piece
        except RefusedError:
            self._charge(spent, 0, -charged, is_settled=True)
            raise

    def _charge(self, spent: Spent, calls: int, tokens: int, is_settled: bool) -> None:
        spent.calls, spent.tokens = spent.calls + calls, spent.tokens + tokens

    def _tokens_left(self, spent: Spent, sent: int) -> int:
        """For the reply. Raises ModelError if the call may not be made."""
        limits = self._limits
        if spent.calls >= limits.model_calls:
            raise ModelError(f"this chat has made its {limits.model_calls} model calls (`model_calls`)", _RAISE_LIMIT)
        if (left := limits.tokens - spent.tokens - sent) < MIN_REPLY_TOKENS:
            raise ModelError(f"another call would pass this chat's {limits.tokens:,} tokens (`tokens`)", _RAISE_LIMIT)
        return left

    def _request(self, conversation: Conversation, sent: int, spent: Spent) -> ModelRequest:
        most = min(self._reply_tokens, self._tokens_left(spent, sent))
        entries = tuple(each.for_model(self.endpoint.model) for each in conversation.entries)
        return ModelRequest(self.endpoint, self._instructions, entries, tuple(self._tools), most)

    def _shrink(self, conversation: Conversation, counted: int | None = None) -> bool:
        """The server's window is smaller than the settings say. Returns whether there is anything left to forget."""
        latest = next(each for each in reversed(conversation.entries) if each.role == "user")
        kept = conversation.tokens // 2
        if counted:  # The server's count is the most that it is known to read.
            kept = min(kept, counted - self._fixed_tokens)
        if kept < max(latest.tokens, MIN_ROOM_TOKENS):
            return False
        self._window = min(self._window * 7 // 8, self._fixed_tokens + kept * 3 // 2)
        return self._room >= latest.tokens

    async def _use_tool(self, asked: ToolUse, entry: Message, turn: Turn, call: Call) -> AsyncIterator[Event]:
        name, arguments = without_keys(asked.name), without_keys(asked.arguments)
        given = table.json_object(arguments)
        # Servers refuse a history with broken JSON, an odd name or an id twice, so it keeps none of them.
        use = ToolUse(
            id=asked.id,
            name=re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed",
            arguments=arguments if given else "{}",
            extras=asked.extras,
        )
        meant = json.dumps(given or {}, sort_keys=True)
        entry.uses.append(use)
        yield ToolStarted(use.id, use.name, arguments)
        offered = {each.name for each in self._tools}
        if name in table.TOOLS and name not in offered:
            result = Failure(error=Obstacle(problem=f"`{name}` is not among your tools", fix="use one that is"))
        elif (name, meant) in turn.acted:
            result = Failure(error=Obstacle(problem="this very call was already made", fix="tell the user its result"))
        else:
            result = await table.call_tool_in_thread(self._context, name, arguments, call)
        if not isinstance(result, Failure) and table.TOOLS[name].effect in ("starts", "writes"):
            turn.acted.add((name, meant))
            if isinstance(result, StatusBrief) and result.budget.rewrites and name != submit_rewrite.name:
                turn.loop_id = result.task_id if result.state in LIVE_STATES else None
        use.result = without_keys(result.as_json(call.room))
        for event in table.events_after(use.id, name, result, use.result):
            yield event
        if name not in table.TOOLS:
            yield Notice(f"The model called `{use.name}`, which is not a tool. Nothing was run.")
        elif given is None:
            yield Notice(f"The model's arguments for `{name}` were cut off or not JSON. Nothing was run.")
        turn.outcomes[outcome := (name, meant, use.result)] += 1
        if turn.outcomes[outcome] >= MAX_REPEATS:
            raise ModelError(f"the model kept repeating `{use.name}`, so its reply was stopped", "ask in another way")


def _line(problem: str, fix: str) -> str:
    return f"Stopped: {' '.join(printable(without_keys(problem)).split())[:300]}. Fix: {fix}."


def unmeasured_claims(text: str, project: Project) -> list[str]:
    """Those that are no recent handoff's speed-up, to the digits given."""
    claims = list(dict.fromkeys((match[1], match[2]) for pattern in _CLAIMS for match in pattern.finditer(text)))
    if not claims:
        return []
    handoffs = filter(None, map(project.handoff, project.task_ids()[:_RECENT_TASKS]))
    measured = [each.speedup for handoff in handoffs for each in (handoff, *handoff.rewrites)]
    for proof in filter(None, (project.campaign(each).proof for each in project.campaign_ids()[:_RECENT_TASKS])):
        measured += [proof.gpu_speedup, proof.wall_speedup, *(each.speedup for each in proof.kernels)]
    gains = [x for speedup in measured if speedup for x in dict(speedup).values()]
    return [number + ("%" if unit == "%" else "x") for number, unit in claims if not _is_among(number, unit, gains)]


def _is_among(number: str, unit: str, gains: Sequence[float]) -> bool:
    # "20% faster" is said both of the rate and of the time.
    figures = [x for gain in gains for x in ((100 * (gain - 1), 100 * (1 - 1 / gain)) if unit == "%" else (gain,))]
    return any(abs(each - float(number)) <= 0.5 * 10 ** -len(number.partition(".")[2]) for each in figures)
