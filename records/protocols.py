"""What the Manager needs from the outside. Only the command line knows which implementation it gets."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from .build import Build, CompileJob, CompilerInfo
from .device import (
    Buffer,
    Candidate,
    Conditions,
    DeviceInfo,
    Measurement,
    Preparation,
    Problem,
    Replay,
    SanitizerReport,
)
from .diagnosis import Ceilings, Counters, FailureReport
from .placement import Absence, Placement
from .probe import Probe, ProbeResult


class Compiler(Protocol):
    """A compiler builds jobs, from many threads and in any order. After `close`, each call raises AbortedError."""

    @property
    def slots(self) -> int:
        """How many compiles run at once."""
        ...

    def probe(self, front: str = "nvrtc", python: str = "") -> CompilerInfo:
        """Raises InfrastructureError when the compiler cannot be loaded."""
        ...

    def warm_up(self, slots: int) -> None:
        """Start what that many compiles will need, without waiting for it. Compiles nothing."""
        ...

    def compile(self, job: CompileJob, timeout_s: float) -> Build: ...

    def close(self) -> None: ...


class Device(Protocol):
    """A device checks and times candidates on one GPU. Many threads may call it, and calls run one at a time.

    Call `probe` first, and `prepare` before any call that takes a candidate, but for `run_probes` and `replay`.
    After `close`, each call raises AbortedError.
    """

    def probe(self) -> DeviceInfo:
        """Raises InfrastructureError when there is no usable GPU. Launches nothing."""
        ...

    def conditions(self) -> Conditions: ...

    def warm_up(self) -> None:
        """Do the slow part of `prepare` that needs no kernel, so that it can overlap the first compile."""
        ...

    def prepare(self, problem: Problem, baseline: Candidate, seed: int) -> Preparation:
        """Make the data and the reference, then check and time the baseline.

        Raises InputError when the check could not fail.
        """
        ...

    def evaluate(self, candidate: Candidate, rival_ms: float | None) -> Measurement:
        """Check on every shape, then time. A candidate far behind `rival_ms` is timed only briefly."""
        ...

    def run_probes(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        """Compare each candidate with the baseline on its probe. With no candidate, see whether the baseline works.

        There is at least one result, and none after the first that is not `ok`. The prepared problem stays.
        """
        ...

    def replay(self, problem: Problem, baseline: Candidate, after: Sequence[Buffer]) -> Replay:
        """Launch the problem's one case, and compare each output with the data of its namesake in `after`."""
        ...

    def time_block(self, candidates: Sequence[Candidate]) -> tuple[Measurement, ...]:
        """Time each in the given order, on newly loaded modules and newly allocated buffers."""
        ...

    def sanitize(self, candidate: Candidate, timeout_s: float) -> SanitizerReport: ...

    def investigate(self, candidate: Candidate, timeout_s: float) -> FailureReport:
        """Run a wrong candidate again, shape by shape and under the sanitizer's tools."""
        ...

    def ceilings(self) -> Ceilings: ...

    def tensor_gflop_s(self, cubin: bytes) -> float:
        """The tensor cores' rate. `cubin` is from `build_tensor_rate`."""
        ...

    def profiler_command(self, candidate: Candidate) -> tuple[str, ...]:
        """Raises InfrastructureError when there is no profiler."""
        ...

    def profile(self, candidate: Candidate, case: int, timeout_s: float) -> Counters:
        """Raises InfrastructureError when the profiler refuses or fails."""
        ...

    def waited_seconds(self) -> float:
        """For other tasks to get off the card."""
        ...

    def interrupt(self) -> None:
        """End the call in flight with AbortedError. Later calls work."""
        ...

    def exclusive(self) -> AbstractContextManager[None]:
        """Keeps other tasks off the card while a program of the user's runs on it."""
        ...

    def close(self) -> None: ...


class Backend(Protocol):
    """A backend makes a task's compilers and devices, in any order. The caller closes each."""

    @property
    def placement(self) -> Placement | None:
        """Where the user asked for new tasks to run."""
        ...

    @property
    def pytorch_card(self) -> str | None:
        """In place of the GPU's, the class that times PyTorch code, as `PATH.py:Class`."""
        ...

    def compiler(self) -> Compiler: ...

    def device(self) -> Device: ...

    def site(self, placement: Placement) -> "Site":
        """Returns at once. What is wrong with the place is raised by its first use."""
        ...

    def spawn_runner(self, folder: Path, task_id: str, lock_fd: int, attended: bool) -> None:
        """Run the task in a process that outlives this one, and that inherits the task's lock.

        If `attended`, a question that is open when this process ends counts as a no.
        """
        ...


class Site(Backend, Protocol):
    """A site is several cards or machines, for one task. Any thread may call it, and `close` comes last."""

    def cards(self) -> Mapping[str, Device]:
        """At least one, by name, and not yet probed. The caller closes them."""
        ...

    def nodes(self) -> Mapping[str, int]:
        """The cores of each node that compiles, by its name. Empty where this machine compiles."""
        ...

    def cluster(self) -> str | None:
        """The address to which the sources go."""
        ...

    def absences(self) -> Sequence[Absence]:
        """So far. It only grows, and asks nothing of the cluster."""
        ...

    def close(self) -> None: ...
