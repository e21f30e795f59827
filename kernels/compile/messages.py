"""What passes between the compiler pool and its workers."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # The project's Python, which compiles the tile languages, may not have pydantic.
    from ...records.build import TileCall

Fields = dict[str, Any]
"""Those of a record, which the pool makes of them."""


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
    release: str = ""
    """Of a tile language, as its package gives it."""
    variables: tuple[tuple[str, str], ...] = ()
    """Those of the environment that change what it builds."""


class Toolchain(NamedTuple):
    """One way of compiling a language. The pool calls `identify` once, and its workers call `compile` for each job."""

    name: str
    """What a job gives as its `front`."""
    label: str
    compile: str
    """As `module:function`. It takes a Request, and returns a Compiled, or text that says why it cannot work here."""
    identify: Callable[[str], Identity] | None = None
    """It takes a job's `python`, and raises InfrastructureError. None stands for the NVRTC that each worker loads."""
    full_label: str = ""
    """Where the version is that of a program behind it. `{release}` stands for its own."""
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
    library: str = ""
    """As `Identity.library`."""
    python: str = ""
    scratch: str = ""
    calls: "tuple[TileCall, ...]" = ()
    """Each is a plain namespace with that record's fields."""
    arch: str = ""
    headers: tuple[str, ...] = ()
    """As `Sources.foreign`."""
    tuned_macros: tuple[str, ...] = ()
    cache: str = ""
    """The cubin cache's folder, where a toolchain may keep the parts of a build."""
    source_key: str = ""
    """Equal for the same sources, architecture and compiler."""
    linked: tuple[str, ...] = ()
    """As `Sources.linked`."""

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm_").rstrip("af"))


class Lowered(NamedTuple):
    """This is a TileLang program as CUDA source, which nvcc has still to build."""

    source: str
    kernels: tuple[str, ...]
    flags: tuple[str, ...]
    programs: tuple[tuple[Fields, ...], ...]
    reusable: bool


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
    launches: tuple[Fields, ...] = ()
    programs: tuple[tuple[Fields, ...], ...] = ()
    reusable: bool = True
    processor_seconds: float | None = None
