"""From a `texture` or a `surface` and its buffer to the object that the driver is asked for."""

import math

from ...records.device import Texture
from ..dtypes import DTYPES
from ..expr import ExpressionError, Names
from .argument_schema import Argument

_TEXEL_DTYPES = ("float32", "float16", "int8", "int16", "int32", "uint8", "uint16", "uint32")
# The largest sizes of each kind, on every card that CUDA 13 supports. The driver's refusal would cost a worker.
_LINEAR, _PITCH = (2**28,), (131_072, 65_000)
_ARRAY = {1: (131_072,), 2: (131_072, 65_536), 3: (16_384, 16_384, 16_384)}
_LAYERED = {2: (32_768, 2048), 3: (32_768, 32_768, 2048)}
_SURFACE_ROW = (32_768,)


def texture_of(argument: Argument, buffer: Argument, names: Names) -> Texture:
    """Raises ExpressionError."""
    table = argument.texels
    assert table is not None
    shape, given = [size.whole(names) for size in buffer.shape or ()], dict(table)
    if table.channels > 1 and (len(shape) < 2 or shape.pop() != table.channels):
        problem = f"`{argument.name}` has {table.channels} channels, and `{buffer.name}` has another last size"
        raise ExpressionError(problem, f"end that buffer's shape with {table.channels}")
    memory = memory_of(argument, buffer)
    sizes = (math.prod(shape),) if memory == "linear" else tuple(reversed(shape))
    found = {"memory": memory, "sizes": sizes, "dtype": buffer.dtype, "is_surface": bool(argument.surface)}
    texture = Texture.model_validate(given | found)
    if refusal := _refusal(texture):
        raise ExpressionError(f"`{argument.name}` cannot be made: {refusal[0]}", refusal[1])
    return texture


def memory_of(argument: Argument, buffer: Argument) -> str:
    """Unless the target says, a texture with one axis is linear, and everything else is an array."""
    if not (table := argument.texture):
        return "array"
    is_flat = len(buffer.shape or ()) - (table.channels > 1) == 1 and not table.layered
    return table.memory or ("linear" if is_flat else "array")


def _refusal(texture: Texture) -> tuple[str, str] | None:
    dtype, rank = DTYPES[texture.dtype], len(texture.sizes)
    if dtype.name not in _TEXEL_DTYPES:
        return f"no texel holds {dtype.name}", f"give its buffer one of {', '.join(_TEXEL_DTYPES)}"
    if texture.normalized_values and (dtype.kind == "float" or dtype.size > 2):
        return "only integers of 8 or 16 bits are read as fractions", "remove `normalized_values`"
    if texture.filter == "linear" and dtype.kind != "float" and not texture.normalized_values:
        return "integers cannot be filtered", "remove `filter`, or add normalized_values = true"
    if texture.memory == "linear" and (texture.filter == "linear" or texture.normalized_coordinates):
        return "linear memory is only fetched by whole indices", 'add memory = "array"'
    if texture.layered and texture.memory != "array":
        return "only an array has layers", "remove `memory`"
    most = _largest(texture)
    if most is None or len(most) != rank:
        return f"it would have {rank} axes", "correct its buffer's shape, or `memory`"
    if not all(1 <= size <= limit for size, limit in zip(texture.sizes, most, strict=True)):
        sizes, limits = (" x ".join(map(str, each)) for each in (texture.sizes, most))
        return f"it would have {sizes} texels, and the limit is {limits}", "use a smaller shape"
    return None


def _largest(texture: Texture) -> tuple[int, ...] | None:
    if texture.memory != "array":
        return _LINEAR if texture.memory == "linear" else _PITCH
    if texture.is_surface and len(texture.sizes) == 1 and not texture.layered:
        return _SURFACE_ROW
    return (_LAYERED if texture.layered else _ARRAY).get(len(texture.sizes))
