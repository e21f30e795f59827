"""The keys of a target file, and what each may hold when taken alone."""

import math
import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, field_validator, model_validator

from ...records.base import Value
from ...records.device import Role
from ...records.errors import suggest
from ...system.tomlfile import Table
from ..dtypes import DTYPES
from ..expr import MAX_BITS, Expression
from . import json_shapes

MAX_VALUES = 100_000
MAX_NAMES = 200  # In each of [params], [options] and [derived].
MAX_ENTRIES = 1000  # In each list of restrictions, shapes, arguments or launches.
_LISTS = ("restrictions", "domain", "shapes", "also_shipped", "args", "symbols", "workspace", "launch")
MAX_ARGUMENT_BYTES = 32_764  # What a launch can pass.
# A text value lands in a macro or a template-id: room for a type's name, and none for a statement or a new line.
_TEXT_VALUE = re.compile(r"[\w:<>, .*+-]*", re.ASCII)
_C_NAMES = {c_type: dtype.name for dtype in DTYPES.values() for c_type in dtype.c_types} | {
    "half": "float16",
    "bf16": "bfloat16",
    "size_t": "uint64",
}


def _expression(raw: object) -> Expression:
    if not isinstance(raw, int | float | str):
        raise ValueError(f"cannot be {raw!r}", 'write a number, or an expression in quotes such as "N // 2"')
    return Expression(raw)


def _name(raw: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", raw, re.ASCII):
        raise ValueError(f"`{raw}` is not a name", "use letters, digits and _")
    return raw


def _dtype(raw: str) -> str:
    if raw not in DTYPES:
        fix = f"did you mean `{_C_NAMES[raw]}`?" if raw in _C_NAMES else suggest(raw, DTYPES)
        raise ValueError(f"unknown dtype `{raw}`", fix)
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


def _values(raw: object) -> tuple[Value, ...]:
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


Expr = Annotated[Expression, PlainValidator(_expression), json_shapes.VALUE]
Name = Annotated[str, AfterValidator(_name)]
Flags = Annotated[str, AfterValidator(_flags)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]


def _init(raw: object) -> str | tuple[Expression, Expression]:
    if isinstance(raw, dict) and set(raw) == {"low", "high"}:
        return _expression(raw["low"]), _expression(raw["high"])
    if isinstance(raw, str) and re.fullmatch(r"normal|uniform|zeros|ones|captured|.+\.npy|.+\.py:\w+", raw):
        return raw
    fix = 'use "normal", "uniform", "zeros", "ones", { low = 0, high = 10 }, "data.npy" or "inputs.py:function"'
    raise ValueError(f"cannot be {raw!r}", fix)


def _dimensions(raw: object) -> tuple[Expression, ...]:
    sizes = raw if isinstance(raw, list) else [raw]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"has {len(sizes)} dimensions", "give x, and y and z if needed")
    return tuple(_expression(size) for size in sizes)


def _scalar(raw: object) -> Expression | tuple[Expression, ...]:
    if raw in ("nullptr", "NULL", "null", "None"):
        raise ValueError(f"cannot be {raw!r}", "for a null pointer, write null = true in place of `value`")
    return tuple(map(_expression, raw)) if isinstance(raw, list) and raw else _expression(raw)


def _database(raw: object) -> bool | str:
    if not isinstance(raw, bool | str):
        raise ValueError(f"cannot be {raw!r}", "write the file's path, or false")
    return raw


def _list_name(raw: object) -> bool | str:
    if not isinstance(raw, bool | str):
        raise ValueError(f"cannot be {raw!r}", "write true, or a name for the list in quotes")
    return raw


Dimensions = Annotated[tuple[Expression, ...], PlainValidator(_dimensions), json_shapes.DIMENSIONS]


