"""The trials, live and sortable. Only the rows in view are drawn, so ten thousand cost no more than ten."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import Reactive
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ...records.trial import Trial
from ..state.view_models import TaskView
from ..widgets.text import counted, evidence_label
from .trial_rows import Column, columns_for, ordered

_GUTTER = 2
_PARTS = {"ok": "", "running": "idle", "pruned": "idle", "interrupted": "idle"}


class TrialTable(ScrollView, can_focus=True):
    """The table shows a trial in each row."""

    COMPONENT_CLASSES = {f"trials--{part}" for part in ("header", "cursor", "best", "failed", "idle")}
    BINDINGS = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "jump(0)", show=False),
        Binding("end", "jump(-1)", show=False),
        Binding("left", "sort_beside(-1)", show=False),
        Binding("right", "sort_beside(1)", show=False),
        Binding("ctrl+r", "reverse", show=False),
        Binding("enter", "open", show=False),
    ]
    HINTS = (("↑↓", "move"), ("enter", "details"), ("←→", "sort by"), ("^r", "reverse"), ("esc", "back"))

    @dataclass
    class Opened(Message):
        """The user has asked for this trial's details."""

        task: TaskView
        trial: Trial

    def __init__(self) -> None:
        super().__init__()
        self._view: TaskView | None = None
        self._columns: list[Column] = []
        self._rows: Sequence[Trial] = ()
        self._sorted_by, self._descending = 0, True
        self._cursor = 0
        self._styles: dict[str, Style] = {}

    def show(self, task: TaskView | None) -> None:
        before, self._view = self._view, task
        if task is None:
            self._columns, self._rows, self.border_title = [], (), "Trials"
            self.border_subtitle = None
            self._fit()
            return
        if before is None or before.status.task_id != task.status.task_id:
            self._sorted_by, self._descending, self._cursor = 0, True, 0
            self.scroll_to(0, 0, animate=False)
        elif (
            before.trials is task.trials
            and before.status.baseline == task.status.baseline
            and before.status.best == task.status.best
        ):
            return
        baseline = task.trials[0].score if task.trials else None
        title = self._columns[self._sorted_by].title if self._sorted_by else ""
        self._columns = columns_for(task.plan, baseline, task.rewritten if task.lineage else None)
        # A rewrite brings columns of its own, which move the others.
        if self._sorted_by >= len(self._columns) or self._columns[self._sorted_by].title != title:
            self._sorted_by = next((index for index, each in enumerate(self._columns) if each.title == title), 0)
        self.border_title = f"{counted(len(task.trials), 'trial')}, {evidence_label(task.status)}"
        self.border_subtitle = "* best seen, unconfirmed" if task.status.best else None
        # At the top the cursor stays with what is newest or best. Anywhere else it stays with its trial.
        held = self._rows[self._cursor].id if self._cursor else None
        self._sort()
        if held is not None:
            place = next((index for index, trial in enumerate(self._rows) if trial.id == held), 0)
            self.scroll_to(y=self.scroll_y + place - self._cursor, animate=False, immediate=True)
            self._cursor = place

    def action_move(self, rows: int) -> None:
        self._cursor = max(0, min(len(self._rows) - 1, self._cursor + rows))
        # Two lines high, because the header covers the first line in view.
        self.scroll_to_region(Region(int(self.scroll_x), self._cursor, 1, 2), animate=False, immediate=True)
        self.refresh()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 2))

    def action_jump(self, index: int) -> None:
        self.action_move(len(self._rows) if index else -len(self._rows))

    def action_sort_beside(self, step: int) -> None:
        if self._columns:
            self._sort_by((self._sorted_by + step) % len(self._columns))

    def action_reverse(self) -> None:
        self._sort_by(self._sorted_by)

    def action_open(self) -> None:
        if self._view and self._rows:
            self.post_message(self.Opened(self._view, self._rows[self._cursor]))

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) is None or not self._columns:
            return
        if at.y == 0:
            x = at.x + self.scroll_offset.x
            self._sort_by(max((i for i in range(len(self._columns)) if self._start(i) <= x), default=0))
        else:
            self.action_move(at.y - 1 + self.scroll_offset.y - self._cursor)
            if event.chain > 1:
                self.action_open()

    def render_lines(self, crop: Region) -> list[Strip]:
        # Once a frame: working a style out walks up through every parent.
        self._styles = {
            name.removeprefix("trials--"): self.get_component_rich_style(name) for name in self.COMPONENT_CLASSES
        }
        self._styles[""] = self.rich_style
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        index, style, text = top + y - 1, self._styles[""], ""
        if y == 0 and not self._rows:
            style, text = self._styles["idle"], "Trials appear here as they run."
        elif y == 0:
            style, arrow = self._styles["header"], "▼" if self._descending else "▲"
            sorted_by = self._columns[self._sorted_by]
            titles = (
                column.pad(column.title + arrow if column is sorted_by else column.title) for column in self._columns
            )
            text = " " * _GUTTER + " ".join(titles)
        elif index < len(self._rows):
            trial, here = self._rows[index], index == self._cursor and self.has_focus
            part = self._part(trial)
            text = (">" if here else " ") + ("*" if part == "best" else " ")
            text += " ".join(column.pad(column.text(trial)) for column in self._columns)
            style = self._styles["cursor" if here else part]
        return Strip([Segment(text, style)]).crop_extend(left, left + self.size.width, style)

    def _part(self, trial: Trial) -> str:
        if self._view and (best := self._view.status.best) and best.trial == trial.id:
            return "best"
        return _PARTS.get(trial.status, "failed")

    def _start(self, index: int) -> int:
        return _GUTTER + sum(column.width + 1 for column in self._columns[:index])

    def _sort_by(self, index: int) -> None:
        if not self._columns:
            return
        self._descending = not self._descending if index == self._sorted_by else index == 0
        self._sorted_by, self._cursor = index, 0
        self._sort()
        self.scroll_to(max(0, self._start(index + 1) - self.scrollable_content_region.width), 0, animate=False)

    def _sort(self) -> None:
        trials = self._view.trials if self._view else ()
        if self._sorted_by == 0:
            self._rows = trials[::-1] if self._descending else trials
        else:
            self._rows = ordered(trials, self._columns[self._sorted_by], self._descending)
        self._fit()

    def _fit(self) -> None:
        self._cursor = min(self._cursor, max(0, len(self._rows) - 1))
        size = Size(self._start(len(self._columns)) - 1 if self._rows else 0, len(self._rows) + 1)
        only_longer = size.width == self.virtual_size.width and size.height >= self.virtual_size.height
        if self.show_vertical_scrollbar and only_longer:
            # More rows move only the scroll bar. Plain assignment would lay out and repaint the whole screen.
            self.set_reactive(cast("Reactive[Size]", ScrollView.virtual_size), size)
            self.vertical_scrollbar.window_virtual_size = size.height
        else:
            self.virtual_size = size
        self.refresh()
