"""Watching the operations that the original runs, and running them as TF32 would."""

# pyright: reportMissingImports=false

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .sources import tf32_allowed

Tf32 = Literal["cut", "rounded"]
_FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2), "addbmm": (1, 2), "convolution": (0, 1)}
_LOSSES = ("nll_loss_forward", "nll_loss2d_forward")
_SOFTMAXES = ("_softmax", "_log_softmax", "logsumexp")
_COMPARISONS = {"eq": (0,), "ne": (0,), "lt": (-1, 0), "ge": (-1, 0), "le": (0, 1), "gt": (0, 1)}
_UNWRITTEN = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_TF32_MASK = -(2**13)


class Operations(TorchDispatchMode):
    """This mode shortens the factors of each product to TF32 where the settings allow it, and notes special values.

    Triton's `tl.dot` cuts, and cuBLAS rounds or may not use TF32 at all. So eager's own error is too low a measure of
    what the user has allowed.
    """

    def __init__(self, tf32: Tf32) -> None:
        super().__init__()
        self._half = 2**12 if tf32 == "rounded" else 0
        self.used_tf32 = self.used_softmax = False
        self.special_values: dict[int, dict[str, set[int]]] = {}
        """By the address of the integers' storage, and then by their kind."""

    def _note(self, tensor: torch.Tensor | None, kind: str, *values: int) -> None:
        if tensor is not None and tensor.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64):
            limits = torch.iinfo(tensor.dtype)
            if held := {value for value in values if limits.min <= value <= limits.max}:
                kinds = self.special_values.setdefault(tensor.untyped_storage().data_ptr(), {})
                kinds.setdefault(kind, set()).update(held)

    def __torch_dispatch__(
        self,
        operation: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        name, arguments = operation.__name__.partition(".")[0], list(args)
        matmul, convolution = tf32_allowed()
        self.used_softmax |= name in _SOFTMAXES
        if name in _LOSSES:
            self._note(arguments[1], "the loss's ignore_index", arguments[4])
        elif name in _COMPARISONS and type(arguments[1]) is int:
            edges = (arguments[1] + step for step in _COMPARISONS[name])
            self._note(arguments[0], "values that the original tests for", *edges)
        elif name in ("index", "index_put", "index_put_"):
            for index in arguments[1]:
                self._note(index, "indices that count from the end", -1)
        if convolution if name == "convolution" else matmul:
            for place in _FACTORS.get(name, ()):
                if arguments[place].dtype == torch.float32:
                    self.used_tf32 = True
                    bits = arguments[place].view(torch.int32) + self._half
                    arguments[place] = bits.bitwise_and_(_TF32_MASK).view(torch.float32)
        return operation(*arguments, **(kwargs or {}))


class Defined(TorchDispatchMode):
    """This mode exposes a result that torch leaves undefined, to which no candidate can be held.

    It raises if two writes go to one element or a search is in unsorted data, and it fills new memory with NaN.
    """

    def __torch_dispatch__(
        self,
        operation: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        name, keywords = operation.__name__.partition(".")[0].removesuffix("_"), kwargs or {}
        if _is_undefined(name, args, keywords):
            raise ValueError(f"the result of {name} is undefined")
        result = operation(*args, **keywords)
        if name in _UNWRITTEN and result.is_floating_point() and result.element_size() > 1:
            result.fill_(torch.nan)
        return result


def _is_undefined(name: str, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    if name == "index_put" and not any(args[3:]) and isinstance(args[2], torch.Tensor) and args[2].numel() > 1:
        indices = [(index, size) for index, size in zip(args[1], args[0].shape, strict=False) if index is not None]
        if any(index.dtype in (torch.bool, torch.uint8) for index, _ in indices):
            return False
        places: Any = 0
        for index, size in indices:
            places = places * size + index.long() % size
        return _repeats(places.flatten(), 0)
    if name in ("scatter", "index_copy") and isinstance(args[3], torch.Tensor) and "reduce" not in keywords:
        return _repeats(args[2], args[1] if name == "scatter" else 0)
    if name in ("searchsorted", "bucketize") and keywords.get("sorter") is None:
        return bool((args[1 if name == "bucketize" else 0].diff() < 0).any())
    return False


def _repeats(indices: torch.Tensor, dim: int) -> bool:
    return indices.dim() > 0 and bool((indices.sort(dim).values.diff(dim=dim) == 0).any())
