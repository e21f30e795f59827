"""What bounds a kernel when no fault does: the launch, a ceiling of the card, or latency."""

from ...records.diagnosis import Finding, Remedy, Roofline
from .remedies import advising
from .signals import (
    FP64,
    L1_PATH,
    L2_CACHE,
    MANY_READS,
    RAMP_MS,
    READ_ONCE,
    SATURATED_OF_COPY,
    SCHEDULER,
    Signals,
    figures,
    largest,
    percent,
    ratio,
)

LAUNCH_MS = 0.005  # A launch costs the host and the queue 3 to 5 us, so a shorter kernel cannot keep the GPU fed.
NEAR_PEAK = 0.80  # Where Nsight Compute, too, calls a unit the limit. A vendor's fp32 GEMM reaches about this.
IDLE = 0.60  # Where Nsight Compute, too, suspects latency.
OTHER_ARITHMETIC = 1.1  # So far above the fp32 ceiling, the work is on tensor cores or in half precision.
_LITTLE_TRAFFIC = 0.3  # Of the memory path: too little for loads and stores to be much of what is issued.
_MOSTLY = 0.4  # Of a warp's cycles: no other wait is then likely to be longer.
_PROFILE_IT = "Profile it with Nsight Compute's counters: `mctl profile TARGET`, or `ncu --set full` and then `--from`."
_DO_WITHOUT = "The profiler cannot run here, so read its machine code, and time one change at a time."
_RELIEF: dict[str, tuple[str, tuple[Remedy, ...]]] = {
    SCHEDULER: (
        "Issue fewer instructions for each result",
        ("wider accesses", "read once", "register tile", "fewer instructions"),
    ),
    L1_PATH: ("Load less for each result", ("register tile", "read once", "wider accesses")),
    L2_CACHE: ("Fetch less for each result", ("shared tile", "read once", "wider accesses")),
    "DRAM": ("Keep the memory busier", ("read once", "shared tile", "wider accesses", "loads in flight")),
}


def launch_overhead(signals: Signals) -> Finding | None:
    if (time_ms := signals.time_ms) is None or time_ms >= LAUNCH_MS:
        return None
    return Finding(
        bottleneck="launch overhead",
        evidence=figures(time_us=1000 * time_ms, launch_us=1000 * LAUNCH_MS, blocks=signals.blocks),
        root_cause=f"It runs for {1000 * time_ms:.1f} us, which is less than a launch takes.",
        advice="Fuse it with its neighbours, make it persistent, or launch it from a CUDA graph.",
    )


def _ceiling(roofline: Roofline) -> str:
    return "the measured copy" if roofline.ceilings.copy_gb_s else "the card's peak bandwidth"


def memory_plateau(signals: Signals) -> Finding | None:
    if (reached := signals.bandwidth_at_its_size or 0) < SATURATED_OF_COPY:
        return None
    roofline, is_short = signals.roofline, (signals.bandwidth or 0) < SATURATED_OF_COPY
    cause = f"It moves memory at {roofline.bandwidth_percent:.0f}% of {_ceiling(roofline)}."
    if is_short:
        cause += (
            f" That is near the limit at this size, since any launch spends {1000 * RAMP_MS:g} us starting and ending."
        )
    excess = ratio(signals.dram_bytes, signals.needed_bytes) or 1.0
    if excess > READ_ONCE:
        cause += f" It moves {excess:.1f} times the bytes that its buffers need."
    found = Finding(
        bottleneck="memory-bound plateau",
        evidence=figures(
            bandwidth_percent=roofline.bandwidth_percent,
            bandwidth_gb_s=roofline.gb_s,
            copy_ceiling_gb_s=roofline.ceilings.copy_gb_s,
            dram_percent=None if is_short else signals.counters.dram_percent,
            compute_gflop_s=roofline.gflop_s,
        ),
        root_cause=cause,
        advice="Move less",
        most_speedup=max(1.0, excess) / min(1.0, reached) if signals.needed_bytes else None,
    )
    return advising(signals, found, *(("read once", "shared tile") if excess > READ_ONCE else ()), "fusion")


