"""The passes of a task's rewrites. Each is a pass like any other, once it is approved."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from ....records.errors import NotApprovedError
from ....records.rewrite import Rewrite
from ....records.trial import Stop
from ...benches.base import Bench
from ...reports.lineage import lineage
from ...task.approvals import Gate
from ...task.rewrite_evidence import note_failure
from ...task.run import POLL_SECONDS, OpenPass, Run
from ..base import Approach, PassSpec
from ..constraints import TaskConstraints
from ..new_code import sweep_of_new_code
from ..sweep import Sweep
from .approval import planned_pass, rewrite_question
from .intake import Base, Rewritten, target_of
from .stops import LoopState, is_out_of_time, loop_state

_LATER_SHARES = 3  # A rewrite's pass may take a quarter of the time that is left. Most take far less.
_LEAST_SECONDS = 60.0


class Tuned(Protocol):
    """This is what a bench keeps of a task's own code, and of the rewrites that have been approved."""

    rewrites: dict[int, Rewrite]

    @property
    def target(self) -> Base: ...

    def add(self, rewrite: Rewrite, code: Any, /) -> None:  # noqa: ANN401 - what `target_of` gives for its own target
        ...


class Rewrites(Approach):
    """This approach gives a pass to each rewrite: to those of a loop, or to one that was submitted to an ended task."""

    def __init__(self, run: Run, gate: Gate, bench: Bench, tuned: Tuned, approved: bool) -> None:
        """`approved`: whether this runner has had the task's own question approved."""
        self._run = run
        self._gate = gate
        self._bench = bench
        self._tuned = tuned
        self._approved = approved

    def passes(self) -> Iterator[PassSpec]:
        run = self._run
        last = next(reversed(run.ledger.rewrites(run.task.id)), None)
        if run.task.request.is_loop and (last is None or last.from_rewriter):
            yield from self._loop()
        elif last is None:
            run.decide("Leave the rewrites to you", "no model is configured; `mctl brief` gives what one would be told")
        elif not any(each.id == last.pass_id and each.concluded for each in run.ledger.passes(run.task.id)):
            targets = self._targets(last)
            if self._is_approved(last, targets):
                yield self._pass_of(last, targets, kept_seconds=0.0)
            done = lineage(run.ledger, run.task.id)[-1]
            is_held = done.standing in ("not approved", "suspect")
            self.stop = Stop(done.reason if is_held else f"rewrite #{done.id} {done.standing}")

    def _loop(self) -> Iterator[PassSpec]:
        """The author is in another process, or another thread. Its rewrites come through the ledger."""
        run = self._run
        if not self._approved:
            assert run.task.plan.question is not None
            self._gate.require(run.task.plan.question)
        run.update(takes_rewrites=True)
        last_id, languages = 0, run.task.plan.languages
        while True:
            run.poll()
            seen, state = run.messages_read, loop_state(run.ledger, run.task)
            if state.languages and state.languages != languages:
                closed = " and ".join(each for each in languages if each not in state.languages)
                run.decide(f"Advance to {' or '.join(state.languages)}", f"{closed or 'no language'} is at a dead end")
            languages = state.languages
            if rewrite := next((each for each in state.in_flight if each.id > last_id), None):
                last_id = rewrite.id
                yield self._pass_in_loop(rewrite, state)
            elif state.stop:
                break
            else:
                self._await_news(seen)
        # With no rewrite, what to do next still depends on how the search ended.
        self.stop = state.stop if last_id else state.stop._replace(cause=run.ledger.passes(run.task.id)[-1].stop_cause)
        run.update(takes_rewrites=False, activity="ending")
        run.decide("End the rewrites", self.stop.reason)

    def _await_news(self, seen: int) -> None:
        """The card's minutes are the user's own, so they run while the author thinks."""
        run = self._run
        while run.messages_read == seen and not is_out_of_time(run.task):
            if not run.task.awaits_rewrite:
                run.update(state="running", activity="waiting for the next rewrite")
                run.update(awaits_rewrite=True)
            time.sleep(POLL_SECONDS)
            run.poll()
            run.sit_out_pause()

    def _pass_in_loop(self, rewrite: Rewrite, state: LoopState) -> PassSpec:
        run, meter = self._run, self._run.meter
        run.update(activity=f"taking rewrite #{rewrite.id}")
        begun = sum(trial.status != "pruned" for trial in run.candidates(rewrite.pass_id))
        last_trial = min(meter.budget.trials, meter.trials_used - begun + (rewrite.trials or 1))
        later = min(state.rewrites_left + len(state.in_flight) - 1, _LATER_SHARES)
        seconds = rewrite.minutes * 60 if rewrite.minutes else max(meter.seconds_left / (later + 1), _LEAST_SECONDS)
        kept_seconds = max(0.0, meter.seconds_left - seconds)
        return self._pass_of(rewrite.replace(last_trial=last_trial), self._targets(rewrite), kept_seconds)

    def _targets(self, rewrite: Rewrite) -> dict[int, tuple[Rewrite, Rewritten]]:
        """A champion that fails a later check gives way to the one before it, so all that were promoted are needed."""
        run, base = self._run, self._tuned.target
        promoted = [each.finalist for each in run.ledger.passes(run.task.id) if each.promoted and each.finalist]
        needed = {rewrite.id, *(each.variant.rewrite for each in promoted)} - self._tuned.rewrites.keys()
        rewrites = (each for each in run.ledger.rewrites(run.task.id) if each.id in needed)
        return {each.id: (each, target_of(run.ledger, run.task.id, base, each)) for each in rewrites}

    def _is_approved(self, rewrite: Rewrite, targets: Mapping[int, tuple[Rewrite, Rewritten]]) -> bool:
        run, own = self._run, targets[rewrite.id][1]
        rivals = [each for _, each in targets.values() if each is not own]
        try:
            self._gate.require(
                rewrite_question(run.ledger, run.task, rewrite, self._trials(rewrite), own, self._tuned.target, rivals)
            )
        except NotApprovedError as error:
            current = OpenPass(run, rewrite.pass_id, planned_pass(run.task, rewrite))
            current.update(stop_reason=f"not approved: {error.problem}", stop_cause="not_approved")
            current.close("it was not approved")
            return False
        return True

    def _pass_of(
        self, rewrite: Rewrite, targets: Mapping[int, tuple[Rewrite, Rewritten]], kept_seconds: float
    ) -> PassSpec:
        run = self._run
        for each, target in targets.values():
            self._tuned.add(each, target)
        return PassSpec(
            rewrite.pass_id,
            planned_pass(run.task, rewrite),
            TaskConstraints(run.ledger, run.task, rewrite),
            sweep=lambda _, constraints: self._sweep(rewrite, targets[rewrite.id][1], constraints),
            kept_seconds=kept_seconds,
            last_evidence=lambda current: note_failure(current, run.candidates(rewrite.pass_id)),
        )

    def _trials(self, rewrite: Rewrite) -> int:
        return max(1, rewrite.last_trial - self._run.meter.trials_used)

    def _sweep(self, rewrite: Rewrite, target: Rewritten, constraints: TaskConstraints) -> Sweep:
        run, trials = self._run, self._trials(rewrite)
        history = run.candidates(rewrite.pass_id)
        return sweep_of_new_code(run, self._bench, target, rewrite.mark, trials, history, constraints)
