"""The task loop. Deterministic code: it works with no model, and no model can steer it."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing

from ...records.base import Configuration, describe
from ...records.errors import InfrastructureError, InputError, KernelError
from ...records.plan import PROFILE, TORCH_MODES, Plan
from ...records.trial import Stop, Trial
from ...system.threads import in_background
from ..approaches.base import WITHOUT_SEARCH, PassSpec
from ..approaches.parameters import Parameters
from ..approaches.sweep import Sweep
from ..approaches.table import approaches_for
from ..benches.base import Baseline, Bench
from ..benches.tuned_kernel import keep_for_export
from ..confirm.finalist import Confirmation, baseline_failed, conclude_exactly, keep_champion
from ..planning.machine import differences
from ..reports.handoff import BRIEF
from ..task.approvals import Gate
from ..task.run import Mark, OpenPass, Run
from ..task.tables import table_of
from ..task.verdict import busy
from .ending import Ending, close_task, ending_of, naming_shortages
from .review import review

MAX_RANKED = 1000  # A pass has a few finalists, but each may come behind many twins of a better one.


class Manager:
    """The Manager takes one task from its baseline to its handoff. `_tune` and `_run_pass` are the whole method."""

    def __init__(self, run: Run, gate: Gate, bench: Bench) -> None:
        self._run = run
        self._gate = gate
        self._bench = bench
        self._baseline: Baseline | None = None

    def _tune(self) -> Stop:
        """Returns why the task ended."""
        stop = Stop("the rewrites are done")  # Only a task that is resumed after its last rewrite has nothing to run.
        approaches = list(approaches_for(self._run, self._gate, self._bench))
        with ExitStack() as started:
            for approach in approaches:
                started.enter_context(closing(approach)).prepare()
            for approach in approaches:
                for spec in approach.passes():
                    if not self._recall(spec):
                        self._run_pass(spec)
                stop = approach.stop or stop
                if self._baseline or isinstance(approach, Parameters):  # Otherwise nothing may have been approved.
                    self._seek_table()
        self._require_a_survivor()
        return stop

    def _run_pass(self, spec: PassSpec) -> None:
        """Score the baseline, search, confirm the finalist, and diagnose."""
        run, bench, number = self._run, self._bench, spec.number
        current = OpenPass(run, number, spec.planned)
        champion, sweep = self._begin(current, spec)

        run.update(state="running", activity="searching")
        stop = sweep.search(number, spec.planned.trials, spec.kept_seconds)
        current.update(stop_reason=stop.reason, stop_cause=stop.cause)
        if spec.planned.approach not in WITHOUT_SEARCH:
            run.decide(f"End the search of pass {number}", stop.reason)
        self._note(current, bench.trial_evidence(champion, run.candidates(number)))

        if ranked := run.ledger.best_trials(run.task.id, MAX_RANKED, number):
            self._confirm(current, champion, ranked)
            if any(trial.quick for trial in ranked):  # A finalist's real build may have failed since.
                again = bench.trial_evidence(champion, run.candidates(number))
                self._note(current, (mark for mark in again if mark[0] == "compile"))
            if bench.kernel:
                keep_for_export(run, bench.kernel, current.record)
        elif spec.planned.approach == TORCH_MODES:
            keep_champion(run, current, champion, "it is the fastest of torch's modes")
        elif stop.cause == "space_spent" and run.task.plan.stated_baseline and not any(run.candidates(number)):
            keep_champion(run, current, champion, "your files hold every configuration, and it is the best of them")
        if spec.last_evidence:
            spec.last_evidence(current)
        current.close("there was no finalist")

        run.update(state="running", activity="diagnosing")
        review(run, self._gate, bench, spec.constraints, current.record)

    def manage(self) -> None:
        """However the task ends, it ends with a handoff in the ledger and no worker left."""
        run = self._run
        try:
            with naming_shortages(), closing(self._bench):
                self._preflight()
                try:
                    ending = Ending("finished", self._tune())
                finally:
                    self._leave_a_brief()
        except Exception as error:  # Even after a fault of ours, the finished trials and a handoff reach the user.
            ending = ending_of(error)
        run.meet(ending.error if ending.state == "blocked" else None)
        run.go_on_without(self._bench.absences())
        run.meet(self._bench.contention())
        task = run.task.replace(state=ending.state, error=ending.error, seconds_used=run.meter.seconds_used)
        close_task(run.ledger, task.replace(stop_reason=ending.stop.reason, stop_cause=ending.stop.cause))

    def _preflight(self) -> None:
        run = self._run
        run.update(state="starting", activity="probing the machine")
        plan, environment = run.call(self._bench.preflight)
        before = run.task.environment
        if before and run.meter.trials_used and (changes := differences(before, environment)):
            problem = f"the task's earlier results no longer hold: {'; '.join(changes)}"
            raise InputError(problem, "start a new task, or undo the change and resume")
        lasting = (each for each in run.task.plan.warnings if each not in run.task.plan.provisional_warnings)
        warnings = tuple(dict.fromkeys((*plan.warnings, *lasting)))
        first = run.ledger.trial(run.task.id, 1)  # Of several shipped configurations, it holds the one that was chosen.
        if first and first.status == "ok" and first.params != plan.baseline:
            plan = _rebased(plan, first.params)
        run.update(plan=plan.replace(warnings=warnings), environment=environment)
        run.meet(busy(environment.conditions))

    def _recall(self, spec: PassSpec) -> bool:
        """Whether an earlier runner concluded it. A second look at its finalist would be a second chance for noise."""
        run, number = self._run, spec.number
        done = next((each for each in run.ledger.passes(run.task.id) if each.id == number and each.concluded), None)
        diagnosed = len(run.ledger.diagnoses(run.task.id))
        if done is None or (done.approach == PROFILE and not diagnosed):
            return False
        if diagnosed < number:
            review(run, None, self._bench, spec.constraints, done)
        return True

    def _begin(self, current: OpenPass, spec: PassSpec) -> tuple[Trial, Sweep]:
        """No search without a baseline that works. The first candidates compile meanwhile."""
        run, bench, planned = self._run, self._bench, spec.planned
        if (first := run.ledger.trial(run.task.id, 1)) is None:
            run.meter.charge_trial()
        if first is None or first.status != "ok":
            first = run.record(Trial(id=1, pass_id=1, params=run.task.plan.baseline, status="running"))
        run.update(state="running", activity="establishing the baseline")
        scoring = None if self._baseline else in_background(bench.score_baseline)
        champion = run.ledger.champion(run.task.id)
        sweep = spec.sweep(champion, spec.constraints)
        if scoring:
            if spec.varies_baseline:
                sweep.head_start(planned.trials)
            self._baseline = run.wait_for(scoring)
        assert self._baseline is not None
        fastest, outcome, tolerances, leaders = self._baseline
        if first.status != "ok" and fastest != first.params:
            run.decide(f"The baseline is {describe(fastest)}", "it is the best of what your files hold")
            run.update(plan=_rebased(run.task.plan, fastest))
            first = first.replace(params=fastest)
            sweep.rebase(fastest)
        if first.status != "ok" or outcome.status != "ok":
            first = run.record(first.with_result(outcome))
        self._note(current, bench.baseline_evidence(outcome))
        if outcome.status != "ok":
            problem = f"the baseline failed ({outcome.status}): {outcome.detail}"
            raise KernelError(
                problem, outcome.fix or "make the baseline work first: nothing can be compared without it"
            )
        champion = first if champion.id == 1 else champion
        current.update(baseline=champion.scored(), strategy=sweep.strategy, tolerances=tolerances)
        if planned.approach not in WITHOUT_SEARCH:
            why = f"with the `{sweep.strategy}` strategy, up to trial {planned.trials}, against trial {champion.id}"
            run.decide(f"Begin pass {spec.number}: {planned.approach}", why)
        if spec.varies_baseline:
            sweep.tell(first)
            sweep.try_first(leaders)
        return champion, sweep

    def _note(self, current: OpenPass, evidence: Iterable[Mark]) -> None:
        for mark in evidence:
            current.mark(*mark)
        for what, why in self._bench.decisions():
            self._run.decide(what, why)
        self._run.go_on_without(self._bench.absences())

    def _confirm(self, current: OpenPass, champion: Trial, ranked: Sequence[Trial]) -> None:
        """A confirmation that loses its card begins again on the next, and keeps none of its blocks."""
        run = self._run
        while comparison := self._bench.comparison(run, current):
            try:
                Confirmation(run, current, comparison, ranked).conclude(champion)
                return
            except InfrastructureError:
                if not comparison.lost_card():
                    raise
            run.go_on_without(self._bench.absences())
            current.update(finalist=None, blocks=(), overall_blocks=(), speedup=None, confirmed=False)
            champion = run.ledger.champion(run.task.id)
        conclude_exactly(run, current, champion, self._bench.winner(run, champion, ranked[0]))

    def _seek_table(self) -> None:
        """Once for each champion. A second look would be a second chance for noise."""
        run = self._run
        if not run.task.plan.seeks_table or table_of(run.ledger, run.task.id):
            return
        from .table import settle_table

        if self._baseline is None:  # An earlier runner concluded every pass.
            run.update(state="running", activity="establishing the baseline")
            self._baseline = run.call(self._bench.score_baseline)
            if self._baseline.outcome.status != "ok":
                raise baseline_failed(self._baseline.outcome, "look for a race or a tolerance that is too tight")
        settle_table(run, self._bench)

    def _leave_a_brief(self) -> None:
        run = self._run
        tuned, first = self._bench.kernel or self._bench.function, run.ledger.trial(run.task.id, 1)
        wanted = run.task.request.compare is None or run.ledger.rewrites(run.task.id)
        if wanted and tuned and first and first.status == "ok":
            from ..approaches.rewrites.brief import write_brief

            brief = write_brief(run.ledger, run.task, tuned.target)
            run.ledger.save_artifact(run.task.id, BRIEF, brief.encode())

    def _require_a_survivor(self) -> None:
        """A search in which every candidate failed has failed, unless rewrites follow it or the code was Inductor's."""
        ledger, task = self._run.ledger, self._run.task
        if task.request.rewrites or ledger.rewrites(task.id) or len(task.plan.modes) > 1:
            return
        counts = ledger.counts(task.id)
        failed = sum(count for status, count in counts.items() if status not in ("ok", "pruned", "interrupted"))
        if task.request.compare is not None and (other := ledger.trial(task.id, 2)) and other.status == "pruned":
            raise InputError(f"that configuration cannot run: {other.detail}", "set other values")
        if failed and counts["ok"] == 1:
            problem = "the only candidate failed" if failed == 1 else f"all {failed} candidates that were tried failed"
            raise KernelError(problem, "see the failures in the handoff")


def _rebased(plan: Plan, fastest: Configuration) -> Plan:
    return plan.replace(baseline=fastest, stated_baseline=plan.baseline)
