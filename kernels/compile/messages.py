"""What passes between the compiler pool and its workers."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Only a worker that compiles a tile language pays for importing them.
    from ...records.build import TileCall, TileLaunch, TileStep


class Identity(NamedTuple):
    """An installed compiler, in enough detail to key the cubin cache."""

    version: tuple[int, ...]
    library: str
    library_bytes: int
    """Tells apart two patch releases, which report the same version."""
    architectures: tuple[int, ...]
    include: tuple[str, ...] = ()
    program: str = ""
    """What a worker runs, for a compiler that is no library."""


class Toolchain(NamedTuple):
    """One way of compiling a language. The pool calls `identify` once, and its workers call `compile` for each job."""

    name: str
    """What a job gives as its `front`."""
    label: str
    compile: str
    """As `module:function`. It takes a Request, and returns a Compiled, or text that says why it cannot work here."""
    identify: Callable[[], Identity] | None = None
    """Raises InfrastructureError. None stands for the NVRTC that each worker loads as it starts."""
    full_label: str = ""
    """Where the version is that of a program behind it."""
    quick: str = ""
    """The name of a toolchain that may give the same code sooner, for a search."""
    heavy: tuple[str, ...] = ("",)
    """How the names of the headers begin for which that can pay."""

    def quick_for(self, headers: Iterable[str]) -> str:
        """Empty where a source with these headers has nothing to gain."""
        return self.quick if any(name.startswith(self.heavy) for name in headers) else ""


class Request(NamedTuple):
    """One compile, as a worker gets it."""

    compile: str
    """As `Toolchain.compile`."""
    path: str
    kernels: tuple[str, ...]
    symbols: tuple[str, ...]
    options: tuple[str, ...]
    include: tuple[str, ...]
    keep_ptx: bool = False
    program: str = ""
    """As `Identity.program`."""
    scratch: str = ""
    calls: "tuple[TileCall, ...]" = ()
    arch: str = ""
    headers: tuple[str, ...] = ()
    """As `Sources.foreign`."""
    tuned_macros: tuple[str, ...] = ()
    cache: str = ""
    """The cubin cache's folder, where a toolchain may keep the parts of a build."""
    source_key: str = ""
    """Equal for the same sources, architecture and compiler."""


class Entry(NamedTuple):
    """A kernel that a compile was asked for."""

    name: str
    """As in the cubin. Empty where the cubin has no such kernel."""
    function_type: str = ""
    """Such as `void (float const*, int)`. PTX has none."""
    parameters: tuple[tuple[str, int], ...] | None = None
    """Each with its size, as Triton's launcher would pass them."""


class Compiled(NamedTuple):
    """What a worker made of a request. With no cubin, the log says why."""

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
    processor_seconds: float | None = None
