"""Whether two programs print the same, but for timings, launch sizes and rounding."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...kernels.patch.changes import OF_A_LAUNCH

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_NUMBER = re.compile(r"(0x[0-9a-fA-F]+|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_UNIT = re.compile(
    r"\s*[()\[\]]?\s*(?:[munµ]?s|[mun]?sec(?:ond)?s?|(?:milli|micro|nano)seconds?|minutes?|cycles|[kMG]?Hz"
    r"|[kMGTP]?(?:fl)?op/?s?|\w*\s*(?:/|per )\s*(?:s|sec|second|it))(?![\w=])",
    re.IGNORECASE,
)
_TIMING = re.compile(
    r"tim(?:e|ing)|elapsed|took|duration|latency|throughput|bandwidth|speed|perf|flop|faster|slower|efficiency"
    r"|utili[sz]ation|\brate\b|\bmem(?:ory)?\b|/s\b|(?<![a-z])(?:[mun]s|secs?|seconds)\b",
    re.IGNORECASE,
)
_OF_AN_ERROR = re.compile(r"err|diff|resid|deviat|\brms|\bmse|\bulp", re.IGNORECASE)
_OF_A_LINE = re.compile(r"(?:\.(?:py|cu|cuh|cpp|h|hpp)[:(]|\bline )$")  # A patch moves the lines below it.
_MOST_ERROR_GROWTH = 10  # A program's own measure of its rounding error moves with the order of a sum.


@dataclass(frozen=True)
class Likeness:
    """This says whether the patched program's text is the original's."""

    outcome: Literal["same", "differs", "unrepeatable"]
    line: int = 0
    """The first that differs, counted from 1."""
    shows_launch: bool = False
    """Whether a line that gives a launch's sizes has changed."""


def likeness(
    before: Sequence[str], after: Sequence[str], tolerance: float, renamed: frozenset[tuple[str, str]] = frozenset()
) -> Likeness:
    """Of at least two of the original's texts. `renamed`: each number that the patch replaces, and its new value."""
    if len({*before, *after}) == 1:
        return Likeness("same")
    texts = [list(enumerate(_COLOUR.sub("", text).splitlines(), 1)) for text in (*before, *after)]
    if len(set(map(len, texts))) > 1:  # Progress, and what an autotuner tried, take more lines or fewer.
        texts = [[each for each in text if not _is_incidental(each[1])] for text in texts]
    old, new = texts[: len(before)], texts[len(before) :]
    if len(set(map(len, old))) > 1:
        return Likeness("unrepeatable")
    typical = _typical([line for _, line in old[0]])
    for text in old[1:]:
        if any(not _alike(a, b, tolerance, typical) for (_, a), (_, b) in zip(old[0], text, strict=True)):
            return Likeness("unrepeatable")
    found = [_first_difference(old[0], text, tolerance, typical, renamed) for text in new]
    return next((each for each in found if each.outcome == "differs"), found[0])


def _first_difference(
    old: Sequence[tuple[int, str]],
    new: Sequence[tuple[int, str]],
    tolerance: float,
    typical: float,
    renamed: frozenset[tuple[str, str]],
) -> Likeness:
    shows_launch = False
    for (_, one), (number, other) in zip(old, new, strict=False):
        if not _alike(one, other, tolerance, typical):
            if not _alike(one, other, tolerance, typical, renamed):
                return Likeness("differs", number)
            shows_launch = True
    if len(old) != len(new):
        return Likeness("differs", max(old, new, key=len)[min(len(old), len(new))][0])
    return Likeness("same", shows_launch=shows_launch)


def _is_incidental(line: str) -> bool:
    parts = _NUMBER.split(line)
    return bool(_TIMING.search(line) or OF_A_LAUNCH.search(line) or any(map(_UNIT.match, parts[2::2])))


def _typical(lines: Sequence[str]) -> float:
    """A sum that nearly cancels keeps the error of its terms, which are about as large as its neighbours."""
    spaced = (line for line in lines[:: max(1, len(lines) // 1000)] if not _is_incidental(line))
    sizes = [abs(float(each)) for line in spaced for each in _NUMBER.findall(line) if "." in each]
    return statistics.median(sizes) if sizes else 0.0


def _alike(
    one: str, other: str, tolerance: float, typical: float, renamed: frozenset[tuple[str, str]] | None = None
) -> bool:
    """With `renamed`, the whole numbers of a launch may differ."""
    if one == other:
        return True
    first, second = _NUMBER.split(one), _NUMBER.split(other)
    if len(first) != len(second) or any(_words(a) != _words(b) for a, b in zip(first[::2], second[::2], strict=True)):
        return False
    label = ""
    for index in range(1, len(first), 2):
        a, b, following = first[index], second[index], first[index + 1]
        before = first[index - 1]
        own = before[unit.end() :] if index > 1 and (unit := _UNIT.match(before)) else before
        label = own if re.search(r"[^\W\dx]{2}", own) else label  # In `time: 1.5, 1.7` it labels both.
        is_ratio = following.lstrip()[:1] in ("%", "x") and _TIMING.search(one)
        is_timing = _UNIT.match(following) or _TIMING.search(label) or is_ratio
        is_place = a.startswith("0x") or b.startswith("0x") or _OF_A_LINE.search(before)
        if a == b or is_timing or is_place:
            continue
        if a.lstrip("+-").isdigit() and b.lstrip("+-").isdigit():
            if renamed is None or not (OF_A_LAUNCH.search(label + following) or ((a, b) in renamed and label)):
                return False
        elif not _within_rounding(a, b, tolerance, typical, bool(_OF_AN_ERROR.search(label))):
            return False
    return True


def _words(text: str) -> str:
    """A faster run may print another unit, and a shorter number more spaces."""
    unit = _UNIT.match(text)
    return "".join(text[unit.end() if unit else 0 :].split())


def _within_rounding(one: str, other: str, tolerance: float, typical: float, is_error: bool) -> bool:
    low, high = sorted((abs(float(one)), abs(float(other))))
    if is_error and high <= max(_MOST_ERROR_GROWTH * low, _MOST_ERROR_GROWTH * tolerance):
        return True
    digit = min(_last_digit(one), _last_digit(other))
    return abs(float(one) - float(other)) <= tolerance * (high + typical) + 1.01 * digit


def _last_digit(number: str) -> float:
    digits, _, exponent = number.lower().partition("e")
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")
