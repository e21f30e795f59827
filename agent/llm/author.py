"""A model as the author of a loop's rewrites. It has an outside agent's tools, and the task's card bounds its calls."""

import asyncio
import json
import math
import re
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from ... import prompts
from ...control.task.run import POLL_SECONDS
from ...records.approval import Done
from ...records.errors import InputError, MctlError
from ...records.task import LIVE_STATES, Task
from ...system.environment import without_keys
from ...system.error_log import explained
from ...system.locks import release
from ...system.quotes import without_output
from ..events import Event, Notice, TaskChosen, Text
from ..tools import table
from ..tools.base import Tool
from ..tools.context import Call, ToolContext
from ..tools.rewrites import add_note, finish_rewrites, get_rewrite_brief, submit_rewrite
from .conversation import Conversation, Message, ToolUse, call_id
from .endpoint import Endpoint
from .exchange import DroppedError, ModelError
from .loop import ModelLoop, Spent, Turn

MAX_IDLE_CALLS = 3
MAX_STEERS = 5
_MIN_REPLY_TOKENS = 2_000  # No kernel is written in fewer.
_LAST_RESULT_SECONDS = 1.0
_GO_ON = "Nothing was submitted. Submit a rewrite, or finish the rewrites."
_CODE = re.compile(r"^(`{3,})[^\n`]*\n(.*?)^\1[ \t]*$", re.DOTALL | re.MULTILINE)
_APPROACH = re.compile(r"^\W*Approach\W*(\w[\w +-]{0,59})", re.MULTILINE | re.ASCII)
# A model's template may hold the opening tag, so that its reply has only the closing one.
_THINKING = re.compile(r"\A.*</think(?:ing)?>|\A\s*<think(?:ing)?>.*", re.DOTALL)


class _BoundError(ModelError):
    """The next call would pass a bound of the card. That is no fault."""


