"""From the rounds of a confirmation to its paired blocks."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ...kernels.scoring import score_ms, typical_ms
from ...records.device import Case, Measurement
from ...records.plan import PlannedShape
from ...records.trial import Block
from ..task.verdict import interval_of
from .finalist import Timing


class Round(NamedTuple):
    """A round times each rival and the finalist once."""

    rival_first: bool
    rivals: Sequence[Measurement]
    finalist: Measurement


def timing_of(cases: Sequence[Case | PlannedShape], pairs: Sequence[Round]) -> Timing:
    """On each shape, the rival that was fastest over all rounds stands for them all."""
    tick_ms = pairs[0].finalist.tick_ms

    def fastest(label: str) -> int:
        def time_ms(rival: int) -> float:
            return statistics.fmean(typical_ms(pair.rivals[rival].samples_ms[label], tick_ms) for pair in pairs)

        return min(range(len(pairs[0].rivals)), key=time_ms)

    def block(pair: Round) -> Block:
        old = {label: pair.rivals[rival].samples_ms[label] for label, rival in chosen.items()}
        return Block(
            baseline_first=pair.rival_first,
            baseline_ms=score_ms(cases, old, tick_ms),
            finalist_ms=score_ms(cases, pair.finalist.samples_ms, tick_ms),
            baseline_samples_ms=old,
            finalist_samples_ms=pair.finalist.samples_ms,
            tick_ms=tick_ms,
            conditions=(pair.finalist if pair.rival_first else pair.rivals[-1]).conditions,
        )

    chosen = {label: fastest(label) for label in pairs[0].finalist.samples_ms}
    blocks = tuple(map(block, pairs))
    old_ms = statistics.geometric_mean(each.baseline_ms for each in blocks)
    new_ms = statistics.geometric_mean(each.finalist_ms for each in blocks)
    return Timing(interval_of(blocks), old_ms, new_ms, blocks)
