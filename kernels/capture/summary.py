"""From a run's trace to its profile."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...records.program import MOST_SIZES, KernelShare, Part, ProgramProfile
from .origins import definitions, library_of, readable
from .running import Ended
from .trace import Trace


def summarize(command: Sequence[str], ended: Ended, trace: Trace, project: Path) -> ProgramProfile:
    kernel_s, copy_s = (time_ns / 1e9 for time_ns in trace.busy_ns())
    autotuning_s = trace.autotuning_ns / 1e9
    idle_s = ended.seconds - kernel_s - copy_s - autotuning_s
    gaps = tuple(_gaps(trace))
    # With work missing, the GPU was busier than it seems, so neither a ceiling nor a wait can be claimed.
    is_whole = bool(trace.kernels) and not gaps
    parts: dict[Part, float] = {"kernels": kernel_s, "copies": copy_s, "host": idle_s, "autotuning": autotuning_s}
    return ProgramProfile(
        command=tuple(command),
        ending=ended.how,
        exit_status=ended.status,
        seconds=ended.seconds,
        active_seconds=trace.active_ns / 1e9,
        kernel_seconds=kernel_s,
        copy_seconds=copy_s,
        autotuning_seconds=autotuning_s,
        most_speedup=ended.seconds / (idle_s + copy_s) if is_whole and idle_s > 0 else None,
        mostly=max(parts, key=parts.__getitem__) if is_whole else None,
        processes=trace.processes,
        unwatched_processes=trace.refusals.total(),
        copies=trace.copies,
        kernels=_kernels(trace, project),
        gaps=gaps,
    )


def _kernels(trace: Trace, project: Path) -> tuple[KernelShare, ...]:
    sources = definitions(project, trace.kernels.keys())
    total_ns = sum(totals.time_ns for totals in trace.kernels.values())
    kernels = (
        KernelShare(
            name=(name := readable(symbol)),
            symbol=symbol,
            share=totals.time_ns / max(total_ns, 1),
            time_ms=totals.time_ns / 1e6,
            launches=totals.launches,
            graph_launches=totals.graph_launches,
            sizes=min(len(totals.sizes), MOST_SIZES),
            sources=tuple(sources[symbol]),
            library=None if sources[symbol] else library_of(name),
        )
        for symbol, totals in trace.kernels.items()
    )
    return tuple(sorted(kernels, key=lambda kernel: (-kernel.time_ms, kernel.name)))


def _gaps(trace: Trace) -> Iterator[str]:
    for reason, count in trace.refusals.items():
        yield f"{count} of {trace.processes} CUDA processes could not be watched: {reason}"
    if trace.unflushed:
        how = "by a signal, by `_exit` or on a full disk"
        yield f"{trace.unflushed} of {trace.processes} CUDA processes ended before writing their last records, {how}"
    if trace.lost:
        yield f"at least {trace.lost:,} launches or copies have no time: CUPTI dropped them, or they had not ended"
