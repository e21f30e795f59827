"""What one run of the user's own program did on the GPU."""

from typing import Literal

from .base import Record

Ending = Literal["exited", "timeout", "interrupted"]
Part = Literal["kernels", "copies", "host", "autotuning"]
MOST_SIZES = 10_000


class KernelShare(Record):
    """This is one kernel's part of a run."""

    name: str
    symbol: str
    share: float
    """Of the summed time of all kernels."""
    time_ms: float
    launches: int
    graph_launches: int
    """Those of the launches that came from a CUDA graph."""
    sizes: int
    """The distinct combinations of grid, block and dynamic shared memory, counted up to MOST_SIZES."""
    sources: tuple[str, ...]
    """The `file:line` of each definition of that name in the project."""
    library: str | None


class ProgramProfile(Record):
    """A program's profile says where the time of one run went."""

    command: tuple[str, ...]
    ending: Ending
    exit_status: int | None
    seconds: float
    active_seconds: float
    """From the start of the GPU's first work to the end of its last."""
    kernel_seconds: float
    """The time in which at least one kernel ran."""
    copy_seconds: float
    """The time in which a copy or a fill ran, and no kernel."""
    autotuning_seconds: float = 0.0
    """The time in which Triton's autotuner compiled and timed configurations. Its launches are in no other figure."""
    most_speedup: float | None
    """The whole run's, if its kernels and their autotuning took no time."""
    mostly: Part | None
    """The largest part of the run."""
    processes: int
    """Those that started CUDA."""
    unwatched_processes: int
    copies: int
    kernels: tuple[KernelShare, ...]
    gaps: tuple[str, ...]
    """What the figures leave out."""
