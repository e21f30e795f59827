"""Confirming a finalist. The search's samples chose it, so they flatter it: what is reported comes from new ones."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Protocol, TypeVar

from ...records.base import describe
from ...records.device import Measurement
from ...records.errors import KernelError
from ...records.objectives import OBJECTIVES
from ...records.task import Obstacle
from ...records.trial import FAILED, Block, Interval, Outcome, Trial, Verdict
from ..task.run import OpenPass, Run
from ..task.verdict import BAND, BLOCKS, cost_with_hints, exact_verdict, verdict_of

MAX_FINALISTS = 3  # The next best stands in for a finalist that proves wrong. One that is merely slow ends the matter.
MAX_PROBED = 12  # That may each fail a new probe. One that fails where an earlier one did takes hardly any time.
WITHIN_REACH = 1.05  # A candidate this close in the search may have met a lucky baseline.

Pair = TypeVar("Pair")


class RejectedError(Exception):
    """The finalist has failed a check. `by_probe`: it is right on the listed problem, and not on another."""

    def __init__(self, failure: Measurement | Outcome, by_probe: bool = False) -> None:
        super().__init__(failure.detail)
        self.failure = failure
        self.by_probe = by_probe


class RivalRejectedError(Exception):
    """An earlier pass's champion has failed a check. The argument is the failure."""


class PassedOverError(Exception):
    """The finalist works, but its gain has a cost elsewhere. The arguments are the problem and its fix."""


class SuspectError(Exception):
    """The finalist's score cannot be believed. The argument says why."""


@dataclass(frozen=True)
class Wording:
    """These are the words in which one kind of target's confirmation is reported."""

    difference: str
    score: str
    pair: str
    pairs: str
    recheck: str
    all_failed: str


@dataclass(frozen=True)
class Timing:
    """A timing is what the pairs of one comparison come to."""

    speedup: Interval
    rival_score: float
    finalist_score: float
    blocks: tuple[Block, ...] = ()
    samples: tuple[tuple[float, float], ...] = ()


class Comparison(Protocol[Pair]):
    """A comparison checks and times the finalists of one pass, for one kind of target.

    For each finalist: `recheck`, and inside it `pair` for each block, `timing` and `final_checks`. Any of them may
    raise the errors above. A finalist that is faster then meets `veto`, and if it is promoted, `after_promotion`.
    """

    wording: Wording
    reach: float
    """How far behind the champion a candidate may have been in the search, and still have met bad luck."""
    card: str | None = None
    """Where a task has several: the one that times every pair."""

    def is_shipped(self, trial: Trial) -> bool:
        """What the user has already is no gain, however the noise fell."""
        ...

    def known_failure(self, trial: Trial) -> Measurement | None:
        """How it fails a probe that an earlier finalist failed."""

    def as_really_built(self, trial: Trial, following: Sequence[Trial], /) -> Trial | None:
        """Where the search took a shorter way to build it. None if the user's own way fails."""
        return trial

    def recheck(self, champion: Trial, finalist: Trial, seeds: random.Random) -> AbstractContextManager[None]:
        """Build both again and check the finalist. The builds last as long as the context."""
        ...

    def pair(self, rival: Trial | None, finalist: Trial, rival_first: bool) -> Pair:
        """Time both once. With no `rival`, the finalist meets what the user ships."""
        ...

    def timing(self, pairs: Sequence[Pair]) -> Timing: ...

    def final_checks(self, finalist: Trial, verdict: Verdict, overall: Timing) -> None:
        """`overall` is against the task's own baseline, if the finalist is faster."""

    def veto(self, champion: Trial, finalist: Trial) -> str | None:
        """Why a finalist that is right and faster may still not be promoted."""

    def after_promotion(self, confirmation: "Confirmation", winner: Trial, champion: Trial) -> None:
        """Measure what else a user weighs a new champion against."""

    def rejected(self, trial: Trial, failure: Measurement, /) -> None:
        """The device has found its code wrong, and that holds for later passes too."""

    def lost_card(self) -> bool:
        """After an InfrastructureError: whether `card` has gone, and another has taken its place."""
        return False


