"""What a device is asked to run, and what it reports."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from .base import Configuration, Record, Unprinted
from .build import Binary, TensorMap

Role = Literal["in", "out", "inout", "scratch"]
CacheState = Literal["cold", "warm"]
Alterable = Literal["anything", "floats", "nothing"]
Dim3 = tuple[int, int, int]
CAPTURED_INITS = ("captured", "region")
"""The kinds of data that come from the user's program: its data folder, and a part of one copy of its memory."""
FILE_INITS = ("file", "raw", "captured")
"""Such data is one sample, and promises no range."""
HOST_INITS = ("file", "function", "raw", "formula", *CAPTURED_INITS)
"""The kinds of data that are not made on the device."""


class Limits(Record):
    """The limits are what a compile and a launch must know of a card."""

    arch: str
    sm_count: int
    shared_bytes: int
    """The most that one block can opt in to."""


class DeviceInfo(Record):
    """This describes one card and its driver."""

    name: str
    uuid: str
    driver: str
    limits: Limits
    memory_bytes: int
    l2_bytes: int
    has_watchdog: Unprinted[bool] = False
    """Whether the driver ends a launch that keeps the card's display waiting for a few seconds."""
    sanitizer: tuple[str, ...] | None = None
    """The command that checks a kernel's memory accesses, where it is installed. `{TOOL}` stands for the check."""
    has_profiler: Unprinted[bool] = False


class Conditions(Record):
    """Conditions are the state of the card at one moment. Each is None where the driver does not say."""

    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttling: tuple[str, ...] = ()
    other_processes: int | None = None
    utilization_percent: int | None = None
    graphics_percent: Unprinted[int] = 0
    """The part of the card's time that a display and other graphics programs take."""


class Init(Record):
    """An init says what data a buffer starts with."""

    kind: Literal["normal", "range", "constant", "file", "function", "poison", "raw", "formula", "captured", "region"]
    low: float = 0.0
    """The constant, or the start of the range."""
    high: float = 0.0
    path: Path | None = None
    function: str = ""
    formula: str = ""
    """An expression over `i`, the element's index."""
    offset_bytes: int = Field(default=0, repr=False)  # Ledgers hold a digest of a case's repr.
    """Where a region starts in its file."""


class Buffer(Record):
    """A buffer is an array that a kernel reads or writes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    role: Role
    init: Init
    reduce: Literal["sum"] | None = None
    """What is compared, in place of each element."""
    exact: bool = Field(default=False, repr=False)
    """A view reads it as another type, so no tolerance of its own type applies."""
    equal_nan: bool = Field(default=False, repr=False)
    """NaN is a meant value of this output, and must stand where the reference has it."""
    any_order: str = Field(default="", repr=False)
    """The name of the list that this output is, or is a part of. A list's items may come in any order."""
    axis: int = Field(default=0, repr=False)
    """Along which a list's items lie. It counts from the last, as a probe may put another axis before the first."""


class Scalar(Record):
    """A scalar is an argument or a symbol that holds one value."""

    name: str
    dtype: str
    value: bool | int | float | tuple[int | float, ...]
    """A tuple for a vector, such as a `float4`."""


class Case(Record):
    """A case is the data for one of the target's shapes."""

    label: str
    sizes: Configuration
    timed: bool
    weight: float
    arguments: tuple[Buffer | Scalar, ...]
    symbols: tuple[Buffer | Scalar, ...]

    @property
    def buffers(self) -> list[Buffer]:
        """Of its arguments, and of the symbols that the kernel writes."""
        written = (each for each in self.symbols if isinstance(each, Buffer) and each.role != "in")
        return [*(argument for argument in self.arguments if isinstance(argument, Buffer)), *written]

    @property
    def is_captured(self) -> bool:
        """Whether any of its data is the program's own. Then no message may quote an element."""
        every = (*self.arguments, *self.symbols)
        return any(isinstance(each, Buffer) and each.init.kind in CAPTURED_INITS for each in every)


