"""The question that stands before every command.

Typing cannot answer it. It never takes the focus, Tab does not reach it, no letter means anything to it, and it gives
the focus back whenever its question changes.
"""

import shlex
from dataclasses import dataclass

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.style import Style
from textual.widgets import Input, Static

from ...records.approval import Approval, Question, Scope
from ..widgets.rows import Row, RowList, ScrollingRows, diff_rows, diff_size
from ..widgets.text import MUTED, WARN, plain

_AROUND_THE_BODY = 10  # The status bar, the tabs, the card's border and answers, the prompt and the hints.
_SCROLLS = {
    "up": "scroll_up",
    "down": "scroll_down",
    "pageup": "scroll_page_up",
    "pagedown": "scroll_page_down",
    "home": "scroll_home",
    "end": "scroll_end",
}


def question_rows(question: Question) -> list[Row]:
    rows = []
    if terms := question.terms:
        rows += [
            Row("command", shlex.join(terms.command), "bold", f"bold {WARN}"),
            Row("build", terms.build, "bold", f"bold {WARN}") if terms.build else Row("build", "none"),
            Row("limits", terms.bound),
            Row("risk", terms.risk),
            Row(),
        ]
    for action in question.actions:
        rows += [
            Row(action.kind, shlex.join(action.command).removeprefix("write "), "bold", f"bold {WARN}"),
            Row("  why", action.why),
            Row("  limit", action.bound),
            Row("  risk", action.risk),
        ]
        if action.diff:
            rows += [Row("  diff", diff_size(action.diff)), *diff_rows(action.diff)]
    rows += (Row(name, text) for name, text in (("space", question.space), ("check", question.check)) if text)
    return rows + [Row("file", f"{path} ({digest[:12]})", MUTED) for path, digest in question.sources.items()]


def _choices(approval: Approval) -> list[tuple[str, Scope | None]]:
    """No scope is a denial."""
    choices: list[tuple[str, Scope | None]] = [("Approve once", "once")]
    if approval.task_id:
        choices.append(("For this task", "task"))
    if approval.question.may_stand:
        choices.append(("Always here", "always"))
    return [*choices, ("Deny", None)]


class ApprovalCard(Vertical):
    """The approval card shows the oldest open question, and takes its answer."""

    HINTS = (("←→", "choose"), ("enter", "answer"), ("↑↓", "read"), ("esc", "back to typing"))

    @dataclass
    class Answered(Message):
        """The user has answered. No scope is a denial."""

        approval: Approval
        scope: Scope | None
        note: str = ""

    def __init__(self) -> None:
        super().__init__()
        self.approval: Approval | None = None
        self.body = ScrollingRows()
        self._choice = 0
        self._reviewing = False

    def compose(self) -> ComposeResult:
        yield self.body
        yield Static(id="choices")
        yield Input(placeholder="Why not? The agent reads this. Enter denies, Esc goes back.", compact=True)

    def on_mount(self) -> None:
        self.query_one("#choices").auto_links = False
        self._rest()
        self.display = False

    def show(self, approval: Approval | None, waiting: int) -> None:
        if approval != self.approval:
            self.approval = approval
            self.leave()
            self.query_one(RowList).draw(question_rows(approval.question) if approval else [])
            self.body.scroll_home(animate=False)
            self.display = approval is not None
        if approval:
            title = f"Approval needed{f' (1 of {waiting})' if waiting > 1 else ''}: {approval.question.title}"
            if plain(title).markup != self.border_title:
                self.border_title = plain(title)

    def review(self) -> None:
        if self.approval and not self._reviewing:
            self._reviewing = self.can_focus = True
            self._mark()
            self.screen.set_focus(self)
            self._fit()
            self._draw_choices()

    def leave(self) -> None:
        if self._reviewing and self.screen.focused in (self, self.query_one(Input)):
            self.screen.set_focus(self.screen.query_one("#prompt"))
        self._rest()

    def on_resize(self) -> None:
        self._fit()

    def on_click(self) -> None:
        self.review()

    def on_key(self, event: events.Key) -> None:
        # Not bindings: those would also answer to a key that was pressed in another widget a moment earlier.
        if not (self.approval and self._reviewing and self.screen.focused is self):
            return
        if event.key in ("left", "right"):
            self._choice = (self._choice + (1 if event.key == "right" else -1)) % len(_choices(self.approval))
            self._draw_choices()
        elif event.key == "enter":
            self.action_choose(self._choice)
        elif event.key in _SCROLLS:
            getattr(self.body, _SCROLLS[event.key])(animate=False)
        else:
            return
        event.stop()

    def action_choose(self, choice: int) -> None:
        if not (self.approval and self._reviewing):
            return
        self._choice = choice
        if scope := _choices(self.approval)[choice][1]:
            self.post_message(self.Answered(self.approval, scope))
            self.leave()
        else:
            note = self.query_one(Input)
            note.display = True
            self.screen.set_focus(note)
            self._fit()
            self._draw_choices()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.approval and self._reviewing:
            self.post_message(self.Answered(self.approval, None, event.value.strip()))
            self.leave()

    @on(events.Blur)
    @on(events.DescendantBlur)
    def _leave_if_abandoned(self) -> None:
        if self._reviewing and self.app.is_running and self.screen.focused not in (self, self.query_one(Input)):
            self._rest()

    def _rest(self) -> None:
        self._reviewing = self.can_focus = False
        self._choice = 0
        self._mark()
        note = self.query_one(Input)
        note.value, note.display = "", False
        self._fit()
        self._draw_choices()

    def _mark(self) -> None:
        """A class on the screen would restyle every line of the chat."""
        self.screen.query("ApprovalCard, Prompt").set_class(self._reviewing, "-reviewing")

    def _fit(self) -> None:
        """A diff is reviewed on all the lines that there are."""
        has_diff = self.approval and any(action.diff for action in self.approval.question.actions)
        room = max(3, self.app.size.height - _AROUND_THE_BODY - (1 if self.query_one(Input).display else 0))
        self.body.styles.max_height = room if has_diff and self._reviewing else None

    def _draw_choices(self) -> None:
        optional = self.approval and self.approval.question.is_optional
        until = "The task goes on after a yes or a no." if optional else "Nothing runs until you do."
        line = plain(" Ctrl+G ", f"bold reverse {WARN}") + plain(f" to review and answer. {until}")
        if self.approval and self._reviewing:
            line = Content("  ").join(
                (plain(f"[{label}]", f"bold reverse {WARN}") if index == self._choice else plain(f" {label} ")).stylize(
                    Style.from_meta({"@click": f"app.choose({index})"})
                )
                for index, (label, _) in enumerate(_choices(self.approval))
            )
        self.query_one("#choices", Static).update(line)
