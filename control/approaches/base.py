"""What the Manager asks of each approach, and what the approaches of a task's plan share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...records.plan import COMPARISON, CONTROLS, PROFILE, SWEEP, PlannedPass, PlannedShape
from ...records.trial import Stop, Trial
from ..benches.base import Bench
from ..planning.approval import with_profiler
from ..task.approvals import Gate
from ..task.run import OpenPass, Run
from .constraints import TaskConstraints
from .proposers import Proposer
from .sweep import Sweep

WITHOUT_SEARCH = {COMPARISON: Stop("the comparison is done"), PROFILE: Stop("the profile is done")}


@dataclass(frozen=True)
class PassSpec:
    """A pass's specification holds all that the Manager needs to run it."""

    number: int
    planned: PlannedPass
    constraints: TaskConstraints
    sweep: Callable[[Trial, TaskConstraints], Sweep]
    """Takes the champion. It is called while the baseline is being scored."""
    kept_seconds: float
    """Of the task's time, for later passes."""
    varies_baseline: bool = False
    """Its candidates are other values of the baseline's parameters: they start early, and learn from its score."""
    last_evidence: Callable[[OpenPass], None] | None = None
    """Called just before the pass closes."""


class Approach(Protocol):
    """An approach is one way of coming by candidates, in as many passes as it finds worthwhile.

    The Manager calls `prepare` on all of a task's approaches, then `passes` on each in turn, and `close` at the end.
    """

    stop: Stop | None = None
    """After `passes`: why the task ends, unless a later approach has a say in it."""

    def prepare(self) -> None:
        """Get what its passes will need now, so that a refusal or a missing network costs no trials."""

    def passes(self) -> Iterator[PassSpec]:
        """Only those that are approved. Each is concluded and diagnosed in the ledger before the next is asked for."""
        ...

    def close(self) -> None:
        """End whatever it has started."""


class PlannedApproach(Approach):
    """A planned approach has its passes in the task's plan. One sweep serves them all, and keeps what it learned."""

    def __init__(self, run: Run, gate: Gate, bench: Bench, name: str) -> None:
        self._run = run
        self._gate = gate
        self._bench = bench
        self._name = name
        self._sweep: Sweep | None = None

    def passes(self) -> Iterator[PassSpec]:
        run, number = self._run, 0
        while (number := number + 1) <= len((plan := run.task.plan).passes):
            if (planned := plan.passes[number - 1]).approach == self._name:
                if number == 1 and plan.question:
                    is_diagnosed = run.task.request.compare is None
                    self._gate.require(with_profiler(plan.question, run.task) if is_diagnosed else plan.question)
                constraints, varies_baseline = TaskConstraints(run.ledger, run.task), self._name != CONTROLS
                yield PassSpec(number, planned, constraints, self._open_sweep, self._kept_seconds(), varies_baseline)
                self.stop = self._stop_after(number)
                if self.stop.cause == "time_spent" and self._searches_on(number):
                    if number == len(plan.passes):
                        run.update(plan=run.task.plan.replace(passes=(*plan.passes, planned)))
                elif self.stop.cause != "trials_spent":
                    return

    def _searches_on(self, number: int) -> bool:
        """Time that a confirmation did not need goes to another pass, unless controls or rewrites come next."""
        task = self._run.task
        if task.plan.passes[-1].approach != SWEEP or task.request.rewrites or number >= task.plan.budget.passes:
            return False
        was_begun = len(self._run.ledger.passes(task.id)) > number  # By an earlier runner.
        return was_begun or (self._sweep is not None and self._sweep.has_time_for_more())

    def _proposer(self, champion: Trial, constraints: TaskConstraints) -> Proposer:
        raise NotImplementedError

    def _shapes_sought(self) -> Sequence[PlannedShape]:
        """Those whose own times its proposer is told, in place of the score."""
        return ()

    def _history(self) -> Iterator[Trial]:
        """Its candidates from an earlier runner of the task."""
        passes = self._run.ledger.passes(self._run.task.id)
        return self._run.candidates(*(done.id for done in passes if done.approach == self._name))

    def _open_sweep(self, champion: Trial, constraints: TaskConstraints) -> Sweep:
        if self._sweep is None:
            proposer = self._proposer(champion, constraints)
            history, shapes = self._history(), self._shapes_sought()
            self._sweep = Sweep(self._run, self._bench, proposer, history, constraints.ruling_out, shapes=shapes)
        return self._sweep

    def _kept_seconds(self) -> float:
        """The search gets one share of the time. The controls come last in that, and get at least half of it."""
        task = self._run.task
        seconds = task.plan.budget.minutes * 60
        share = (seconds - task.request.spare_minutes * 60) / task.request.shares
        before_controls = self._name != CONTROLS and task.plan.passes[-1].approach == CONTROLS
        return seconds - share + (share / 2 if before_controls else 0)

    def _stop_after(self, number: int) -> Stop:
        """A pass that used up its trials is followed by the next, unless the trend rules see no more to gain."""
        run = self._run
        done, diagnosis = run.ledger.passes(run.task.id)[number - 1], run.ledger.diagnoses(run.task.id)[number - 1]
        stop = WITHOUT_SEARCH.get(self._name) or Stop(done.stop_reason, done.stop_cause)
        if stop.cause == "trials_spent" and diagnosis.why and run.meter.trials_left:
            step, what = ("Freeze", "frozen") if diagnosis.freeze_recommendation else ("Leave", "a dead end")
            run.decide(f"{step} the {self._name}", diagnosis.why)
            return Stop(f"{what}: {diagnosis.why}", "no_more_gain")
        return stop
