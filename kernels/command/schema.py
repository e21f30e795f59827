"""The keys of a target file that has [command] in place of a kernel."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from ...records.base import Value
from ...system.tomlfile import Table
from ..target import json_shapes
from ..target.key_types import Expr, Name, parameter_value, parameter_values
from ..target.schema import BudgetTable, EndToEndTable, LimitedFile

# Make hands its variables to a shell. So there is room for flags, and none for a second command or a redirection.
_TEXT_VALUE = re.compile(r"[\w:=,./+ -]*", re.ASCII)


def command_value(raw: object) -> Value:
    if not isinstance(raw, str):
        return parameter_value(raw)
    if not _TEXT_VALUE.fullmatch(raw):
        raise ValueError(f"{raw!r} cannot be a parameter's value", "use letters, digits, spaces and _ : = , . / + -")
    return raw


def _command_values(raw: object) -> tuple[Value, ...]:
    if isinstance(raw, dict) or raw == []:
        return parameter_values(raw)
    return tuple(dict.fromkeys(map(command_value, raw if isinstance(raw, list) else [raw])))


def _pattern(raw: str, outcome: str, run: str) -> str:
    try:
        if re.search(raw, ""):
            raise ValueError(f"matches empty output, so it could not {outcome}", f"match what only a {run} run prints")
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}", "correct it") from None
    return raw


def _check(raw: object) -> object:
    return {"command": raw} if isinstance(raw, list) else {"pattern": raw} if isinstance(raw, str) else raw


Given = Annotated[Value, PlainValidator(command_value), json_shapes.VALUE]
Values = Annotated[tuple[Value, ...], PlainValidator(_command_values), json_shapes.VALUES]


class CommandCheck(Table):
    """A check is a command that must succeed, a pattern that the output must match, or both."""

    command: Annotated[list[str], Field(min_length=1)] | None = None
    pattern: Annotated[str, AfterValidator(lambda raw: _pattern(raw, "fail", "correct"))] | None = None
    failure: Annotated[str, AfterValidator(lambda raw: _pattern(raw, "pass", "wrong"))] | None = None
    rejects: dict[Name, Given] = Field(default_factory=dict)


class CommandTable(EndToEndTable):
    """The [command] table says how the repository builds, runs and checks itself."""

    check: Annotated[CommandCheck, BeforeValidator(_check, json_schema_input_type=CommandCheck | list[str] | str)]
    unit: Annotated[str, Field(pattern=r"^[\w/%. -]{0,16}$")] | None = None
    root: str = "."
    sources: list[str] | None = None
    include: list[str] = Field(default_factory=list)
    exclude: list[str] = Field(default_factory=list)

    @property
    def has_check_command(self) -> bool:
        """Whether the check is a command of its own, and not the benchmark or a pattern alone."""
        return self.check.command not in (None, self.run)


class CommandFile(LimitedFile):
    """A command file holds the top-level keys of a command target."""

    command: CommandTable
    restrictions: list[Expr] = Field(default_factory=list)
    params: dict[Name, Values] = Field(default_factory=dict)
    derived: dict[Name, Expr] = Field(default_factory=dict)
    baseline: dict[Name, Given] = Field(default_factory=dict)
    bind: dict[Name, Literal["override", "argument"]] = Field(default_factory=dict)
    budget: BudgetTable = Field(default_factory=BudgetTable)
