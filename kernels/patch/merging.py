"""Putting two patches together. Each leaves the other's kernel alone, so only their text can clash."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from os.path import realpath
from typing import NamedTuple

from .changes import Change, Patch

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_WORD = re.compile(rb"\w+|\s+|.", re.DOTALL)
_FEW_LINES = 3  # In more, the words that two texts share are shared by chance.
_BRACKET = re.compile(rb"([({\[]|#\s*if)|[)}\]]|#\s*endif")
_GUARDED = re.compile(rb"(?P<branches>([ \t]*)if \(.*\n\2\}) else \{(?P<old>[^{}]*)\}[ \t]*\r?\n", re.DOTALL)
# A line that changes nothing about the one after it.
_DECLARATION = re.compile(rb"\s*(?:#\s*(?:define|include|endif)\b.*|.*[;}]\s*(?://.*)?|(?:import|from) .*|\w+ = .*)?")


class _Edit(NamedTuple):
    start: int
    end: int
    new: tuple[bytes, ...]


class ClashError(Exception):
    """Two patches change the same text of a file, whose path is the argument."""


def merged(first: Patch, second: Patch) -> Patch:
    """Both were made from the same contents. Raises ClashError."""
    changes = {realpath(change.path): change for change in first.changes}
    for change in second.changes:
        other = changes.get(realpath(change.path), change)
        changes[realpath(change.path)] = _both(other, change)
    return replace(
        first,
        changes=tuple(changes.values()),
        to_do=(*first.to_do, *second.to_do),
        in_source=first.in_source | second.in_source,
        launches=(*first.launches, *second.launches),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
        units=tuple(dict.fromkeys((*first.units, *second.units))),
        headers={**first.headers, **second.headers},
    )


def _both(first: Change, second: Change) -> Change:
    if first.after == second.after:
        return first
    is_comparable = first.before is not None and first.before == second.before
    after = _merge(_LINE, first.before or b"", first.after, second.after) if is_comparable else None
    if after is None:
        raise ClashError(first.path)
    return replace(first, after=after)


@lru_cache(maxsize=32)  # The app asks again and again whether a patch is still in place.
def three_way(before: bytes, one: bytes, other: bytes) -> bytes | None:
    """The text with both changes. None where they touch the same words, or the same run of many lines."""
    old = _LINE.findall(before)
    ours, theirs = (_edits(old, _LINE.findall(text)) for text in (one, other))
    merged_text, done = b"", 0
    for start, end in _regions([*ours, *theirs]):
        was = b"".join(old[start:end])
        first, second = (_edited(old, start, end, edits) for edits in (ours, theirs))
        if first in (was, second) or second == was:
            text = second if first == was else first
        elif end - start > _FEW_LINES or (text := _merge(_WORD, was, first, second)) is None:
            return None
        merged_text, done = merged_text + b"".join(old[done:start]) + text, end
    return merged_text + b"".join(old[done:])


def _regions(edits: Sequence[_Edit]) -> list[tuple[int, int]]:
    """The runs of lines that the edits cover. Edits that overlap or meet share one."""
    regions: list[tuple[int, int]] = []
    for start, end, _ in sorted(edits):
        if regions and start <= regions[-1][1]:
            regions[-1] = regions[-1][0], max(end, regions[-1][1])
        else:
            regions.append((start, end))
    return regions


def _edited(old: Sequence[bytes], start: int, end: int, edits: Sequence[_Edit]) -> bytes:
    lines = list(old[start:end])
    for edit in reversed([each for each in edits if start <= each.start and each.end <= end]):
        lines[edit.start - start : edit.end - start] = edit.new
    return b"".join(lines)


def _merge(unit: re.Pattern[bytes], before: bytes, one: bytes, other: bytes) -> bytes | None:
    """By lines, and by words inside lines that both replace."""
    old = unit.findall(before)
    edits = sorted({*_edits(old, unit.findall(one)), *_edits(old, unit.findall(other))})
    done: list[_Edit] = []
    for edit in edits:
        last = done[-1] if done else None
        if last and edit[:2] == last[:2] and unit is _LINE and (text := _in_one_place(old, last, edit)) is not None:
            done[-1] = last._replace(new=(text,))
        elif last and (edit.start < last.end or edit[:2] == last[:2]):
            return None
        else:
            done.append(edit)
    kept = zip((0, *(edit.end for edit in done)), (*done, _Edit(len(old), len(old), ())), strict=True)
    return b"".join(part for start, edit in kept for part in (*old[start : edit.start], *edit.new))


def _edits(old: Sequence[bytes], new: Sequence[bytes]) -> list[_Edit]:
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [_Edit(start, end, tuple(new[low:high])) for kind, start, end, low, high in steps if kind != "equal"]


def _in_one_place(old: Sequence[bytes], first: _Edit, second: _Edit) -> bytes | None:
    one, other = b"".join(first.new), b"".join(second.new)
    if first.start < first.end:
        before = b"".join(old[first.start : first.end])
        return _chained(before, one, other) or _merge(_WORD, before, one, other)
    return one + other if _stands_alone(first.new) and _stands_alone(second.new) else None


def _chained(before: bytes, one: bytes, other: bytes) -> bytes | None:
    """Where each keeps the old statement in its last `else`, as for two kernels behind one pointer: `else if`."""
    first, second = _GUARDED.fullmatch(one), _GUARDED.fullmatch(other)
    if first and second and before.split() == first["old"].split() == second["old"].split():
        return first["branches"] + b" else " + other.lstrip()
    return None


def _stands_alone(lines: Sequence[bytes]) -> bool:
    """Whether the inserted lines close all that they open, and begin and end with a whole declaration."""
    text = b"".join(lines)
    depths = list(accumulate(1 if opening else -1 for opening in _BRACKET.findall(text)))
    if depths and (min(depths) < 0 or depths[-1]):
        return False
    last = text.rstrip().rpartition(b"\n")[2]
    return not text.lstrip().startswith((b"else", b"elif")) and bool(_DECLARATION.fullmatch(last))