class TensorMapTable(Table):
    """A tensor map is described as `cuTensorMapEncodeTiled` takes it, innermost axis first, with strides in bytes."""

    buffer: str
    start: Expr = Expression(0)
    data_type: Expr
    sizes: Annotated[list[Expr], Field(min_length=1, max_length=5)]
    strides: list[Expr] = []
    box: list[Expr]
    steps: list[Expr] = []
    interleave: Expr = Expression(0)
    swizzle: Expr = Expression(0)
    l2_promotion: Expr = Expression(0)
    fill: Expr = Expression(0)

    @model_validator(mode="after")
    def _has_one_rank(self) -> "TensorMapTable":
        rank = len(self.sizes)
        if (len(self.strides) + 1, len(self.box), len(self.steps) or rank) != (rank, rank, rank):
            fix = f"give {rank} numbers in `box` and in `steps`, and {rank - 1} in `strides`"
            raise ValueError(f"its lists do not agree with its {rank} `sizes`", fix)
        return self

    @property
    def expressions(self) -> list[tuple[str, Expression]]:
        listed = ((key, value if isinstance(value, list) else [value]) for key, value in self if key != "buffer")
        return [(key, each) for key, values in listed for each in values]


class SurfaceTable(Table):
    """A surface shows a buffer as texels of `channels` numbers each. The buffer's shape gives its sizes."""

    buffer: str
    channels: Literal[1, 2, 4] = 1
    layered: bool = False


class TextureTable(SurfaceTable):
    """A texture also has the memory in which it lies, and a way in which it is sampled."""

    memory: Literal["linear", "pitch", "array"] | None = None
    filter: Literal["point", "linear"] = "point"
    address: Literal["wrap", "clamp", "mirror", "border"] = "clamp"
    normalized_coordinates: bool = False
    normalized_values: bool = False


class DescriptorTable(Table):
    """A Triton kernel is given the buffer as a `TensorDescriptor` with this block shape."""

    block: Annotated[list[Expr], Field(min_length=1, max_length=5)]
    padding: Literal["zero", "nan"] = "zero"


_POINTER_KEYS: dict[str, set[str]] = {
    "null": {"dtype"},
    "view": {"dtype", "start"},
    "tensor_map": set(),
    "texture": set(),
    "surface": set(),
}
_LATER_KEYS = {*_POINTER_KEYS, "start", "passed", "equal_nan", "any_order", "axis", "descriptor"}


