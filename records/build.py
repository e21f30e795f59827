"""What goes into a compiler and what comes out."""

from pathlib import Path
from typing import Literal

from .base import Record, Value


class CompilerInfo(Record):
    """This names the compiler in use, and the architectures that it can build for."""

    name: str
    version: str
    path: str
    architectures: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Sources(Record):
    """These are a private copy of a source and its headers, so that what is compiled is what was approved."""

    root: Path
    """Mirrors the file system: `/a/b.cu` is copied to `root/a/b.cu`."""
    main: Path
    include: tuple[Path, ...]
    hashes: dict[str, str]
    """The SHA-256 of each of the user's files, by its path."""
    digest: str
    system_include: tuple[Path, ...] = ()
    """This machine's own header folders. They are read where they lie."""
    foreign: tuple[str, ...] = ()
    """The names of the included headers that are not the user's."""
    linked: tuple[Path, ...] = ()
    """Further sources, whose device code is linked with that of `main`."""

    @property
    def header_folders(self) -> tuple[Path, ...]:
        """In the order in which a compiler searches them."""
        return *map(self.copy_of, (self.main.parent, *self.include)), *self.system_include

    def copy_of(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor)


class TileArgument(Record):
    """A tile argument is a buffer, which has a shape, or else a value."""

    dtype: str = ""
    shape: tuple[int, ...] | None = None
    value: Value = 0
    offset_bytes: int = 0
    """Of a view, from an aligned address. The code may be specialised to its alignment."""
    block: tuple[int, ...] = ()
    """The block shape, if the buffer is passed as one of Triton's descriptors."""


class TileCall(Record):
    """This is one call of a kernel in a tile language, on one shape. The code is specialised to its arguments."""

    kernel: str
    arguments: dict[str, TileArgument]


class TileDescriptor(Record):
    """This says how Triton would pass a descriptor: as a tensor map, or on a card without TMA as plain numbers."""

    box: tuple[int, ...] = ()
    """Innermost axis first. Empty without a tensor map."""
    data_type: int = 0
    swizzle: int = 0
    flags: int = 0
    """Without a tensor map, how many booleans it has. The first asks for NaN as padding."""


class TileLaunch(Record):
    """This says how Triton would launch what it built for a call."""

    entry: int
    """Its place among the build's binaries."""
    warps: int
    shared_bytes: int
    scratch_bytes: int
    """Of global memory, for each block."""
    parameters: tuple[tuple[str, str], ...]
    """Those that were not compiled in, each with its dtype. A pointer has none."""
    descriptors: dict[str, TileDescriptor] = {}
    """Those of them that are descriptors."""


class TensorMap(Record):
    """This describes a buffer to the copy engine (TMA), as `cuTensorMapEncodeTiled` takes it: innermost axis first."""

    buffer: str
    data_type: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of every axis but the first."""
    box: tuple[int, ...]
    steps: tuple[int, ...]
    interleave: int
    swizzle: int
    l2_promotion: int
    fill: int


class TileStep(Record):
    """A step is one launch that TileLang's host code would make for a call."""

    entry: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int] | None
    shared_bytes: int
    arguments: tuple[str | TileArgument | TensorMap, ...]
    """Each the name of a buffer, a number or a descriptor."""
    scratch: dict[str, TileArgument]
    """The buffers that the program allocates for itself, and that this launch is the first to get."""


class CompileJob(Record):
    """A job is all that a compiler needs to build one configuration."""

    sources: Sources
    kernel: str
    """A name, or a template-id with its values filled in. For an overload, its arguments' types follow."""
    others: tuple[str, ...] = ()
    """More kernels of the same source: the rest of a sequence, and the reference."""
    front: str = "nvrtc"
    """The name of the toolchain that builds it."""
    python: str = ""
    """The interpreter that has a tile language. Empty for mctl's own."""
    symbols: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    tuned_macros: tuple[str, ...] = ()
    """Those that the options define for the configuration's sake."""
    arch: str
    keep_ptx: bool = False
    controls: bytes | None = None
    """An ACF, for a compiler that takes one."""
    calls: tuple[TileCall, ...] = ()

    @property
    def kernels(self) -> tuple[str, ...]:
        return self.kernel, *self.others


class Resources(Record):
    """These are what one compiled kernel uses, as its compiler reports them."""

    registers: int
    spill_bytes: int
    """Spill stores plus spill loads."""
    stack_bytes: int
    shared_bytes: int
    """Static shared memory."""


class Parameter(Record):
    """A parameter is one argument of a compiled kernel."""

    c_type: str
    size_bytes: int | None


class Binary(Record):
    """A binary is one kernel inside a cubin."""

    entry: str
    """The kernel's name in the cubin."""
    symbols: dict[str, str]
    signature: tuple[Parameter, ...]
    resources: Resources
    max_threads: int | None
    """From `__launch_bounds__`."""
    digest: str
    """Of its code and data alone: names, other kernels and the compiler's notes on its options are left out."""


class Build(Record):
    """A build is the result of one compile job: a cubin, or the log of a failure."""

    status: Literal["ok", "compile_failed", "timeout"]
    cubin: bytes = b""
    binary: Binary | None = None
    others: tuple[Binary, ...] = ()
    ptx: str = ""
    command: tuple[str, ...] = ()
    """Where a program built the cubin: how to call it again."""
    log: str = ""
    fault: Literal["kernel", "symbols", "flags"] | None = None
    """The key of the target file that the failure points to, where the source itself is not at fault."""
    crashed: bool = False
    """The compiler's process died, so the log says nothing of the code."""
    seconds: float = 0.0
    processor_seconds: float | None = None
    """From nvcc and NVRTC. Unlike `seconds`, they hardly depend on what else the machine does."""
    cached: bool = False
    launches: tuple[TileLaunch, ...] = ()
    """From Triton: one for each of the job's `calls`."""
    programs: tuple[tuple[TileStep, ...], ...] = ()
    """From TileLang, likewise."""
    reusable: bool = True
    """False where it depends on files that the job does not name, so that no cache may keep it."""
