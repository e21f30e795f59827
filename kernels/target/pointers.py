"""The arguments that hold an address and no data of their own: null pointers, views, tensor maps and textures."""

from collections.abc import Mapping

from ...records.build import TensorMap
from ...records.device import Pointer
from ..dtypes import DTYPES
from ..expr import ExpressionError, Names
from .argument_schema import Argument, TensorMapTable
from .textures import texture_of

_MAP_STEP_BYTES = 16  # A map's address, its strides and the rows of its box are multiples of this.
_MAX_BOX = 256
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # By `CUtensorMapDataType`. The packed types follow these.
_SWIZZLE_BYTES = {1: 32, 2: 64, 3: 128}


def pointer(argument: Argument, buffers: Mapping[str, Argument], names: Names) -> Pointer:
    """Raises ExpressionError."""
    made = Pointer(name=argument.name)
    if not (name := argument.pointee):
        return made
    if argument.texels:
        return made.replace(buffer=name, texture=texture_of(argument, buffers[name], names))
    buffer, table = buffers[name], argument.tensor_map
    start, dtype = (table.start, buffer.dtype) if table else (argument.start, argument.dtype)
    offset, room = start.whole(names) * DTYPES[dtype].size, DTYPES[buffer.dtype].size
    for size in buffer.shape or ():
        room *= size.whole(names)
    if not 0 <= offset <= room:
        problem = f"`{argument.name}` starts {offset} bytes into `{name}`, which has {room}"
        raise ExpressionError(problem, "correct `start`, or that buffer's shape")
    layout = _layout(table, names) if table else None
    if layout and (why := _refusal(layout, offset)):
        raise ExpressionError(f"`{argument.name}` cannot be encoded: {why}", "correct its `tensor_map`")
    return made.replace(buffer=name, offset_bytes=offset, layout=layout)


def check_descriptor(buffer: Argument, names: Names) -> None:
    """Raises ExpressionError where Triton's `TensorDescriptor` would refuse the buffer."""
    sizes = [each.whole(names) for each in buffer.shape or ()]
    row = sizes[-1] * DTYPES[buffer.dtype].size
    if min(sizes) < 1 or (len(sizes) > 1 and row % _MAP_STEP_BYTES):
        problem = f"`{buffer.name}` is empty, or its rows of {row} bytes are no multiple of {_MAP_STEP_BYTES}"
        raise ExpressionError(f"{problem}, so it can have no descriptor", "use another shape")


def _layout(table: TensorMapTable, names: Names) -> TensorMap:
    sizes = tuple(each.whole(names) for each in table.sizes)
    return TensorMap(
        buffer=table.buffer,
        data_type=table.data_type.whole(names),
        sizes=sizes,
        strides=tuple(each.whole(names) for each in table.strides),
        box=tuple(each.whole(names) for each in table.box),
        steps=tuple(each.whole(names) for each in table.steps) or (1,) * len(sizes),
        interleave=table.interleave.whole(names),
        swizzle=table.swizzle.whole(names),
        l2_promotion=table.l2_promotion.whole(names),
        fill=table.fill.whole(names),
    )


def _refusal(layout: TensorMap, offset: int) -> str | None:
    """The rules of `cuTensorMapEncodeTiled` that sizes and parameters break. The driver's refusal costs a worker."""
    if offset % _MAP_STEP_BYTES or any(stride < 0 or stride % _MAP_STEP_BYTES for stride in layout.strides):
        return f"its start and its strides must be multiples of {_MAP_STEP_BYTES} bytes"
    if min(layout.sizes) < 1 or not all(1 <= size <= _MAX_BOX for size in layout.box):
        return f"its sizes must be 1 or more, and those of its box from 1 to {_MAX_BOX}"
    if layout.interleave or not 0 <= layout.data_type < len(_ELEMENT_BYTES):
        return None
    row = layout.box[0] * _ELEMENT_BYTES[layout.data_type]
    if row % _MAP_STEP_BYTES:
        return f"a row of its box has {row} bytes, which is no multiple of {_MAP_STEP_BYTES}"
    if row > _SWIZZLE_BYTES.get(layout.swizzle, row):
        return f"a row of its box has {row} bytes, and its swizzle spans {_SWIZZLE_BYTES[layout.swizzle]}"
    return None
