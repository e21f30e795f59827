"""Filling in the blanks of a target file from the user's answers, so that they need no editor."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit

from ...kernels.draft.document import BLANK, as_data
from ...records.base import Configuration
from ...records.errors import InputError

_MOST_THREADS = 1024
_AXES = "xyz"
_FACTORS = {"k": 2**10, "m": 2**20, "g": 2**30, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_NUMBER = r"\d{1,3}(?:,\d{3})+|\d{1,15}(?:\.\d+)?(?:e\d\d?)?"
AMOUNT = rf"(?:{_NUMBER})(?: ?(?:<<|\^|\*\*) ?\d\d?| ?(?:thousand|million|billion)|[kKmMG]i?)?"
"""A size as people write it: 4096, 1,000,000, 1e6, 1<<20, 2^20, 16M or 16 million."""


@dataclass(frozen=True)
class Blank:
    """A blank is a value that a draft could not read from the source."""

    name: str
    """What an answer calls it."""
    meaning: str
    example: str = "4"


def blanks_in(text: str) -> list[Blank]:
    """In the order of the file, but with its sizes first."""
    found = sorted(_places(tomlkit.parse(text), ()), key=lambda place: place[0][0] != "shapes")
    return list({(blank := _blank(path)).name: blank for path, _, _ in found}.values())


def filled(text: str, answers: Mapping[str, str]) -> tuple[str, Configuration]:
    """With the values that it used. An answer is an amount or an expression, and replaces a size that was no blank."""
    document: Any = tomlkit.parse(text)
    places = [(_blank(path).name, holder, key) for path, holder, key in _places(document, ())]
    places += ((name, shape, name) for shape in document.get("shapes", [])[:1] for name in shape)
    used = {name: as_data(str(_amount(answers[name]))) for name, _, _ in places if name in answers}
    for name, value in used.items():
        if name.startswith(("THREADS", "block")) and isinstance(value, int) and not 0 < value <= _MOST_THREADS:
            raise InputError(f"{name} cannot be {value}", f"a block has 1 to {_MOST_THREADS} threads")
    for name, holder, key in places:
        if name in used:
            holder[key] = used[name]
    for name, value in document.get("baseline", {}).items():
        if isinstance(listed := document.get("params", {}).get(name), list) and value not in (BLANK, *listed):
            listed.append(value)
    return tomlkit.dumps(document), used


def _amount(text: str) -> int | str:
    if not re.fullmatch(AMOUNT, text):
        return text
    if power := re.fullmatch(r"(\d+) ?(<<|\^|\*\*) ?(\d+)", text):
        return int(power[1]) << int(power[3]) if power[2] == "<<" else int(power[1]) ** int(power[3])
    number, unit = re.split(r"(?<=\d)(?!\d|\.|e\d) ?", text.replace(",", ""), maxsplit=1)
    return round(float(number) * _FACTORS.get(unit.lower().removesuffix("i"), 1))


def _places(
    holder: dict[str, Any] | list[Any], path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any, str | int]]:
    """Each blank's path, the table or the list that holds it, and its key there. An argument goes by its name."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(key, str):
            inner = path if key == "fields" else (*path, key)
        elif isinstance(value, dict):
            inner = (*path, value["name"]) if "name" in value and path != ("shapes",) else path
        else:
            inner = (*path, _AXES[key] if path[0] == "launch" and key < 3 else str(key)) if len(holder) > 1 else path
        if value == BLANK:
            yield inner, holder, key
        elif isinstance(value, dict | list):
            yield from _places(value, inner)


def _blank(path: tuple[str, ...]) -> Blank:
    match path:
        case ("shapes", name):
            return Blank(name, "a size that you run", "4096")
        case ("baseline", name) if name.startswith("THREADS"):
            return Blank(name, "the block size that you launch it with", "256" if name == "THREADS" else "16")
        case ("baseline" | "params", name, *_):
            return Blank(name, "the value that you use")
        case ("launch", "grid", *axis):
            return Blank("_".join(["grid", *axis]), "the blocks in its grid, as a number or a formula", "1024")
        case ("launch", "block", *axis):
            return Blank("_".join(["block", *axis]), "the threads in a block", "128")
        case (_, *_, name, "shape"):
            return Blank(name, "its elements, as a number or a formula such as n*4", "4096")
        case (_, *_, name, "init", "high"):
            return Blank(f"{name}_high", "the bound that its values stay under", "4096")
    return Blank("_".join(path[-2:]), f"`{'.'.join(path)}` of the target file")
