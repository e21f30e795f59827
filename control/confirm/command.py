"""Comparing a command task's finalist: new builds, a new check, and paired runs with nothing else going."""

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ...kernels.command.builds import Builds, BuiltCopy, TrialFailedError
from ...kernels.command.metric import MetricReading
from ...kernels.command.runs import Runs
from ...records.base import Configuration, describe
from ...records.device import Conditions
from ...records.objectives import Goal, cost_of
from ...records.trial import Trial, Verdict
from ...system.threads import in_background
from ..task.run import OpenPass, Run
from ..task.verdict import paired_interval, throttled, verdict_of
from .finalist import Comparison, PassedOverError, RejectedError, Timing, Wording, baseline_failed, champion_name

CHECKED_RUNS = 4  # Each side, before the pairs and after them. The first also warms it up.
_WORDING = Wording(
    difference="other files or other arguments",
    score="metric",
    pair="pair",
    pairs="pairs of runs",
    recheck="on a new build, before and after the pairs",
    all_failed="every finalist failed when it was run again",
)

Readings = tuple[MetricReading, MetricReading]
"""The champion's and the finalist's."""


@dataclass
class CommandComparison(Comparison[Readings]):
    """This is the `Comparison` of a target that the user's own commands build and measure."""

    run: Run
    current: OpenPass
    builds: Builds
    runs: Runs
    generation: int
    goal: Goal
    conditions: Callable[[], Conditions | None]
    shipped: Sequence[Configuration]
    baseline_outputs: str | None
    """The digest of what the baseline's first build wrote."""
    reach: float
    wording: Wording = _WORDING

    def is_shipped(self, trial: Trial) -> bool:
        return trial.params in self.shipped

    @contextmanager
    def recheck(self, champion: Trial, finalist: Trial, seeds: random.Random) -> Iterator[None]:
        run, sides = self.run, (champion, finalist)
        run.update(state="confirming", activity=f"building trial {finalist.id} and {champion_name(champion)} again")
        self._sides: list[tuple[Trial, BuiltCopy]] = []
        with ExitStack() as copies:
            building = [in_background(self.builds.fresh, side.params, self.generation) for side in sides]
            for side, future in zip(sides, building, strict=True):
                with _blaming(side):
                    built = run.wait_for(future)
                copies.callback(built.copy.close)
                self._sides.append((side, built))
            if self._sides[0][1].outputs not in (None, self.baseline_outputs):
                why = "two builds of the baseline differ too, so a difference proves nothing"
                self.current.mark("effect", "not_run", why)
            run.update(activity=f"checking trial {finalist.id} again")
            run.call(self._run_both, checked=True)
            yield

    def pair(self, rival: Trial | None, finalist: Trial, rival_first: bool) -> Readings:
        readings = self.run.call(self._run_both, rival_first)
        self.run.meet(throttled(self.conditions()))
        return readings

    def _run_both(self, rival_first: bool = True, checked: bool = False) -> Readings:
        readings = {}
        with self.runs.turn(self.generation):
            for index in (0, 1) if rival_first else (1, 0):
                side, built = self._sides[index]
                with _blaming(side):
                    readings[index] = self.runs.measure(built.copy, side.params, checked)
        return readings[0], readings[1]

    def timing(self, pairs: Sequence[Readings]) -> Timing:
        self._pairs = pairs
        samples = tuple((old.value, new.value) for old, new in pairs)
        speedup = paired_interval([[cost_of(value, self.goal) for value in pair] for pair in samples])
        # A mean of logarithms would turn a steady 40 into 39.99999999999999.
        old, new = (float(f"{statistics.geometric_mean(side):.12g}") for side in zip(*samples, strict=True))
        return Timing(speedup, old, new, samples=samples)

    def final_checks(self, finalist: Trial, verdict: Verdict, overall: Timing) -> None:
        self.run.update(activity=f"checking trial {finalist.id} once more")
        self.run.call(self._run_both, checked=True)
        if loss := _earlier_loss(self._pairs, finalist):
            raise PassedOverError(loss, "if only one figure matters, make `metric` match that one alone")


@contextmanager
def _blaming(side: Trial) -> Iterator[None]:
    try:
        yield
    except TrialFailedError as error:
        if side.id != 1:
            raise RejectedError(error.outcome) from None
        raise baseline_failed(error.outcome, "look for a race, or a check that is too strict") from None


def _earlier_loss(pairs: Sequence[Readings], trial: Trial) -> str | None:
    """A benchmark may print a figure for each size, and a gain in the last is none if it costs another."""
    counts = {len(reading.every) for pair in pairs for reading in pair}
    count = counts.pop()
    for index in range(0 if counts else count - 1):
        costs = [[cost_of(value, trial.goal) for side in pair if (value := side.every[index])] for pair in pairs]
        if all(len(pair) == 2 for pair in costs) and verdict_of(speedup := paired_interval(costs)) == "regressed":
            figure = f"figure {index + 1} of the {count} that `metric` matches"
            return f"{describe(trial.params)} is worse on {figure} ({speedup.estimate:.3f}x)"
    return None
