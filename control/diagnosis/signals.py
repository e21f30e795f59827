"""Raw figures as the few ratios that explain a kernel's time. Each is from 0 to 1, or None where it is not known."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...records.diagnosis import Counters, Figures, Observation, Roofline
from .hotspots import SECTOR_BYTES, WARP, Hotspots

SCHEDULER, L1_PATH, L2_CACHE = "the instruction scheduler", "the path through L1 and shared memory", "the L2 cache"
FP64 = "the fp64 pipeline"
READ_ONCE = 1.25  # Halos, and sectors at the ends of rows, add about this much to a single pass.
MANY_READS = 4.0  # A few passes over a row want it kept. More come from a product or a stencil, which wants tiles.
RAMP_MS = 0.002  # What an empty kernel takes under the profiler: starting and draining, in which no unit works.
SATURATED_OF_COPY = 0.90
SATURATED_OF_PEAK = 0.85  # Refresh and turning the bus round take the rest: perfect streaming shows 88 to 93%.
# A copy is read and then written, and its writes can all still be in L2 when the counters stop.
MOST_UNSEEN_TRAFFIC = 2.0
_MATRIX_FLOPS_PER_BYTE = 32  # Above where the fp32 pipeline, and not DRAM, becomes the limit.
_IDLE_TENSOR_PERCENT = 2  # A kernel with no matrix instruction shows up to about 1.


def figures(**values: float | None) -> Figures:
    """Rounded for a reader, and without what was not measured."""
    known = {name: value for name, value in values.items() if value is not None and math.isfinite(value)}
    return {name: round(v) if abs(v) >= 1000 or v == round(v) else float(f"{v:.3g}") for name, v in known.items()}


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def largest(*values: float | None) -> float | None:
    return max((value for value in values if value is not None), default=None)


def total(*values: float | None) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


class Unit(NamedTuple):
    """A unit is one part of the GPU, with how busy it is."""

    name: str
    load: float
    """Of what it can attain, while the launch is past its ramp."""
    reported: float
    """As the report has it, which is the figure that a reader is given."""


@dataclass(frozen=True)
class Signals:
    """The signals are the ratios that one observation of a kernel gives."""

    seen: Observation
    counters: Counters
    """Empty if the profiler did not run."""

    @classmethod
    def of(cls, seen: Observation) -> "Signals":
        return cls(seen, seen.counters or Counters(kernel=seen.kernel))

    @cached_property
    def hotspots(self) -> Hotspots:
        return Hotspots.of(self.seen.listing, self.counters.instructions)

    @property
    def time_ms(self) -> float | None:
        return self.seen.time_ms or self.counters.duration_ms or None

    @property
    def blocks(self) -> float | None:
        return math.prod(self.seen.launch.grid) if self.seen.launch else self.counters.grid_blocks

    @property
    def block_threads(self) -> float | None:
        return math.prod(self.seen.launch.block) if self.seen.launch else self.counters.block_threads

    @property
    def sm_count(self) -> float | None:
        return self.seen.limits.sm_count if self.seen.limits else self.counters.sm_count

    @property
    def steady(self) -> float:
        """The part of the profiled launch that is not its ramp. Rates over a short launch are divided by it."""
        duration = self.counters.duration_ms
        return max(0.5, 1 - RAMP_MS / duration) if duration else 1.0

    @property
    def dram_bytes(self) -> float | None:
        counters = self.counters
        return counters.dram_gb_s and counters.duration_ms and counters.dram_gb_s * counters.duration_ms * 1e6

    @property
    def _unique_bytes(self) -> tuple[float, float] | None:
        """Those that it reads and those that it writes, each counted once. A kernel may touch only part of a buffer."""
        seen, loads, stores = self.seen, self.counters.load_sectors, self.counters.store_sectors
        if loads is None or stores is None or not seen.output_bytes:
            return None
        read = min(sum(seen.input_bytes.values()), SECTOR_BYTES * loads, first(self.dram_bytes, math.inf) or 0)
        return read, min(sum(seen.output_bytes.values()), SECTOR_BYTES * stores)

    @property
    def needed_bytes(self) -> float | None:
        """As the target states them, or else by its buffers and the counters."""
        return self.seen.bytes or (self._unique_bytes and sum(self._unique_bytes)) or None

    @property
    def rereads(self) -> float | None:
        """How many times it loads each byte that it reads. None where the copy engine may do the loading."""
        counters = self.counters
        if not counters.load_sectors:
            return None
        # Sectors that are wasted are no second reading of the data.
        needed = ratio(counters.ideal_global_sectors, counters.global_sectors)
        loaded = sum(self.hotspots.loaded_bytes().values()) or SECTOR_BYTES * counters.load_sectors * (needed or 1)
        times = ratio(loaded, self._unique_bytes[0] if self._unique_bytes else self.dram_bytes)
        return times if times and 2 * loaded >= min(self.dram_bytes or 0, self.needed_bytes or math.inf) / 2 else None

    @property
    def has_atomics(self) -> bool | None:
        return any(row.instruction.operation == "atomic" for row in self.hotspots.rows) if self.hotspots.rows else None

    @property
    def has_narrow_accesses(self) -> bool | None:
        """Whether most of its loads and stores, in global and shared memory, take under 16 bytes a thread."""
        moves = (row for row in self.hotspots.rows if row.instruction.space in ("global", "shared"))
        counts = [(row.did.warps, row.instruction.opcode) for row in moves if row.instruction.operation != "atomic"]
        wide = sum(count for count, opcode in counts if ".128" in opcode or ".256" in opcode or "SM" in opcode)
        return 2 * wide < sum(count for count, _ in counts) if self.hotspots.rows else None

    @property
    def floor_ms(self) -> float | None:
        seen, ceilings = self.seen, self.seen.ceilings
        moving = None if seen.is_warm else ratio(self.needed_bytes, ceilings.copy_gb_s)
        rate = ceilings.tensor_gflop_s if seen.narrow_inputs or self.uses_tensor_cores else ceilings.fp32_gflop_s
        longest = largest(moving, ratio(seen.flops, rate))
        # A kernel that beats the floor has shown that the target's `bytes` or `flops` say too much.
        is_credible = longest and longest / 1e6 <= 1.1 * (self.time_ms or math.inf)
        return longest / 1e6 + RAMP_MS if longest and is_credible else None

    @cached_property
    def roofline(self) -> Roofline:
        seen, counters = self.seen, self.counters
        ceilings, per_second = seen.ceilings, ratio(1e-6, self.time_ms)
        stated = self.needed_bytes * per_second if self.needed_bytes and per_second else None
        gb_s = first(counters.dram_gb_s, stated)
        is_counted = self._unique_bytes and (self.needed_bytes or 0) <= READ_ONCE * sum(self._unique_bytes)
        if stated and gb_s and gb_s < stated and (is_counted or stated <= MOST_UNSEEN_TRAFFIC * gb_s):
            gb_s = stated
        if ceilings.copy_gb_s and gb_s is not None:
            share = gb_s / ceilings.copy_gb_s
        else:
            ceilings = ceilings.replace(copy_gb_s=None)
            share = first(ratio(counters.dram_percent, 100), ratio(gb_s, ceilings.peak_gb_s))
        gflop_s = seen.flops * per_second if seen.flops and per_second else None
        return Roofline(
            ceilings=ceilings,
            gb_s=gb_s,
            gflop_s=gflop_s,
            flops_per_byte=ratio(gflop_s, gb_s),
            bandwidth_percent=percent(share),
            compute_percent=percent(ratio(gflop_s, ceilings.fp32_gflop_s)),
            floor_ms=self.floor_ms,
        )

    @property
    def bandwidth(self) -> float | None:
        """Of what can be attained. `SATURATED_OF_COPY` marks a plateau with a measured ceiling or without."""
        roofline = self.roofline
        share = ratio(roofline.bandwidth_percent, 100)
        return share if roofline.ceilings.copy_gb_s else ratio(share, SATURATED_OF_PEAK / SATURATED_OF_COPY)

    @property
    def bandwidth_at_its_size(self) -> float | None:
        """Of what a copy of as many bytes attains, which has its ramp too. Only our own timer shows that."""
        if not (self.seen.time_ms and self.roofline.ceilings.copy_gb_s):
            return self.bandwidth
        return ratio(self.bandwidth, max(0.5, 1 - RAMP_MS / self.seen.time_ms))

    @property
    def needed_bandwidth(self) -> float | None:
        """The part of `bandwidth` that perfect accesses would use too. No repair can win that time back."""
        counters, bandwidth = self.counters, self.bandwidth
        ideal = counters.ideal_global_sectors
        if bandwidth is None or ideal is None or not (counters.dram_gb_s and counters.duration_ms):
            return bandwidth
        return bandwidth * min(1.0, ideal * SECTOR_BYTES / (counters.dram_gb_s * counters.duration_ms * 1e6))

    @property
    def pipelines(self) -> dict[str, float]:
        counters = self.counters
        named = {
            "the fp32 pipeline": counters.fma_percent,
            "the integer and logic pipeline": counters.alu_percent,
            FP64: counters.fp64_percent,
            "the tensor pipeline": counters.tensor_percent,
            "the special-function pipeline": counters.special_percent,
            SCHEDULER: counters.issue_percent,
        }
        if counters.fma_percent is None:
            named["one of the SM's pipelines"] = counters.pipeline_percent
        return {name: value / 100 for name, value in named.items() if value is not None}

    @property
    def arithmetic(self) -> float | None:
        """The busiest pipeline. Unlike the scheduler, none is kept busy by loads, stores and branches."""
        return largest(*(share for name, share in self.pipelines.items() if name != SCHEDULER))

    @property
    def uses_tensor_cores(self) -> bool:
        """False also where that was not measured."""
        return (self.counters.tensor_percent or 0) >= _IDLE_TENSOR_PERCENT

    @property
    def suits_idle_tensor_cores(self) -> bool:
        """Much arithmetic for each byte of narrow floats is nearly always a matrix product."""
        seen, tensor = self.seen, self.counters.tensor_percent
        intense = (ratio(seen.flops, seen.bytes) or 0) >= _MATRIX_FLOPS_PER_BYTE
        return seen.narrow_inputs and intense and tensor is not None and not self.uses_tensor_cores

    @property
    def memory_path(self) -> float | None:
        """The busiest of L1, L2 and DRAM."""
        return largest(ratio(self.counters.memory_percent, 100), self.bandwidth)

    @property
    def busiest(self) -> Unit | None:
        """None unless both the SMs and the memory were seen."""
        counters = self.counters
        if counters.memory_percent is None and counters.dram_percent is None:
            return None
        if counters.sm_percent is None and not self.pipelines:
            return None
        whole = {
            "DRAM": self.bandwidth,
            L2_CACHE: ratio(counters.l2_percent, 100),
            L1_PATH: ratio(counters.memory_percent, 100),
            "the SM": ratio(counters.sm_percent, 100),
        }
        of_ceiling = self.roofline.bandwidth_percent
        reported = self.pipelines | whole | {"DRAM": ratio(first(counters.dram_percent, of_ceiling), 100)}
        loads = self.pipelines | {name: share / self.steady for name, share in whole.items() if share is not None}
        name = max(loads, key=loads.__getitem__)
        return Unit(name, min(1.0, loads[name]), reported[name] or 0.0)

    @property
    def balance(self) -> float | None:
        """The mean SM's working time over the longest."""
        counters = self.counters
        longest = first(counters.most_active_cycles, counters.elapsed_cycles and counters.elapsed_cycles * self.steady)
        share = ratio(counters.mean_active_cycles, longest)
        return None if share is None else min(1.0, share)

    @property
    def lanes(self) -> float | None:
        """Those that an instruction runs on, of those that the block's warps have."""
        return self.of_a_warp(self.counters.threads_per_instruction)

    def of_a_warp(self, threads: float | None) -> float | None:
        block = self.block_threads or WARP
        return None if not threads else min(1.0, threads * math.ceil(block / WARP) / block)

    @property
    def waiting_on_memory(self) -> float | None:
        counters = self.counters
        return ratio(total(counters.memory_wait_cycles, counters.memory_queue_cycles), counters.cycles_per_instruction)
