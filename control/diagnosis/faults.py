"""Faults that a change to the kernel can repair.

Each has a signal that shows it is there, and an estimate of the time that it costs: how much of some work is wasted,
times how much of the time that work takes. Waste in a unit that is mostly idle costs little.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...kernels.limits import REGISTERS_PER_SM_QUARTER, capability
from ...records.diagnosis import Bottleneck, Figures, Finding, Remedy
from .hotspots import SECTOR_BYTES, WARP
from .signals import Signals, figures, first, largest, percent, ratio, total

# Each of these lies between what ordinary kernels show and the mildest whole form of the fault, which is a half:
# two paths in a warp, a stride of two, two lanes to a bank, a second wave of one block.
MOST_LANES = 0.65
MOST_BALANCE = 0.70
LEAST_WASTE = 0.30  # A load with a stride of two, beside a perfect store, wastes a third.
MOST_UNPREDICATED_LANES = 0.6  # Short guarded statements switch lanes off too: a sound tree reduction shows 0.68.
LOW_OCCUPANCY = 0.34  # With more than a third of the warps, most latency can be hidden.
LEAST_LOCAL_TRAFFIC = 0.1  # A few spills outside the hot loop come to less.
HEAVY_SPILL_BYTES = 128  # Without counters: sixteen values stored and loaded again are seldom all outside the hot loop.
_RESERVED_SHARED_BYTES = 1024  # The driver's, in each block, from sm_80 on.
# The warps and the blocks that one SM holds.
_SLOTS = {75: (32, 16), 86: (48, 16), 87: (48, 16), 88: (48, 16), 89: (48, 24)}
_SLOTS |= dict.fromkeys((110, 120, 121), (48, 24))
_DATA_CENTRE_SLOTS = (64, 32)
_REMEDIES: Mapping[Bottleneck, tuple[Remedy, ...]] = {
    "load imbalance": ("balancing",),
    "warp divergence": ("regrouping",),
    "uncoalesced access": ("coalescing",),
    "bank conflicts": ("padding",),
    "register spills": ("constant indices",),
}


def _finding(signals: Signals, name: Bottleneck, cost: float, evidence: Figures, cause: str, advice: str) -> Finding:
    cost = max(0.0, min(cost, 1 - (signals.needed_bandwidth or 0)))
    found = Finding(bottleneck=name, evidence=evidence, root_cause=cause, advice=advice, time_percent=round(100 * cost))
    return found.replace(remedies=_REMEDIES.get(name, ()))


def _spare(signals: Signals) -> float:
    """The time that the instructions themselves do not need. Better addresses can win no more."""
    return 1 - max(signals.pipelines.values(), default=0)


def _load_imbalance(signals: Signals) -> Finding | None:
    counters, blocks, sms = signals.counters, signals.blocks, signals.sm_count
    reached = ratio(blocks, sms)
    balance = first(signals.balance, reached)
    if balance is None or balance > MOST_BALANCE:
        return None
    if has_few_blocks := reached is not None and reached <= MOST_BALANCE:
        cause = f"The grid reaches {blocks:.0f} of the {sms:.0f} SMs, and the others have nothing to do."
        advice = "Rebalance the tiles: make them smaller, or split the longest loop, until every SM has several blocks."
    else:
        cause = f"The mean SM works for {balance:.0%} of the launch, and then waits for the slowest."
        advice = "Rebalance the tiles: split the long ones, start them first, or hand out work from a queue."
    evidence = figures(
        sm_balance_percent=percent(signals.balance),
        mean_active_cycles=counters.mean_active_cycles,
        most_active_cycles=counters.most_active_cycles,
        blocks=blocks,
        sm_count=sms,
    )
    found = _finding(signals, "load imbalance", 1 - balance, evidence, cause, advice)
    return found.replace(remedies=("more blocks",)) if has_few_blocks else found


def _warp_divergence(signals: Signals) -> Finding | None:
    counters, lanes = signals.counters, signals.lanes
    if lanes is None or lanes > MOST_LANES:
        lanes = signals.of_a_warp(counters.unpredicated_threads_per_instruction)
        if lanes is None or lanes > MOST_UNPREDICATED_LANES:
            return None
    evidence = figures(
        threads_per_instruction=counters.threads_per_instruction,
        unpredicated_threads_per_instruction=counters.unpredicated_threads_per_instruction,
        uniform_branches_percent=counters.uniform_branches_percent,
        issue_percent=counters.issue_percent,
    )
    cause = f"An instruction runs on {lanes:.0%} of its warp's threads: the others wait for their turn."
    advice = "Restructure the conditions so that a warp agrees on them, pad to whole warps, or sort by the predicate."
    executing = max(1 - (signals.waiting_on_memory or 0), 1 - _spare(signals))
    return _finding(signals, "warp divergence", (1 - lanes) * executing, evidence, cause, advice)


def _sector_use(signals: Signals) -> float | None:
    """Of the sectors that global accesses touch, the share that perfect accesses would."""
    counters = signals.counters
    if counters.global_sectors is not None and counters.ideal_global_sectors is not None:
        return first(ratio(counters.ideal_global_sectors, counters.global_sectors), 1.0)
    # Bytes used per sector stand in, though they also count a broadcast, which is harmless, as waste.
    pairs = [
        (counters.load_bytes_per_sector, counters.load_sectors),
        (counters.store_bytes_per_sector, counters.store_sectors),
    ]
    known = [(used / SECTOR_BYTES, first(sectors, 1.0) or 0) for used, sectors in pairs if used]
    return ratio(sum(use * sectors for use, sectors in known), sum(sectors for _, sectors in known))


def _local_share(signals: Signals) -> float | None:
    counters = signals.counters
    local = total(counters.local_load_sectors, counters.local_store_sectors)
    return None if local is None else ratio(local, total(local, counters.load_sectors, counters.store_sectors)) or 0.0


def _uncoalesced_access(signals: Signals) -> Finding | None:
    counters, use = signals.counters, _sector_use(signals)
    if use is None or 1 - use < LEAST_WASTE:
        return None
    evidence = figures(
        sectors_needed_percent=percent(use),
        load_bytes_per_sector=counters.load_bytes_per_sector or None,
        store_bytes_per_sector=counters.store_bytes_per_sector or None,
        memory_path_percent=percent(signals.memory_path),
        dram_percent=counters.dram_percent,
    )
    cause = f"Global accesses touch {1 / max(use, 1 / WARP):.1f} times the 32-byte sectors that their data would fill."
    advice = (
        "Have neighbouring threads touch neighbouring addresses: swap the indices, keep each field in an array of its "
        "own, or reorder through shared memory."
    )
    wasting = [row.instruction for row in signals.hotspots.rows if row.did.sectors > 2 * row.did.ideal_sectors]
    if wasting and all(each.is_indirect for each in wasting):
        advice = (
            "Have neighbouring threads touch neighbouring addresses: give each gathered row to a whole warp, or sort "
            "the work by its index first."
        )
    # Sectors are handled one after another, so they take time even while no unit is at its peak.
    pressure = first(ratio(signals.memory_path, signals.balance or 1), 1.0) or 0
    cost = min((1 - use) * min(1.0, pressure) * (1 - (_local_share(signals) or 0)), _spare(signals))
    return _finding(signals, "uncoalesced access", cost, evidence, cause, advice)


def _conflict_share(signals: Signals) -> float | None:
    """Of the passes through shared memory, those that conflicts add."""
    counters = signals.counters
    if counters.shared_wavefronts is not None and counters.ideal_shared_wavefronts is not None:
        return ratio(counters.shared_wavefronts - counters.ideal_shared_wavefronts, counters.shared_wavefronts) or 0.0
    # The hardware's count stands in, though it includes waits for other traffic through L1.
    return ratio(counters.hardware_bank_conflicts, counters.hardware_shared_wavefronts)


def _bank_conflicts(signals: Signals) -> Finding | None:
    counters, waste = signals.counters, _conflict_share(signals)
    if waste is None or waste < LEAST_WASTE:
        return None
    ways = 1 / max(1 - waste, 1 / WARP)
    busy = first(counters.shared_percent, counters.memory_percent)
    evidence = figures(conflict_ways=ways, conflict_wavefronts_percent=percent(waste), shared_pipe_percent=busy)
    cause = f"Shared memory takes {ways:.1f} times the passes that it needs, because lanes meet in one bank."
    advice = (
        "Pad each row of the shared array by one word, or swizzle its index, so that lanes fall in different banks."
    )
    pressure = first(ratio(busy, 100 * (signals.balance or 1)), 1.0) or 0
    return _finding(signals, "bank conflicts", min(waste * pressure, waste, _spare(signals)), evidence, cause, advice)


def _register_spills(signals: Signals) -> Finding | None:
    resources, share = signals.seen.resources, _local_share(signals)
    spill_bytes = resources.spill_bytes if resources else None
    if share is not None:
        if share < LEAST_LOCAL_TRAFFIC:
            return None
        stalled = (signals.waiting_on_memory or 0) * _spare(signals)
        cost = share * (largest(signals.memory_path, stalled) or 0)
        cause = f"Local memory makes up {share:.0%} of the sectors that it reads and writes."
    elif spill_bytes and spill_bytes >= HEAVY_SPILL_BYTES:
        cost = 1 - (ratio(signals.roofline.compute_percent, 100) or 0)
        cause = f"The compiler spills {spill_bytes} bytes of stores and loads to local memory."
    else:
        return None
    advice = "Keep fewer values live (a smaller tile a thread, less unrolling), or loosen the limit on registers."
    if spill_bytes == 0:
        cause += " Nothing spills: an array is indexed at run time, so it cannot live in registers."
        advice = "Index the array with constants, by unrolling its loops, or move it to shared memory."
    evidence = figures(
        local_traffic_percent=percent(share),
        spill_bytes=spill_bytes,
        stack_bytes=resources.stack_bytes if resources else None,
        registers=resources.registers if resources else signals.counters.registers,
        memory_path_percent=percent(signals.memory_path),
    )
    return _finding(signals, "register spills", cost, evidence, cause, advice)


class Residency(NamedTuple):
    """Residency is how many blocks an SM can hold, by what limits them."""

    by_shared: float
    by_others: float
    """The least that registers, warp slots and block slots allow."""
    occupancy: float
    """The most that the launch can reach, of the SM's warp slots."""
    shared_bytes: float | None


