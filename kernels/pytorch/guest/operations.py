"""Watching the operations that the original runs, and running them as TF32 would."""

# pyright: reportMissingImports=false

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .sources import tf32_allowed

_FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2), "addbmm": (1, 2), "convolution": (0, 1)}
_LOSSES = ("nll_loss_forward", "nll_loss2d_forward")
_TF32_MASK = -(2**13)


class Operations(TorchDispatchMode):
    """This mode cuts the factors of each product to TF32 where the settings allow it, and notes a loss's labels.

    Cutting is what Triton's `tl.dot` does. cuBLAS rounds, or may not use TF32 at all, so eager's own error is too low
    a measure of what the user has allowed.
    """

    def __init__(self) -> None:
        super().__init__()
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
                    arguments[place] = (arguments[place].view(torch.int32) & _TF32_MASK).view(torch.float32)
        return operation(*arguments, **(kwargs or {}))
