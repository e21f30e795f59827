"""Numbers as Nsight Compute prints them in any locale, and as a spreadsheet saves them again."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...records.errors import InputError
from .pages import EXPORT, Cell

_MISSING = re.compile(r"|-|(\(!\) *)?(#?n/?a|-?nan|-?inf|none|null|no data)", re.IGNORECASE)
_SPACING = re.compile(r"[\s'\u2019%]")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # `1,234` is either a thousand or about one.
_LONGEST = 200  # What lies beyond is a list of instances, or no number.
_OTHER = {".": ",", ",": "."}


def _bare(cell: str) -> str:
    """Without spaces between digits, and without the instances that may follow a total: `12 (5; 7)`."""
    return _SPACING.sub("", re.sub(r"(?<=\d) *[({].*", "", cell[:_LONGEST]))


def _mark_shown(number: str) -> str | None:
    marks = re.findall(r"[.,]", number)
    if not marks or _AMBIGUOUS.fullmatch(number) or not re.fullmatch(r"[\d.,]+([eE][+-]?\d+)?", number):
        return None
    return _OTHER[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]


def decimal_mark(cells: Sequence[Cell], origin: Path | str, resaved: bool) -> str:
    """The one that some cell can only be read with. `resaved`: a spreadsheet wrote the cells."""
    examples: dict[str, str] = {}
    for cell in cells:
        if mark := _mark_shown(_bare(cell.value)):
            examples.setdefault(mark, cell.value)
    if len(examples) > 1:
        raise InputError.at(origin, "", f"it mixes decimal marks, as in {' and '.join(examples.values())}", EXPORT)
    if examples:
        return next(iter(examples))
    if (unclear := next((cell for cell in cells if _AMBIGUOUS.fullmatch(_bare(cell.value))), None)) is None:
        return "."
    if resaved:
        problem = f"{unclear.value} may hold a decimal mark or a thousands separator"
        raise InputError.at(origin, f"line {unclear.line}", problem, EXPORT)
    return "," if "." in unclear.value else "."  # ncu itself never prints three decimals.


def read_number(name: str, cell: Cell, mark: str, origin: Path | str) -> float | None:
    """None for a value that was not collected. Raises InputError for anything else that is not a count or a rate."""
    if _MISSING.fullmatch(cell.value.strip()):
        return None
    plain = _bare(cell.value).replace(_OTHER[mark], "").replace(mark, ".")
    if not re.fullmatch(r"(\d{1,30}\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", plain, re.ASCII):
        problem = f"`{name}` is {cell.value[:40]!r}, which is not a number"
        raise InputError.at(origin, f"line {cell.line}", problem, EXPORT)
    return float(plain)
