"""A task as it stands, read from the ledger."""

from collections.abc import Mapping

from ...ledger import Ledger
from ...records.handoff import Validation
from ...records.task import LIVE_STATES, Spending, Status, Task, TimeMeter, TrialMeter
from ...records.trial import TrialStatus
from .budget import charged
from .verdict import bound_of, deciding_pass


def spending(task: Task, counts: Mapping[TrialStatus, int], passes: int, rewrites: int) -> Spending:
    budget, request = task.plan.budget, task.request
    is_metered = request.rewrites and (request.author.is_metered if request.author else task.model_calls)
    return Spending(
        trials=TrialMeter(limit=budget.trials, used=charged(counts)),
        seconds=TimeMeter(limit=round(budget.minutes * 60, 6), used=round(task.seconds_used, 3)),
        passes=TrialMeter(limit=budget.passes, used=passes),
        model_calls=TrialMeter(limit=budget.model_calls, used=task.model_calls) if is_metered else None,
        tokens=TrialMeter(limit=budget.tokens, used=task.tokens_used) if is_metered else None,
        rewrites=TrialMeter(limit=request.rewrites, used=rewrites) if request.is_loop else None,
    )


def read_status(ledger: Ledger, task: Task) -> Status:
    counts, passes = ledger.counts(task.id), ledger.passes(task.id, with_blocks=False)
    first, best = ledger.trial(task.id, 1), ledger.best_trials(task.id, 1)
    waiting = task.state == "awaiting_approval"
    verdict = deciding_pass(passes).verdict if passes else None
    return Status(
        task_id=task.id,
        project_id=ledger.project_id,
        target=task.plan.target,
        created_at=task.created_at,
        state=task.state,
        activity=task.activity,
        just_denied=task.just_denied and task.state in LIVE_STATES,
        awaits_rewrite=task.awaits_rewrite and task.state == "running",
        objective=task.plan.objective,
        evidence=task.plan.evidence,
        bound=bound_of(task, counts),
        obstacles=task.obstacles,
        budget=spending(task, counts, len(passes), ledger.rewrite_count(task.id)),
        counts=counts,
        baseline=first.scored() if first and first.status == "ok" else None,
        best=best[0].scored() if best else None,
        expected_evidence=passes[-1].expected_evidence if passes else task.plan.expected_evidence,
        approval=next((each for each in ledger.approvals(task.id) if not each.answer), None) if waiting else None,
        verdict=verdict if task.state in LIVE_STATES else verdict or "inconclusive",
        stop_reason=task.stop_reason,
        error=task.error,
        metric=task.plan.metric,
    )


def validation_of(status: Status) -> Validation:
    shared = {name: getattr(status, name) for name in Validation.model_fields if name != "items"}
    return Validation(**shared, items=status.expected_evidence)
