"""The app: it composes the widgets, and routes keys and messages between them."""

import asyncio
import math
import shlex
import signal
import time
from collections.abc import Awaitable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Input

from ..agent.events import CommandMeant, TaskChosen
from ..control.project.project import Project
from ..records.approval import Answer
from ..records.task import LIVE_STATES, Task
from ..system.error_log import explained
from .chat import messages
from .chat.approval_card import ApprovalCard
from .chat.controller import ChatController
from .chat.log import ChatLog
from .chat.prompt import Prompt, Suggestions
from .chat.transcript import Transcript
from .commands.completion import Completer, project_files
from .commands.handlers import CommandHandlers
from .commands.table import COMMANDS, is_command
from .panes.kernels import KernelsPane
from .panes.trial_rows import trial_rows
from .panes.trial_table import TrialTable
from .state.controller import Controller
from .state.themes import DARK, LIGHT, preferred_theme
from .widgets.bars import Hints, KeyHints, StatusBar
from .widgets.layout import KEYS, View, ViewArea
from .widgets.pages import TextPage
from .widgets.rows import RowList
from .widgets.text import clean

if TYPE_CHECKING:
    from ..agent.tools.sources import KernelEntry

_TWICE_SECONDS = 2.0
_IN_USE_SECONDS = 3.0
_TYPING: Hints = (
    ("F1", "help"),
    ("^t", "next view"),
    ("^p", "palette"),
    ("^q", "quit"),
    ("^j", "new line"),
    ("@", "files"),
)
_READING: Hints = (("↑↓", "scroll"), ("tab", "next"), ("^t", "next view"), ("esc", "back"))


def _is_work(task: Task) -> bool:
    """The check of an applied patch does not take the place of the campaign that found it."""
    return task.state in LIVE_STATES or not task.rechecks


def _code_in(folder: Path) -> "tuple[list[KernelEntry], list[str]]":
    """Its kernels, and the names of its PyTorch targets."""
    from ..agent.tools.sources import kernels_in  # The first frame should not wait for the parser.
    from ..agent.tools.workspace import Workspace

    workspace = Workspace(folder)
    return kernels_in(workspace), [each.name for each in workspace.targets() if each.is_pytorch]


