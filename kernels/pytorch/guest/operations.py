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
_TF32_MASK = -(2**13)


class Operations(TorchDispatchMode):
    """This mode shortens the factors of each product to TF32 where the settings allow it, and notes a loss's labels.

    Triton's `tl.dot` cuts, and cuBLAS rounds or may not use TF32 at all. So eager's own error is too low a measure of
    what the user has allowed.
    """

    def __init__(self, tf32: Tf32) -> None:
        super().__init__()
        self._half = 2**12 if tf32 == "rounded" else 0
        self.used_tf32 = False
        self.ignored_labels: dict[int, int] = {}
        """By the address of the labels' storage."""

    def __torch_dispatch__(
        self,
        operation: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        name, arguments = operation.__name__.partition(".")[0], list(args)
        matmul, convolution = tf32_allowed()
        if name in _LOSSES:
            self.ignored_labels[arguments[1].untyped_storage().data_ptr()] = arguments[4]
        if convolution if name == "convolution" else matmul:
            for place in _FACTORS.get(name, ()):
                if arguments[place].dtype == torch.float32:
                    self.used_tf32 = True
                    bits = arguments[place].view(torch.int32) + self._half
                    arguments[place] = bits.bitwise_and_(_TF32_MASK).view(torch.float32)
        return operation(*arguments, **(kwargs or {}))
