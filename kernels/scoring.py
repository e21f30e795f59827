"""From timed launches to one score."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ..records.device import Case
from ..records.plan import PlannedShape
from ..records.trial import Outcome

_NEAR_TICKS = 1.5


def typical_ms(samples_ms: Sequence[float], tick_ms: float) -> float:
    """The mean of the samples within a tick of the median. On a fine tick, that is the median.

    A time between two ticks reads as one or the other, in proportion to its distance from each. The median would
    always give the nearer tick, and so repeat one error in every block.
    """
    median = statistics.median(samples_ms)
    near = [sample for sample in samples_ms if abs(sample - median) < _NEAR_TICKS * tick_ms]
    return statistics.fmean(near) if near else median


def score_ms(
    cases: Sequence[Case | PlannedShape], samples_ms: Mapping[str, Sequence[float]], tick_ms: float = 0.0
) -> float:
    """The weighted geometric mean, over the timed shapes, of each shape's typical time."""
    timed = [case for case in cases if case.timed]
    times = [typical_ms(samples_ms[case.label], tick_ms) for case in timed]
    if len(timed) == 1:
        return times[0]
    return math.exp(statistics.fmean(map(math.log, times), [case.weight for case in timed]))


def shape_times_ms(shapes: Sequence[PlannedShape], outcome: Outcome) -> tuple[float, ...] | None:
    """Its time on each of these timed shapes, if it works. They are on the scale of its score, whichever card ran."""
    if outcome.status != "ok" or outcome.score is None:
        return None
    times = [typical_ms(outcome.samples_ms[shape.label], outcome.tick_ms) for shape in shapes]
    scale = outcome.score / mean_ms(shapes, times) if outcome.card else 1.0
    return tuple(each * scale for each in times)


def mean_ms(shapes: Sequence[PlannedShape], times_ms: Sequence[float]) -> float:
    """The score that these times on these shapes make."""
    return math.exp(statistics.fmean(map(math.log, times_ms), [shape.weight for shape in shapes]))
