"""What passes between the compiler pool and its workers."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Only a worker that compiles a tile language pays for importing them.
    from ...records.build import TileCall, TileLaunch, TileStep


class Identity(NamedTuple):
    version: tuple[int, ...]
    library: str
    library_bytes: int
    """Tells apart two patch releases, which report the same version."""
    architectures: tuple[int, ...]
    include: tuple[str, ...]


class Request(NamedTuple):
    path: str
    kernels: tuple[str, ...]
    symbols: tuple[str, ...]
    options: tuple[str, ...]
    include: tuple[str, ...]
    keep_ptx: bool = False
    nvcc: str = ""
    """The program to run, in place of NVRTC."""
    scratch: str = ""
    calls: "tuple[TileCall, ...]" = ()
    """For Triton, in place of NVRTC; or with `nvcc`, for TileLang."""
    arch: str = ""


class Entry(NamedTuple):
    name: str
    """As in the cubin. Empty where the cubin has no such kernel."""
    function_type: str = ""
    """Such as `void (float const*, int)`. PTX has none."""
    parameters: tuple[tuple[str, int], ...] | None = None
    """Each with its size, as Triton's launcher would pass them."""


class Compiled(NamedTuple):
    log: str
    cubin: bytes | None = None
    entries: tuple[Entry, ...] = ()
    symbols: tuple[str, ...] = ()
    fault: str | None = None
    """As `Build.fault`."""
    ptx: str = ""
    launches: "tuple[TileLaunch, ...]" = ()
    programs: "tuple[tuple[TileStep, ...], ...]" = ()
    reusable: bool = True
