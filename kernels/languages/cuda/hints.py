"""Hints: parameters for what a source need not have yet, such as a cap on one kernel's registers or a loop's unrolling.

A hint's value 0 leaves the source as it is. A task's private copy has a macro at each place, and a patch has the text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from ....records.base import Configuration
from ...cpp.binding import EXPANDING_PRAGMA, stand_in
from ...cpp.declarations import Declaration
from ...cpp.source_file import SourceFile
from ...cpp.spans import Span
from ...cpp.syntax import LOOPS, walk
from ...target.model import Target

MAX_REGISTERS, MIN_BLOCKS, UNROLL = "max_registers", "min_blocks", "unroll"
ANY_BLOCK_REGISTERS = 64  # With no more than these, a block of any size fits an SM's register file.
_BOUNDS, _CAP = "__launch_bounds__", "__maxnreg__"
_NEEDS = {
    MAX_REGISTERS: f"a definition that can be read, without `{_BOUNDS}`",
    MIN_BLOCKS: f"`{_BOUNDS}` in its definition",
    UNROLL: "those loops, with no macro or conditional before them",
}


@dataclass(frozen=True)
class Place:
    """A place is a stretch of a kernel that a hint's text replaces. It is empty where the source has no such text."""

    span: Span
    form: str
    """With `{}` for the value. A pragma's is without its `#pragma`."""
    is_pragma: bool = False

    def written(self, value: object) -> str:
        """As the user's file gets it."""
        span, text = self.span, self.form.format(value)
        if not self.is_pragma:
            return text
        if span.text:
            return f"#pragma {text}"
        starts_its_line = span.source.text.endswith(f"\n{span.indent}", 0, span.start)
        return ("" if starts_its_line else f"\n{span.indent}") + f"#pragma {text}\n{span.indent}"

    def macro(self, name: str, value: str) -> str:
        """The definition of a macro that gives the hint, or the source's own text where the macro `value` is 0."""
        new, old = self.form.format(value), " ".join(self.span.text.split())
        if self.is_pragma:
            new, old = f"MCTL_PRAGMA({new})", old and f'_Pragma("{old.partition("pragma")[2].strip()}")'
        return f"#if {value}\n#define {name} {new}\n#else\n#define {name} {old}\n#endif"


@dataclass(frozen=True)
class Hint:
    """A hint is a parameter that `[bind]` gives to the compiler's treatment of the tuned kernel."""

    name: str
    kind: str
    loops: tuple[int, ...] = ()
    """Counted from 1, in the order of the kernel's own text."""

    @classmethod
    def of(cls, name: str, binding: str) -> "Hint | None":
        kind, *loops = binding.split()
        return cls(name, kind, tuple(map(int, loops))) if kind in _NEEDS else None

    @property
    def needs(self) -> str:
        """What a kernel must have for it to take effect."""
        return _NEEDS[self.kind]

    def places(self, kernel: Declaration) -> list[Place]:
        if self.kind == UNROLL:
            chosen = (loop for number, loop in enumerate(loops_of(kernel), start=1) if number in self.loops)
            return list(filter(None, (unroll_place(kernel.source, loop) for loop in chosen)))
        bounds, source = _arguments(kernel, _BOUNDS), kernel.source
        if self.kind == MIN_BLOCKS:
            if len(bounds) == 1:
                return [Place(source.between(bounds[0].end, bounds[0].end), ", {}")]
            return [Place(each, "{}") for each in bounds[1:2]]
        if has_bounds(kernel) or kernel.declarator is None:  # The compiler takes only one of the two attributes.
            return []
        start = kernel.declarator.start_byte
        own = [Place(each, "{}") for each in _arguments(kernel, _CAP)]
        return own or [Place(source.between(start, start), f"{_CAP}({{}}) ")]


def hints_of(target: Target) -> list[Hint]:
    return list(filter(None, (Hint.of(*each) for each in target.file.bind.items())))


def loops_of(kernel: Declaration) -> list[Node]:
    return list(walk(kernel.body, *LOOPS))


def has_bounds(kernel: Declaration) -> bool:
    return bool(_in_head(kernel, _BOUNDS))


def is_declared_with_bounds(texts: Mapping[Path, str], name: str) -> bool:
    """A declaration's bounds, as in a header, hold for the definition too."""
    sources = (SourceFile(path, text) for path, text in texts.items() if name in text and _BOUNDS in text)
    declared = (each for source in sources for each in source.declarations if each.kind == "kernel" and not each.body)
    return any(each.names[0] == name and has_bounds(each) for each in declared)


