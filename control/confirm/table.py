"""Confirming a table by shape. It meets the champion as a finalist does, and each entry has a finalist's checks."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from ...kernels.scoring import mean_ms, shape_times_ms
from ...records.base import Configuration
from ...records.device import Candidate, Measurement
from ...records.plan import PlannedShape
from ...records.table import Branch, Dispatch, TableConfiguration, TableEntry, TableResult, trial_for
from ...records.trial import Block, Interval, Pass, SizeTiming, Trial
from ...system.threads import in_background
from ..probes.runner import Built
from ..task.formatting import interval_text
from ..task.run import OpenPass, Run
from ..task.trial_summaries import shape_results
from ..task.verdict import BAND, BLOCKS, exact_verdict, hints_in, speedup_on, verdict_of
from .finalist import (
    MAX_FINALISTS,
    Confirmation,
    RejectedError,
    RivalRejectedError,
    Timing,
    baseline_failed,
    paired_orders,
    revoke_promotion,
)
from .kernel import KernelComparison
from .rounds import Round, timing_of
from .table_choice import choose, rule_of

LEAST_EXACT_GAIN = 0.001  # Of the mean time, for each further configuration.
LEAST_MEASURED_GAIN = 0.004  # The luckiest of a hundred noisy times on each shape gains a little by itself.
MAX_REJECTED = 2 * MAX_FINALISTS
_NO_GAIN = "no set of the configurations that were tried is faster than the champion alone"
_CHECKS = ("check", "unseen", "precision", "sanitizer")


class EntryPass(OpenPass):
    """This collects one entry's evidence as a pass would. The ledger gets it with the table."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, 0, run.task.plan.passes[0])

    def save(self, record: Pass) -> None:
        self.record = record


class EntryRejectedError(Exception):
    """The arguments are one of the table's trials, and its RejectedError."""


class NoTableError(Exception):
    """The argument says why."""


def candidate_times(run: Run) -> dict[int, tuple[float, ...]]:
    """The search's times of each code that a source can hold. Of twins, the one with the fewest hints."""
    plan, champion = run.task.plan, run.ledger.champion(run.task.id)
    by_code: dict[object, tuple[tuple[bool, int], int, tuple[float, ...]]] = {}
    for trial in run.trials_of(range(len(plan.passes) + 1)):
        if not any(trial.variant) and (times := shape_times_ms(plan.timed_shapes, trial)):
            own = (trial.id != champion.id, len(hints_in(plan, trial.params))), trial.id, times
            by_code[key] = min(own, by_code.get(key := trial.fingerprint or trial.id, own))
    return {number: times for _, number, times in by_code.values()}


def trial_numbered(run: Run, number: int) -> Trial:
    trial = run.ledger.trial(run.task.id, number)
    assert trial is not None
    return trial


def exact_table(run: Run) -> TableResult:
    """For a recording, whose times a second look would only repeat."""
    shapes, times = run.task.plan.timed_shapes, candidate_times(run)
    champion = run.ledger.champion(run.task.id).id
    served = choose(times, [shape.weight for shape in shapes], LEAST_EXACT_GAIN)
    own = [times[number][at] for at, number in enumerate(served)]
    score, params = mean_ms(shapes, own), {number: trial_numbered(run, number).params for number in served}
    if len(params) < 2 or exact_verdict(mean_ms(shapes, times[champion]), score, BAND) != "improved":
        return TableResult(champion=champion, dispatch=None, why_not=_NO_GAIN)

    def exactly(speedup: float) -> Interval:
        return Interval(estimate=speedup, low=speedup, high=speedup)

    rows = zip(shapes, served, own, times[champion], times[1], strict=True)
    dispatch = Dispatch(
        entries=tuple(
            TableEntry(
                shape=shape.sizes,
                params=params[at],
                score=ms,
                trial=at,
                speedup=exactly(old / ms),
                over_baseline=exactly(first / ms),
            )
            for shape, at, ms, old, first in rows
        ),
        speedup=exactly(mean_ms(shapes, times[champion]) / score),
        over_baseline=exactly(mean_ms(shapes, times[1]) / score),
        score=score,
        rule=rule_of([shape.sizes for shape in shapes], served),
        configurations=tuple(TableConfiguration(trial=number, params=each) for number, each in params.items()),
        confirmed=False,
    )
    return TableResult(champion=champion, dispatch=dispatch)


