"""Noticing that a candidate has changed its process, in ways that would reach the user's program or the timer."""

# pyright: reportMissingImports=false

import builtins
import json
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType, ModuleType

import torch

from .card import Card
from .sources import tf32_allowed

_COMPILER = str(Path(str(torch.__file__)).parent / "_")  # torch.compile wraps some of torch's functions for good.
_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")


def _watched(card: Card) -> Iterator[object]:
    ours = [module for name, module in sys.modules.items() if name.startswith(f"{__package__}.")]
    yield from (builtins, time, json, threading, torch, torch._C, torch.cuda, torch.nn, torch.nn.functional, *ours)
    yield from (torch.linalg, torch.special, torch.fft, torch.Tensor, torch.cuda.Event, torch.cuda.Stream, type(card))
    for module in (torch.nn, *ours):
        yield from (value for value in vars(module).values() if isinstance(value, type))


def _settings(card: Card) -> dict[str, object]:
    matmul = torch.backends.cuda.matmul
    return {
        "TF32": tf32_allowed(),
        "the precision of 16-bit products": (
            matmul.allow_fp16_reduced_precision_reduction,
            matmul.allow_bf16_reduced_precision_reduction,
            getattr(matmul, "allow_fp16_accumulation", None),
        ),
        "the default dtype": torch.get_default_dtype(),
        "autocast": torch.is_autocast_enabled(card.device),
        "the gradient mode": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "torch.backends.cudnn.enabled": torch.backends.cudnn.enabled,
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "the function and dispatch modes": (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
        "the hooks of all modules": [list(getattr(torch.nn.modules.module, name)) for name in _HOOKS],
        "Python's hooks": (sys.gettrace(), sys.getprofile()),
        "the current stream": card.stream(),
    }


class Snapshot:
    """A snapshot holds the functions and the settings of a process from before a candidate was imported."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._settings = _settings(card)
        self._members = [
            (owner, dict(vars(owner))) for owner in {id(owner): owner for owner in _watched(card)}.values()
        ]
        self._timer = {name: value for name, value in vars(card).items() if callable(value)}

    def changes(self) -> list[str]:
        changed = [name for name, value in _settings(self._card).items() if value != self._settings[name]]
        changed += [f"the timer's {name}" for name in _replaced(self._card, self._timer)]
        for owner, members in self._members:
            changed += [f"{getattr(owner, '__name__', '')}.{name}" for name in _replaced(owner, members)]
        return changed


def _replaced(owner: object, before: Mapping[str, object]) -> Iterator[str]:
    for name, value in list(vars(owner).items()):
        if name in before:
            changed = value is not before[name] and callable(before[name])
        else:  # A new member matters if it hides an inherited one.
            bases = owner.__mro__[1:] if isinstance(owner, type) else type(owner).__mro__
            inherited = next((vars(base)[name] for base in bases if name in vars(base)), None)
            changed = not isinstance(owner, ModuleType) and callable(inherited) and value is not inherited
        if changed and not getattr(getattr(value, "__code__", None), "co_filename", "").startswith(_COMPILER):
            yield name


def runs_code_of(frame: FrameType | None, path: str) -> bool:
    while frame and frame.f_code.co_filename != path:
        frame = frame.f_back
    return frame is not None