class Confirmation:
    """A confirmation picks a pass's finalist among its candidates, which come best first, and gives the verdict."""

    def __init__(self, run: Run, current: OpenPass, comparison: Comparison, ranked: Sequence[Trial]) -> None:
        self.ranked = ranked
        self._run = run
        self._pass = current
        self._comparison = comparison
        self._words = comparison.wording
        self._random = random.Random(f"confirm {run.task.request.seed} {current.record.id}")

    def conclude(self, champion: Trial) -> None:
        if card := self._comparison.card:
            self._run.decide(f"Confirm on {card}", "every block of a confirmation is timed on one card")
        while True:
            try:
                self._challenge(champion)
                return
            except RivalRejectedError as error:
                self.reject(champion, RejectedError(*error.args))
                champion = revoke_promotion(self._run, champion)
                self._pass.update(baseline=champion.scored(), finalist=None)

    def _challenge(self, champion: Trial) -> None:
        run, current = self._run, self._pass
        self._drop_known_failures()
        named = run.task.request.compare is not None and not any(trial.variant.rewrite for trial in self.ranked)
        finalists = self.ranked if named else self.finalists(champion, self.ranked)
        ready = self.really_built(champion, finalists)
        if (first := next(ready, None)) is None:
            why = f"no candidate with {self._words.difference} came close to {champion_name(champion)}"
            current.mark("confirm", "not_run", why)
            keep_champion(run, current, champion, why)
            return
        chances, loss = MAX_FINALISTS, None
        for trial in islice(self._unrefuted(chain([first], ready)), MAX_PROBED):
            why = f"{describe(trial.params)} had the best {self._words.score} in the search"
            run.decide(f"Finalist: trial {trial.id}", why)
            current.update(finalist=trial.scored())
            try:
                self._confirm(champion, trial)
            except RejectedError as rejection:
                current.update(finalist=None, condition=(), probes=None)
                self.reject(trial, rejection)
                if rejection.by_probe:
                    continue
            except PassedOverError as error:
                loss, fix = error.args
                current.update(finalist=None)
                run.decide(f"Pass over trial {trial.id}", loss)
                run.meet(Obstacle(problem=loss, fix=fix))
            except SuspectError as error:
                current.mark("confirm", "failed", "its time is not believed")
                current.update(finalist=None, verdict="inconclusive")
                run.decide(f"Hold trial {trial.id} as suspect", str(error))
                return
            else:
                if current.record.promoted:
                    self._comparison.after_promotion(self, trial, champion)
                return
            if not (chances := chances - 1):
                break
        current.mark("confirm", "failed", loss or self._words.all_failed)
        if loss:
            keep_champion(run, current, champion, loss)

    def _unrefuted(self, finalists: Iterable[Trial]) -> Iterator[Trial]:
        for place, trial in enumerate(finalists):
            if place and (failure := self._comparison.known_failure(trial)):
                self.reject(trial, RejectedError(failure, by_probe=True))
            else:
                yield trial

    def _confirm(self, champion: Trial, trial: Trial) -> None:
        run, current, comparison = self._run, self._pass, self._comparison
        rival, overall = None if champion.id == 1 else champion, None
        with comparison.recheck(champion, trial, self._random):
            timing = self.time(rival, trial)
            verdict = verdict_of(speedup := timing.speedup)
            # Two speed-ups multiplied would carry no honest interval, so the whole gain is measured by itself.
            if verdict == "improved" and rival:
                overall = self.time(None, trial)
                verdict = "improved" if verdict_of(overall.speedup) == "improved" else "inconclusive"
            comparison.final_checks(trial, verdict, overall or timing)
        figures = f"{speedup.estimate:.3f}x, 95% interval {speedup.low:.3f} to {speedup.high:.3f}"
        why = f"{verdict} in {BLOCKS} {self._words.pairs}: {figures}"
        with run.ledger.together():
            current.mark("check", "passed", f"each trial; the finalist again {self._words.recheck}")
            current.mark("confirm", "passed" if verdict == "improved" else "failed", f"{verdict}: {figures}")
            current.update(
                baseline=champion.scored(timing.rival_score),
                finalist=trial.scored(timing.finalist_score),
                blocks=timing.blocks,
                overall_blocks=overall.blocks if overall else (),
                end_to_end_samples=timing.samples,
                speedup=speedup,
                confirmed=True,
            )
        if verdict == "improved" and (veto := comparison.veto(champion, trial)):
            verdict, why = "regressed", f"the kernel alone {why}; but {veto}"
        with run.ledger.together():
            current.update(verdict=verdict)
            run.decide(f"Promote trial {trial.id}" if verdict == "improved" else f"Keep {champion_name(champion)}", why)

    def time(self, rival: Trial | None, finalist: Trial) -> Timing:
        pairs = []
        for number, rival_first in enumerate(paired_orders(self._random), start=1):
            self._run.update(activity=f"timing {self._words.pair} {number} of {BLOCKS}")
            pairs.append(self._comparison.pair(rival, finalist, rival_first))
        return self._comparison.timing(pairs)

    def finalists(self, champion: Trial, ranked: Sequence[Trial]) -> list[Trial]:
        """The best trial of each code that is new and came close, best first."""
        distinct: dict[str | None, Trial] = {}
        for trial in sorted(ranked, key=partial(cost_with_hints, self._run.task.plan)):
            if not self._comparison.is_shipped(trial) and trial.fingerprint != champion.fingerprint:
                distinct.setdefault(trial.fingerprint, trial)
        return [trial for trial in distinct.values() if trial.cost < champion.cost * self._comparison.reach]

    def really_built(self, champion: Trial, finalists: Sequence[Trial]) -> Iterator[Trial]:
        """Each is built when its turn comes. Only then may one with a quick build prove to be nothing new."""
        for place, trial in enumerate(finalists, start=1):
            real = self._comparison.as_really_built(trial, finalists[place:]) if trial.quick else trial
            if real and (real is trial or self.finalists(champion, [real])):
                yield real

    def reject(self, trial: Trial, rejection: RejectedError) -> None:
        run, detail, by_probe = self._run, f"at confirmation: {rejection}", rejection.by_probe
        failure = rejection.failure.replace(detail=detail, stage="confirmation")
        # A probe judges this pass's launches, restrictions and consent, and says nothing of the same code in another.
        if isinstance(failure, Measurement) and not by_probe:
            self._comparison.rejected(trial, failure)
        with run.ledger.together():
            for twin in run.candidates(trial.pass_id) if by_probe else run.ledger.each_trial(run.task.id):
                # A comparison may set the baseline against itself, and the baseline's own row keeps its result.
                if twin.fingerprint == trial.fingerprint and twin.id != 1:
                    log = failure.log if isinstance(failure, Outcome) else twin.log
                    run.record(twin.failing_as(failure).replace(failed_probe=by_probe, log=log))
            run.decide(f"Reject trial {trial.id}", detail)

    def _drop_known_failures(self) -> None:
        """Code that fails now and then must not get a new chance under other parameters, or another name."""
        run = self._run
        failed = run.ledger.each_trial(run.task.id, *FAILED)
        wrong = {trial.fingerprint: trial for trial in failed if not trial.failed_probe}
        for trial in self.ranked:
            if trial.variant.rewrite and (twin := wrong.get(trial.fingerprint)) and twin.pass_id != trial.pass_id:
                detail = f"the same code failed as trial {twin.id}: {twin.detail}"
                run.record(trial.failing_as(twin).replace(detail=detail, stage=None))
        self.ranked = [trial for trial in self.ranked if trial.fingerprint not in wrong]


