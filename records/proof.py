"""What running the user's own program showed of a patch."""

from pathlib import Path
from typing import Literal

from .base import Record
from .task import Obstacle
from .trial import Interval

Claim = Literal["builds", "launches", "kernel_outputs", "later_outputs", "exit_status", "output", "speed"]


class UserProgram(Record):
    """This is the user's command, with where it runs and how it is built."""

    command: tuple[str, ...]
    folder: Path
    """Its working folder, in which the build runs too. Absolute."""
    build: str | None = None
    """A shell's line."""
    exclude: tuple[str, ...] = ()
    """The project's files and folders that are read in place, and not copied."""


class Finding(Record):
    """A finding says whether one claim about the patched program was shown."""

    claim: Claim
    outcome: Literal["shown", "not_shown", "failed"]
    detail: str
    fix: str = ""
    task_id: str | None = None
    """Of the kernel that it is about, if it is about one."""


class KernelGain(Record):
    """This is what a patch did for one kernel, inside the program."""

    task_id: str
    kernel: str
    before_ms: float
    """The summed time of its launches in one run."""
    after_ms: float
    speedup: Interval
    slower_sizes: tuple[str, ...] = ()
    """Sizes that the program runs, and at which the patch is slower."""


class Proof(Record):
    """A proof is what the original and the patched program did, built alike and run in turn."""

    program: UserProgram
    findings: tuple[Finding, ...]
    """The proof ends with the first step that fails, so later claims may have none."""
    kernels: tuple[KernelGain, ...] = ()
    gpu_speedup: Interval | None = None
    """Of the time in which the GPU ran kernels and copies."""
    wall_speedup: Interval | None = None
    pairs: int = 0
    runs: int = 0
    seconds: float = 0.0
    """Of its builds and runs."""

    @property
    def failure(self) -> Obstacle | None:
        failed = (each for each in self.findings if each.outcome == "failed")
        return next((Obstacle(problem=each.detail, fix=each.fix) for each in failed), None)

    @property
    def holds(self) -> bool:
        return self.failure is None