def _in_head(kernel: Declaration, word: str) -> list[Span]:
    end = kernel.body.start_byte if kernel.body else kernel.span.end
    return kernel.source.between(kernel.span.start, end).mentions(word)


def _arguments(kernel: Declaration, attribute: str) -> list[Span]:
    source = kernel.source
    for word in _in_head(kernel, attribute):
        start, depth = source.code.find("(", word.end), 0
        for mark in re.compile(r"[()]").finditer(source.code, start):
            depth += 1 if mark[0] == "(" else -1
            if depth == 0:
                return source.between(start, mark.end()).items or []
    return []


def unroll_place(source: SourceFile, loop: Node) -> Place | None:
    """None where a macro or a conditional may already say how the loop is unrolled."""
    earlier = loop.prev_sibling
    if earlier is None or earlier.has_error or source.statements[earlier.end_byte : loop.start_byte].strip():
        return None
    gap, span = source.between(earlier.end_byte, loop.start_byte), source.between(loop.start_byte, loop.start_byte)
    if lines := [each for each in source.directives if gap.holds(each.span)]:
        written = lines[0].span.text
        if len(lines) > 1 or not (plain := re.fullmatch(r"\s*(#\s*pragma\s+unroll(\s+\d+|\s*\(\d+\))?)\s*", written)):
            return None
        span = source.between(*(lines[0].span.start + at for at in plain.span(1)))
    return Place(span, "unroll {}", is_pragma=True)


def definitions(texts: Mapping[Path, str], name: str) -> list[Declaration]:
    """Of the kernels of that name, as they are written."""
    sources = (SourceFile(path, text) for path, text in texts.items() if name in text)
    return [kernel for source in sources for kernel in source.kernels if kernel.names[0] == name]


def _placed(hints: Iterable[Hint], kernels: Sequence[Declaration]) -> Iterator[tuple[Hint, Place]]:
    return ((hint, place) for hint in hints for kernel in kernels if kernel.body for place in hint.places(kernel))


def hint_edits(target: Target, kernels: Sequence[Declaration], params: Configuration) -> dict[Span, str]:
    """Those that make these kernels hold a configuration's hints. There are none if they already do."""
    given = (hint for hint in hints_of(target) if params.get(hint.name))
    edits = {place.span: place.written(params[hint.name]) for hint, place in _placed(given, kernels)}
    return {span: new for span, new in edits.items() if new != span.text}


def cap_fallback(kernel: Declaration, edits: Mapping[Span, str]) -> str | None:
    """The lines to put before a kernel that gets its file's first cap, so that every toolkit still builds the file."""
    is_capped = any(_CAP in new for span, new in edits.items() if kernel.span.holds(span))
    if not is_capped or kernel.source.between(0, kernel.span.start).mentions(_CAP):
        return None
    return f"#ifndef {_CAP}  // Before CUDA 12.4, the kernel has no cap.\n#define {_CAP}(count)\n#endif"


def once_written(target: Target, params: Configuration) -> Configuration:
    """The configuration that gives the same code when the source holds these hints."""
    return params | dict.fromkeys(target.bound("hint"), 0)


def fits_any_block(target: Target, kernel: Declaration, params: Configuration) -> bool:
    """Whether no launch that worked without these hints can run out of registers with them."""
    caps = (int(params[hint.name]) for hint in hints_of(target) if hint.kind == MAX_REGISTERS)
    return has_bounds(kernel) or any(0 < cap <= ANY_BLOCK_REGISTERS for cap in caps)


def switchable(hints: Iterable[Hint], texts: Mapping[Path, str], kernel: str) -> tuple[list[str], dict[Path, str]]:
    """The lines to put before a private copy, and its files with a macro at each place. Line numbers stay."""
    lines, edits = [EXPANDING_PRAGMA], dict[SourceFile, dict[Span, str]]()
    for number, (hint, place) in enumerate(_placed(hints, definitions(texts, kernel))):
        name, span = f"MCTL_HINT_{number}", place.span
        lines.append(place.macro(name, stand_in(hint.name)))
        edits.setdefault(span.source, {})[span] = f" {name} " + "\n" * span.text.count("\n")
    return lines, {source.path: source.whole.edited(own) for source, own in edits.items()}