def paired_orders(rng: random.Random) -> list[bool]:
    """Whether the rival goes first in each block. Each does equally often, so an effect of the order cancels."""
    return rng.sample([True, False] * (BLOCKS // 2), BLOCKS)


def baseline_failed(failure: Measurement | Outcome, fix: str) -> KernelError:
    problem = f"the baseline passed at first and failed at confirmation ({failure.status}): {failure.detail}"
    return KernelError(problem, fix)


def conclude_exactly(run: Run, current: OpenPass, champion: Trial, best: Trial) -> None:
    """For scores that a second look would only repeat: a compiler's counts, or a recording's times."""
    band = 0.0 if OBJECTIVES[run.task.plan.objective].count else BAND
    verdict = exact_verdict(champion.scored().score, best.scored().score, band)
    if verdict != "improved" and (run.task.request.compare is None or current.record.id > 1):
        keep_champion(run, current, champion, "no candidate scored better")
        return
    current.update(finalist=best.scored(), verdict=verdict)
    why = f"trial {best.id} ({describe(best.params)}) scored {best.score:g}"
    why += f", and {champion_name(champion)} {champion.score:g}"
    run.decide(f"Verdict: {verdict} ({run.task.plan.evidence})", why)


def revoke_promotion(run: Run, wrong: Trial) -> Trial:
    """Take back the promotion of a champion that has since failed a check. Returns the one before it."""
    ledger, task_id = run.ledger, run.task.id
    with ledger.together():
        for done in ledger.passes(task_id):
            if done.finalist and done.finalist.trial == wrong.id:
                undone = done.replace(verdict="inconclusive", finalist=None, speedup=None, confirmed=False, blocks=())
                ledger.save_pass(task_id, undone.marked("check", "failed", "the finalist failed in a later pass"))
        for constraint in ledger.constraints():
            if constraint.type == "positive" and constraint.task_id == task_id and wrong.id in constraint.trials:
                ledger.save_constraint(constraint.replace(retired=True))
        run.decide(f"Take back the promotion of trial {wrong.id}", "it failed a later check")
    return ledger.champion(task_id)


def keep_champion(run: Run, current: OpenPass, champion: Trial, why: str) -> None:
    current.update(verdict="same")
    run.decide(f"Keep {champion_name(champion)}", why)


def champion_name(champion: Trial) -> str:
    return "the baseline" if champion.id == 1 else f"trial {champion.id}"