class RewriteAuthor(ModelLoop):
    """This has a model write one task's rewrites. All that it must remember is in the ledger, and so in the brief."""

    def __init__(
        self, endpoint: Endpoint, context: ToolContext, by: str, task_id: str, chat: Spent | None = None
    ) -> None:
        """`chat` is what the chat has spent, if this works for one. Its limits then hold too."""
        super().__init__(endpoint, context, by)
        self._project, self._task_id, self._chat = context.project, task_id, chat
        self._budget = context.project.task(task_id).plan.budget
        self._steers: list[str] = []
        self._own = Spent()
        self._block: str | None = None
        """The id of the last call that was made of a block of code."""

    def steer(self, message: str) -> None:
        """The model reads it before its next call."""
        self._steers = [*self._steers, " ".join(message.split())[:1000]][-MAX_STEERS:]

    async def write(self, on_event: Callable[[Event], object]) -> None:
        """Until the task has ended, which also ends a call that is under way. Cancelling it leaves the task waiting."""
        if (lock := await asyncio.to_thread(self._project.lock_for_author, self._task_id)) is None:
            on_event(Notice(f"Another mctl is writing the rewrites of task {self._task_id}.", "info"))
            return
        writing = asyncio.create_task(self._write(on_event))
        try:
            while (await asyncio.to_thread(self._project.task, self._task_id)).state in LIVE_STATES:
                await asyncio.sleep(4 * POLL_SECONDS)
            await asyncio.wait([writing], timeout=_LAST_RESULT_SECONDS)
        finally:
            writing.cancel()
            release(lock)

    async def _write(self, on_event: Callable[[Event], object]) -> None:
        try:
            async with aclosing(self._rounds()) as events:
                async for event in events:
                    if not isinstance(event, TaskChosen):
                        on_event(event)
        except Exception as error:  # Whatever it is, the task must not sit out its minutes.
            failure = explained(error)
            problem = " ".join(without_keys(failure.problem).split())[:300]
            done = Done(reason=problem)
            if not isinstance(error, _BoundError):
                done = Done(reason=f"the model's work ended: {problem}", fix=failure.fix or "start another task")
            with suppress(InputError):  # It has just ended by itself.
                await asyncio.to_thread(self._project.end_loop, self._task_id, self._by, done)
                on_event(Notice(f"No more rewrites: {done.reason}.", "error" if done.fix else "info"))

    async def _rounds(self) -> AsyncGenerator[Event, None]:
        await asyncio.to_thread(self._prepare)
        calls, tokens = await asyncio.to_thread(self._project.model_spending, self._task_id)
        self._own = Spent(calls=calls, tokens=tokens)
        conversation, turn, known, idle = Conversation(), Turn(), None, 0
        while news := await self._next_chance():
            if news != known:
                known, turn = news, Turn()
                self._begin_round(conversation, await asyncio.to_thread(self._brief))
            try:
                async with aclosing(_in_paragraphs(self._step(conversation, self._own, turn))) as events:
                    async for event in events:
                        yield event
            except DroppedError as error:  # One broken line must not end an hour's work.
                if idle + 1 >= MAX_IDLE_CALLS:
                    raise
                turn.finished = True
                yield Notice(f"Asking again, because {error.problem}.", "info")
            if (idle := idle + 1 if turn.finished else 0) >= MAX_IDLE_CALLS:
                raise _BoundError(f"the model submitted nothing in {idle} replies")
            self._answer_words(conversation)

    def _answer_words(self, conversation: Conversation) -> None:
        """Words get an answer in words. A server may refuse a history with a call that its model never made."""
        last, result = conversation.entries[-1], _GO_ON
        if last.uses and last.uses[-1].id == self._block:
            result = f"mctl submitted that code, with this result: {last.uses.pop().result}"
        if last.role == "assistant" and not last.uses:
            conversation.begin_turn(Message(role="user", text=result))

    async def _next_chance(self) -> tuple[object, ...] | None:
        """Waits until the task would take a rewrite. Returns what changes whenever a brief would have news."""
        while (task := await asyncio.to_thread(self._project.task, self._task_id)).state in LIVE_STATES:
            if task.request.author != self.endpoint.author:  # It was resumed under another card.
                return None
            if task.takes_rewrites and task.state != "paused" and (news := await asyncio.to_thread(self._news, task)):
                return news
            await asyncio.sleep(2 * POLL_SECONDS)
        return None

    def _news(self, task: Task) -> tuple[object, ...] | None:
        if (state := self._project.loop_state(task.id)).stop:
            return None
        notes = [each for each in self._project.notes(task) if each.by != self._by]
        return state.rewrites_left + len(state.in_flight), len(notes), *self._steers

    def _brief(self) -> str:
        project, budget, own = self._project, self._budget, self._own
        task, state = project.task(self._task_id), project.loop_state(self._task_id)
        minutes = budget.minutes - task.seconds_used / 60
        left = (
            f"Task {task.id} has {state.rewrites_left} rewrites, {minutes:.1f} minutes, "
            f"{budget.model_calls - own.calls} calls and {budget.tokens - own.tokens:,} tokens left."
        )
        said = "".join(f"\n\nThe user has said meanwhile: {each}" for each in self._steers)
        return without_keys(without_output(f"{project.brief(task.id)}\n\n## Now\n\n{left}{said}"))

    def _begin_round(self, conversation: Conversation, brief: str) -> None:
        """The model's last message stays, with the answer to it, which holds the verdict."""
        entry = Message(role="user", text=brief)
        if entry.tokens > self._room:
            fix = "raise `context_tokens` under [model], if the model has the room"
            raise ModelError(f"the brief does not fit a context window of {self._window} tokens", fix)
        said = [index for index, each in enumerate(conversation.entries) if each.role == "assistant"]
        conversation.entries = [entry, *(conversation.entries[said[-1] :] if said else ())]

    @property
    def _tools(self) -> Sequence[Tool]:
        looking = (each for each in table.TOOLS.values() if each.effect in ("reads", "inspects"))
        reading = (each for each in looking if each is not get_rewrite_brief)
        return *reading, submit_rewrite, add_note, finish_rewrites

    def _prompt(self) -> str:
        return prompts.load("author")

    def _call(self, room: int) -> Call:
        return replace(super()._call(room), patience=math.inf, task_id=self._task_id)

    def _uses_in(self, entry: Message, asked: Sequence[ToolUse]) -> Sequence[ToolUse]:
        """A model that cannot call tools submits the longest block of code in its reply."""
        answer = _THINKING.sub("", entry.text)
        if asked or not (blocks := [match[2] for match in _CODE.finditer(answer)]):
            return asked
        named = _APPROACH.search(answer)
        arguments = {"approach": named[1].strip() if named else "unnamed", "code": max(blocks, key=len)}
        self._block = call_id(secrets.token_hex())
        return [ToolUse(id=self._block, name=submit_rewrite.name, arguments=json.dumps(arguments))]

    def _tokens_left(self, spent: Spent, sent: int) -> int:
        if spent.calls >= self._budget.model_calls:
            raise _BoundError("the model call budget was spent")
        # Half as much again is more than any tokenizer makes of the request.
        if (left := self._budget.tokens - spent.tokens - sent * 3 // 2) < _MIN_REPLY_TOKENS:
            raise _BoundError("the token budget was spent")
        return min(left, super()._tokens_left(self._chat, sent)) if self._chat else left

    def _charge(self, spent: Spent, calls: int, tokens: int, is_settled: bool) -> None:
        if self._chat:
            super()._charge(self._chat, calls, tokens, is_settled)
        super()._charge(spent, calls, tokens, is_settled)
        if calls or is_settled:
            with suppress(MctlError):  # The bound is kept here, whether or not the ledger can be written.
                self._project.report_spending(self._task_id, self._by, spent.calls, spent.tokens)


async def _in_paragraphs(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """The model's words come whole, without its thoughts, and without code, which is shown with its rewrite."""
    words = ""

    def paragraph() -> list[Text]:
        return [Text(said)] if (said := _CODE.sub("", _THINKING.sub("", words)).strip()) else []

    async with aclosing(events):
        async for event in events:
            if isinstance(event, Text):
                words += event.delta
                continue
            for each in (*paragraph(), event):
                yield each
            words = ""
    for each in paragraph():
        yield each