class Reference(Record):
    """A reference is the user's function that computes the right outputs."""

    path: Path
    function: str
    given: dict[str, Init] = {}
    """Every output's contents, where the file states them and no function runs."""


class Problem(Record):
    """The problem is all that stays fixed while candidates change."""

    file: Path
    cases: tuple[Case, ...]
    reference: Reference | None
    """None: the output of the baseline's reference kernel, or else its own."""
    scripts: dict[Path, bytes]
    """The Python files that may run, as they were when approval was asked."""
    rtol: float | None
    atol: float | None
    l2: CacheState
    launch_seconds: float
    may_alter: Alterable = "anything"
    """What may be changed in captured data, so that a fault shows. A baseline that fails on that narrows it."""
    redrawn: bool = False
    """Captured data could not show a fault at all, so random data stands in for it."""

    @property
    def is_captured(self) -> bool:
        return any(case.is_captured for case in self.cases)


class Member(Record):
    """A member is one value inside a kernel's argument."""

    name: str
    """Of a buffer, whose address is passed, or of a scalar or a pointer."""
    offset: int


class Passed(Record):
    """This lays out one argument of a kernel. Only a struct has several members."""

    members: tuple[Member, ...]
    size_bytes: int
    alignment: int


class PassedMap(Passed):
    """This argument is a descriptor. It holds its buffer's address, so only the device can make its bytes."""

    layout: TensorMap


class Texture(Record):
    """This describes a texture object or a surface object, which shows a buffer's data as texels."""

    memory: Literal["linear", "pitch", "array"]
    sizes: tuple[int, ...]
    """In texels: the width, and then the height and the depth if it has them."""
    dtype: str
    channels: int
    is_surface: bool = False
    layered: bool = False
    filter: Literal["point", "linear"] = "point"
    address: Literal["wrap", "clamp", "mirror", "border"] = "clamp"
    normalized_coordinates: bool = False
    normalized_values: bool = False


class Pointer(Record):
    """A pointer is an address inside a buffer, or the descriptor or the handle that stands for that address."""

    name: str
    buffer: str = ""
    """Empty for a null pointer."""
    offset_bytes: int = 0
    layout: TensorMap | None = None
    is_symbol: bool = False
    """It is written to the module's variable of this name, and not passed."""
    texture: Texture | None = None

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        """Ledgers hold a digest of the repr, which must stay as it is for a pointer that is no texture."""
        return (each for each in super().__repr_args__() if each != ("texture", None))


class Launch(Record):
    """A launch says how a kernel is started on one shape."""

    grid: Dim3
    block: Dim3
    shared_bytes: int
    scalars: tuple[Scalar, ...]
    cluster: Dim3 | None = None
    arguments: tuple[Passed, ...] = ()
    kernel: int = 0
    """Its place among the candidate's binaries."""
    scratch: tuple[Buffer, ...] = ()
    """Buffers that a rewrite needs beyond the problem's. They last as long as its module."""
    then: tuple["Launch", ...] = ()
    """The rest of a sequence, which is checked and timed as one."""
    pointers: tuple[Pointer, ...] = ()
    cooperative: bool = False
    """All of its blocks are resident at once, so that they can wait for each other."""
    lengths: tuple[tuple[str, int], ...] = Field(default=(), repr=False)
    """The elements that each scratch buffer and output of partial results has, where parameters decide that."""

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        """Ledgers hold a digest of the repr, which must stay as it is for a launch that needs neither of these."""
        return (each for each in super().__repr_args__() if each not in (("pointers", ()), ("cooperative", False)))

    @property
    def steps(self) -> tuple["Launch", ...]:
        return self, *self.then


