"""Tensors as memory: their layouts, exact copies, and the buffer through which they pass between two processes."""

# pyright: reportMissingImports=false

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..messages import Call, TensorType

CHUNK = 2**25
"""Elements that are worked on at once, so that a tensor of many gigabytes needs no temporary of its own size."""
_ALIGNMENT = 512
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tuple(tensor.stride()))


def signature(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(type_of(value) if isinstance(value, torch.Tensor) else value for value in arguments)


def tensors_among(arguments: Sequence[Any]) -> dict[int, torch.Tensor]:
    return {place: value for place, value in enumerate(arguments) if isinstance(value, torch.Tensor)}


def contiguous(kind: TensorType) -> TensorType:
    strides, step = [], 1
    for size in reversed(kind.shape):
        strides.append(step)
        step *= max(size, 1)
    return TensorType(kind.dtype, kind.shape, tuple(reversed(strides)))


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def size_bytes(kind: TensorType) -> int:
    return _extent(kind.shape, kind.strides) * getattr(torch, kind.dtype).itemsize


def span(tensor: torch.Tensor) -> torch.Tensor:
    """The memory from its first element to its last. Unlike the tensor, that can be written if elements overlap."""
    return tensor.data.as_strided((_extent(tensor.shape, tensor.stride()),), (1,))


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    return iter(span(tensor).split(CHUNK))


def blank(kind: TensorType, device: object) -> torch.Tensor:
    return torch.empty_strided(kind.shape, kind.strides, dtype=getattr(torch, kind.dtype), device=device)


def duplicate(tensor: torch.Tensor, device: object = None, dtype: object = None) -> torch.Tensor:
    """A copy with the same strides."""
    copy = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype, device=device or tensor.device
    )
    span(copy).copy_(span(tensor))
    return copy


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if one.stride() != other.stride():
        one, other = one.contiguous(), other.contiguous()
    integers = _INTEGERS.get(one.element_size(), torch.int64)
    pairs = zip(chunks(one), chunks(other), strict=True)
    return not one.numel() or all(torch.equal(ours.view(integers), theirs.view(integers)) for ours, theirs in pairs)


def shares_memory(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    address = tensor.untyped_storage().data_ptr()
    return bool(tensor.numel()) and any(other.untyped_storage().data_ptr() == address for other in others)


@dataclass(frozen=True)
class Exchange:
    """The exchange is a shared buffer's tensors. The judge writes arguments and weights, and a call writes back all."""

    arguments: dict[int, torch.Tensor]
    weights: dict[str, torch.Tensor]
    outputs: list[torch.Tensor]


class Layout:
    """A layout says where in a shared buffer each tensor of a call lies."""

    def __init__(self, call: Call, weights: dict[str, TensorType]) -> None:
        self.size = _ALIGNMENT
        self._arguments = {
            place: self._reserve(kind) for place, kind in enumerate(call.arguments) if isinstance(kind, TensorType)
        }
        self._weights = {name: self._reserve(contiguous(kind)) for name, kind in weights.items()}
        self._outputs = [self._reserve(contiguous(kind)) for kind in call.outputs]

    def _reserve(self, kind: TensorType) -> tuple[int, TensorType]:
        offset = self.size
        self.size += -(-size_bytes(kind) // _ALIGNMENT) * _ALIGNMENT
        return offset, kind

    def over(self, buffer: torch.Tensor) -> Exchange:
        def view(offset: int, kind: TensorType) -> torch.Tensor:
            elements = buffer[offset : offset + size_bytes(kind)].view(getattr(torch, kind.dtype))
            return elements.as_strided(kind.shape, kind.strides)

        return Exchange(
            {place: view(*slot) for place, slot in self._arguments.items()},
            {name: view(*slot) for name, slot in self._weights.items()},
            [view(*slot) for slot in self._outputs],
        )