def concluded_table(run: Run, confirmation: Confirmation, confirm: Callable[[Trial], TableResult]) -> TableResult:
    """The next best stands in for an entry that proves wrong. A table that is merely slow ends the matter."""
    for _ in range(MAX_REJECTED + 1):
        champion = run.ledger.champion(run.task.id)
        try:
            return confirm(champion)
        except NoTableError as error:
            return TableResult(champion=champion.id, dispatch=None, why_not=str(error))
        except RivalRejectedError as error:
            trial, rejection = champion, RejectedError(*error.args)
        except EntryRejectedError as error:
            trial, rejection = error.args
        if trial.id == 1:
            raise baseline_failed(rejection.failure, "look for a race or a tolerance that is too tight")
        confirmation.reject(trial, rejection)
        if trial.id == champion.id:
            revoke_promotion(run, champion)
    why = f"{MAX_REJECTED + 1} of the configurations that were chosen for it proved wrong"
    return TableResult(champion=run.ledger.champion(run.task.id).id, dispatch=None, why_not=why)


def chosen_entries(run: Run, champion: Trial, times: Mapping[int, Sequence[float]]) -> list[Trial]:
    """A trial for each timed shape. Raises NoTableError unless the search's samples promise a gain."""
    shapes = run.task.plan.timed_shapes
    numbers = choose(times, [shape.weight for shape in shapes], LEAST_MEASURED_GAIN)
    score = mean_ms(shapes, [times[number][at] for at, number in enumerate(numbers)])
    if len(set(numbers)) < 2 or exact_verdict(champion.cost, score, BAND) != "improved":
        raise NoTableError(_NO_GAIN)
    return [trial_numbered(run, number) for number in numbers]


def faster_timing(run: Run, rng: random.Random, time_round: Callable[[bool], Round], has_champion: bool) -> Timing:
    """`time_round` takes whether the rival goes first. Raises NoTableError unless the table is faster."""
    rounds = []
    for number, rival_first in enumerate(paired_orders(rng), start=1):
        run.update(state="confirming", activity=f"timing the table's paired block {number} of {BLOCKS}")
        rounds.append(time_round(rival_first))
    timing = timing_of(run.task.plan.shapes, rounds)
    if (verdict := verdict_of(timing.speedup)) != "improved":
        against = "the champion" if has_champion else "the baseline"
        raise NoTableError(f"against {against}, the best one was {verdict}: {interval_text(timing.speedup)}")
    return timing


def confirmed_dispatch(
    shapes: Sequence[PlannedShape],
    served: Sequence[Trial],
    rule: tuple[Branch, ...],
    passed: Mapping[int, EntryPass],
    timing: Timing,
    overall: Timing,
) -> Dispatch:
    """`timing` is against the champion, and `overall` against the baseline."""
    entries = zip(shapes, served, shape_results(timing.blocks), shape_results(overall.blocks), strict=True)
    return Dispatch(
        entries=tuple(
            TableEntry(
                shape=shape.sizes,
                params=trial.params,
                score=result.finalist_ms,
                trial=trial.id,
                speedup=result.speedup,
                over_baseline=first.speedup,
            )
            for shape, trial, result, first in entries
        ),
        speedup=timing.speedup,
        over_baseline=overall.speedup,
        score=timing.finalist_score,
        rule=rule,
        configurations=tuple(_configuration(trial, passed[trial.id].record) for trial in distinct(served)),
        confirmed=True,
    )


