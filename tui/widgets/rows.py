"""Labelled rows that wrap under their own text, which is how most panes are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import chop_cells
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.geometry import Region, Size
from textual.widget import Widget

from .text import ACCENT, BAD, GOOD, MUTED, counted, plain

_LONGEST_BAR = 40
_STYLES = {"+": GOOD, "-": BAD, "@": ACCENT}
_HEADER_LINES = 2


@dataclass(frozen=True)
class Row:
    """A row is a label and its text."""

    label: str = ""
    text: str = ""
    style: str = ""
    label_style: str = MUTED
    share: float | None = None
    """Draws a bar, filled this far, before the text."""
    code: bool = False
    """One line of code: it takes the whole width, and keeps its spaces."""


def bar(share: float, width: int) -> Content:
    filled = min(width, round(share * width))
    return plain("━" * filled, ACCENT) + plain("┄" * (width - filled), "$foreground 30%")


def _folded(line: Content, style: str, width: int) -> list[Content]:
    """What goes on from the line above is marked, or it could pass for a line of a diff."""
    if line.cell_length <= width:
        return [line]
    first = chop_cells(line.plain, max(2, width))[0]
    rest = chop_cells(line.plain[len(first) :], max(2, width - 2))
    return [plain(first, style), *(plain(" …", MUTED) + plain(part, style) for part in rest)]


def lay_out(rows: Sequence[Row], width: int) -> list[Content]:
    """Nothing is cut off: a word that is longer than the line is folded."""
    indent = min(width // 2, max((len(row.label) + 2 for row in rows if row.label), default=0))
    room = max(1, width - indent)
    beside_bars = max((len(row.text) for row in rows if row.share is not None), default=0)
    bar_width = max(4, min(_LONGEST_BAR, room - beside_bars - 1))
    lines: list[Content] = []
    for row in rows:
        body = plain(row.text, row.style)
        if row.code:
            lines += _folded(body, row.style, width)
            continue
        if row.share is not None:
            body = bar(row.share, bar_width) + " " + body
        label = plain(row.label, row.label_style).truncate(indent, ellipsis=True, pad=True)
        for paragraph in body.split(allow_blank=True):
            for part in [paragraph] if paragraph.cell_length <= room else paragraph.wrap(room):
                lines.append(label + part)
                label = Content(" " * indent)
    return lines


class RowList(Widget):
    """A row list draws rows with their labels in one column."""

    def __init__(self, rows: Sequence[Row] = (), id: str | None = None) -> None:
        super().__init__(id=id)
        self._rows = rows
        self._laid_out: dict[int, list[Content]] = {}

    def draw(self, rows: Sequence[Row]) -> None:
        if rows == self._rows:
            return
        width = self.size.width
        before = self._lines(width) if width else None
        self._rows, self._laid_out = rows, {}
        if before is None or len(before) != len(after := self._lines(width)):
            self.refresh(layout=True)
        # While trials pour in, drawing only the lines that changed is what keeps the keys quick.
        elif changed := [y for y, line in enumerate(after) if not line.is_same(before[y])]:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Content:
        return Content("\n").join(self._lines(self.size.width))

    def _lines(self, width: int) -> list[Content]:
        if width not in self._laid_out:
            self._laid_out[width] = lay_out(self._rows, width)
        return self._laid_out[width]


def diff_rows(diff: str) -> list[Row]:
    """A file's header is the two lines before its first hunk."""
    lines = diff.split("\n") if diff else []
    starts = (at for at in range(len(lines) - 2) if [x[:3] for x in lines[at : at + 3]] == ["---", "+++", "@@ "])
    headers = {at + line for at in (0, *starts) for line in range(_HEADER_LINES)}
    return [
        Row(text=line, style="bold" if at in headers else _STYLES.get(line[:1], ""), code=True)
        for at, line in enumerate(lines)
    ]


def diff_size(diff: str) -> str:
    marks = [line[:1] for line in diff.split("\n")[_HEADER_LINES:]]
    return f"+{marks.count('+'):,} -{marks.count('-'):,} lines"


class ScrollingRows(VerticalScroll, can_focus=False):
    """These rows scroll, and say in the border of their parent how many lines are left to read."""

    def compose(self) -> ComposeResult:
        yield RowList()

    def on_mount(self) -> None:
        self.watch(self, "scroll_y", self._say_if_more, init=False)
        self.watch(self, "virtual_size", self._say_if_more, init=False)

    def on_resize(self) -> None:
        self.call_after_refresh(self._say_if_more)

    def _say_if_more(self) -> None:
        if self.app.is_running and isinstance(self.parent, Widget):
            left = round(self.max_scroll_y - self.scroll_y)
            self.parent.border_subtitle = f"↓ {counted(left, 'more line')} (PgDn)" if left > 0 else None
