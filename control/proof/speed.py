"""What paired runs say of a patch's speed."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ...records.capture import Observation
from ...records.proof import Finding, KernelGain
from ...records.trial import Interval
from ..task.formatting import interval_text
from ..task.verdict import paired_interval, verdict_of
from .launches import KernelLaunches, describe_size

Pair = tuple[Observation, Observation]
"""A run of the original, and one of the patched program."""
_MOST_NAMED = 5
_LEAST_SHOWN = 0.97  # An interval that reaches below this leaves a real loss open.
_FIX = "keep your files as they are: the champion wins alone, and not inside this program"


@dataclass(frozen=True)
class Speed:
    """This holds the gains over some pairs of runs, and whether they refuse the patch."""

    kernels: tuple[KernelGain, ...]
    gpu: Interval | None
    wall: Interval | None
    findings: tuple[Finding, ...]

    @property
    def is_slower(self) -> bool:
        return any(each.outcome == "failed" for each in self.findings)


def speed_of(pairs: Sequence[Pair], kernels: Sequence[KernelLaunches]) -> Speed:
    """Only a whole interval below 1 refuses a patch, so noise cannot."""
    gains = [gain for kernel in kernels if (gain := _gain(pairs, kernel))]
    profiles = [(before.profile, after.profile) for before, after in pairs]
    is_whole = not any(each.gaps for pair in profiles for each in pair)
    busy = [[each.kernel_seconds + each.copy_seconds for each in pair] for pair in profiles]
    gpu = _interval(busy) if is_whole else None
    wall = _interval([[each.seconds for each in pair] for pair in profiles])
    findings = [
        _slower(f"`{gain.kernel}` is slower inside the program", gain.speedup, gain.task_id)
        for gain in gains
        if verdict_of(gain.speedup) == "regressed"
    ]
    if any(_launches_more(pairs, kernel) for kernel in kernels):
        detail = (
            "the whole program's time says nothing, since with the patch it makes more launches, as a timed loop does"
        )
        findings.append(Finding(claim="speed", outcome="not_shown", detail=detail))
        gpu = wall = None
    for what, speedup in (("GPU time", gpu), ("wall time", wall)):
        if speedup and verdict_of(speedup) == "regressed":
            findings.append(_slower(f"the patched program is slower in {what}", speedup, None))
    if not is_whole:
        gap = next(gap for pair in profiles for each in pair for gap in each.gaps)
        findings.append(Finding(claim="speed", outcome="not_shown", detail=f"the GPU's time is not whole: {gap}"))
    if (gains or gpu or wall) and not any(each.outcome == "failed" for each in findings):
        findings.insert(0, _no_loss([gain.speedup for gain in gains] or list(filter(None, [gpu or wall])), len(pairs)))
    return Speed(tuple(gains), gpu, wall, tuple(findings))


def _no_loss(speedups: Sequence[Interval], pairs: int) -> Finding:
    if all(each.low >= _LEAST_SHOWN for each in speedups):
        return Finding(claim="speed", outcome="shown", detail=f"{pairs} paired runs show no loss")
    detail = f"{pairs} paired runs vary too much to rule out a loss. Look for other work on the GPU"
    return Finding(claim="speed", outcome="not_shown", detail=detail)


def _slower(what: str, speedup: Interval, task_id: str | None) -> Finding:
    detail = f"{what}, with a speed-up of {interval_text(speedup)}"
    return Finding(claim="speed", outcome="failed", detail=detail, fix=_FIX, task_id=task_id)


def _interval(times: Sequence[Sequence[float]]) -> Interval | None:
    return paired_interval(times) if all(each > 0 for pair in times for each in pair) else None


def _launches_more(pairs: Sequence[Pair], kernel: KernelLaunches) -> bool:
    before, after = (sum(each.count for pair in pairs for each in kernel.among(pair[side].launches)) for side in (0, 1))
    return after > before and not kernel.kernel.is_rewrite


def _gain(pairs: Sequence[Pair], kernel: KernelLaunches) -> KernelGain | None:
    """Each size counts as often as the original launches it, since a program may run for a set time."""
    tables = [(kernel.times(before.launches), kernel.times(after.launches)) for before, after in pairs]
    common = [size for size in tables[0][0] if all(size in table for pair in tables for table in pair)]
    is_one_launch = all(not each.then for each in kernel.kernel.expected)
    totals = []
    for before, after in tables:
        before_ms, after_ms = (sum(time_ms for _, time_ms in table.values()) for table in (before, after))
        if is_one_launch and before.keys() == after.keys():
            after_ms = sum(before[size][0] * time_ms / count for size, (count, time_ms) in after.items())
        totals.append((before_ms, after_ms))
    if (speedup := _interval(totals)) is None:
        return None
    slower = []
    for size in sorted(common, key=lambda size: -tables[0][0][size][1]) if is_one_launch else ():
        own = _interval([[table[size][1] / table[size][0] for table in pair] for pair in tables])
        if own and verdict_of(own) == "regressed":
            slower.append(f"{describe_size(size)}: {interval_text(own)}")
    return KernelGain(
        task_id=kernel.kernel.task_id,
        kernel=kernel.kernel.name,
        before_ms=statistics.median(before for before, _ in totals),
        after_ms=statistics.median(after for _, after in totals),
        speedup=speedup,
        slower_sizes=(*slower[:_MOST_NAMED], *([f"{len(slower) - _MOST_NAMED} more"] if slower[_MOST_NAMED:] else [])),
    )