def residency(signals: Signals) -> Residency | None:
    """From the profiler, or else from the compiler's figures."""
    counters = signals.counters
    others = [counters.blocks_by_registers, counters.blocks_by_warps, counters.blocks_by_slots]
    if not (counters.blocks_by_shared and all(others) and counters.theoretical_occupancy_percent):
        return _estimated(signals)
    shared = total(counters.static_shared_bytes, counters.dynamic_shared_bytes)
    return Residency(
        counters.blocks_by_shared, min(filter(None, others)), counters.theoretical_occupancy_percent / 100, shared
    )


def _estimated(signals: Signals) -> Residency | None:
    resources, launch, limits = signals.seen.resources, signals.seen.launch, signals.seen.limits
    if not (resources and launch and limits):
        return None
    generation = capability(limits.arch)
    warp_slots, block_slots = _SLOTS.get(generation, _DATA_CENTRE_SLOTS)
    warps = math.ceil(math.prod(launch.block) / WARP)
    registers_per_warp = math.ceil(max(1, resources.registers) / 8) * 8 * WARP
    by_registers = 4 * (REGISTERS_PER_SM_QUARTER // registers_per_warp) // warps
    others = max(1, min(block_slots, warp_slots // warps, by_registers))
    shared = resources.shared_bytes + launch.shared_bytes
    reserved = _RESERVED_SHARED_BYTES if generation >= 80 else 0
    by_shared = max(1, (limits.shared_bytes + reserved) // max(1, shared + reserved))
    return Residency(by_shared, others, min(by_shared, others) * warps / warp_slots, shared)


def _shared_memory_pressure(signals: Signals) -> Finding | None:
    held = residency(signals)
    if held is None or held.occupancy > LOW_OCCUPANCY:
        return None
    # More room helps only if there are blocks waiting to use it.
    wanted = min(held.by_others, first(ratio(signals.blocks, signals.sm_count), held.by_others) or 0)
    if held.by_shared >= wanted:
        return None
    roofline = signals.roofline
    busy = signals.busiest.load if signals.busiest else largest(signals.bandwidth, ratio(roofline.compute_percent, 100))
    evidence = figures(
        theoretical_occupancy_percent=percent(held.occupancy),
        occupancy_percent=signals.counters.occupancy_percent,
        blocks_by_shared_memory=held.by_shared,
        blocks_by_other_limits=held.by_others,
        block_shared_bytes=held.shared_bytes,
        busiest_unit_percent=percent(busy),
    )
    cause = (
        f"Shared memory lets an SM hold {held.by_shared:.0f} of the {held.by_others:.0f} blocks that it otherwise "
        f"could, and {held.occupancy:.0%} of its warps are too few to hide latency."
    )
    advice = "Use smaller tiles, split the kernel, or keep more in registers."
    cost = min(1 - held.by_shared / wanted, 1 - (busy or 0))
    return _finding(signals, "shared memory pressure", cost, evidence, cause, advice)


# With each fault's test, the signal without which it cannot be ruled out.
_FAULTS: Mapping[Bottleneck, tuple[Callable[[Signals], Finding | None], Callable[[Signals], object]]] = {
    "load imbalance": (_load_imbalance, lambda signals: signals.balance),
    "warp divergence": (_warp_divergence, lambda signals: signals.lanes),
    "register spills": (_register_spills, _local_share),
    "bank conflicts": (_bank_conflicts, _conflict_share),
    "uncoalesced access": (_uncoalesced_access, _sector_use),
    "shared memory pressure": (_shared_memory_pressure, residency),
}


def find_faults(signals: Signals) -> list[Finding]:
    """The most costly first."""
    found = (finding for test, _ in _FAULTS.values() if (finding := test(signals)))
    return sorted(found, key=lambda finding: -(finding.time_percent or 0))


def unseen_faults(signals: Signals) -> list[Bottleneck]:
    return [name for name, (_, signal) in _FAULTS.items() if signal(signals) is None]
