"""A patch to C++ files while it is being worked out."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...cpp.codebase import Codebase
from ...cpp.directives import Expander, Macro
from ...cpp.names import NAME
from ...cpp.source_file import SourceFile
from ...cpp.spans import Span, realigned
from ...target.model import Target
from ..changes import may_write
from ..expected_launch import kernel_names


@dataclass(frozen=True)
class _Expansion:
    """One use of a macro, at its place in the expanded text."""

    start: int
    end: int
    written: str


def _expanded(code: Codebase, kernels: Collection[str]) -> tuple[dict[Path, str], dict[Path, list[_Expansion]]]:
    """The files in which a macro that names or launches a kernel is written out, and the places in each."""
    naming = code.with_their_macros(kernels)
    launching = (source for source in code.files.values() if "<<<" in source.text or "cudaLaunch" in source.text)
    macros = (each for source in launching for named in source.macros.values() for each in named)
    followed = naming | code.with_their_macros(
        each.names[0] for each in macros if re.search("<<<|cudaLaunch(Cooperative)?Kernel", each.span.text)
    )

    def expander(path: Path) -> Expander:
        def macro_of(name: str) -> Macro | None:
            found = code.macros(name, code.visible(path)) if name in followed else []
            return found[0].macro if len(found) == 1 else None

        return Expander(macro_of, lambda new: not naming.isdisjoint(NAME.findall(new)))

    texts, places = dict[Path, str](), dict[Path, list[_Expansion]]()
    for source in dict.fromkeys(use.source for name in naming for use in code.mentions(name)):
        edits, grown = dict[Span, str](), 0
        for start, end, new in expander(source.path).uses(source.plain):
            edits[source.between(start, end)] = new
            place = _Expansion(start + grown, start + grown + len(new), source.text[start:end])
            places.setdefault(source.path, []).append(place)
            grown += len(new) - (end - start)
        texts[source.path] = source.whole.edited(edits)
    return texts, places


class PendingPatch:
    """The project as it is read, the edits so far, and what no edit could do.

    Macros that launch a kernel are read written out. A use whose expansion needs no edit stays as it was.
    """

    def __init__(self, folder: Path, texts: Mapping[Path, str], target: Target, tuned: Collection[str]) -> None:
        plain = Codebase(texts, target.tree)
        expanded, self._expansions = _expanded(plain, kernel_names(target))
        self.folder, self.code = folder, Codebase({**texts, **expanded}, target.tree, plain.with_their_macros(tuned))
        self.edits: dict[Span, str] = {}
        self.to_do: list[str] = []
        self.notes: list[str] = []
        self.lines_added: dict[Path, tuple[int, int]] = {}
        """Where a rewrite's code stands in a file that does not hold it yet: its offset, and its lines."""
        self.is_own = cache(lambda path: may_write(folder, path))

    def may_write(self, span: Span) -> bool:
        return self.is_own(span.path)

    def place(self, span: Span) -> str:
        """In the file as the user has it."""
        lost = sum(each.written.count("\n") for each in self._expansions.get(span.path, ()) if each.end <= span.start)
        at, added = self.lines_added.get(span.path, (0, 0))
        return f"{os.path.relpath(span.path, self.folder)}:{span.line + lost - (added if span.start > at else 0)}"

    def missing(self, span: Span, problem: str) -> None:
        self.to_do.append(f"{self.place(span)}: {problem}")

    def _insert(self, source: SourceFile, at: int, text: str) -> None:
        span = source.between(at, at)
        self.edits[span] = self.edits.get(span, "") + text

    def add_after(self, span: Span, text: str, apart: bool = False) -> None:
        """On a line of its own, past any comment that ends the line."""
        rest = re.compile(r"[ \t]*(//.*|/\*.*?\*/[ \t]*)?(?=\n|\Z)").match(span.source.text, span.end)
        lead = ("\n\n" if apart else "\n") + span.indent
        self._insert(span.source, rest.end() if rest else span.end, lead + text + ("" if rest else "\n"))

    def add_before(self, span: Span, text: str) -> None:
        at = span.start_with_comments
        is_first = span.source.text[at - 1 : at] in ("", "\n")
        self._insert(span.source, at, ("" if is_first else "\n") + text + "\n")

    def include(self, source: SourceFile, line: str) -> None:
        """After the file's own first includes, or else before its first declaration."""
        first = source.declarations[0].statement.with_its_namespaces if source.declarations else source.between(0, 0)
        leading = (each.span for each in source.directives if each.word == "include" and each.span.end <= first.start)
        if plain := [each for each in leading if not each.conditionals]:
            self.add_after(plain[-1], line)
        else:
            self.add_before(min([first, *(each.span for each in first.conditionals)]), line)

    def texts(self) -> dict[Path, str]:
        """Of the files that change."""
        by_file: dict[Path, dict[Span, str]] = {}
        for span, new in self.edits.items():
            if new != span.source.text[span.start : span.end]:
                by_file.setdefault(span.path, {})[span] = new
        for edits in by_file.values():
            if not self.may_write(first := min(edits)):
                self.missing(first, "this has to change, and the file is not the project's own.")
        return {path: self.text(path, edits) for path, edits in sorted(by_file.items()) if self.is_own(path)}

    def text(self, path: Path, edits: Mapping[Span, str]) -> str:
        """With each use of a macro that none of the edits touches given back."""
        source, spans, at, restored = self.code.files[path], sorted(edits), 0, dict[Span, str]()
        for each in self._expansions.get(path, ()):
            while at < len(spans) and spans[at].end <= each.start:
                at += 1
            if at == len(spans) or spans[at].start >= each.end:
                restored[source.between(each.start, each.end)] = each.written
        return realigned(source.text, source.whole.edited({**restored, **edits}))
