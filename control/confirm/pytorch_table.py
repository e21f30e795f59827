"""Confirming the table by shape of a function with parameters. It meets the champion as a finalist does."""

import random
import statistics
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from ...kernels.pytorch.messages import Code
from ...records.base import Configuration, describe
from ...records.errors import InputError
from ...records.table import Branch, TableResult, trial_for
from ...records.trial import Outcome, SizeTiming, Trial
from ..task.pytorch_results import entries_of
from ..task.run import Run
from .finalist import Confirmation, RejectedError, Timing
from .pytorch import BLOCK_SAMPLES, PyTorchComparison
from .table import (
    EntryPass,
    EntryRejectedError,
    NoTableError,
    candidate_times,
    chosen_entries,
    concluded_table,
    confirmed_dispatch,
    distinct,
    faster_timing,
    trial_numbered,
)
from .table_choice import rule_of


class PyTorchTableConfirmation:
    """This chooses a table from the search's samples, and times its drop-in afresh. `_confirm` is the whole method."""

    def __init__(self, run: Run, comparison: PyTorchComparison) -> None:
        self._run, self._comparison = run, comparison
        self._shapes = run.task.plan.timed_shapes
        self._random = random.Random(f"confirm {run.task.request.seed} table")
        self._passed: dict[int, EntryPass] = {}

    def conclude(self) -> TableResult:
        run, comparison = self._run, self._comparison
        return concluded_table(run, Confirmation(run, comparison.current, comparison, ()), self._confirm)

    def _confirm(self, champion: Trial) -> TableResult:
        comparison, served = self._comparison, chosen_entries(self._run, champion, candidate_times(self._run))
        for trial in (each for each in distinct(served) if each.id not in self._passed):
            evidence = EntryPass(self._run)
            try:
                if trial.id != 1:
                    comparison.probe(trial, evidence)
            except RejectedError as rejection:
                raise EntryRejectedError(trial, rejection) from None
            evidence.mark("check", "passed", f"on every shape, and again {comparison.wording.recheck}")
            self._passed[trial.id] = evidence
        rule = rule_of([shape.sizes for shape in self._shapes], [trial.id for trial in served])
        other_sizes = tuple(self._between(rule))
        results = comparison.results
        try:
            table = comparison.as_drop_in(entries_of(rule, results))
            rival = comparison.as_drop_in([results.served[champion.id]]) if champion.id != 1 else None
            timing = self._time(rival, table)
            overall = self._time(None, table) if rival else timing
        except RejectedError as rejection:
            raise NoTableError(f"each of its configurations passed, but together they did not: {rejection}") from None
        dispatch = confirmed_dispatch(self._shapes, served, rule, self._passed, timing, overall)
        return TableResult(
            champion=champion.id, dispatch=dispatch.replace(other_sizes=other_sizes), blocks=timing.blocks
        )

    def _time(self, rival: Code | None, table: Code) -> Timing:
        return faster_timing(self._run, self._random, partial(self._comparison.round, rival, table), bool(rival))

    def _between(self, rule: Sequence[Branch]) -> Iterator[SizeTiming]:
        """The drop-in serves only the listed sizes, but a program that reads the table's JSON takes the nearest."""
        run, comparison = self._run, self._comparison
        if not (untuned := _beside_thresholds(rule, [shape.sizes for shape in self._shapes])):
            return
        run.update(activity="trying the table's rule at other sizes")
        original = comparison.results.problem.original
        with closing(comparison.device_for(untuned)) as device:
            try:
                run.call(device.start)
            except InputError as error:
                run.decide("Try the table's rule at no other size", f"your own code fails there: {error.problem}")
                return
            old = run.call(device.measure, original, range(len(untuned)), BLOCK_SAMPLES)
            for number in {trial_for(rule, sizes) for sizes in untuned} - {1} if old.status == "ok" else ():
                trial = trial_numbered(run, number)
                code, consent = comparison.code_of(trial.params), comparison.allows_lower_precision(trial.params)
                own = [at for at, sizes in enumerate(untuned) if trial_for(rule, sizes) == number]
                if isinstance(new := run.call(device.measure, code, own, BLOCK_SAMPLES, None, consent), Outcome):
                    raise EntryRejectedError(trial, RejectedError(new, by_probe=True))
                run.call(device.unload, code)
                for label in (describe(untuned[at]) for at in own):
                    before, after = (statistics.median(each.samples_ms[label]) for each in (old, new))
                    yield SizeTiming(label=label, baseline_ms=before, finalist_ms=after)


def _beside_thresholds(rule: Sequence[Branch], listed: Sequence[Configuration]) -> list[Configuration]:
    """On either side of each, with the other sizes as in the nearest listed shape."""
    found: list[Configuration] = []
    for test in (test for branch in rule for test in branch.when if test.relation == "<="):
        if isinstance(limit := test.value, int):
            distances = [abs(float(sizes[test.size]) - limit) for sizes in listed]
            nearest = listed[distances.index(min(distances))]
            found += (
                own for size in (limit, limit + 1) if (own := nearest | {test.size: size}) not in (*listed, *found)
            )
    return found
