"""Calls to the kernels of device_kernels.cu."""

import ctypes
import math
import statistics
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from enum import IntEnum
from functools import cache

from ...records.device import DeviceInfo, Init
from ..dtypes import DType
from .driver import Arguments, Driver, Handle

HOLD_SECONDS = 2.0  # A holding kernel lets go by itself, so that a stalled host cannot hang the card.
FLUSH_TIMES_L2 = 2  # Replacement is not strictly by age, so one cache's worth would leave some lines behind.
_SHORTEST_SLEEP = 1e-4  # Seconds. A probe ends sooner than a sleeper would be woken.
_THREADS = 256
_BLOCKS_PER_SM = 8
_FINDING = struct.Struct("<4Qd")
_MAX_FINDINGS = 256
_ARITHMETIC_ROUNDS = 4096  # About half a millisecond: long beside a launch, too short to heat the card.
_SAMPLES = 1024  # As many doubles fit the buffer of findings.
_QUARTILES_PER_MEAN = 4  # Normal data has its mean size at 2.5 times its lower quartile.
_FILLS = ("normal", "range", "constant")


class NanMatch(IntEnum):
    """This says which NaN passes where the reference is NaN."""

    NONE = 0
    ANY = 1
    BUT_POISON = 2


@dataclass(frozen=True)
class Finding:
    """A finding counts the elements that one search objected to, and says where the first is."""

    count: int
    first: int
    unwritten: int
    first_unwritten: int
    worst: float


@dataclass(frozen=True)
class Magnitude:
    """A magnitude is the size of a buffer's values."""

    typical: float
    largest: float


@dataclass(frozen=True)
class Change:
    """A change says what `mctl_change` does to each element. The defaults do nothing."""

    scale: float = 1.0
    shift: float = 0.0
    absolute: bool = False
    zero_rows: int = 0
    outliers: int = 0
    large_ends: int = 0
    masked: int = 0


@dataclass(frozen=True)
class Noise:
    """An element may be off by `weight` times its own float at `address`, plus `floor`."""

    address: int = 0
    weight: float = 0.0
    floor: float = 0.0


@dataclass(frozen=True)
class Displacement:
    """A displacement gives other values to the elements of a buffer whose `result` is its `original`."""

    live: int
    original: int
    result: int
    count: int
    dtype: DType
    scale: float
    """The typical size of floats, or the largest of integers."""

    @property
    def values(self) -> tuple[float, ...]:
        dtype = self.dtype
        return self.live, self.original, self.result, self.count, dtype.code, dtype.size, dtype.tolerance, self.scale


NO_NOISE = Noise()
Search = Callable[[int], None]
"""Queues a kernel that writes a Finding at the given address."""