def compute_plateau(signals: Signals) -> Finding | None:
    roofline, counters, lanes = signals.roofline, signals.counters, signals.lanes
    unit, busy = max(signals.pipelines.items(), key=lambda each: each[1], default=("", 0.0))
    # A scheduler that is full of loads, stores and their indices is no ceiling: wider accesses empty it.
    overhead = unit == SCHEDULER and (signals.arithmetic or 1) < IDLE and (signals.memory_path or 0) > _LITTLE_TRAFFIC
    of_fp32 = ratio(roofline.compute_percent, 100) or 0
    # A divergent kernel keeps its SMs just as busy, so a busy pipeline proves nothing until the lanes are known.
    if lanes is not None and busy * lanes >= NEAR_PEAK and not overhead:
        cause = f"It keeps {unit} {busy:.0%} busy, with {lanes:.0%} of the lanes at work."
        # How much of what a scheduler issues could be spared is not known.
        reached = None if unit == SCHEDULER else busy * lanes
    elif NEAR_PEAK <= of_fp32 <= OTHER_ARITHMETIC and not signals.uses_tensor_cores:
        cause = f"It computes at {roofline.compute_percent:.0f}% of the measured fp32 rate."
        reached = of_fp32
    else:
        return None
    return Finding(
        bottleneck="compute-bound plateau",
        evidence=figures(
            pipeline_percent=percent(busy) if unit else None,
            threads_per_instruction=counters.threads_per_instruction,
            compute_gflop_s=roofline.gflop_s,
            compute_percent=roofline.compute_percent,
            bandwidth_percent=roofline.bandwidth_percent,
        ),
        root_cause=cause,
        advice="Freeze it, find a way with less arithmetic, or fuse it with a kernel that is short of bandwidth.",
        most_speedup=ratio(1, reached),
    )


def latency_bound(signals: Signals) -> Finding | None:
    if (busiest := signals.busiest) is None or busiest.load >= IDLE:
        return None
    counters, memory = signals.counters, signals.waiting_on_memory
    barriers = ratio(counters.barrier_wait_cycles, counters.cycles_per_instruction)
    found = Finding(
        bottleneck="latency-bound",
        evidence=figures(
            busiest_unit_percent=percent(busiest.reported),
            issue_percent=counters.issue_percent,
            dram_percent=counters.dram_percent,
            occupancy_percent=counters.occupancy_percent,
            cycles_per_instruction=counters.cycles_per_instruction,
            memory_wait_percent=percent(memory),
            barrier_wait_percent=percent(barriers),
        ),
        root_cause=f"No unit is kept busy: the busiest is {busiest.name}, at {busiest.reported:.0%}.",
        advice="Give each SM more to do at once: more warps, or several independent chains of work in each thread.",
        most_speedup=ratio(1, busiest.load),
    )
    if (memory or 0) >= _MOSTLY:
        cause = f"{found.root_cause} Warps spend {memory:.0%} of their time waiting for memory."
        ways: list[Remedy] = ["more warps", "wider accesses", "loads in flight", "read once", "shared tile"]
        ways.insert(0 if signals.has_atomics else len(ways), "fewer atomics")
        return advising(signals, found.replace(root_cause=cause, advice="Wait less for memory"), *ways)
    if (barriers or 0) >= _MOSTLY:
        cause = f"{found.root_cause} Warps spend {barriers:.0%} of their time at barriers."
        advice = "Use fewer barriers or smaller blocks, and even out the work between one barrier and the next."
        return found.replace(root_cause=cause, advice=advice)
    return found


def with_idle_sms(signals: Signals, found: Finding) -> Finding:
    """An imbalance says so itself, and a launch that is too short to matter gains nothing from more blocks."""
    blocks, sms = signals.blocks, signals.sm_count
    if not blocks or not sms or blocks >= sms or found.bottleneck in ("load imbalance", "launch overhead"):
        return found
    grid = f"Its {blocks:.0f} blocks leave" if blocks > 1 else "Its one block leaves"
    return found.replace(
        root_cause=f"{found.root_cause} {grid} {sms - blocks:.0f} of the {sms:.0f} SMs idle.",
        evidence=found.evidence | figures(blocks=blocks, sm_count=sms),
    )


