"""The keys of a target file, and what each may hold when taken alone."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, field_validator, model_validator

from ...records.base import Value
from ...system.tomlfile import Table
from ..expr import Expression
from . import json_shapes
from .argument_schema import Argument
from .key_types import Count, Dimensions, Expr, Flags, Name, Positive, check_count, parameter_value, parameter_values

MAX_NAMES = 200  # In each of [params], [options] and [derived].
MAX_ENTRIES = 1000  # In each list of restrictions, shapes, arguments or launches.
_LISTS = ("restrictions", "domain", "shapes", "also_shipped", "args", "symbols", "workspace", "launch")


def _database(raw: object) -> bool | str:
    if not isinstance(raw, bool | str):
        raise ValueError(f"cannot be {raw!r}", "write the file's path, or false")
    return raw


class LaunchTable(Table):
    """A [launch] table gives one launch's sizes, and may name its kernel and its arguments."""

    kernel: Annotated[str, Field(min_length=1)] | None = None
    args: list[str] | None = None
    grid: Dimensions
    block: Dimensions
    cluster: Dimensions | None = None
    shared_bytes: Expr = Expression(0)
    cooperative: bool | None = Field(default=None, repr=False)  # Stored tasks hold a digest of the repr.


class CheckTable(Table):
    """The [check] table gives the tolerances, and the reference: a function, or a kernel with its launch."""

    reference: str | None = None
    rtol: Annotated[float, Field(ge=0)] | None = None
    atol: Annotated[float, Field(ge=0)] | None = None
    kernel: Annotated[str, Field(min_length=1)] | None = None
    args: list[str] | None = None
    grid: Dimensions | None = None
    block: Dimensions | None = None
    shared_bytes: Expr = Expression(0)
    cooperative: bool | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _has_one_reference(self) -> "CheckTable":
        if self.kernel and self.reference:
            raise ValueError("has both `reference` and `kernel`", "keep one of them")
        if self.kernel and not (self.grid and self.block):
            raise ValueError("a reference kernel needs its own launch", "add `grid` and `block`")
        if not self.kernel and (extra := sorted(self.model_fields_set & LaunchTable.model_fields.keys())):
            raise ValueError(f"has `{extra[0]}`, and no `kernel`", "name the reference kernel")
        return self

    @property
    def launch(self) -> LaunchTable | None:
        """Of the reference kernel."""
        given = {key: value for key, value in self if key in LaunchTable.model_fields}
        return LaunchTable.model_construct(**given) if self.kernel else None


def _metric(raw: str) -> str:
    try:
        groups = re.compile(raw).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}", "correct it") from None
    if groups != 1:
        raise ValueError(f"has {groups} groups", r"put one round the number, as in 'time: ([\d.]+) ms'")
    return raw


class ControlsTable(Table):
    """The [controls] table asks for a pass over CompileIQ's compiler controls."""

    space: Literal["ptxas", "nvcc"] = "ptxas"
    version: Annotated[str, Field(pattern=r"^\d+\.\d+(\.\d+)*$")] = "13.3"
    file: str | None = None
    packs: list[str] = []


class EndToEndTable(Table):
    """The [end_to_end] table says how to build and run the user's own benchmark, and how to read its figure."""

    build: Annotated[list[str], Field(min_length=1)] | None = None
    run: Annotated[list[str], Field(min_length=1)]
    metric: Annotated[str, AfterValidator(_metric)]
    goal: Literal["min", "max"] = "min"
    decimal: Literal[".", ","] | None = Field(default=None, repr=False)  # Stored tasks hold a digest of the repr.

    @property
    def stated_goal(self) -> Literal["min", "max"] | None:
        return self.goal if "goal" in self.model_fields_set else None


def _word(raw: str) -> str:
    if "\0" in raw:
        raise ValueError("holds a null character", "remove it")
    return raw


_Word = Annotated[str, AfterValidator(_word)]


class ProgramTable(Table):
    """The [program] table names the user's own program, on which a patch is proven before it is written."""

    run: Annotated[list[_Word], Field(min_length=1)]
    folder: _Word = "."
    build: Annotated[str, Field(min_length=1), AfterValidator(_word)] | None = None
    exclude: list[_Word] = []