class MissionControl(App[None]):
    """Mission Control is the terminal app."""

    TITLE = "Mission Control"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "#prompt, .page, CommandInput"
    BINDINGS = [
        Binding("ctrl+g,f2", "review", priority=True),
        Binding("ctrl+t", "next_view", priority=True),
        *(Binding(key, f"view('{view}')", priority=True) for view, key in KEYS.items()),
        Binding("f1", "command('help')"),
        Binding("escape", "escape"),
        Binding("ctrl+c", "interrupt"),
    ]

    def __init__(self, project: Project, by: str, target: str | None = None, resume: bool = False) -> None:
        """`by` names the user in the decision ledger. A `target` opens on its plan; `resume` is --continue."""
        super().__init__()
        self.animation_level = "none"
        self._target, self._resume = target, resume
        self._transcript = Transcript(project.folder)
        self._completer = Completer()
        self._interrupted_at = self._key_at = -math.inf
        self._bar, self._card, self._hints, self._menu = StatusBar(), ApprovalCard(), KeyHints(), Suggestions()
        log = ChatLog(id="chat")
        self.views = ViewArea(log)
        self.chat = ChatController(project, by, log, self._transcript, self._follow_up)
        self.controller = Controller(project, by, self.chat, self._draw)
        self._commands = CommandHandlers(
            self, self.controller, self.chat, self.views, lambda text: self._prompt.put(text)
        )
        self.chat.on_wake = self._wake_model
        self.controller.on_win = lambda task_id: self._do(self._offer_patch(task_id))
        for theme in (DARK, LIGHT):
            self.register_theme(theme)
        self.theme = name if (name := preferred_theme()) in self.available_themes else DARK.name

    def compose(self) -> ComposeResult:
        self._prompt = Prompt(self._menu, self._completer, self._transcript.inputs())
        yield from (self._bar, self.views, self._card, self._menu, self._prompt, self._hints)

    def on_mount(self) -> None:
        if not self.is_headless:  # Or the terminal would be left in raw mode.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self._draw(None)
        self.call_after_refresh(lambda: self._do(self._open()))

    async def _open(self) -> None:
        """Whatever is slow waits for the first frame."""
        project = self.controller.project
        resumed = self._resume and self.chat.resume()
        if not resumed:
            self.chat.say("note", messages.WELCOME, keep=False)
        if self._resume and not resumed:
            self.chat.say("info", "This project has no earlier chat to continue.", keep=False)
        self._do(self._survey(offer=not (resumed or self._target)))
        self._do(self.chat.connect())
        try:
            if self._target:
                await self._commands.run(f"/plan {shlex.quote(self._target)}")
            elif campaign := await asyncio.to_thread(
                lambda: project.campaign_meant(project.result_meant(None, _is_work))
            ):
                self.controller.follow_campaign(campaign)
            elif (tasks := await asyncio.to_thread(project.task_ids)) and self.controller.task_id is None:
                self.controller.follow(tasks[0])
        finally:
            self._do(self.controller.watch())

    async def _survey(self, offer: bool) -> None:
        project = self.controller.project
        self._completer.examples = await asyncio.to_thread(project.examples)
        await self._list_files()
        if offer:
            kernels, pytorch = await asyncio.to_thread(_code_in, project.folder)
            has_model = (await self.chat.connect()).usage is not None
            if not self.chat.begun:
                self.chat.say("note", messages.first_steps(kernels, pytorch, has_model), keep=False)
        machine = await self.controller.probe()
        # Once the user has begun, the status bar says enough.
        if offer and not self.chat.begun:
            self.chat.say("note", messages.offer(machine, self._completer.examples), keep=False)
        for warning in project.settings.warnings:
            self.chat.say("error", warning, keep=False)

    async def _list_files(self) -> None:
        self._completer.files = await asyncio.to_thread(project_files, self.controller.project.folder)

    def _do(self, work: Awaitable[object], group: str = "default") -> None:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:  # The chat, and what is typed, must outlive any one command.
                self.chat.say("error", str(explained(error)))
                self.views.open("chat")

        self.run_worker(guarded(), group=group)

    def _fatal_error(self) -> None:
        self.panic(Text(clean(str(explained(self._exception or RuntimeError("unknown"))))))

    def _draw(self, news: View | None) -> None:
        if not self.is_running:  # A read can come back while the widgets are being taken down.
            return
        controller, bridge = self.controller, self.chat.bridge
        self._bar.status = controller.task and controller.task.status
        self._bar.machine = controller.machine
        self._bar.campaign = leading = controller.campaign_in_view
        self.views.show(controller.subject, bridge.usage if bridge else None, controller.campaign, leading is not None)
        self._card.show(next(iter(controller.questions), None), len(controller.questions))
        if news:
            self._turn_to("chat" if news == "task" and not self.views.wide else news)
        self._draw_hints()

    def _turn_to(self, view: View) -> None:
        """News takes the screen neither from a model's reply as it arrives, nor from a pane that is being used."""
        screen = self._prompt.screen
        in_pane = screen.focused is not None and self.views in screen.focused.ancestors
        if self.views.shows(view):
            return
        in_use = in_pane and time.monotonic() - self._key_at < _IN_USE_SECONDS
        if in_use or (self.chat.model_speaks and not self.views.wide):
            if view in ("handoff", "diagnosis"):
                self.notify(f"The task has ended. {KEYS[view].upper()} shows its {view}.")
            return
        self.views.open(view)
        if in_pane:
            screen.set_focus(self._prompt)

    def _draw_hints(self) -> None:
        if not self.is_running:  # The focus also moves as the widgets are taken down.
            return
        focused = self._prompt.screen.focused
        hints: Hints = getattr(focused, "HINTS", _READING)
        if focused is self._prompt:
            hints = (("esc", "interrupt the reply"), *_TYPING) if self.chat.replies else _TYPING
        elif isinstance(focused, Input):
            hints = (("enter", "deny"), ("esc", "back to typing"))
        self._hints.hints = hints
        self._hints.bridge = self.chat.bridge.label if self.chat.bridge else ""
        ready = "A patch is ready: /apply" if self.controller.has_patch and not self._card.approval else None
        if (title := "replying…" if self.chat.replies else ready) != self._prompt.border_title:
            self._prompt.border_title = title

    async def on_event(self, event: events.Event) -> None:
        """Text goes to the prompt wherever the focus is. That is decided here, where keys are still in order."""
        if isinstance(event, events.Key | events.MouseScrollUp | events.MouseScrollDown):
            self._key_at = time.monotonic()
        typed = isinstance(event, events.Paste) or (isinstance(event, events.Key) and event.is_printable)
        if typed and len(self.screen_stack) == 1 and not isinstance(self.focused, Input | Prompt):
            self._card.leave()
            self.screen.set_focus(self._prompt)
        await super().on_event(event)

    def on_descendant_focus(self) -> None:
        self._draw_hints()

    def on_prompt_submitted(self, event: Prompt.Submitted) -> None:
        self.chat.say("user", event.text)
        self._transcript.add_input(event.text)
        if is_command(event.text):
            self._do(self._command(event.text))
        else:
            self.views.open("chat")
            self._do(self._ask(event.text), "reply")

    def _follow_up(self, event: TaskChosen | CommandMeant) -> None:
        if isinstance(event, TaskChosen):
            self.controller.attend(event.task_id)
        else:
            self._do(self._command(event.line))

    async def _command(self, line: str) -> None:
        await self._commands.run(line)
        if line.startswith("/init"):  # Its draft is what the next command will name.
            await self._list_files()

    async def _offer_patch(self, task_id: str) -> None:
        await (await self._commands.files()).offer(task_id)
        self._draw_hints()

    def _wake_model(self) -> None:
        self._turn_to("chat")
        self._do(self._ask(""), "reply")

    async def _ask(self, message: str) -> None:
        self.call_later(self._draw_hints)
        await self.chat.ask(message)
        self._draw(None)
        self._do(self._list_files())

    def on_prompt_paged(self, event: Prompt.Paged) -> None:
        pane = self._card.body if self._card.approval else self.views.page()
        (pane.scroll_page_down if event.down else pane.scroll_page_up)(animate=False)

    def on_approval_card_answered(self, event: ApprovalCard.Answered) -> None:
        answer = Answer(
            approved=event.scope is not None, by=self.controller.by, scope=event.scope or "once", note=event.note
        )
        self._do(self.controller.answer(event.approval, answer))

    def on_trial_table_opened(self, event: TrialTable.Opened) -> None:
        rows = trial_rows(event.trial, event.task.plan, event.task.lineage)
        self.push_screen(TextPage(f"Trial {event.trial.id}", RowList(rows)))

    def on_kernels_pane_opened(self, event: KernelsPane.Opened) -> None:
        if (task_id := event.kernel.task_id) is None:
            self.notify("This kernel has no task.")
        else:
            self.controller.follow(task_id)
            self.action_view("trials" if event.kernel.state == "tuning" else "handoff")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return len(self.screen_stack) == 1 or action not in ("review", "view", "next_view", "escape", "command")

    def get_system_commands(self, screen: Screen) -> Iterable[SystemCommand]:
        if self._card.approval:
            yield SystemCommand("Review the approval", "read the question and answer it", self.action_review)
        for command in COMMANDS.values():
            yield SystemCommand(f"/{command.name}", command.summary, partial(self.action_command, command.name))

    def action_command(self, name: str) -> None:
        if COMMANDS[name].takes in ("TARGET", "FILE [NAME]"):
            self._prompt.put(f"/{name} {self._prompt.text}")
            self._prompt.screen.set_focus(self._prompt)
            self._prompt.offer()
        else:
            self._do(self._commands.run(f"/{name}"))

    def action_review(self) -> None:
        self._card.review()

    def action_choose(self, choice: int) -> None:
        self._card.action_choose(choice)

    def action_view(self, view: View) -> None:
        self._card.leave()
        self.views.open(view)
        self.screen.set_focus(self._prompt if view == "chat" else self.views.pane(view))

    def action_next_view(self) -> None:
        self.action_view(self.views.next_view())

    def action_escape(self) -> None:
        if self.focused is not self._prompt:
            self._card.leave()
            self.screen.set_focus(self._prompt)
        elif self.chat.replies:
            self.workers.cancel_group(self, "reply")
            self.chat.say("info", "Interrupted. Any task goes on; /stop ends one.")
        else:
            self.views.open("chat")

    def action_interrupt(self) -> None:
        if self.chat.replies or self.focused is not self._prompt:
            self.action_escape()
        elif self._prompt.text:
            self._prompt.put("")
        elif time.monotonic() - self._interrupted_at < _TWICE_SECONDS:
            self.exit()
        else:
            self._interrupted_at = time.monotonic()
            self.notify("Press Ctrl+C again to leave.", timeout=_TWICE_SECONDS)