def with_better_units(signals: Signals, found: Finding) -> Finding:
    """Whatever limits it now, other arithmetic would gain far more than any repair."""
    if signals.suits_idle_tensor_cores:
        advice = "The tensor cores are idle: if this is a matrix product, move it to them, with mma or Triton's tl.dot."
        floor_ms = signals.floor_ms if signals.seen.ceilings.tensor_gflop_s else None
        return found.replace(
            advice=f"{advice} Otherwise: {found.advice}",
            evidence=found.evidence | figures(tensor_percent=signals.counters.tensor_percent),
            remedies=("tensor cores", *found.remedies),
            most_speedup=ratio(signals.time_ms, floor_ms),
            time_percent=None,
        )
    busiest = signals.busiest
    if busiest and busiest.name == FP64 and signals.seen.has_doubles is False:
        place = signals.hotspots.first_of("DFMA", "DMUL", "DADD", "F2F.F64", "F2F.F32.F64")
        advice = f"No buffer holds doubles, yet it computes in them{place and ' at '}{place}. Where the baseline's "
        advice += "precision does not need that, end literals in `f` and call the float functions."
        remedies: tuple[Remedy, ...] = ("single precision", *found.remedies)
        return found.replace(advice=f"{advice} Otherwise: {found.advice}", remedies=remedies, most_speedup=None)
    return found


def could_change_its_arithmetic(found: Finding) -> bool:
    return "tensor_percent" in found.evidence or "single precision" in found.remedies


def undetermined(signals: Signals) -> Finding:
    roofline, counters, busiest = signals.roofline, signals.counters, signals.busiest
    found = Finding(
        bottleneck="undetermined",
        evidence=figures(
            time_ms=signals.time_ms,
            busiest_unit_percent=percent(busiest.reported) if busiest else None,
            sm_percent=counters.sm_percent,
            bandwidth_percent=roofline.bandwidth_percent,
            compute_percent=roofline.compute_percent,
        ),
        root_cause="What is known of it shows neither a fault nor a ceiling.",
        advice=_PROFILE_IT if signals.seen.can_profile else _DO_WITHOUT,
    )
    if (reached := signals.bandwidth_at_its_size or 0) >= NEAR_PEAK:
        cause = f"At {roofline.bandwidth_percent:.0f}% of {_ceiling(roofline)}, it is just short of a memory plateau."
        most = max(1.0, ratio(signals.dram_bytes, signals.needed_bytes) or 1) / reached
        found = found.replace(root_cause=cause, advice="Win the rest, or move less", most_speedup=most)
        return advising(signals, found, "read once", "wider accesses", "loads in flight", "fusion")
    if busiest is None:
        return found
    unit = f"Its busiest unit is {busiest.name}, at {busiest.reported:.0%}"
    if signals.lanes is None:
        return found.replace(root_cause=f"{unit}; the report does not say how much is useful.")
    cause = f"No fault costs it much, and it is on neither plateau. {unit}."
    found = found.replace(root_cause=cause, most_speedup=_room(signals))
    if busiest.name not in _RELIEF:
        return found.replace(advice=f"Search its parameters; a rewrite gains by taking work off {busiest.name}.")
    aim, remedies = _RELIEF[busiest.name]
    return advising(signals, found.replace(advice=aim), *remedies)


def _room(signals: Signals) -> float | None:
    """With its busiest unit relieved, its arithmetic and the bytes that it needs still take their time."""
    floor = ratio(signals.floor_ms, signals.time_ms)
    if (signals.rereads or 0) > MANY_READS:  # Most of its arithmetic may be on addresses, which tiles would spare.
        return ratio(1, floor) if signals.seen.flops else None
    return ratio(1, floor if floor and signals.seen.flops else largest(signals.arithmetic, floor))