class TableConfirmation:
    """This chooses a table from the search's samples, and holds it to fresh ones. `_confirm` is the whole method."""

    def __init__(self, run: Run, comparison: KernelComparison) -> None:
        self._run, self._comparison = run, comparison
        self._shapes = run.task.plan.timed_shapes
        self._random = random.Random(f"confirm {run.task.request.seed} table")
        self._built: dict[int, Future[Built]] = {}
        self._passed: dict[int, EntryPass] = {}

    def conclude(self) -> TableResult:
        run, comparison = self._run, self._comparison
        return concluded_table(run, Confirmation(run, comparison.current, comparison, ()), self._confirm)

    def _confirm(self, champion: Trial) -> TableResult:
        rival, served = None if champion.id == 1 else champion, self._choose(champion)
        for trial in distinct(served):  # The cores compile their probes while the card times the table.
            if trial.id not in self._built:
                self._built[trial.id] = in_background(self._build, trial, self._sizes_of(trial, served))
        timing = self._time(rival, served)
        if (earned := self._earned(champion, served, timing.blocks)) != served:
            timing = self._time(rival, served := earned)  # The blocks that chose it would flatter it.
        self._check(champion, served)
        rule = rule_of([shape.sizes for shape in self._shapes], [trial.id for trial in served])
        other_sizes = tuple(self._between(rule, served))
        self._sanitize(served)
        overall = self._time(None, served) if rival else timing
        dispatch = confirmed_dispatch(self._shapes, served, rule, self._passed, timing, overall)
        dispatch = dispatch.replace(other_sizes=other_sizes)
        return TableResult(champion=champion.id, dispatch=dispatch, blocks=timing.blocks)

    def _choose(self, champion: Trial) -> list[Trial]:
        run, times = self._run, candidate_times(self._run)
        while True:
            served = chosen_entries(run, champion, times)
            new = [each for each in distinct(served) if each.id not in (1, champion.id, *self._passed)]
            if quick := [each for each in new if each.quick]:
                for place, trial in enumerate(quick, start=1):
                    self._comparison.as_really_built(trial, quick[place:])
                times = candidate_times(run)  # A real build may fail, or prove to be another trial's code.
                continue
            for building in [in_background(self._comparison.rebuild, each) for each in new]:
                run.wait_for(building)
            if not (failed := [(each, found) for each in new if (found := self._comparison.known_failure(each))]):
                return served
            for trial, failure in failed:
                rejection = RejectedError(failure, by_probe=True)
                Confirmation(run, self._comparison.current, self._comparison, ()).reject(trial, rejection)
                del times[trial.id]

    def _sizes_of(self, trial: Trial, served: Sequence[Trial]) -> list[Configuration]:
        return [shape.sizes for shape, each in zip(self._shapes, served, strict=True) if each.id == trial.id]

    def _build(self, trial: Trial, listed: Sequence[Configuration]) -> Built:
        built = Built(trial.params, self._comparison.rebuild(trial))
        if trial.id != 1:
            self._comparison.probes.build_for(built, listed)
        return built

    def _as_candidate(self, served: Sequence[Trial]) -> Candidate:
        trials, cases = distinct(served), self._comparison.problem.cases
        parts = [self._run.call(self._comparison.rebuild, trial) for trial in trials]
        rule = rule_of([shape.sizes for shape in self._shapes], [trials.index(trial) for trial in served])
        return parts[0].replace(parts=tuple(parts), served_by=tuple(trial_for(rule, case.sizes) for case in cases))

    def _time(self, rival: Trial | None, served: Sequence[Trial]) -> Timing:
        """Raises NoTableError unless the table is faster."""
        comparison, table = self._comparison, self._as_candidate(served)
        if rival:
            self._run.call(comparison.rebuild, rival)
        try:
            return faster_timing(self._run, self._random, partial(comparison.round, rival, table), bool(rival))
        except RejectedError as rejection:
            raise self._blamed(served, rejection) from None

    def _blamed(self, served: Sequence[Trial], rejection: RejectedError) -> Exception:
        """A wrong result names its shape. A crash does not, so each entry is run by itself."""
        shape = rejection.failure.mismatch and rejection.failure.mismatch.shape
        for listed, trial in zip(self._shapes, served, strict=True):
            if listed.label == shape:
                return EntryRejectedError(trial, rejection)
        for trial in distinct(served):
            found = self._run.call(self._comparison.device.evaluate, self._comparison.rebuild(trial), 0.0)
            if found.status != "ok":
                return EntryRejectedError(trial, RejectedError(found))
        return NoTableError(f"one of its configurations failed once, and none did so again: {rejection}")

    def _earned(self, champion: Trial, served: list[Trial], blocks: Sequence[Block]) -> list[Trial]:
        """The champion takes back the shapes of an entry that is not confirmed faster on them."""
        if any(champion.variant) or (champion.id == 1 and len(self._comparison.rivals) > 1):
            return served  # No one configuration of the source stands for that rival.
        earned = served
        for trial in (each for each in distinct(served) if each.id != champion.id):
            own = [shape for shape, each in zip(self._shapes, served, strict=True) if each.id == trial.id]
            if verdict_of(speedup := speedup_on(own, blocks)) != "improved":
                why = f"on its shapes it is {interval_text(speedup)} against the champion"
                self._run.decide(f"Leave trial {trial.id} out of the table", why)
                earned = [champion if each.id == trial.id else each for each in earned]
        if len(distinct(earned)) < 2:
            raise NoTableError("no two configurations were each confirmed faster on shapes of their own")
        return earned

    def _check(self, champion: Trial, served: Sequence[Trial]) -> None:
        """The probes and the fresh seeds, for each entry that has not met them."""
        run, fresh = self._run, dict[int, EntryPass]()
        won = [each for each in run.ledger.passes(run.task.id) if each.promoted]
        for trial in (each for each in distinct(served) if each.id not in self._passed):
            own = EntryPass(run)
            if trial.id == 1:  # It is what the probes compare with, and what runs where a condition fails.
                self._passed[1] = own
            elif trial.id == champion.id and won[-1].probes is not None:  # An older ledger's champion met none.
                own.save(won[-1])
                self._passed[trial.id] = own
            else:
                built, listed = run.wait_for(self._built[trial.id]), self._sizes_of(trial, served)
                try:
                    replace(self._comparison, current=own).probe(trial, built, listed)
                except RejectedError as rejection:
                    raise EntryRejectedError(trial, rejection) from None
                fresh[trial.id] = own
        run.update(activity="checking the table on fresh seeds")
        for _ in self._comparison.fresh_data(self._random) if fresh else ():
            for number in fresh:
                found = run.call(self._comparison.device.evaluate, self._built[number].result().candidate, 0.0)
                if found.status != "ok":
                    raise EntryRejectedError(trial_numbered(run, number), RejectedError(found))
        for own in fresh.values():
            own.mark("check", "passed", f"on every shape, and again {self._comparison.wording.recheck}")
        self._passed |= fresh

    def _between(self, rule: Sequence[Branch], served: Sequence[Trial]) -> Iterator[SizeTiming]:
        """Checks and times what the rule picks at sizes that were not tuned: beside each threshold, and beyond."""
        run, probes = self._run, self._comparison.probes
        run.update(activity="trying the table's rule at other sizes")
        untuned = probes.around([shape.sizes for shape in self._shapes], [trial.id for trial in served])
        tries: list[tuple[Trial, Built, Configuration]] = []
        for sizes in untuned:
            trial = next(each for each in served if each.id == trial_for(rule, sizes))
            if trial.id != 1 and probes.meets(self._passed[trial.id].record.condition, sizes):
                tries.append((trial, Built(trial.params, self._comparison.rebuild(trial)), sizes))
        for building in [in_background(probes.build_at, built, sizes) for _, built, sizes in tries]:
            run.wait_for(building)
        for trial, built, sizes in tries:
            found = run.call(probes.at_size, built, sizes)
            if isinstance(found, Measurement):
                raise EntryRejectedError(trial, RejectedError(found, by_probe=True))
            yield from [found] if found else []

    def _sanitize(self, served: Sequence[Trial]) -> None:
        """In one run, since most of it is the tool's start. Only a fault sends each entry there by itself."""
        comparison, new = self._comparison, [trial for trial in distinct(served) if trial.id != 1]
        try:
            found = dict.fromkeys((trial.id for trial in new), comparison.sanitize(self._as_candidate(served)))
        except RejectedError as together:
            for trial in new:
                try:
                    comparison.sanitize(comparison.rebuild(trial))
                except RejectedError as rejection:
                    raise EntryRejectedError(trial, rejection) from None
            raise NoTableError(f"{together}, though in none of its configurations alone") from None
        for number, (status, detail) in found.items():
            self._passed[number].mark("sanitizer", status, detail)


def distinct(served: Sequence[Trial]) -> list[Trial]:
    return list({trial.id: trial for trial in served}.values())


def _configuration(trial: Trial, checked: Pass) -> TableConfiguration:
    return TableConfiguration(
        trial=trial.id,
        params=trial.params,
        condition=checked.condition,
        lower_precision=checked.lower_precision,
        evidence=tuple(item for item in checked.expected_evidence if item.key in _CHECKS and item.status != "pending"),
    )
