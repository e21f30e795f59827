"""The kinds of value that a target file's keys hold: expressions, names, parameters' values and flags."""

import math
import re
import shlex
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator

from ...records.base import Value
from ...records.errors import suggest
from ..expr import MAX_BITS, Expression
from . import json_shapes

MAX_VALUES = 100_000
# A text value lands in a macro or a template-id: room for a type's name, and none for a statement or a new line.
_TEXT_VALUE = re.compile(r"[\w:<>, .*+-]*", re.ASCII)


def read_expression(raw: object) -> Expression:
    if not isinstance(raw, int | float | str):
        raise ValueError(f"cannot be {raw!r}", 'write a number, or an expression in quotes such as "N // 2"')
    return Expression(raw)


def _name(raw: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", raw, re.ASCII):
        raise ValueError(f"`{raw}` is not a name", "use letters, digits and _")
    return raw


def check_count(raw: object, most: int) -> object:
    """Before the entries are read, so that the refusal is quick."""
    if isinstance(raw, list | dict) and len(raw) > most:
        raise ValueError(f"has {len(raw):,} entries", f"use at most {most:,}")
    return raw


def parameter_value(raw: object) -> Value:
    if isinstance(raw, int) and abs(raw) > 2**MAX_BITS:
        raise ValueError("the number is too large", f"keep whole numbers within 2**{MAX_BITS}")
    if isinstance(raw, int) or (isinstance(raw, float) and math.isfinite(raw)):
        return raw
    if isinstance(raw, str) and _TEXT_VALUE.fullmatch(raw):
        return raw
    raise ValueError(f"{raw!r} cannot be a parameter's value", "use a number, true, false or the name of a type")


def parameter_values(raw: object) -> tuple[Value, ...]:
    if isinstance(raw, dict):
        raw = _range(raw)
    values = tuple(dict.fromkeys(parameter_value(each) for each in (raw if isinstance(raw, list) else [raw])))
    if not 1 <= len(values) <= MAX_VALUES:
        raise ValueError(f"has {len(values):,} values", f"list between 1 and {MAX_VALUES:,}")
    return values


def _range(raw: dict[str, object]) -> list[int]:
    keys = ("min", "max", "step")
    if unknown := [key for key in raw if key not in keys]:
        raise ValueError(f"unknown key `{unknown[0]}`", suggest(unknown[0], keys))
    low, high, step = raw.get("min"), raw.get("max"), raw.get("step", 1)
    if not (type(low) is int and type(high) is int and type(step) is int and low <= high and step > 0):
        raise ValueError("not a range", "write whole numbers with min <= max, such as { min = 4, max = 8, step = 2 }")
    if (high - low) // step >= MAX_VALUES:
        raise ValueError(f"has more than {MAX_VALUES:,} values", "use a larger step")
    return list(range(low, high + 1, step))


def _flags(raw: str) -> str:
    try:
        shlex.split(raw)
    except ValueError as error:
        raise ValueError(f"cannot read {raw!r}: {error}", "balance the quotes") from None
    return raw


Expr = Annotated[Expression, PlainValidator(read_expression), json_shapes.VALUE]
Name = Annotated[str, AfterValidator(_name)]
Flags = Annotated[str, AfterValidator(_flags)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]


def _dimensions(raw: object) -> tuple[Expression, ...]:
    sizes = raw if isinstance(raw, list) else [raw]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"has {len(sizes)} dimensions", "give x, and y and z if needed")
    return tuple(read_expression(size) for size in sizes)


Dimensions = Annotated[tuple[Expression, ...], PlainValidator(_dimensions), json_shapes.DIMENSIONS]
