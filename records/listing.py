"""A kernel's machine code beside its source, and what the profiler counted at each instruction."""

from typing import Literal

from .base import Record

Space = Literal["global", "shared", "local"]
Operation = Literal["load", "store", "atomic"]


class Instruction(Record):
    """An instruction is one of SASS, or one statement of PTX."""

    text: str
    offset: int = 0
    """In bytes, from the start of the kernel's SASS."""
    label: str = ""
    file: str = ""
    line: int = 0
    """The innermost line of the user's own code that it comes from. 0 where that is not known."""
    called_at: tuple[int, ...] = ()
    """The lines from which that one was inlined."""
    space: Space | None = None
    operation: Operation | None = None
    array: str = ""
    """What it accesses, where that can be told."""
    is_indirect: bool = False
    """Whether its address depends on a value from global memory."""
    awaits: str = ""
    """The array whose loaded value it is the first to need."""

    @property
    def opcode(self) -> str:
        """With its modifiers, as in `LDG.E.128`."""
        return next((word for word in self.text.split() if not word.startswith("@")), "")

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else f"SASS offset {self.offset:#x}"


class Listing(Record):
    """A listing is one kernel's instructions in their order, with the source lines that they come from."""

    instructions: tuple[Instruction, ...] = ()
    source: dict[str, str] = {}
    """By place, as in `k.cu:12`."""
    note: str = ""
    """Why it has no instructions, or no lines."""


class Executed(Record):
    """This is what one instruction did in one launch. An ideal count is what perfect addresses would take."""

    offset: int
    warps: int = 0
    """How many times a warp executed it."""
    threads: int = 0
    """Likewise for threads, without those that a predicate switched off."""
    sectors: int = 0
    ideal_sectors: int = 0
    wavefronts: int = 0
    ideal_wavefronts: int = 0
    stalls: dict[str, int] = {}
    """How often a warp was sampled here, by what it was waiting for, in Nsight Compute's words."""

    @property
    def samples(self) -> int:
        return sum(self.stalls.values())


class LineProfile(Record):
    """This is what all the instructions of one source line did. A ratio is 1 where nothing is wasted."""

    place: str
    time_percent: float
    """Of the samples of all warps. A wait for a load counts at the line that needs its value."""
    waits_for: str
    instructions_percent: float
    threads_per_instruction: float
    arrays: tuple[str, ...] = ()
    sector_ratio: float | None = None
    wavefront_ratio: float | None = None
