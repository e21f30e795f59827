"""One pass over a space: ask, dispatch, record, tell, with as many trials in flight as the machine can use."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from statistics import median

from ...kernels.scoring import shape_times_ms
from ...records.base import Configuration
from ...records.errors import AbortedError
from ...records.plan import PlannedShape
from ...records.rewrite import without_mark
from ...records.task import Obstacle
from ...records.trial import TIME_SPENT, TRIALS_SPENT, Outcome, Stop, Trial
from ...system.threads import in_background
from ...system.worker import WorkerKilledError
from ..benches.base import Bench
from ..diagnosis.constraints import Spelled, spelled
from ..task.run import POLL_SECONDS, Run
from ..task.trial_summaries import failure_kind
from ..task.verdict import cost_with_hints, hints_in
from .proposers import Proposer
from .steering import Steered

# When this many candidates have failed in one way and none has worked, the rest would too. Even if four in five
# configurations are bad, that comes about by chance in under 3% of tasks.
SAME_FAILURES = 16
FREE_PROPOSALS_PER_TRIAL = 20
MIN_FREE_PROPOSALS = 1000
REVIEW_SECONDS_PER_TRIAL = 1e-4  # Kept back for reading a pass again. It takes a quarter of this on an idle core.
CLOSING_SECONDS = 2.5  # With nothing to confirm: to end the trials in flight, and to diagnose the pass.
MIN_SEARCH_SECONDS = 1.0
SPACE_SPENT = Stop("every valid configuration was tried", "space_spent")
RULES_SPENT = Stop("each configuration that is left breaks a rule that the failures show", "space_spent")


class Sweep:
    """A sweep turns a proposer's configurations into trials, and tells it their scores."""

    def __init__(
        self,
        run: Run,
        bench: Bench,
        proposer: Proposer,
        history: Iterable[Trial],
        ruled_out: Callable[[Configuration], str | None],
        start: Configuration | None = None,
        shapes: Sequence[PlannedShape] = (),
    ) -> None:
        """`history` holds this approach's candidates from an earlier runner of the task.

        `start` is a rewrite's own baseline, which is tried first. With `shapes`, the proposer is told a time for each.
        """
        self._shapes = shapes
        self._baseline = start or run.task.plan.baseline
        self.strategy = proposer.name
        self._run = run
        self._bench = bench
        self._proposer = proposer
        self._steered = proposer if isinstance(proposer, Steered) else None
        self._ruled_out = ruled_out
        self._in_order = proposer.adaptive and bench.repeatable_width is not None
        self._width = (self._in_order and bench.repeatable_width) or bench.width
        self._free_left = max(MIN_FREE_PROPOSALS, FREE_PROPOSALS_PER_TRIAL * run.meter.budget.trials)
        self._ahead: deque[Configuration] = deque([start] if start else [])
        self._again: deque[Trial] = deque()  # Already charged.
        self._running: dict[Future[Outcome], Trial] = {}
        self._untold: dict[int, Trial] = {}
        self._told: dict[Spelled, Trial] = {}
        self._dispatched = 0
        self._cut_short: list[Trial] = []
        self._timed_out_at: float | None = None
        """The task's used seconds when the last search ended, if the clock ended it."""
        self._results: set[tuple[str, str]] = set()
        for trial in history:
            self._ahead.clear()
            if trial.status == "interrupted":
                self._again.append(trial)
            elif trial.status == "ok":
                self._results.add(("ok", ""))
            self.tell(trial)

    def head_start(self, last_trial: int) -> None:
        """Set the cores to work on the first proposals. They become trials only once the baseline has passed."""
        room = min(self._width, last_trial - self._run.meter.trials_used)
        while len(self._ahead) < room and (params := self._ask()) is not None:
            self._ahead.append(params)
            if not self._prune(params):
                self._bench.head_start(params)

    def rebase(self, baseline: Configuration) -> None:
        """Before the search: another of the user's configurations is trial 1, and need not be tried again."""
        if self._run.task.request.compare is None:
            self._ahead = deque(params for params in self._ahead if params != baseline)
        self._baseline = baseline

    def try_first(self, shipped: Iterable[Configuration]) -> None:
        """Before the search: a table can hold what the user ships only if that is among the trials."""
        listed = self._run.task.plan.parameters
        for params in shipped if self._shapes else ():
            will_come = self.strategy == "exhaustive" and all(params[each.name] in each.values for each in listed)
            if not (will_come or params == self._baseline or params in self._ahead or spelled(params) in self._told):
                self._ahead.appendleft(params)
                self._proposer.tell(params, None)  # So that it is not proposed too. Its result replaces this.

    def search(self, pass_id: int, last_trial: int, kept_seconds: float) -> Stop:
        """Until the task has used `last_trial` trials, leaving `kept_seconds` to later passes. Returns why it ended."""
        run, reserve = self._run, min(self._reserve_seconds(kept_seconds), self._reserve_from_experience())
        self._pass_id, self._kept_seconds = pass_id, kept_seconds
        self._champion = run.ledger.champion(run.task.id)
        self._has_finalist = any(map(self._needs_confirming, self._told.values()))
        self._again += self._cut_short
        self._cut_short.clear()
        self._next_id = sum(run.ledger.counts(run.task.id).values()) + 1
        plan, room = run.task.plan, last_trial - run.meter.trials_used
        hints = sum(each.binding == "hint" and each.name in self._baseline for each in plan.parameters)
        is_exhaustive = math.prod(len(each.values) for each in plan.parameters) <= room + 1
        stop = self._search(last_trial if is_exhaustive else last_trial - min(hints, room // 3), reserve)
        while run.meter.trials_used < last_trial and (plainer := self._without_a_hint()):
            self._ahead.appendleft(plainer)
            if self._search(run.meter.trials_used + 1, reserve / 2) is not TRIALS_SPENT:
                break
        self._timed_out_at = run.meter.seconds_used if stop is TIME_SPENT else None
        return stop

    def has_time_for_more(self) -> bool:
        """After a pass that the clock ended: whether its confirmation left time for more trials and for another."""
        compiles = [trial.compile_seconds or 0.0 for trial in self._told.values() if trial.status != "pruned"]
        needed = max(MIN_SEARCH_SECONDS, median(compiles or [0.0])) + self._reserve_from_experience()
        if self._timed_out_at is None or self._run.meter.seconds_left - self._kept_seconds <= needed:
            return False
        if self._run.meter.trials_left and not self._ahead and (params := self._ask()) is not None:
            self._ahead.append(params)
        return bool(self._cut_short or (self._run.meter.trials_left and self._ahead))

    def _reserve_from_experience(self) -> float:
        """Twice what the last confirmation took, since the next finalist meets both the champion and the baseline."""
        if self._timed_out_at is None:
            return math.inf
        taken = self._run.meter.seconds_used - self._timed_out_at
        if self._shapes:  # A table follows the last pass, and takes as long again even if no finalist showed how long.
            return max(CLOSING_SECONDS + 4 * taken, self._reserve_seconds(self._kept_seconds) / 2)
        return CLOSING_SECONDS + 2 * taken

    def _needs_confirming(self, trial: Trial) -> bool:
        is_open = trial.pass_id == self._pass_id or bool(self._shapes)  # A table draws on every pass.
        is_candidate = trial.id != 1 and is_open and trial.status == "ok"
        return is_candidate and self._bench.may_be_finalist(trial, self._champion)

    def _without_a_hint(self) -> Configuration | None:
        """The best configuration less one of its hints, if that is untried. No champion is to keep an idle hint."""
        plan, kernel = self._run.task.plan, self._bench.kernel
        working = (each for each in self._told.values() if each.status == "ok")
        if not kernel or (best := min(working, key=partial(cost_with_hints, plan), default=None)) is None:
            return None
        plainer = (best.params | {name: 0} for name in hints_in(plan, best.params))
        untried = (each for each in plainer if each != self._baseline and spelled(each) not in self._told)
        return next((each for each in untried if kernel.builder.target.space.violation(each) is None), None)

    def _search(self, last_trial: int, reserve: float) -> Stop:
        run, reason = self._run, None
        self._last_trial = last_trial
        while True:
            if not self._running:
                run.sit_out_pause()
            kept = self._kept_seconds + (reserve if self._has_finalist else min(reserve, CLOSING_SECONDS))
            if run.meter.seconds_left <= kept + REVIEW_SECONDS_PER_TRIAL * self._next_id:
                self._abandon()
                return TIME_SPENT
            run.poll()
            if reason is None and not run.paused and self._has_room() and not self._hopeless():
                reason = self._dispatch()
            elif self._untold:
                self._collect()
            elif reason is SPACE_SPENT and (lost := run.ledger.counts(run.task.id).get("interrupted")):
                why = f"{lost} gave no result because of an interruption"
                return Stop(f"no configuration is left to propose, and {why}")
            elif reason or self._hopeless():
                return reason or Stop(f"the first {self._dispatched} candidates all failed in one way")

    def _reserve_seconds(self, kept_seconds: float) -> float:
        return self._bench.reserve_seconds(self._baseline)

    def _has_room(self) -> bool:
        # An optimizer that works in generations has nothing to propose until the last one's scores are in.
        return not self._untold or (len(self._untold) < self._width and getattr(self._proposer, "ready", True))

    def _prune(self, params: Configuration) -> Outcome | None:
        if why := self._ruled_out(params):
            return Outcome(status="pruned", detail=why, cause="ruled_out")
        return self._bench.prune(params)

    def _hopeless(self) -> bool:
        if self._dispatched < SAME_FAILURES or len(self._results) != 1 or ("ok", "") in self._results:
            return False
        # The first candidates were blind guesses. Those that follow a rule get as many chances again.
        return self._dispatched >= 2 * SAME_FAILURES or not (self._steered and self._steered.has_rules)

    def _ask(self) -> Configuration | None:
        task = self._run.task
        while (proposal := self._proposer.ask()) is not None:
            params = {**self._baseline, **proposal}  # In the order of the target file.
            if params != self._baseline or (task.request.compare is not None and self._baseline is task.plan.baseline):
                return params
        return None

    def _dispatch(self) -> Stop | None:
        """Returns why there will be no more, once that is so."""
        if self._again:
            self._start(self._again.popleft().replace(status="running", detail="", pass_id=self._pass_id))
            return None
        spent = self._run.meter.trials_used >= self._last_trial
        if spent and self._proposer.adaptive:
            return TRIALS_SPENT
        params = self._ahead.popleft() if self._ahead else self._ask()
        if params is None:
            return RULES_SPENT if self._steered and self._steered.gave_up else SPACE_SPENT
        if spent:
            self._ahead.appendleft(params)
            return TRIALS_SPENT
        trial = Trial(id=self._next_id, pass_id=self._pass_id, params=params, status="running")
        self._next_id += 1
        if pruned := self._prune(params):
            self.tell(self._run.record(trial.failing_as(pruned)))
            self._free_left -= 1
            return None if self._free_left else Stop("too many proposals did not fit the device")
        self._run.meter.charge_trial()
        self._start(trial)
        return None

    def _start(self, trial: Trial) -> None:
        self._untold[trial.id] = trial = self._run.record(trial)
        self._running[in_background(self._bench.score, trial.params)] = trial
        self._dispatched += 1

    def _collect(self) -> None:
        """Record what has finished, and tell the strategy one result."""
        if (ready := self._ready()) is None:
            for future in wait(self._running, POLL_SECONDS, FIRST_COMPLETED).done:
                self._finish(future)
        else:
            trial = self._untold.pop(ready)
            self._results.add(("ok", "") if trial.status == "ok" else failure_kind(trial))
            self.tell(trial)

    def _ready(self) -> int | None:
        """For a repeatable search, results are told in the order of dispatch, however they arrive."""
        for trial_id, trial in self._untold.items():
            if trial.status != "running":
                return trial_id
            if self._in_order:
                break
        return None

    def _finish(self, future: Future[Outcome]) -> None:
        trial = self._running.pop(future)
        try:
            outcome = future.result()
        except AbortedError:
            outcome = Outcome(status="interrupted", detail="the time for the search ran out")
            self._cut_short.append(trial)
        except WorkerKilledError as error:  # It may be what this one needs that runs out, so the others go on.
            outcome = Outcome(status="interrupted", detail=error.problem)
            self._run.meet(Obstacle(problem=error.problem, fix=error.fix))
        self._untold[trial.id] = trial = self._run.record(trial.with_result(outcome))
        self._has_finalist |= self._needs_confirming(trial)

    def tell(self, trial: Trial) -> None:
        # Compile times differ from run to run, so a repeatable search must not see them.
        cost = trial.compile_seconds if self._bench.repeatable_width is None else None
        self._told[spelled(trial.params)] = trial
        if self._steered:
            self._steered.observe(trial)
        score = None if trial.score is None else shape_times_ms(self._shapes, trial) if self._shapes else trial.cost
        self._proposer.tell(without_mark(trial.params), score, cost)

    def _abandon(self) -> None:
        if self._running:
            self._bench.cancel()
        while self._running:
            for future in wait(self._running, POLL_SECONDS, FIRST_COMPLETED).done:
                self._finish(future)
            self._run.poll()
