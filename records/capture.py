"""The launches that were seen in the user's own program, with their arguments and their data."""

import tomllib
from pathlib import Path

from .base import Configuration, Record, Value
from .build import TensorMap
from .device import Dim3
from .program import ProgramProfile
from .task import Obstacle


class Memory(Record):
    """This is a stretch of device memory that a launch can reach: an allocation, a tensor's storage or a variable."""

    address: int
    size_bytes: int
    before: Path | None = None
    """A file of its bytes just before the launch. None in a survey, which copies nothing."""
    after: Path | None = None
    """Likewise just after the launch, and None if the launch changed nothing."""
    is_partial: bool = False
    """It runs from a pointer into a pool, as far as the size limit allowed. Only a replay shows that this is enough."""
    untuned: Path | None = None
    """Likewise before `@triton.autotune` tried its configurations on it, if it did."""


class Descriptor(Record):
    """A descriptor is a `CUtensorMap` among a launch's parameters, as the program encoded it."""

    parameter: int
    offset: int
    """Inside that parameter, which may be a struct."""
    address: int
    layout: TensorMap
    """Its `buffer` is empty."""


class Tensor(Record):
    """This is a tensor that a Triton kernel was given."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    block: tuple[int, ...] = ()
    """Its block shape, if it was given as a descriptor."""
    padding: str = "zero"


class TritonCall(Record):
    """This is a launch as the program's Python made it."""

    file: Path
    function: str
    caller: str
    """The `file:line` of the launch."""
    arguments: dict[str, Tensor | Value | None]
    """In the order of the kernel's signature, with the `tl.constexpr` ones."""
    constants: tuple[str, ...]
    """The names of the `tl.constexpr` arguments."""
    options: Configuration
    """Such as `num_warps`."""
    configurations: tuple[Configuration, ...] = ()
    """Those of `@triton.autotune`."""
    computed: tuple[str, ...] = ()
    """The names that `@triton.heuristics` set."""
    variables: dict[str, int] = {}
    """The whole numbers that the calling function held, by the Python that reads them: `n`, `x.shape[0]`."""
    grids: tuple[tuple[Configuration, Dim3], ...] = ()
    """What a grid that is a function gives when some constants are changed."""
    python: Path | None = None
    """The interpreter that made the call."""


class SeenLaunch(Record):
    """This stands for all of a run's launches of one kernel that have the same sizes, and describes one of them."""

    symbol: str
    key: str
    """It is equal for the same launches in another run, wherever their buffers lie."""
    count: int
    time_ms: float
    """Of all of them together."""
    grid: Dim3
    block: Dim3
    shared_bytes: int
    cluster: Dim3 | None = None
    cooperative: bool = False
    parameters: tuple[bytes, ...] = ()
    memory: tuple[Memory, ...] = ()
    """What the parameters and the descriptors point into. In a survey of PyTorch, these are its allocator's blocks."""
    descriptors: tuple[Descriptor, ...] = ()
    variables: dict[str, Memory] = {}
    """The `__constant__` and `__device__` variables of its module, by their symbols."""
    code: Path | None = None
    """The cubin that the kernel came from."""
    call: TritonCall | None = None
    obstacle: Obstacle | None = None
    """Why it was not copied, or cannot be replayed."""
    position: int = 0
    """How many launches of the symbol came before the described one in its process. A capture takes the same one."""
    beside_graphs: bool = False
    """Its process also records CUDA graphs."""


class Observation(Record):
    """An observation is what one watched run showed."""

    profile: ProgramProfile
    launches: tuple[SeenLaunch, ...]
    output: str
    """The end of what the program printed."""


class Region(Record):
    """A region is where one buffer of a target lies in the files of a captured launch."""

    memory: Memory
    offset_bytes: int
    dtype: str
    shape: tuple[int, ...]


class CapturedShape(Record):
    """This is one shape of a target, with the program's data for each of its buffers and symbols."""

    sizes: Configuration
    regions: dict[str, Region]
    scalars: Configuration = {}
    """The launch's own values of scalars, where a seed or a step may have made them other than the target's."""


class CapturedDraft(Record):
    """A captured draft is the text of a target file that was made from a program's launches, and its data."""

    text: str
    shapes: tuple[CapturedShape, ...]
    notes: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()
    """Other texts, with another source or other flags, of which one may give the machine code that the program ran."""

    @property
    def tables(self) -> dict[str, object]:
        return tomllib.loads(self.text)
