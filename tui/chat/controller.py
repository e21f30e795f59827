"""The chat: puts what is said on the screen and in the transcript, and relays it to and from the bridge."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from textual.widgets import Markdown
from textual.widgets.markdown import MarkdownStream

from ...agent.events import CommandMeant, Event, Notice, TaskChosen, Text, ToolFinished, ToolStarted
from ...control.project.project import Project
from ...records.plan import TaskRequest
from ...system.error_log import explained
from ..widgets.markdown import Prose
from ..widgets.text import clean
from .log import MOST_ENTRIES, ChatLog, ToolCard
from .transcript import Kind, Transcript, TranscriptEntry

if TYPE_CHECKING:
    from ...agent.bridge import Bridge


class ChatController:
    """The chat controller sends each message to the bridge, and shows and saves what comes back."""

    def __init__(
        self,
        project: Project,
        by: str,
        log: ChatLog,
        transcript: Transcript,
        follow_up: Callable[[TaskChosen | CommandMeant], None],
    ) -> None:
        self.bridge: Bridge | None = None
        self.begun = False
        self.replies = 0
        """Under way, or waiting their turn."""
        self.on_wake: Callable[[], None] = lambda: None
        self._log = log
        self._told: set[str] = set()
        self._transcript = transcript
        self._project, self._by = project, by
        self._follow_up = follow_up
        self._saved = ""
        self._connecting = asyncio.Lock()
        self._turn = asyncio.Lock()
        self._stream: MarkdownStream | None = None
        self._words: list[str] = []
        self._cards: dict[str, ToolCard] = {}
        self._followed: set[str] = set()

    @property
    def in_view(self) -> bool:
        return self._log.display

    @property
    def model_speaks(self) -> bool:
        return bool(self.replies and self.bridge and self.bridge.usage)

    def say(self, kind: Kind, text: str, keep: bool = True) -> None:
        entry = TranscriptEntry(kind, text)
        if kind == "user":
            self.begun = self._log.following = True
        self._log.add(entry)
        if keep:
            self._transcript.add(entry)

    def show_page(self, markdown: str) -> None:
        """A long note, to be read from its top."""
        self._log.read_from(self._log.add(entry := TranscriptEntry("note", markdown)))
        self._transcript.add(entry)

    def rules_tell_of(self, task_id: str) -> bool:
        """The rules read a new task's terms from the ledger, so mctl need not repeat them. A model might not."""
        return task_id in self._told or bool(self.replies and not self.model_speaks)

    def resume(self) -> bool:
        """Whether there was a chat to carry on with."""
        entries, self._saved = self._transcript.resume()
        for entry in entries[-MOST_ENTRIES // 3 :]:
            self._log.add(entry)
        return bool(entries)

    async def clear(self) -> None:
        """The screen and the model forget what was said. What the chat has spent still counts."""
        async with self._turn:
            (await self.connect()).forget()
            self._transcript.begin_another()
            await self._log.remove_children()

    async def connect(self) -> "Bridge":
        async with self._connecting:
            if self.bridge is None:
                self.bridge = await asyncio.to_thread(self._make_bridge)
                for task_id in await asyncio.to_thread(self.bridge.open_loops) if self._saved else ():
                    self.follow(task_id)
            return self.bridge

    def _make_bridge(self) -> "Bridge":
        from ...agent.bridge import Bridge  # The first frame should not wait for the tools.

        bridge = Bridge(self._project, self._by)
        if self._saved:
            bridge.restore(self._saved)
        return bridge

    def observe(self, fact: str) -> None:
        if self.bridge:
            self.bridge.observe(fact)
            self._transcript.keep_bridge(self.bridge.save())

    async def look_at(self, planned: TaskRequest) -> None:
        async with self._turn:  # A message that is sent meanwhile must find the plan there.
            bridge = await self.connect()
            await asyncio.to_thread(bridge.look_at, planned)
            self._transcript.keep_bridge(bridge.save())

    async def ask(self, message: str) -> None:
        """A message sent during a reply waits its turn. Cancelling leaves any task running."""
        self.replies += 1
        try:
            async with self._turn:
                await self._relay(await self.connect(), message)
        finally:
            self.replies -= 1

    def follow(self, work_id: str) -> None:
        """The model writes the task's rewrites, if it takes them, and is woken when it ends."""
        if self.bridge and self.bridge.author and work_id not in self._followed:
            self._followed.add(work_id)
            self._log.run_worker(self._follow(self.bridge, work_id), group="follow")

    async def _follow(self, bridge: "Bridge", work_id: str) -> None:
        cards: dict[str, ToolCard] = {}

        def show(event: Event) -> None:
            if isinstance(event, Text):  # It comes whole, so it cannot mix with a reply that is being streamed.
                self._log.add(entry := TranscriptEntry("reply", clean(event.delta), bridge.label))
                self._transcript.add(entry)
            else:
                self._show_step(event, cards)

        try:
            if await bridge.follow(work_id, show):
                self.on_wake()
        except Exception as error:  # The chat must outlive it.
            self.say("error", str(explained(error)))
        finally:
            self._followed.discard(work_id)
            self._interrupt(cards)
            self._transcript.keep_bridge(bridge.save())

    async def _relay(self, bridge: "Bridge", message: str) -> None:
        events = bridge.reply(message)
        try:
            async for event in events:
                await self._show(event, bridge.label)
        finally:
            await events.aclose()  # An interruption between two events must reach the bridge too.
            self._interrupt(self._cards)
            self._transcript.keep_bridge(bridge.save())
            await self._end_words(bridge.label)

    async def _show(self, event: Event, label: str) -> None:
        if not isinstance(event, Text):
            await self._end_words(label)
        match event:
            case Text(delta) if self._stream or delta.strip():
                if self._stream is None:
                    prose = self._log.add(TranscriptEntry("reply", "", label))
                    assert isinstance(prose, Prose)
                    await prose.mounted.wait()
                    if not self.model_speaks:  # The rules' reply comes whole, and may be longer than the screen.
                        self._log.read_from(prose)
                    self._stream = Markdown.get_stream(prose)
                self._words.append(delta)
                await self._stream.write(clean(delta.replace("\r", "")))
            case TaskChosen(task_id):
                self._told |= {task_id} if self.rules_tell_of(task_id) else set()
                self._follow_up(event)
                self.follow(task_id)
            case CommandMeant():
                self._follow_up(event)
            case _:
                self._show_step(event, self._cards)

    def _show_step(self, event: Event, cards: dict[str, ToolCard]) -> None:
        match event:
            case ToolStarted(call_id, name, arguments):
                cards[call_id] = card = ToolCard(name, arguments)
                self._log.add_widget(card)
            case ToolFinished():
                self._finish(event, cards)
            case Notice(text, level):
                self.say(level, text)

    def _interrupt(self, cards: dict[str, ToolCard]) -> None:
        for call_id in list(cards):
            self._finish(ToolFinished(call_id, "interrupted", failed=True), cards)

    def _finish(self, event: ToolFinished, cards: dict[str, ToolCard]) -> None:
        if card := cards.pop(event.call_id, None):
            card.finish(event.result, event.failed)
            kind = "tool_failed" if event.failed else "tool"
            self._transcript.add(TranscriptEntry(kind, event.result, card.tool, card.arguments))

    async def _end_words(self, label: str) -> None:
        stream, self._stream = self._stream, None
        if stream:
            self._transcript.add(TranscriptEntry("reply", "".join(self._words), label))
            self._words.clear()
            await stream.stop()
