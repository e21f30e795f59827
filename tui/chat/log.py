"""What was said, newest last, with each tool call folded to a line."""

import json
from contextlib import suppress

from textual import events, on
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from ..widgets.markdown import Prose
from ..widgets.text import BAD, GOOD, MUTED, WARN, plain
from .transcript import TranscriptEntry

MOST_ENTRIES = 150  # Every widget slows the layout. The transcript on disk keeps the rest.
_LONGEST = 8000  # Characters of a result. The rest is in the file or the pane that it came from.


def _brief(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(arguments), dict):
            arguments = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
    return " ".join(arguments[:400].split())


def _full(text: str) -> str:
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}\n… and {len(text) - _LONGEST:,} more characters"


class ToolCard(Widget, can_focus=True):
    """A tool card shows one call, folded to a line until it is opened."""

    BINDINGS = [Binding("enter", "fold", show=False)]
    HINTS = (("enter", "open or fold"), ("tab", "next"), ("esc", "back"))

    def __init__(self, tool: str, arguments: str) -> None:
        super().__init__()
        self.tool, self.arguments = tool, arguments
        self._result: str | None = None
        self._failed = False

    def finish(self, result: str, failed: bool) -> None:
        self._result, self._failed = result, failed
        self.refresh(layout=True)

    @on(events.Click)
    def action_fold(self) -> None:
        self.toggle_class("-open")
        self.refresh(layout=True)

    def render(self) -> Content:
        opened = self.has_class("-open")
        mark = ("…", WARN) if self._result is None else ("✗", BAD) if self._failed else ("✓", GOOD)
        name = plain(" ".join(self.tool.removeprefix("mission_control_").split()), "bold")
        line = Content.assemble(("▾ " if opened else "▸ ", MUTED), mark, " ", name, " ")
        if not opened:
            return line + plain(_brief(self.arguments), MUTED)
        result = "running" if self._result is None else _full(self._result)
        return Content("\n").join([line, plain(_full(self.arguments), MUTED), plain(result)])


def _widget_for(entry: TranscriptEntry) -> Widget:
    if entry.kind in ("tool", "tool_failed"):
        card = ToolCard(entry.title, entry.arguments)
        card.finish(entry.text, entry.kind == "tool_failed")
        return card
    widget = Prose(entry.text) if entry.kind in ("reply", "note") else Static(plain(entry.text))
    if entry.kind == "reply":
        widget.border_title = plain(entry.title)  # A model's words always carry its name, and mctl's own never do.
    return widget.add_class(f"-{entry.kind}")


class ChatLog(VerticalScroll):
    """The chat log shows the latest entries, and scrolls with them."""

    following = True
    """Whether new text scrolls into view. Scrolling up to read stops that."""
    _held: Widget | None = None

    def add(self, entry: TranscriptEntry) -> Widget:
        return self.add_widget(_widget_for(entry))

    def add_widget(self, widget: Widget) -> Widget:
        if len(self.children) >= MOST_ENTRIES:
            self.remove_children(self.children[: 1 - MOST_ENTRIES])
        self._held = None
        if self.app.is_running and self.is_attached:
            self.mount(widget)
        return widget

    def read_from(self, widget: Widget) -> None:
        """Follow only as far as the top of this, until something else is added."""
        if widget in self.children[-1:]:  # Something may have been added while it was being mounted.
            self._held, self.following = widget, True

    def watch_virtual_size(self) -> None:
        self._follow()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.following = new_value >= self.max_scroll_y or (self.following and new_value >= old_value)

    @on(events.Resize)
    def _follow(self) -> None:
        if self._held:
            self.call_after_refresh(self._hold)
        elif self.following:
            self.scroll_end(animate=False)

    def _hold(self) -> None:
        if self._held:  # Something newer may have been added since.
            top = self._held.virtual_region.y or self.max_scroll_y  # It has no place until it is laid out.
            self.scroll_to(y=0 if self._held in self.children[:1] else top, animate=False, immediate=True)
            self.following = True  # That was not the user scrolling up.
