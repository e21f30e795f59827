"""A draft's blanks, and stand-ins for them, so that the rest of it can be checked before the user fills them in."""

import itertools
from collections.abc import Iterator

from ...records.base import Configuration, Value
from ..cpp.arithmetic import value_of
from .document import BLANK

# A size of 64 divides by most tiles. The others only have to be valid.
_STAND_INS = {"shapes": 64, "block": 32, "shared_bytes": 0, "high": 2, "dtype": "float32"}
_STAND_INS |= {"memory": "array", "filter": "point", "address": "clamp", "normalized_coordinates": False}
_STAND_INS |= {"data_type": 7, "strides": 256, "box": 32, "swizzle": 0}
_MAX_TRIED = 50_000


def blanks(value: object, key: str = "") -> Iterator[str]:
    """Such as `args.x.shape`, `shapes.n` and `launch.grid`."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from blanks(each, key if name == "fields" else f"{key}.{name}".lstrip("."))
    elif value == BLANK or (isinstance(value, list) and BLANK in value):
        yield key
    elif isinstance(value, list):
        for each in value:
            name = each.get("name") if isinstance(each, dict) and key != "shapes" else None
            yield from blanks(each, f"{key}.{name}" if name else key)


def with_stand_ins(tables: dict[str, object]) -> dict[str, object]:
    def filled(value: object, key: str) -> object:
        if isinstance(value, dict):
            return {name: filled(each, key if key == "shapes" else name) for name, each in value.items()}
        if isinstance(value, list):
            return [filled(each, key) for each in value]
        return _STAND_INS.get(key, 1) if value == BLANK else value

    stood_in = {key: filled(value, key) for key, value in tables.items()}
    match tables:
        case {"baseline": dict(baseline), "params": dict(params)}:
            rules = tables.get("restrictions")
            sizes = shapes[0] if isinstance(shapes := stood_in.get("shapes"), list) and shapes else {}
            sizes = sizes if isinstance(sizes, dict) else {}
            stood_in["baseline"] = _allowed(baseline, params, rules if isinstance(rules, list) else [], sizes)
    if isinstance(flags := tables.get("flags"), list):
        stood_in["flags"] = [flag for flag in flags if flag != BLANK]
    return stood_in


def _allowed(
    baseline: Configuration, params: dict[str, list[Value]], rules: list[str], sizes: Configuration
) -> Configuration:
    """With a value for each blank that passes the restrictions, from the middle of its list if possible."""

    def choices(name: str) -> list[Value]:
        middle = (len(params[name]) - 1) // 2
        return [*params[name][middle:], *params[name][:middle]] if baseline[name] == BLANK else [baseline[name]]

    rows = itertools.islice(itertools.product(*map(choices, baseline)), _MAX_TRIED)
    filled = (dict(zip(baseline, row, strict=True)) for row in rows)
    first = next(filled)
    tried = itertools.chain([first], filled)
    return next((each for each in tried if all(value_of(r, sizes | each) in (True, None) for r in rules)), first)
