"""What every record shares."""

import math
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Annotated, ParamSpec, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Value = bool | int | float | str
Configuration = dict[str, Value]
STATE_FOLDER = ".mctl"
CAMPAIGNS_FOLDER = f"{STATE_FOLDER}/campaigns"

T = TypeVar("T")
P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_storing = ContextVar("storing", default=False)
Unprinted = Annotated[T, Field(exclude_if=lambda _: not _storing.get())]
"""A field for mctl's own decisions. The ledger stores it, and the JSON that commands and tools print leaves it out."""


class Replaceable(Protocol[P, R]):
    """This is a record as pyright sees it: `P` stands for its fields, each of them optional."""

    def __replace__(self, *args: P.args, **changes: P.kwargs) -> R: ...


class Record(BaseModel):
    """A record is an immutable value that layers pass to each other, and that the ledger stores as JSON."""

    # Validators are built on first use, which keeps start-up short.
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")

    def replace(self: Replaceable[P, R], *args: P.args, **changes: P.kwargs) -> R:
        """A copy with other values in some fields. Unlike with `model_copy`, pyright checks their names and types."""
        return self.__replace__(*args, **changes)

    def stored_json(self) -> str:
        """With the `Unprinted` fields, at any depth."""
        token = _storing.set(True)
        try:
            return self.model_dump_json()
        finally:
            _storing.reset(token)


def build_validators(is_busy: Callable[[], bool], kind: type[Record] = Record) -> None:
    """For a process that is waiting for its work: those of every record so far, until `is_busy`."""
    for own in kind.__subclasses__():
        if not is_busy():
            own.model_rebuild(raise_errors=False)
            build_validators(is_busy, own)


def now() -> datetime:
    return datetime.now(UTC)


def spell(value: Value) -> str:
    """A value as C++ and TOML write it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(values: Mapping[str, Value]) -> str:
    """`BM=128 BN=64`. An empty value, which is the default build of an option set, is left out."""
    return " ".join(f"{name}={spell(value)}" for name, value in values.items() if value != "") or "defaults"


_DECIMAL = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


def parse_value(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?\d{1,30}", text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(number := float(text.replace(",", "."))):
        return int(number) if number.is_integer() else number
    return text


def changes(params: Configuration, baseline: Configuration) -> Configuration:
    return {name: value for name, value in params.items() if value != baseline.get(name)}
