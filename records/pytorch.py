"""What the handoff of a PyTorch target adds: torch's own modes, the kernels of a call, and the card's ceiling."""

from typing import Literal

from .base import Record


class ModeTime(Record):
    """This is the user's code as one of torch's modes runs it."""

    mode: str
    time_ms: float | None
    """From the search's samples. None if it gave no result."""
    why_not: str = ""
    load_seconds: float | None = None


class KernelShare(Record):
    """This is one kernel's part of a call, as torch's profiler timed it."""

    name: str
    launches: int
    time_ms: float


class Floor(Record):
    """The floor is the time of a call at the card's measured ceilings, if it did all the work of the original."""

    time_ms: float
    bound_by: Literal["memory", "arithmetic"]


class PyTorchReport(Record):
    """This says how the code runs under torch, and what is left to gain."""

    settings: str
    """The precision settings and the reference, in words."""
    modes: tuple[ModeTime, ...]
    floor: Floor | None = None
    shape: str = ""
    """The label of the slowest timed shape, to which `kernels` belong."""
    kernels: tuple[KernelShare, ...] = ()
    """The champion's, longest first."""
