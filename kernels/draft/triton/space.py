"""What a Triton draft proposes to search."""

from collections.abc import Collection, Mapping, Sequence

from ....records.base import Configuration, Value
from ...languages.triton.options import OPTIONS
from .. import document as d
from .body import Body

_SMALLEST_DOT, _LARGEST_DOT, _LARGEST_TILE = 16, 256, 16384


def tables(
    body: Body, baseline: Configuration, free: Collection[str], listed: Mapping[str, Sequence[Value]]
) -> list[str]:
    """[params] and [baseline]. The `free` names size tiles, and `listed` holds the autotuner's values."""
    rows: list[d.Line] = []
    shipped: list[d.Line] = []
    for name, value in baseline.items():
        more, why = _option_values(body, name), "" if name in OPTIONS else "it may define the problem, so it stays"
        if name in free and name in body.orders:
            more, why = [1, 4, 8, 16], "the order of the tiles"
        elif name in free:
            more, why = _tile_values(body, value, len(set(free) - body.orders)), "a tile's size"
        values = [each for each in dict.fromkeys((*listed.get(name, ()), value, *more)) if each != d.BLANK]
        if all(type(each) is int for each in values):
            values.sort()
        why = "from @triton.autotune" if len(listed.get(name, ())) > 1 else why
        rows.append(d.Line(name, values or [d.BLANK], why))
        shipped.append(d.Line(name, value))
    return [d.table("params", rows, "A value that changes the result fails the check."), d.table("baseline", shipped)]


def listed_values(configurations: Sequence[Configuration]) -> dict[str, list[Value]]:
    names = dict.fromkeys(name for each in configurations for name in each)
    return {name: list(dict.fromkeys(each[name] for each in configurations if name in each)) for name in names}


def _tile_values(body: Body, value: Value, tiles: int) -> list[Value]:
    """Triton's ranges are powers of two. A lone tile is tried further from its value."""
    middle, reach = value if type(value) is int else 64, 8 if tiles == 1 else 4
    low, high = middle // reach, min(_LARGEST_TILE, max(middle * reach, 1024 if tiles == 1 else 64))
    if body.calls("dot", "dot_scaled"):
        low, high = max(low, _SMALLEST_DOT), min(_LARGEST_DOT, max(high, 128))
    return [2**power for power in range(15) if low <= 2**power <= high]


def _option_values(body: Body, name: str) -> list[Value]:
    has_dot = body.calls("dot", "dot_scaled")
    if name == "num_warps":
        return [2, 4, 8] if has_dot else [1, 2, 4, 8, 16, 32]
    # Triton pipelines the loads that feed a dot, and the loops that ask for it.
    if name == "num_stages" and body.has_loop and (has_dot or name in body.module.source(body.function)):
        return [1, 2, 3, 4, 5]
    if name == "maxnreg" and body.has_loop:
        return ["None", 128, 168] if has_dot else ["None", 64]
    return []
