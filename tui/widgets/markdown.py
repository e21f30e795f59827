"""Markdown, with nothing in it that can hide text or be followed."""

import asyncio

from markdown_it import MarkdownIt
from textual.content import Content
from textual.widgets import Markdown
from textual.widgets._markdown import MarkdownFence, MarkdownTable, MarkdownTableContent

from .rows import diff_rows
from .text import clean, plain

_LEADING_SHARE = 0.6  # Of a table's width, the most that all columns but the last may keep for themselves.


def _parser() -> MarkdownIt:
    # With HTML on, `vector<float>` would vanish. A link or an image would hide its address, and an entity could
    # spell a character that `clean` removed.
    return (
        MarkdownIt("commonmark", {"html": False})
        .enable("table")
        .disable(["link", "image", "autolink", "reference", "entity"])
    )


def unmarked(markdown: str) -> str:
    """A line of Markdown as plain text, for a row, which does not read it."""
    (line,) = _parser().disable("emphasis").parseInline(markdown)
    return "".join(token.content or " " for token in line.children or ())


class _Table(MarkdownTable):
    def on_resize(self) -> None:
        """Textual narrows all columns alike, which parts "1.24" from "ms". Where there is room, only the last wraps."""
        for table in self.query(MarkdownTableContent):
            cells = [max([1, *(row[at].cell_length for row in table.rows)]) for at in range(len(table.headers))]
            columns = list(zip(table.headers, cells, strict=True))
            whole = [max(header.cell_length, cell) for header, cell in columns]
            if sum(whole) + 2 * len(whole) <= self.size.width:
                table.styles.grid_columns = [*whole[:-1], "1fr"]
                continue
            widths = [max([*map(len, header.plain.split()), cell]) for header, cell in columns[:-1]]
            fits = sum(widths) + 2 * len(widths) <= self.size.width * _LEADING_SHARE
            table.styles.grid_columns = [*widths, "1fr"] if fits else ["auto"]


class _Fence(MarkdownFence):
    @classmethod
    def highlight(cls, code: str, language: str, ansi: bool = False, dark: bool = False) -> Content:
        """Textual gives a diff's added and removed lines no colour."""
        if language != "diff":
            return super().highlight(code, language, ansi, dark)
        return Content("\n").join(plain(row.text, row.style) for row in diff_rows(code))


class Prose(Markdown):
    """Prose shows Markdown from any source, without HTML, links or control characters."""

    BLOCKS = {**Markdown.BLOCKS, "table_open": _Table, "fence": _Fence}

    def __init__(self, markdown: str = "") -> None:
        super().__init__(clean(markdown) or None, parser_factory=_parser, open_links=False)
        self.mounted = asyncio.Event()
        """Mounting sets the text, so whatever is appended before then is lost."""

    def on_mount(self) -> None:
        self.call_next(self.mounted.set)
