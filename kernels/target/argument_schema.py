"""The keys of one of a kernel's arguments or symbols."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from ...records.device import Role
from ...records.errors import suggest
from ...system.tomlfile import Table
from ..dtypes import DTYPES
from ..expr import Expression
from . import json_shapes
from .key_types import Expr, read_expression

MAX_ARGUMENT_BYTES = 32_764  # What a launch can pass.
_C_NAMES = {c_type: dtype.name for dtype in DTYPES.values() for c_type in dtype.c_types} | {
    "half": "float16",
    "bf16": "bfloat16",
    "size_t": "uint64",
}


def _dtype(raw: str) -> str:
    if raw not in DTYPES:
        fix = f"did you mean `{_C_NAMES[raw]}`?" if raw in _C_NAMES else suggest(raw, DTYPES)
        raise ValueError(f"unknown dtype `{raw}`", fix)
    return raw


def _init(raw: object) -> str | tuple[Expression, Expression]:
    if isinstance(raw, dict) and set(raw) == {"low", "high"}:
        return read_expression(raw["low"]), read_expression(raw["high"])
    if isinstance(raw, str) and re.fullmatch(r"normal|uniform|zeros|ones|captured|.+\.npy|.+\.py:\w+", raw):
        return raw
    fix = 'use "normal", "uniform", "zeros", "ones", { low = 0, high = 10 }, "data.npy" or "inputs.py:function"'
    raise ValueError(f"cannot be {raw!r}", fix)


def _scalar(raw: object) -> Expression | tuple[Expression, ...]:
    if raw in ("nullptr", "NULL", "null", "None"):
        raise ValueError(f"cannot be {raw!r}", "for a null pointer, write null = true in place of `value`")
    return tuple(map(read_expression, raw)) if isinstance(raw, list) and raw else read_expression(raw)


def _list_name(raw: object) -> bool | str:
    if not isinstance(raw, bool | str):
        raise ValueError(f"cannot be {raw!r}", "write true, or a name for the list in quotes")
    return raw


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