class Candidate(Record):
    """A candidate is a built configuration, ready to run on each shape."""

    cubin: bytes
    binary: Binary
    launches: tuple[Launch, ...]
    """One for each case."""
    others: tuple[Binary, ...] = ()
    reference: tuple[Launch, ...] = ()
    """Of the reference kernel, one for each case. Only the baseline's is run."""
    measure_error: bool = False
    parts: tuple["Candidate", ...] = ()
    """Of a table by shape: its configurations, which run in place of the fields above."""
    served_by: tuple[int, ...] = ()
    """Of a table: for each case, the place of its configuration among `parts`."""

    @property
    def binaries(self) -> tuple[Binary, ...]:
        return self.binary, *self.others


Stage = Literal["timing", "confirmation"]
Cause = Literal[
    "restriction",  # One of the target's restrictions is false.
    "ruled_out",  # By a hard constraint that an earlier pass learned.
    "invalid_code",  # The compiler found fault with the code or the options, so it would fail again.
    "driver_refusal",  # For a reason that may depend on the moment, such as the memory that is free.
    "stray_access",  # It touched memory that is not its own.
    "unwritten",  # It left elements of an output as they were.
    "assertion",  # An `assert` in the device code failed.
    "narrow_miss",  # Every error is within a few tolerances.
]


class Mismatch(Record):
    """A mismatch is what the check found wrong after one launch."""

    what: str
    shape: str
    """Its label. Empty for a probe, which is none of the target's shapes."""
    wrong_elements: int = 0
    elements: int = 0
    """Like `wrong_elements`, 0 unless an output was compared element by element."""
    first_values: tuple[float, float] | None = None
    """Of the first element that differs: the output's value, then the reference's. On captured data, both are
    divided by the reference's."""
    is_integer: bool = False

    def __str__(self) -> str:
        return f"{self.what}, on {self.shape}" if self.shape else self.what


class Fallible(Record):
    """These fields say to code what a result's `detail` says to a reader. Each is None where it does not apply."""

    stage: Unprinted[Stage | None] = None
    """Where a candidate failed after it had passed its first check."""
    cause: Unprinted[Cause | None] = None
    mismatch: Unprinted[Mismatch | None] = None
    fix: Unprinted[str | None] = None
    """If the baseline fails so: the likely cause, and the key of the target file that mends it."""


class Measurement(Fallible):
    """A measurement is what the device found of one candidate: its times, or how it failed."""

    status: Literal["ok", "launch_failed", "wrong", "crashed", "timeout"]
    detail: str = ""
    samples_ms: dict[str, tuple[float, ...]] = {}
    """Every timed launch, by the label of its case."""
    overhead_ms: float | None = None
    """The timer's own reading, which has been taken off each sample."""
    tick_ms: float = 0.0
    """The resolution of the card's timer."""
    errors: dict[str, float] = {}
    """On request: each float output's root-mean-square relative error, by `output, case`."""
    conditions: Conditions | None = None


class Tolerance(Record):
    """An element passes when |output - reference| <= atol + rtol * |reference|."""

    case: str
    output: str
    rtol: float
    atol: float


class Preparation(Record):
    """This holds the baseline's result on new data, and the tolerances under which zeros and a no-op were rejected."""

    baseline: Measurement
    tolerances: tuple[Tolerance, ...] = ()
    redrawn: bool = False
    """As in Problem."""


class Replay(Record):
    """A replay is the baseline's launch on memory that was copied from the program."""

    measurement: Measurement
    """`ok` if it left what the program's own launch left."""
    written: tuple[str, ...] = ()
    """Buffers that it writes, though the target calls them inputs."""
    depends_on: Literal["timing", "other memory"] | None = None
    """Of a replay that fails: what else than its buffers was seen to change the kernel's outputs."""


class SanitizerReport(Record):
    """This is what one of compute-sanitizer's tools found."""

    clean: bool | None
    """None: the tool could not run."""
    detail: str
    two_writers: bool = False
    """racecheck saw two threads write one address, which no barrier could put in order."""