class DeviceKernels:
    """These are mctl's own kernels, which fill, compare and flush on the device."""

    def __init__(self, driver: Driver, device: DeviceInfo, cubin: bytes) -> None:
        self.driver = driver
        self._blocks = _BLOCKS_PER_SM * device.limits.sm_count
        module = driver.load(cubin)
        # Loading a kernel lazily behind a holding kernel would deadlock, so all are loaded now.
        names = (
            "fill",
            "change",
            "nans",
            "lattice",
            "smooth",
            "plant",
            "jitter",
            "spread",
            "digest",
            "displace",
            "keep_displaced",
            "changed_elements",
            "magnitude",
            "sum",
            "sample",
            "compare",
            "error",
            "same_bytes",
            "bands",
            "flush",
            "arithmetic",
            "empty",
            "delay",
            "hold",
        )
        self._functions = {name: driver.function(module, f"mctl_{name}") for name in names}
        self._results = driver.allocate(_MAX_FINDINGS * _FINDING.size)
        self._tally = driver.allocate(_FINDING.size)
        host, self._flags_address = driver.allocate_mapped(8)
        self._flags = (ctypes.c_int * 2).from_address(host)
        self._flush_bytes = FLUSH_TIMES_L2 * device.l2_bytes
        self._flush_buffer = driver.allocate(self._flush_bytes)
        driver.set_bytes(self._flush_buffer, 0, self._flush_bytes)
        self.flush()

    def _run(self, name: str, items: int, layout: str, *values: float) -> None:
        arguments = Arguments(_in_words(layout).pack(*values), range(0, 8 * len(layout), 8))
        blocks = min(self._blocks, -(-items // _THREADS))
        self.driver.launch(self._functions[name], (blocks, 1, 1), (min(items, _THREADS), 1, 1), 0, arguments)

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.driver.download(ctypes.addressof(buffer), address, size)
        return buffer.raw

    def write(self, address: int, data: bytes) -> None:
        buffer = ctypes.create_string_buffer(data, len(data))
        self.driver.upload(address, ctypes.addressof(buffer), len(data))

    def wait(self, limit_s: float, event: Handle = None) -> None:
        """For the event, or the whole stream. After a TimeoutError the process must end, to stop the kernel."""
        started = time.monotonic()
        while not self.driver.reached(event):
            if (waited := time.monotonic() - started) > limit_s:
                raise TimeoutError
            if waited > _SHORTEST_SLEEP:
                time.sleep(min(waited / 10, 0.002))  # The other cores are compiling, and this one should too.

    def fill(self, address: int, count: int, dtype: DType, init: Init, seed: int) -> None:
        kind = _FILLS.index(init.kind)
        self._run("fill", count, "QQiiiddQ", address, count, dtype.code, dtype.size, kind, init.low, init.high, seed)

    def change(self, address: int, count: int, dtype: DType, change: Change) -> None:
        self._run("change", count, "QQiiddiQQQQ", address, count, dtype.code, dtype.size, *astuple(change))

    def nans(self, address: int, count: int, dtype: DType, half: int) -> None:
        self._run("nans", count, "QQiii", address, count, dtype.code, dtype.size, half)

    def lattice(self, address: int, count: int, dtype: DType, low: float, high: float, seed: int) -> None:
        self._run("lattice", count, "QQiiddQ", address, count, dtype.code, dtype.size, low, high, seed)

    def smooth(self, address: int, count: int, dtype: DType, low: float, high: float, seed: int) -> None:
        self._run("smooth", count, "QQiiddQ", address, count, dtype.code, dtype.size, low, high, seed)

    def plant(self, address: int, count: int, dtype: DType, value: float, place: int, places: int) -> None:
        self._run("plant", count, "QQiidQQ", address, count, dtype.code, dtype.size, value, place, places)

    def jitter(self, address: int, count: int, dtype: DType, least: int, most: int, seed: int) -> None:
        self._run("jitter", count, "QQiiqqQ", address, count, dtype.code, dtype.size, least, most, seed)

    def spread(
        self, output: int, reference: int, count: int, dtype: DType, excuse_overflow: bool, keeps_nans: bool, noise: int
    ) -> None:
        values = output, reference, count, dtype.code, dtype.size, excuse_overflow, keeps_nans, noise
        self._run("spread", count, "QQQiiiiQ", *values)

    def digest(self, areas: Sequence[tuple[int, int]]) -> int:
        """Of the bytes at these addresses, with these sizes."""
        self.driver.set_bytes(self._results, 0, 8)
        for address, size in areas:
            self._run("digest", size, "QQQ", address, size, self._results)
        return struct.unpack("<Q", self.read(self._results, 8))[0]

    def displace(self, planned: Displacement) -> None:
        self._run("displace", planned.count, "QQQQiidd", *planned.values)

    def keep_displaced(self, planned: Displacement) -> Search:
        """After a launch: what it overwrote stays displaced in the original, and is counted."""
        return lambda result: self._run("keep_displaced", planned.count, "QQQQiiddQ", *planned.values, result)

    def changed_elements(self, changed: int, after: int, before: int, count: int, dtype: DType) -> None:
        """`after`, with zeros where it is as `before`."""
        self._run("changed_elements", count, "QQQQi", changed, after, before, count, dtype.size)

    def total(self, address: int, count: int, dtype: DType) -> float:
        self.add_up(address, count, dtype, self._results)
        return struct.unpack("<d", self.read(self._results, 8))[0]

    def magnitude(self, address: int, count: int, dtype: DType) -> Magnitude:
        """Of the elements that are finite and not zero. A few huge ones, such as a mask, do not set `typical`."""
        self.driver.set_bytes(self._results, 0, _FINDING.size)
        self._run("magnitude", count, "QQiiQ", address, count, dtype.code, dtype.size, self._results)
        total, largest, nonzero = struct.unpack("<ddQ", self.read(self._results, 24))
        taken = min(count, _SAMPLES)
        self._run("sample", taken, "QQiiQQ", address, count, dtype.code, dtype.size, self._results, taken)
        sizes = sorted(
            size for size in struct.unpack(f"<{taken}d", self.read(self._results, 8 * taken)) if 0 < size < largest
        )
        mean = total / nonzero if nonzero else 0.0
        if len(sizes) < 8:  # Too few to say more than the mean does.
            return Magnitude(mean, largest)
        return Magnitude(min(mean, statistics.fmean(sizes), _QUARTILES_PER_MEAN * sizes[len(sizes) // 4]), largest)

    def add_up(self, address: int, count: int, dtype: DType, total: int) -> None:
        """Queues the sum of the elements, as a double at `total`."""
        self.driver.set_bytes(total, 0, 8)
        self._run("sum", count, "QQiiQ", address, count, dtype.code, dtype.size, total)

    def mismatches(
        self,
        output: int,
        reference: int,
        count: int,
        dtype: DType,
        rtol: float,
        atol: float,
        poison: int | None,
        noise: Noise = NO_NOISE,
        nan_matches: NanMatch = NanMatch.NONE,
    ) -> Search:
        pattern = int.from_bytes(bytes([poison or 0]) * dtype.size, "little")
        values = (output, reference, count, dtype.code, dtype.size, rtol, atol, pattern, poison is not None)
        return lambda result: self._run(
            "compare", count, "QQQiiddQiQddiQ", *values, noise.address, noise.weight, noise.floor, nan_matches, result
        )

    def error(self, output: int, reference: int, count: int, dtype: DType, typical: float) -> float:
        """Root-mean-square, relative to each element or, for one near zero, to the typical one."""
        self.driver.set_bytes(self._results, 0, 8)
        self._run("error", count, "QQQiidQ", output, reference, count, dtype.code, dtype.size, typical, self._results)
        return math.sqrt(struct.unpack("<d", self.read(self._results, 8))[0] / count)

    def changed_bytes(self, live: int, original: int, size: int) -> Search:
        return lambda result: self._run("same_bytes", -(-size // 16), "QQQQ", live, original, size, result)

    def broken_bands(self, allocation: int, band: int, size: int, word: int) -> Search:
        return lambda result: self._run("bands", band // 8 + 1, "QQQIQ", allocation, band, size, word, result)

    def find(self, searches: Sequence[Search]) -> list[Finding]:
        """Runs them all, and reads the results back in one copy."""
        findings: list[Finding] = []
        for start in range(0, len(searches), _MAX_FINDINGS):
            batch = searches[start : start + _MAX_FINDINGS]
            self.driver.set_bytes(self._results, 0, len(batch) * _FINDING.size)
            for index, search in enumerate(batch):
                search(self._results + index * _FINDING.size)
            rows = _FINDING.iter_unpack(self.read(self._results, len(batch) * _FINDING.size))
            findings += (Finding(n, _index(at), left, _index(left_at), worst) for n, at, left, left_at, worst in rows)
        return findings

    def tally(self, search: Search | None = None) -> None:
        """Add a search's findings to a running count, without waiting for it. With none, start a new count."""
        if search:
            search(self._tally)
        else:
            self.driver.set_bytes(self._tally, 0, _FINDING.size)

    def tallied(self) -> int:
        return _FINDING.unpack(self.read(self._tally, _FINDING.size))[0]

    def flush(self) -> None:
        self._run("flush", self._flush_bytes // 16, "QQ", self._flush_buffer, self._flush_bytes // 16)

    def arithmetic(self) -> int:
        """Queues nothing but fp32 arithmetic on every SM, and returns its number of operations."""
        threads = self._blocks * _THREADS
        self._run("arithmetic", threads, "Qif", self._results, _ARITHMETIC_ROUNDS, 0.5)
        return threads * _ARITHMETIC_ROUNDS * 16 * 2

    def tensor_rate(self, module: Handle, arch: str) -> int:
        """As `arithmetic`, for the tensor cores. Their kernel is in a module of its own."""
        from . import tensor_rate  # It reads sources, which a worker seldom needs to.

        threads = self._blocks * _THREADS
        self._functions["tensor_rate"] = self.driver.function(module, tensor_rate.ENTRY)
        self._run("tensor_rate", threads, "QiI", self._results, tensor_rate.ROUNDS, tensor_rate.HALVES)
        return threads // 32 * tensor_rate.ROUNDS * tensor_rate.tensor_instruction(arch).warp_flops

    def empty_kernel(self) -> None:
        self._run("empty", 1, "")

    def delay(self, cycles: int) -> None:
        self._run("delay", 1, "q", cycles)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """What is queued inside the block starts only when the block ends. Call with the stream idle."""
        self._flags[:] = [0, 0]
        self._run("hold", 1, "QQ", self._flags_address, int(HOLD_SECONDS * 1e9))
        try:
            yield
        finally:
            self._flags[0] = 1

    @property
    def hold_expired(self) -> bool:
        return bool(self._flags[1])


@cache
def _in_words(layout: str) -> struct.Struct:
    """Each value gets eight bytes. A finalist's probes make thousands of launches, so all are packed in one call."""
    return struct.Struct("<" + "".join(code + "x" * (8 - struct.calcsize(f"<{code}")) for code in layout))


def _index(inverted: int) -> int:
    return inverted ^ (2**64 - 1)
