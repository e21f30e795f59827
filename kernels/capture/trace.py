"""Reading the files that the injected library writes, in memory that does not grow with each launch."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import numpy as np

from ...records.program import MOST_SIZES

HEAD = struct.Struct("=II")
SPAN = np.dtype([("start", "i8"), ("end", "i8"), ("size", "u8"), ("name", "u4"), ("in_graph", "u4")])
_PERIOD = np.dtype([("start", "i8"), ("end", "i8")])
COPY = 0  # In place of a name's number.
WINDOW_SPANS = 2**18


class Tag(IntEnum):
    """A tag says what a block of a trace holds."""

    NAME = 1
    SPANS = 2
    LOST = 3
    REFUSED = 4
    BEGAN = 5
    ENDED = 6
    LAUNCH = 7


@dataclass
class Totals:
    """These are the sums over one kernel's launches."""

    launches: int = 0
    graph_launches: int = 0
    time_ns: int = 0
    sizes: set[int] = field(default_factory=set)
    graph_launches_by_size: Counter[int] = field(default_factory=Counter)
    graph_ns_by_size: Counter[int] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Block:
    first_ns: int
    last_ns: int
    path: Path
    offset: int
    count: int
    autotuning: np.ndarray


class Trace:
    """A trace is the GPU's work in all the processes of one run, less an autotuner's. Kernels go by their symbols."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.kernels: dict[str, Totals] = defaultdict(Totals)
        self.processes = self.copies = self.lost = 0
        self.unflushed = 0
        """The processes that gave the GPU work, and ended without writing their last records."""
        self.refusals = Counter[str]()
        """How many processes could not be watched, by the reason."""
        self.descriptions: dict[Path, list[bytes]] = defaultdict(list)
        """Of the launches of a survey or a capture, by their processes' files."""
        self._blocks: list[_Block] = []
        self._autotuning = np.empty(0, _PERIOD)
        for path in paths:
            self._read(path)
        self._blocks.sort(key=lambda block: block.first_ns)

    def _read(self, path: Path) -> None:
        names, tags = [""], set[int]()
        autotuning = _autotuning_of(path)
        self._autotuning = np.concatenate([self._autotuning, autotuning])
        for tag, offset, data in _blocks_of(path):
            tags.add(tag)
            if tag == Tag.NAME:
                names.append(data.decode(errors="replace"))
            elif tag == Tag.SPANS and len(spans := _outside(np.frombuffer(data, SPAN), autotuning)):
                first_ns, last_ns = int(spans["start"].min()), int(spans["end"].max())
                self._blocks.append(_Block(first_ns, last_ns, path, offset, len(data) // SPAN.itemsize, autotuning))
                self._add(spans, names)
            elif tag == Tag.LAUNCH:
                self.descriptions[path].append(data)
            elif tag == Tag.LOST:
                self.lost += struct.unpack("=Q", data)[0]
            elif tag == Tag.REFUSED:
                self.refusals[data.decode(errors="replace")] += 1
        self.processes += 1
        if Tag.BEGAN in tags and Tag.ENDED not in tags:
            self.unflushed += 1

    def _add(self, spans: np.ndarray, names: list[str]) -> None:
        for number in np.unique(spans["name"]):
            own = spans[spans["name"] == number]
            if number == COPY:
                self.copies += len(own)
                continue
            totals = self.kernels[names[number]]
            totals.launches += len(own)
            totals.graph_launches += int(own["in_graph"].sum())
            totals.time_ns += int((own["end"] - own["start"]).sum())
            if len(totals.sizes) < MOST_SIZES:
                totals.sizes.update(own["size"].tolist())
            if totals.graph_launches and len(totals.graph_ns_by_size) < MOST_SIZES:
                _add_graph_launches(totals, own[own["in_graph"] != 0])

    @property
    def active_ns(self) -> int:
        """From the start of the first work to the end of the last."""
        return max(block.last_ns for block in self._blocks) - self._blocks[0].first_ns if self._blocks else 0

    @property
    def autotuning_ns(self) -> int:
        """The time in which Triton's autotuner was compiling or timing configurations, in some process."""
        return _covered(self._autotuning)

    def busy_ns(self) -> tuple[int, int]:
        """The time in which some kernel ran, and the time in which there were only copies."""
        kernels = anything = 0
        for start, end in self._windows():
            blocks = (block for block in self._blocks if block.first_ns < end and block.last_ns > start)
            spans = np.concatenate([np.empty(0, SPAN), *(_within(block, start, end) for block in blocks)])
            kernels += _covered(spans[spans["name"] != COPY])
            anything += _covered(spans)
        return kernels, anything - kernels

    def _windows(self) -> Iterator[tuple[int, int]]:
        """Stretches of time that are small enough to sort. A block is short, so it reaches into few of them."""
        if not self._blocks:
            return
        start, count = self._blocks[0].first_ns, 0
        for block in self._blocks:
            if count >= WINDOW_SPANS:
                yield start, block.first_ns
                start, count = block.first_ns, 0
            count += block.count
        yield start, self._blocks[0].first_ns + self.active_ns


def _add_graph_launches(totals: Totals, spans: np.ndarray) -> None:
    sizes, which, counts = np.unique(spans["size"], return_inverse=True, return_counts=True)
    times_ns = np.bincount(which, spans["end"] - spans["start"]).astype(int)
    totals.graph_launches_by_size.update(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
    totals.graph_ns_by_size.update(dict(zip(sizes.tolist(), times_ns.tolist(), strict=True)))


def _blocks_of(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Each one's tag, offset and contents. A kill or a full disk may have cut the last one short."""
    with path.open("rb") as file:
        while len(head := file.read(HEAD.size)) == HEAD.size:
            tag, length = HEAD.unpack(head)
            offset, data = file.tell(), file.read(length)
            if len(data) == length:
                yield tag, offset, data


def _autotuning_of(trace: Path) -> np.ndarray:
    """The periods that the Triton hook noted in the same process."""
    path = trace.with_name(f"autotuning-{trace.name.split('-')[1]}")
    return np.fromfile(path, _PERIOD) if path.is_file() else np.empty(0, _PERIOD)


def _outside(spans: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Those that began when as many periods had ended as had started."""
    started, ended = (np.searchsorted(np.sort(periods[edge]), spans["start"]) for edge in ("start", "end"))
    return spans[started == ended]


def _within(block: _Block, start: int, end: int) -> np.ndarray:
    spans = _outside(np.fromfile(block.path, SPAN, block.count, offset=block.offset), block.autotuning)
    spans["start"], spans["end"] = np.maximum(spans["start"], start), np.minimum(spans["end"], end)
    return spans[spans["start"] < spans["end"]]


def _covered(spans: np.ndarray) -> int:
    """The length of their union. Sorted apart, an end before the next start is exactly a gap."""
    starts, ends = np.sort(spans["start"]), np.sort(spans["end"])
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    return int((ends - starts).sum())
