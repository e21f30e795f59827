"""The views, the row of tabs that names them, and which of them the terminal has room for."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.content import Content
from textual.style import Style
from textual.widget import Widget

from ...agent.events import Usage
from ...records.campaign import Campaign
from ...records.plan import Plan
from ..chat.log import ChatLog
from ..panes.diagnosis import DiagnosisPane
from ..panes.kernels import KernelList, KernelsPane
from ..panes.lineage import LineagePane, LineageTree
from ..panes.plot import Plot
from ..panes.reports import DecisionsPane, EffectsPane, HandoffPane
from ..panes.task import TaskPane, has_ended
from ..panes.trial_table import TrialTable
from ..state.view_models import TaskView
from .text import ACCENT, MUTED, plain

WIDE_COLUMNS = 120  # From here the chat stays beside the panes.
ROOMY_COLUMNS, ROOMY_LINES = 150, 40  # From here the target and the evidence stay above the other views.
_STAGGER_SECONDS = 0.08  # A live table gets a frame of its own, because a key waits for the frame that it lands in.
View = Literal["chat", "task", "trials", "parameters", "handoff", "decisions", "diagnosis", "rewrites", "kernels"]
# Terminals keep F11 for their full screen.
KEYS: Mapping[View, str] = {
    view: f"f{number}" for view, number in zip(get_args(View), (*range(3, 11), 12), strict=True)
}
_SHORT: Mapping[View, str] = {"parameters": "params"}  # With this, all but the rewrites fit 80 columns.
_SHORTER: Mapping[View, str] = {**_SHORT, "diagnosis": "diag"}
_SHORTEST: Mapping[View, str] = {**_SHORTER, "decisions": "dec", "rewrites": "rewr", "kernels": "kern"}


class ViewTabs(Widget):
    """The tabs name the views, each with its key."""

    ALLOW_SELECT = False
    _views: Sequence[View] = ()
    _current: View = "chat"

    def on_mount(self) -> None:
        self.auto_links = False

    def show(self, views: Sequence[View], current: View) -> None:
        self._views, self._current = views, current
        self.refresh()

    def render(self) -> Content:
        roomy = Content(" ").join(self._tab(view, view) for view in self._views)
        if roomy.cell_length <= self.size.width:
            return roomy
        snug = Content("").join(self._tab(view, _SHORT.get(view, view)) for view in self._views)
        if snug.cell_length <= self.size.width:
            return snug
        tight = Content(" ").join(self._tab(view, _SHORTER.get(view, view), "") for view in self._views)
        if tight.cell_length <= self.size.width:
            return tight
        return Content(" ").join(self._tab(view, _SHORTEST.get(view, view), "") for view in self._views)

    def _tab(self, view: View, title: str, margin: str = " ") -> Content:
        key, name = f"{margin}{KEYS[view].upper()} ", title.capitalize() + margin
        tab = plain(key + name, f"bold reverse {ACCENT}") if view == self._current else plain(key, MUTED) + name
        return tab.stylize(Style.from_meta({"@click": f"app.view('{view}')"}))


class ViewArea(Container):
    """The view area holds the chat and every pane, and shows those that fit."""

    def __init__(self, chat: ChatLog) -> None:
        super().__init__()
        self._chat = chat
        self._wanted: View = "chat"
        self._pinned: tuple[View, ...] = ()
        self._subject: TaskView | Plan | None = None
        self._usage: Usage | None = None
        self._campaign: Campaign | None = None
        self._leading: View = "task"
        """What stays above the other views, where there is room."""

    def compose(self) -> ComposeResult:
        with Vertical(id="panes"):
            yield KernelsPane(id="kernels")
            yield TaskPane(id="task")
            yield ViewTabs()
            with Vertical(id="trials"):
                yield Plot()
                yield TrialTable()
            yield EffectsPane(id="parameters")
            yield HandoffPane(id="handoff")
            yield DecisionsPane(id="decisions")
            yield DiagnosisPane(id="diagnosis")
            yield LineagePane(id="rewrites")
        yield self._chat

    @property
    def view(self) -> View:
        """The one that is shown besides those that are always in view."""
        first = "trials" if "kernels" in self._pinned else self._tabs[0]
        return self._wanted if self._wanted in self._tabs else first

    @property
    def wide(self) -> bool:
        return "chat" in self._pinned

    @property
    def _tabs(self) -> list[View]:
        """Most tasks have no rewrite and no campaign, and are spared those tabs."""
        has: dict[View, object] = {"rewrites": self._task_view and self._task_view.lineage, "kernels": self._campaign}
        return [view for view in KEYS if view not in self._pinned and (has.get(view, True) or view == self._wanted)]

    @property
    def _task_view(self) -> TaskView | None:
        return self._subject if isinstance(self._subject, TaskView) else None

    def shows(self, view: View) -> bool:
        return view == self.view or view in self._pinned

    def pane(self, view: View) -> Widget:
        """What takes the keys in that view."""
        if view == "rewrites":
            return self.query_one(LineageTree)
        if view == "kernels":
            return self.query_one(KernelList)
        return self.query_one(TrialTable) if view == "trials" else self.query_one(f"#{view}")

    def page(self) -> Widget:
        """What PgUp and PgDn scroll from the prompt."""
        if self.view == "rewrites":
            return self.query_one(LineagePane).body
        if self.view == "kernels":
            return self.query_one(KernelsPane).body
        return self.pane(self.view if self.view in ("handoff", "diagnosis") or not self.wide else "chat")

    def next_view(self) -> View:
        return self._tabs[(self._tabs.index(self.view) + 1) % len(self._tabs)]

    def open(self, view: View) -> None:
        if not self.shows(view):
            self._wanted = view
            self._arrange()

    def show(
        self, subject: TaskView | Plan | None, usage: Usage | None, campaign: Campaign | None, leads: bool
    ) -> None:
        """With `leads`, the subject is part of the campaign."""
        tabs, self._subject, self._usage, self._campaign = self._tabs, subject, usage, campaign
        self.set_class(has_ended(subject), "-ended")
        if self._leading != (leading := "kernels" if leads else "task"):
            self._leading = leading
            self._fit()
        if tabs != self._tabs:
            self.query_one(ViewTabs).show(self._tabs, self.view)
        self._draw_above()
        if self.view == "trials" and isinstance(subject, TaskView) and subject.status.state == "running":
            self.set_timer(_STAGGER_SECONDS, self._draw_view)
        else:
            self._draw_view()

    @on(events.Mount)
    @on(events.Resize)
    def _fit(self) -> None:
        columns, lines = self.app.size
        roomy, wide = columns >= ROOMY_COLUMNS and lines >= ROOMY_LINES, columns >= WIDE_COLUMNS
        self._pinned = ("chat", self._leading) if roomy else ("chat",) if wide else ()
        self._arrange()

    def _arrange(self) -> None:
        panes, tabs = self.query_one("#panes"), self.query_one(ViewTabs)
        for view in ("task", "kernels"):
            pane = self.query_one(f"#{view}")
            if view in self._pinned:
                panes.move_child(pane, before=tabs)
            else:
                panes.move_child(pane, after=tabs)
        self.set_class("kernels" in self._pinned, "-campaign")
        self.set_class(self.wide, "-wide")
        self.set_class("task" in self._pinned, "-roomy")
        self.set_class(self.view == "rewrites", "-rewrites")
        panes.styles.height = 1 if self.view == "chat" else "1fr"
        for view in KEYS:
            self.query_one(f"#{view}").display = self.shows(view)
        self.query_one(ViewTabs).show(self._tabs, self.view)
        self._draw_above()
        self._draw_view()

    def _draw_above(self) -> None:
        """A hidden pane is drawn when it comes into view."""
        if self.shows("task"):
            self.query_one(TaskPane).show(self._subject, self._usage)
        if self.shows("kernels"):
            self.query_one(KernelsPane).show(self._campaign)
        if self.shows("trials"):
            self.query_one(Plot).show(self._task_view)

    def _draw_view(self) -> None:
        pane = self.pane(self.view) if self.app.is_running else None
        pane = self.query_one(LineagePane) if isinstance(pane, LineageTree) else pane
        if isinstance(pane, TrialTable | EffectsPane | HandoffPane | DecisionsPane | DiagnosisPane | LineagePane):
            pane.show(self._task_view)
