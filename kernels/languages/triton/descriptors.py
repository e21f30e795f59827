"""Triton's host-side descriptors: what its launcher passes for one, and the blocks that a `pre_hook` gives them."""

import ast
import math
from collections.abc import Iterator

from ....records.build import TensorMap, TileDescriptor
from ....records.device import Passed, PassedMap, Scalar
from ...dtypes import DTYPES
from ...expr import Names
from ...target.argument_schema import Argument
from ...target.steps import MAP_ALIGNMENT, MAP_BYTES
from ..tiles.model import passed_by_name

_L2_PROMOTION_128_BYTES = 2


def expanded(buffer: Argument, built: TileDescriptor, names: Names) -> Iterator[Passed | Scalar]:
    """The kernel's parameters that stand for one descriptor."""
    assert buffer.descriptor
    shape = [each.whole(names) for each in buffer.shape or ()]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    pads_with_nan = buffer.descriptor.padding == "nan"
    numbers: list[tuple[str, int]] = []
    if built.box:
        layout = TensorMap(
            buffer=buffer.name,
            data_type=built.data_type,
            sizes=tuple(shape[::-1]),
            strides=tuple(each * DTYPES[buffer.dtype].size for each in strides[::-1][1:]),
            box=built.box,
            steps=(1,) * len(shape),
            interleave=0,
            swizzle=built.swizzle,
            l2_promotion=_L2_PROMOTION_128_BYTES,
            fill=int(pads_with_nan),
        )
        yield PassedMap(members=(), size_bytes=MAP_BYTES, alignment=MAP_ALIGNMENT, layout=layout)
    else:
        yield passed_by_name(buffer.name)
        numbers += (("int64", each) for each in (*shape, *strides))
        numbers += (("bool", int(pads_with_nan and not flag)) for flag in range(built.flags))
    numbers += (*(("int32", each) for each in shape), *(("int64", each) for each in strides))
    for at, (dtype, value) in enumerate(numbers, 1):
        yield Scalar(name=f"number {at} of {buffer.name}", dtype=dtype, value=value)


def hooked_blocks(hook: ast.FunctionDef, parameter: str) -> list[list[str]]:
    """Each list that the hook assigns to `nargs[parameter].block_shape`, in terms of the kernel's parameters."""
    assignments = [each for each in ast.walk(hook) if isinstance(each, ast.Assign)]
    known: dict[str, ast.expr] = {}

    class Spelled(ast.NodeTransformer):
        def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
            key = node.slice
            return ast.Name(key.value) if isinstance(key, ast.Constant) and isinstance(key.value, str) else node

        def visit_Name(self, node: ast.Name) -> ast.expr:
            return known.get(node.id, node)

    found: list[list[str]] = []
    for each in assignments:
        value = Spelled().visit(ast.parse(ast.unparse(each.value), mode="eval").body)
        match each.targets[0], value:
            case ast.Name(id=name), _:
                known[name] = value
            case ast.Attribute(ast.Subscript(_, ast.Constant(key)), "block_shape"), ast.List(axes) | ast.Tuple(axes):
                found += [list(map(ast.unparse, axes))] if key == parameter else []
    return found
