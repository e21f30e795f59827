"""Verdicts and what bounds a task, as pure functions."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ...kernels.scoring import mean_ms, typical_ms
from ...records.base import Configuration
from ...records.device import Conditions
from ...records.plan import TORCH_MODES, Plan, PlannedShape
from ...records.task import Bound, Obstacle, Task
from ...records.trial import Block, Interval, Pass, Trial, TrialStatus, Verdict

BLOCKS = 12
FRESH_SEEDS = 2
END_TO_END_PAIRS = 6  # Each may cost a build and a long run.
# Student's t for a two-sided 95% interval, by the number of pairs.
_T_95 = dict(enumerate((4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201), start=3))
_OVERHEAD_TICKS_95 = 1 / 32  # Twice the standard error of 1,024 readings, each up to half a tick off.
BAND = 0.01  # A smaller difference does not last from one day, or one card, to the next.
BUSY_PERCENT = 10
_ORDINARY_LIMITS = frozenset({"power cap"})  # Any heavy kernel meets it, in production too.


def deciding_pass(passes: Sequence[Pass]) -> Pass:
    """The pass whose verdict is the task's: the last that won, or else the last that was confirmed."""
    if promoted := [each for each in passes if each.promoted]:
        return promoted[-1]
    # Not one whose rival was a champion that has since failed a check.
    fair = [each for each in passes if each.baseline and each.baseline.trial == 1] or [passes[0]]
    if passes[0].approach == TORCH_MODES:  # The best of those is a result, which no later failure takes away.
        fair = [each for each in fair if each.finalist or each.verdict == "same" or not each.concluded] or fair
    return next((each for each in reversed(fair) if each.confirmed), fair[-1])


def paired_interval(pairs: Sequence[Sequence[float]], tick_ms: float = 0.0) -> Interval:
    """From (baseline, finalist) times, one pair a block.

    Samples inside a block share their luck (addresses, clocks), so an interval over raw samples is far too narrow.
    The error of the timer's overhead is in every block alike, so their spread does not show it, and it is added.
    """
    logs = [math.log(baseline / finalist) for baseline, finalist in pairs]
    mean, margin = statistics.fmean(logs), _T_95[len(logs)] * statistics.stdev(logs) / math.sqrt(len(logs))
    per_ms = statistics.fmean(1 / finalist - 1 / baseline for baseline, finalist in pairs)
    margin = math.hypot(margin, _OVERHEAD_TICKS_95 * tick_ms * per_ms)
    return Interval(estimate=math.exp(mean), low=math.exp(mean - margin), high=math.exp(mean + margin))


def interval_of(blocks: Sequence[Block]) -> Interval:
    return paired_interval([(block.baseline_ms, block.finalist_ms) for block in blocks], blocks[0].tick_ms)


def speedup_on(shapes: Sequence[PlannedShape], blocks: Sequence[Block]) -> Interval:
    """What these blocks show of some of their shapes."""

    def score(samples_ms: Mapping[str, Sequence[float]]) -> float:
        return mean_ms(shapes, [typical_ms(samples_ms[shape.label], blocks[0].tick_ms) for shape in shapes])

    pairs = [(score(block.baseline_samples_ms), score(block.finalist_samples_ms)) for block in blocks]
    return paired_interval(pairs, blocks[0].tick_ms)


def verdict_of(speedup: Interval) -> Verdict:
    if speedup.low > 1 + BAND:
        return "improved"
    if speedup.high < 1 - BAND:
        return "regressed"
    return "same" if speedup.low >= 1 - BAND and speedup.high <= 1 + BAND else "inconclusive"


def exact_verdict(baseline: float, finalist: float, band: float) -> Verdict:
    """For figures with no noise to measure: a compiler's counts, or a recording's times."""
    if baseline > finalist * (1 + band):
        return "improved"
    return "regressed" if baseline < finalist * (1 - band) else "same"


def bound_of(task: Task, counts: Mapping[TrialStatus, int]) -> Bound:
    ran = any(status not in ("running", "interrupted", "pruned") for status in counts)
    if task.obstacles:
        return "mixed" if ran else "infrastructure"
    return "code" if ran else "unknown"


def busy(idle: Conditions | None) -> Obstacle | None:
    """`idle` is read before this task launches anything."""
    if idle and idle.graphics_percent >= BUSY_PERCENT:
        return Obstacle(
            problem=f"a display or another graphics program kept the GPU {idle.graphics_percent}% busy, "
            "so timings include its work",
            fix="close what is drawing, or run on a card that drives no display (CUDA_VISIBLE_DEVICES picks one)",
        )
    if not idle or (idle.utilization_percent or 0) < BUSY_PERCENT or idle.other_processes == 0:
        return None
    return Obstacle(
        problem=f"the GPU was already {idle.utilization_percent}% busy, so timings include other work",
        fix="run again on an idle card (CUDA_VISIBLE_DEVICES picks one)",
    )


def throttled(conditions: Conditions | None) -> Obstacle | None:
    if not (reasons := conditions and [limit for limit in conditions.throttling if limit not in _ORDINARY_LIMITS]):
        return None
    return Obstacle(problem=f"the GPU was throttled ({', '.join(reasons)})", fix="check its cooling and power supply")


def hints_in(plan: Plan, params: Configuration) -> list[str]:
    """The hints that this configuration would add to the user's source."""
    return [each.name for each in plan.parameters if each.binding == "hint" and params.get(each.name)]


def cost_with_hints(plan: Plan, trial: Trial) -> float:
    """A hint has to earn its place in the user's source."""
    return trial.cost * (1 + BAND) ** len(hints_in(plan, trial.params))
