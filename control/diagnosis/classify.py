"""From all that is known of a kernel to the one thing that best explains its time."""

from collections.abc import Sequence

from ...records.diagnosis import Finding, Observation, Profile
from .faults import MOST_BALANCE, find_faults, unseen_faults
from .hotspots import WARP
from .limits import (
    compute_plateau,
    latency_bound,
    launch_overhead,
    memory_plateau,
    undetermined,
    with_better_units,
    with_idle_sms,
)
from .remedies import with_gain
from .signals import Signals, ratio

MAIN_PERCENT = 25  # A fault that costs less is worth a mention, but is not why the kernel takes as long as it does.
LAST_RESORT_PERCENT = 10  # Where nothing else explains the time, a smaller fault is still the best lead.
MENTION_PERCENT = 5
HOT_LINES = 5


def classify(seen: Observation) -> Profile:
    signals = Signals.of(seen)
    # In a launch this short, any ratio is mostly its ramp: the SMs look idle and unevenly loaded.
    if main := launch_overhead(signals):
        faults = []
    else:
        faults = [fault for fault in find_faults(signals) if (fault.time_percent or 0) >= MENTION_PERCENT]
        main = _main(signals, faults)
    return Profile(
        **dict(_specific(signals, with_better_units(signals, with_idle_sms(signals, main)))),
        kernel=seen.kernel,
        basis="counters" if seen.counters else "timings and compiler figures",
        time_ms=signals.time_ms,
        secondary=tuple(_specific(signals, fault) for fault in faults if fault is not main),
        roofline=signals.roofline,
        notes=_notes(signals),
        lines=tuple(signals.hotspots.lines()[:HOT_LINES]) if signals.hotspots.is_sampled else (),
    )


def _specific(signals: Signals, found: Finding) -> Finding:
    return with_gain(signals, signals.hotspots.locate(found))


def _main(signals: Signals, faults: Sequence[Finding]) -> Finding:
    if _is_serial(signals, faults) and (waiting := latency_bound(signals)):
        return waiting
    if faults and _is_main(faults[0]):
        return faults[0]
    if limit := memory_plateau(signals) or compute_plateau(signals) or latency_bound(signals):
        return limit
    return faults[0] if faults and (faults[0].time_percent or 0) >= LAST_RESORT_PERCENT else undetermined(signals)


def _is_serial(signals: Signals, faults: Sequence[Finding]) -> bool:
    """A few lone warps with equal work have no tiles to rebalance: the time is the length of one's chain."""
    reached, threads = ratio(signals.blocks, signals.sm_count), signals.block_threads
    if reached is None or reached > 1 or threads is None or threads > WARP:
        return False
    even = (signals.balance or 0) > MOST_BALANCE * reached
    return even and not any(fault.bottleneck != "load imbalance" and _is_main(fault) for fault in faults)


def _is_main(fault: Finding) -> bool:
    return (fault.time_percent or 0) >= MAIN_PERCENT


def _notes(signals: Signals) -> tuple[str, ...]:
    seen = signals.seen
    if seen.counters is None:
        notes = [f"No counters: {seen.no_counters or 'the profiler did not run'}"]
        if seen.time_ms is not None and not (seen.bytes and seen.flops):
            notes.append("With `bytes` and `flops` in the target file, a time alone can show a plateau")
        return tuple(notes)
    notes = []
    if unseen := unseen_faults(signals):
        notes.append(f"The report cannot rule out: {', '.join(unseen)}")
    if seen.listing and seen.listing.note:
        notes.append(seen.listing.note.rstrip("."))
    if times := seen.counters.sequence_ms:
        shares = ", ".join(f"{name} {time / (sum(times.values()) or 1):.0%}" for name, time in times.items())
        notes.append(f"This is the longest kernel of a sequence, whose time divides as {shares}")
    if seen.counters.launches > 1:
        notes.append(f"Of {seen.counters.launches} launches, the one of median duration")
    return tuple(notes)
