"""What a launch is given, as plain data: its tensors, the memory that they cover, and its other values."""

from __future__ import annotations

import dis
import math
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

Object = Any  # Whatever the program passes.
ALIGNMENT = 16  # Triton builds other code for a pointer that is not a multiple of it.
_DTYPES = {
    **{"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64", "int1": "bool"},
    **{"fp8e4nv": "float8_e4m3", "float8_e4m3fn": "float8_e4m3", "fp8e5": "float8_e5m2"},
}
_PURE = {"triton", "math", "cdiv", "ceil", "next_power_of_2", "min", "max", "int", "len", "shape", "size", "numel"}
_STORES = {"STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SUBSCR"}
_MOST_VARIABLES = 400


class Tensor(NamedTuple):
    """This is where a tensor lies, and how it is laid out."""

    address: int
    dtype: Object
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_bytes: int

    @property
    def end(self) -> int:
        return self.address + _span(self.shape, self.strides) * self.element_bytes


class Stretch(NamedTuple):
    """A stretch is the memory that some overlapping tensors cover."""

    start: int
    end: int
    names: tuple[str, ...]


@lru_cache(maxsize=4096)
def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def is_tensor(value: Object) -> bool:
    return hasattr(value, "data_ptr") and hasattr(value, "stride") and hasattr(value, "shape")


def is_descriptor(value: Object) -> bool:
    """Whether it is one of Triton's host-side descriptors, and of contiguous data that it passes on unrounded."""
    if type(value).__module__ != "triton.tools.tensor_descriptor" or getattr(value, "round_f32_to_tf32", False):
        return False
    shape = list(getattr(value, "shape", ()))
    usual = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return is_tensor(getattr(value, "base", None)) and list(value.strides) == usual


def tensors_of(given: dict[str, Object]) -> dict[str, Tensor]:
    shown = {
        name: Tensor(
            each.base.data_ptr(), each.base.dtype, tuple(each.shape), tuple(each.strides), each.base.element_size()
        )
        for name, each in given.items()
        if is_descriptor(each)
    }
    return shown | {
        name: Tensor(each.data_ptr(), each.dtype, tuple(each.shape), tuple(each.stride()), each.element_size())
        for name, each in given.items()
        if is_tensor(each)
    }


def stretches_of(tensors: dict[str, Tensor]) -> list[Stretch]:
    """Each starts at its first tensor. They do not overlap."""
    found: list[Stretch] = []
    for start, name, end in sorted((each.address, name, each.end) for name, each in tensors.items()):
        if found and start < found[-1].end and start < end:
            found[-1] = Stretch(found[-1].start, max(end, found[-1].end), (*found[-1].names, name))
        elif start < end:
            found.append(Stretch(start, end, (name,)))
    return found


def identity(given: dict[str, Object], tensors: dict[str, Tensor], constants: frozenset[str]) -> tuple[Object, ...]:
    """It is the same for the same call in another run. So it leaves out addresses, seeds and most floats."""
    shared = {name: each for each in stretches_of(tensors) if len(each.names) > 1 for name in each.names}
    parts: list[Object] = []
    for name, value in given.items():
        if name in tensors:
            tensor, stretch = tensors[name], shared.get(name)
            place = stretch and (stretch.names[0], tensor.address - stretch.start)
            parts.append((name, tensor[1:], tensor.address % ALIGNMENT, place))
        elif name in constants or not (isinstance(value, float) or "seed" in name.lower()):
            plain = value if isinstance(value, int) else described(value)
            parts.append((name, plain["other"] if isinstance(plain, dict) else plain))
    return tuple(parts)


def described(value: Object) -> Object:
    """As a target file writes it, or else `{"other": what it is}`."""
    kind = type(value)
    if kind.__module__.startswith("triton.language"):
        if kind.__name__ == "constexpr":
            return described(value.value)
        if kind.__name__ == "dtype":
            return "tl." + value.name.replace("fp", "float").replace("bf16", "bfloat16")
    if value is None or kind in (bool, int, str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"other": f"number {value}"}
    return int(value) if isinstance(value, int) else {"other": kind.__name__}


def described_tensor(tensor: Tensor, value: Object) -> dict[str, Object]:
    """`value` is what was passed."""
    dtype = str(tensor.dtype).rpartition(".")[2]
    found = dict(address=tensor.address, dtype=_DTYPES.get(dtype, dtype), shape=tensor.shape, strides=tensor.strides)  # noqa: C408
    if is_descriptor(value):
        found.update(block=tuple(map(int, value.block_shape)), padding=getattr(value, "padding", "zero"))
    return found


def variables_of(frame: FrameType) -> dict[str, int]:
    """The whole numbers that the launching function can read, each by the Python that reads it."""
    named = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    found: dict[str, int] = {}
    for name, value in {**named, **frame.f_locals}.items():
        if type(value) is int:
            found[name] = value
        elif isinstance(value, tuple):
            found.update((f"{name}[{at}]", each) for at, each in enumerate(value[:8]) if type(each) is int)
        elif type(value).__module__.startswith("torch") and is_tensor(value) and not getattr(value, "is_nested", 0):
            found.update((f"{name}.shape[{at}]", int(size)) for at, size in enumerate(value.shape))
            found[f"{name}.element_size()"] = value.element_size()
    return dict(list(found.items())[:_MOST_VARIABLES])


def is_pure(grid: Object) -> bool:
    """Whether a grid function only does arithmetic, so that the program cannot tell if it is called again."""
    code = getattr(grid, "__code__", None)
    if code is None or any(each.opname in _STORES for each in dis.get_instructions(code)):
        return False
    named = all(name in _PURE or type(grid.__globals__.get(name)) is int for name in code.co_names)
    nested = any(isinstance(each, type(code)) for each in code.co_consts)
    return named and not nested and not any(callable(cell.cell_contents) for cell in grid.__closure__ or ())


def three_axes(grid: Object) -> list[int]:
    return [*map(int, grid), 1, 1][:3]
