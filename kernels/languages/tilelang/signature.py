"""Which of the target's arguments each parameter of a TileLang program gets, once their types and shapes agree."""

# pyright: reportMissingImports=false, reportAttributeAccessIssue=false

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

from tilelang import tvm

if TYPE_CHECKING:
    from ....records.base import Value
    from ....records.build import TileCall

Node = Any  # Of TVM's IR, whose classes are made at run time.


def dtype_name(dtype: str) -> str:
    """As TileLang and torch spell it."""
    return dtype.replace("e4m3", "e4m3fn")


@dataclass
class Given:
    """The buffers and numbers that a call gives a program, by the names of its variables."""

    buffers: dict[str, str] = field(default_factory=dict)
    numbers: dict[str, Value] = field(default_factory=dict)

    def number(self, expression: Node) -> Value:
        def known(variable: Node) -> Node:
            if variable.name not in self.numbers:
                raise ValueError(f"nothing gives `{variable.name}` a value: add it to `args` or to the shapes")
            made = tvm.tirx.const(value := self.numbers[variable.name], variable.dtype)
            if isinstance(made, tvm.tirx.IntImm) and made.value != value:
                raise ValueError(f"`{variable.name}` is {variable.dtype}, which cannot hold {value}")
            return made

        variables: list[Node] = []
        tvm.tirx.stmt_functor.post_order_visit(
            expression, lambda each: variables.append(each) if isinstance(each, tvm.tirx.Var) else None
        )
        filled = tvm.tirx.stmt_functor.substitute(expression, {each: known(each) for each in variables})
        if not isinstance(value := tvm.arith.Analyzer().simplify(filled), tvm.tirx.IntImm | tvm.tirx.FloatImm):
            raise NotImplementedError(f"`{expression}` is not known before the launch")
        return value.value

    def whole(self, expression: Node) -> int:
        return int(self.number(expression))


def pair(tensors: Sequence[str], call: TileCall, whole: bool = True) -> dict[str, str]:
    """A tensor takes the buffer of its name, in either case, and the others take the rest in order.

    Without `whole`, the program has further tensors, which are its own outputs.
    """
    buffers = [name for name, each in call.arguments.items() if each.shape is not None]
    named = {each: each for each in tensors if each in buffers}
    for tensor, buffer in product(tensors, buffers):
        if tensor.lower() == buffer.lower() and tensor not in named and buffer not in named.values():
            named[tensor] = buffer
    unnamed = [each for each in tensors if each not in named]
    rest = [each for each in buffers if each not in named.values()]
    if len(unnamed) > len(rest) or (whole and 0 < len(unnamed) < len(rest)):
        raise TypeError(
            f"`{call.kernel}` takes the tensors ({', '.join(tensors)}), and `args` has ({', '.join(buffers)}): "
            "give one buffer for each, in order or by name"
        )
    return named | dict(zip(unnamed, rest, strict=False))


def bind(function: Node, call: TileCall) -> Given:
    tensors = {each.name: each for each in map(function.buffer_map.get, function.params) if each is not None}
    given = Given(numbers={name: each.value for name, each in call.arguments.items() if each.shape is None})
    pairs = [(tensors[name], buffer, call.arguments[buffer]) for name, buffer in pair(list(tensors), call).items()]
    for tensor, buffer, argument in pairs:
        given.buffers[tensor.data.name] = buffer
        shape = argument.shape or ()
        if len(shape) == len(tensor.shape):
            open_sizes = zip((*tensor.shape, *tensor.strides), (*shape, *_strides(shape)), strict=False)
            given.numbers |= {each.name: size for each, size in open_sizes if isinstance(each, tvm.tirx.Var)}
    for tensor, buffer, argument in pairs:
        shape, own = argument.shape or (), tuple(map(given.whole, tensor.shape))
        same = own == shape if len(own) == len(shape) else math.prod(own) == math.prod(shape)
        if not same or str(tensor.dtype) not in (argument.dtype, dtype_name(argument.dtype)):
            raise TypeError(
                f"the tensor `{tensor.name}` is {tensor.dtype} {list(own)}, "
                f"and `{buffer}` of `args` is {argument.dtype} {list(shape)}"
            )
        strides = zip(map(given.whole, tensor.strides), _strides(own), own, strict=False)
        if any(found != plain and size > 1 for found, plain, size in strides):
            raise TypeError(f"the tensor `{tensor.name}` has strides of its own, and every buffer is contiguous")
    return given


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
