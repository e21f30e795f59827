"""The end of a pass: its diagnosis, and the constraints that are learned from it."""

from collections.abc import Sequence

from ...records.diagnosis import Attempt, category_text
from ...records.errors import InfrastructureError
from ...records.objectives import Metric
from ...records.plan import COMPARISON, PROFILE, SWEEP
from ...records.rewrite import Rewrite
from ...records.trial import Pass, Trial
from ..approaches.constraints import TaskConstraints
from ..approaches.rewrites.stops import may_be_repaired
from ..benches.base import Bench
from ..benches.profiling import Profiler
from ..diagnosis.constraints import compile_inputs
from ..diagnosis.diagnose import candidate_of, diagnose, diagnose_command, with_rules
from ..diagnosis.learn_constraints import unstated_rules
from ..diagnosis.rules import Outcomes, Variables
from ..reports.lineage import lineage
from ..task.approvals import Gate
from ..task.rewrite_evidence import ADVICE, objection
from ..task.run import OutOfTimeError, Run
from ..task.trial_summaries import TrialStatistics
from ..task.verdict import verdict_of

_SPARE_SECONDS = 30.0  # With less, the profile of a winner could take the time that was kept for its table.


def review(run: Run, gate: Gate | None, bench: Bench, constraints: TaskConstraints, done: Pass) -> None:
    """With no `gate`, or no time, it rests on the ledger alone."""
    task, kernel = run.task, bench.kernel
    rewrites = run.ledger.rewrites(task.id)
    is_rewrite = any(each.pass_id == done.id for each in rewrites)
    champion = run.ledger.trial(task.id, done.baseline.trial if done.baseline else 1)
    assert champion is not None
    statistics = TrialStatistics(run.trials_of({done.id}))
    # A finalist that proved wrong says more than the runner-up that was never close.
    finalist = run.ledger.trial(task.id, done.finalist.trial) if done.finalist else statistics.rejected
    candidate = finalist or candidate_of(statistics, champion)
    of_own_source = done.approach in (SWEEP, COMPARISON, PROFILE)
    attempt = Attempt(
        **dict(done),
        task_id=task.id,
        objective=task.plan.objective,
        evidence=task.plan.evidence,
        compile_inputs=compile_inputs(kernel.builder.target) if kernel and of_own_source else None,
        champion=champion,
        candidate=candidate,
        end_to_end_verdict=done.end_to_end and verdict_of(done.end_to_end),
        rewrite=is_rewrite,
    )
    objected = objection(done)
    # Running it again on the task's own problem would show nothing.
    elsewhere = objected or (candidate and candidate.failed_probe)
    try:
        if gate and kernel and not elsewhere:
            attempt = _examined(run, gate, kernel.profiler, attempt)
    except OutOfTimeError:
        run.decide("Diagnose from the trials alone", "the time budget was spent")
    except InfrastructureError as error:
        run.decide("Diagnose from the trials alone", f"infrastructure, not your code: {error.problem}")
    earlier = [each.summary for each in run.ledger.diagnoses(task.id) if each.summary]
    counted = _ideas(run, rewrites) if is_rewrite else None
    if counted is not None:  # The search's gains say nothing of what new code can gain.
        earlier = [each for each in earlier if each.pass_id in counted and done.id in counted]
    if task.plan.kind == "command":
        diagnosis = diagnose_command(attempt, task.plan.metric or Metric())
    else:
        diagnosis = diagnose(attempt, earlier, statistics)
    if bench.function:
        from .pytorch_review import with_kernels

        diagnosis = with_kernels(run, bench.function if gate else None, attempt, diagnosis)
    if counted is not None and done.id not in counted:
        diagnosis = diagnosis.replace(freeze_recommendation=False, why="")
    if kernel and done.approach == SWEEP and task.plan.evidence == "measured":
        searches = {each.id for each in run.ledger.passes(task.id) if each.approach == SWEEP}
        outcomes = Outcomes(Variables(kernel.builder.target), run.trials_of(searches))
        rules = unstated_rules(attempt, outcomes, task.request.seed)
        diagnosis = with_rules(diagnosis, rules, outcomes)
    if elsewhere and candidate and kernel:
        key, detail = (objected.key, objected.detail) if objected else ("unseen", candidate.detail)
        diagnosis = diagnosis.replace(root_cause=f"Trial {candidate.id}: {detail}.", recommendation=ADVICE[key])
    with run.ledger.together():
        run.ledger.save_diagnosis(task.id, done.id, diagnosis)
        constraints.add(diagnosis.new_constraints)
        if candidate:
            run.decide(f"Diagnosis of pass {done.id}: {category_text(diagnosis.diagnosis)}", diagnosis.root_cause)


def _ideas(run: Run, rewrites: Sequence[Rewrite]) -> set[int]:
    """The passes that the trend rules count. An idea counts once: when it works, or when its repairs have run out."""
    failed = {each.id for each in lineage(run.ledger, run.task.id) if each.standing == "failed"}
    repairs = run.task.plan.budget.repairs
    return {each.pass_id for each in rewrites if not (each.id in failed and may_be_repaired(each, repairs))}


def _examined(run: Run, gate: Gate, profiler: Profiler, attempt: Attempt) -> Attempt:
    candidate, champion = attempt.candidate, attempt.champion
    is_allowed = gate.allows(("profile",))  # Nobody may be there to answer, and the handoff would wait.
    if attempt.approach == PROFILE or (candidate is None and run.task.request.rewrites):
        counted = [champion] if is_allowed or attempt.approach == PROFILE else []
        return attempt.replace(champion_profile=profiler.profiles(run, gate, [champion], counted)[0])
    if candidate and candidate.status in ("wrong", "crashed"):
        return attempt.replace(failure=profiler.investigate(run, candidate))
    if candidate is None or candidate.status != "ok":
        return attempt
    counted = _worth_counting(run, attempt, candidate) if is_allowed else []
    profile, champion_profile = profiler.profiles(run, gate, [candidate, champion], counted)
    return attempt.replace(profile=profile, champion_profile=champion_profile)


def _worth_counting(run: Run, attempt: Attempt, candidate: Trial) -> list[Trial]:
    """The champion as the pass leaves it, and a rewrite that lost."""
    champion = candidate if attempt.promoted else attempt.champion
    if candidate.variant.rewrite or run.task.request.rewrites:
        return [candidate, champion] if candidate.variant.rewrite and not attempt.promoted else [champion]
    if attempt.approach == COMPARISON or (attempt.end_to_end and not attempt.promoted):
        return []
    return [champion] if run.meter.seconds_left >= _SPARE_SECONDS or not attempt.promoted else []