class BudgetTable(Table):
    """The [budget] table holds a task's limits."""

    passes: Count | None = None
    trials: Count | None = None
    minutes: Positive | None = None
    compile_seconds: Positive | None = None
    launch_seconds: Positive | None = None
    repairs: Annotated[int, Field(ge=0, le=10)] | None = None
    tokens: Count | None = None


_BINDING = r"^(template|macro|constant|override|launch|max_registers|min_blocks|unroll( [1-9][0-9]{0,3})+)$"


def _binding(raw: str) -> str:
    if not re.fullmatch(_BINDING, raw):
        kinds = "template, macro, constant, override, launch, max_registers or min_blocks"
        raise ValueError(f"cannot be {raw!r}", f'use {kinds}, or "unroll 1 3" for the first and the third loop')
    return raw


def _listed(raw: object) -> object:
    return [raw] if isinstance(raw, dict) else raw


def _listed_text(raw: object) -> object:
    if isinstance(raw, dict):
        raise ValueError("is a table", 'write conditions on the sizes, as in ["n % 256 == 0", "batch >= 8"]')
    return [raw] if isinstance(raw, str) else raw


class LimitedFile(Table):
    """A limited file is a target file of any kind, whose tables and lists have a largest size."""

    @field_validator("params", "options", "derived", mode="before", check_fields=False)
    @classmethod
    def _few_names(cls, raw: object) -> object:
        return check_count(raw, MAX_NAMES)

    @field_validator(*_LISTS, mode="before", check_fields=False)
    @classmethod
    def _few_entries(cls, raw: object) -> object:
        return check_count(raw, MAX_ENTRIES)


def _shipped_value(raw: object) -> Value:
    """An option set is any text."""
    return raw if isinstance(raw, str) else parameter_value(raw)


class TargetFile(LimitedFile):
    """A target file describes a kernel, its parameters, its data, its launches and its check."""

    source: str
    kernel: Annotated[str, Field(min_length=1)]
    compiler: Literal["auto", "nvrtc", "nvcc"] = "auto"
    python: Annotated[str, Field(min_length=1)] | None = None
    compile_commands: Annotated[bool | str, PlainValidator(_database), json_shapes.PATH_OR_BOOLEAN] = True
    include: list[str] = []
    link: list[str] = []
    flags: list[Flags] = []
    restrictions: list[Expr] = []
    domain: Annotated[list[Expr], BeforeValidator(_listed_text, json_schema_input_type=Expr | list[Expr])] = []
    flops: Expr | None = None
    bytes: Expr | None = None
    capture: Annotated[str, Field(min_length=1)] | None = None
    args: list[Argument] | None = None
    symbols: list[Argument] = []
    workspace: list[str] = []
    shapes: list[dict[Name, Annotated[Value, PlainValidator(parameter_value), json_shapes.VALUE]]] = [{}]
    params: dict[Name, Annotated[tuple[Value, ...], PlainValidator(parameter_values), json_shapes.VALUES]] = {}
    derived: dict[Name, Expr] = {}
    baseline: dict[str, object] = {}
    also_shipped: list[dict[Name, Annotated[Value, PlainValidator(_shipped_value), json_shapes.VALUE]]] = []
    options: dict[Name, Annotated[list[Flags], Field(min_length=1)]] = {}
    bind: dict[Name, Annotated[str, AfterValidator(_binding), Field(json_schema_extra={"pattern": _BINDING})]] = {}
    launch: Annotated[
        list[LaunchTable], BeforeValidator(_listed, json_schema_input_type=LaunchTable | list[LaunchTable])
    ] = []
    check: CheckTable = Field(default_factory=CheckTable)
    controls: ControlsTable | None = None
    end_to_end: EndToEndTable | None = None
    program: ProgramTable | None = None
    budget: BudgetTable = Field(default_factory=BudgetTable)

    @property
    def passed_args(self) -> list[Argument]:
        return [argument for argument in self.args or () if argument.passed]

    @model_validator(mode="before")
    @classmethod
    def _kernel_of_a_sequence(cls, raw: object) -> object:
        match raw:
            case {"launch": [{"kernel": first}, *_] | {"kernel": first}} if isinstance(raw, dict):
                return {"kernel": first} | raw
        return raw