class Argument(Table):
    """A buffer has a `shape`, a scalar or a vector a `value`, and a struct `fields`.

    A pointer with no data of its own has `null`, `view`, `tensor_map`, `texture` or `surface`.
    """

    name: Annotated[str, Field(min_length=1)]
    dtype: Annotated[str, AfterValidator(_dtype), json_shapes.DTYPE] = ""
    shape: list[Expr] | None = None
    value: Annotated[Expression | tuple[Expression, ...], PlainValidator(_scalar), json_shapes.SCALAR] | None = None
    role: Role = "in"
    init: Annotated[str | tuple[Expression, Expression], PlainValidator(_init), json_shapes.INIT] | None = None
    reduce: Literal["sum"] | None = None
    fields: Annotated[list["Argument"], Field(min_length=1)] | None = None
    offset: Annotated[int, Field(ge=0, lt=MAX_ARGUMENT_BYTES)] | None = None
    null: bool = False
    view: Annotated[str, Field(min_length=1)] | None = None
    start: Expr = Expression(0)
    tensor_map: TensorMapTable | None = None
    passed: bool = True
    texture: TextureTable | None = None
    surface: SurfaceTable | None = None
    equal_nan: bool = False
    any_order: Annotated[bool | str, PlainValidator(_list_name), json_shapes.PATH_OR_BOOLEAN] = False
    axis: Annotated[int, Field(ge=0)] = 0
    descriptor: DescriptorTable | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Argument":
        for key in (key for key in _POINTER_KEYS if getattr(self, key)):
            if extra := sorted(self.model_fields_set - {"name", "offset", key, *_POINTER_KEYS[key]}):
                fix = "remove it" if self.null else "remove it, or move it to the buffer that this points into"
                raise ValueError(f"`{self.name}` has both `{key}` and `{extra[0]}`", fix)
        if "start" in self.model_fields_set and not self.view:
            raise ValueError(f"`{self.name}` has `start`, and no `view`", "name the buffer that it points into")
        if not self.passed and self.shape is None:
            raise ValueError(f"`{self.name}` is not passed, and is no buffer", "remove `passed`, or give it a `shape`")
        if self.fields is None and not (self.dtype or self.null or self.tensor_map or self.texels):
            raise ValueError(f"`{self.name}` has no `dtype`", "add `dtype`, or for a struct `fields`")
        if self.fields and (extra := sorted(self.model_fields_set - {"name", "fields", "offset"})):
            raise ValueError(f"`{self.name}` is a struct, and has `{extra[0]}`", "move that to its fields")
        if self.descriptor and len(self.descriptor.block) != len(self.shape or ()):
            raise ValueError(f"the `block` of `{self.name}` does not fit its `shape`", "give both the same axes")
        return self

    @model_validator(mode="after")
    def _is_compared_in_one_way(self) -> "Argument":
        for key in (key for key in ("reduce", "any_order", "equal_nan") if getattr(self, key)):
            if self.role not in ("out", "inout"):
                raise ValueError(f"`{self.name}` has `{key}`, and is no output", 'add role = "out"')
            if self.reduce and key != "reduce":
                raise ValueError(f"`{self.name}` has both `reduce` and `{key}`", "keep one of them")
        if self.equal_nan and DTYPES[self.dtype].kind != "float":
            raise ValueError(f"`{self.name}` has `equal_nan`, and holds no floats", "remove it")
        if self.any_order and self.role != "out":
            raise ValueError(
                f"`{self.name}` has `any_order`, which is for a list that is only written", 'use role = "out"'
            )
        if "axis" in self.model_fields_set and not self.any_order:
            raise ValueError(f"`{self.name}` has `axis`, and no `any_order`", "remove it, or add any_order = true")
        if self.any_order and self.axis >= len(self.shape or ()):
            raise ValueError(f"`{self.name}` has no axis {self.axis}", "count the sizes of its `shape` from 0")
        return self

    @property
    def values(self) -> tuple[Expression, ...]:
        """None for a buffer, one for a scalar, and several for a vector."""
        return (self.value,) if isinstance(self.value, Expression) else self.value or ()

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        """Ledgers hold a digest of the repr, which must stay as it is for an entry without these keys."""
        unset = _LATER_KEYS - self.model_fields_set
        return ((key, value) for key, value in super().__repr_args__() if key not in unset)

    @property
    def is_pointer(self) -> bool:
        return bool(self.null or self.pointee)

    @property
    def is_address(self) -> bool:
        """Whether it is passed as an address that is not null: a buffer's, or a view's."""
        return self.shape is not None or bool(self.view)

    @property
    def texels(self) -> SurfaceTable | None:
        return self.texture or self.surface

    @property
    def pointee(self) -> str | None:
        """The buffer that a view, a tensor map, a texture or a surface points into."""
        return table.buffer if (table := self.tensor_map or self.texels) else self.view

    @property
    def pointer_key(self) -> str:
        """The key that makes it a pointer."""
        return next(key for key in _POINTER_KEYS if getattr(self, key))

    @property
    def address_terms(self) -> list[tuple[str, Expression]]:
        """The expressions of a view, a tensor map or a descriptor, each with its key."""
        if self.descriptor:
            return [("descriptor.block", each) for each in self.descriptor.block]
        if self.tensor_map:
            return [(f"tensor_map.{key}", each) for key, each in self.tensor_map.expressions]
        return [("start", self.start)] if self.view else []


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
    params: dict[Name, Annotated[tuple[Value, ...], PlainValidator(_values), json_shapes.VALUES]] = {}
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
