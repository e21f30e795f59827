"""The handoff, from what the ledger holds and nothing else."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean

from ...ledger import Ledger
from ...records.base import changes, describe
from ...records.handoff import FailureGroup, Handoff
from ...records.objectives import cost_of
from ...records.plan import PROFILE
from ...records.pytorch import PyTorchReport
from ...records.rewrite import Rewrite
from ...records.table import Dispatch, TableResult
from ...records.task import Task
from ...records.trial import FAILED, Alternative, Pass, Scored, SizeTiming, Trial
from ..task.formatting import compare_command, interval_text, score_text, tune_command
from ..task.rewrite_evidence import caveats, objection
from ..task.status import spending
from ..task.tables import table_of
from ..task.trial_summaries import Alike, TrialStatistics, front, inert_parameters, shape_results
from ..task.verdict import bound_of, deciding_pass, interval_of
from .lineage import lineage
from .next_steps import next_steps
from .pytorch import modes_headline
from .table import table_headline

MAX_FAILURE_GROUPS = 8
CLEARLY_SLOWER = 1.1  # At a size that is not listed, which has a few samples and no interval.
BRIEF = "brief"  # The artifact that holds it.
_ENDINGS = {
    "blocked": "Blocked by infrastructure",
    "denied": "Nothing ran",
    "refused": "Refused",
    "failed": "Failed",
}


def write_handoff(ledger: Ledger, task: Task) -> Handoff:
    passes = ledger.passes(task.id)
    plan, last = task.plan, _against_baseline(passes)
    counts, rewrites = ledger.counts(task.id), ledger.rewrites(task.id)
    best = ledger.best_trials(task.id, 1)
    if rewrites:  # A rewrite that was rejected or held as suspect may have left the quickest trial.
        best = [] if last.concluded or objection(last) else ledger.best_trials(task.id, 1, last.id)
    alike = TrialStatistics(ledger.each_trial(task.id, *FAILED)).alike.values()
    failures = sorted(alike, key=lambda group: -group.count)[:MAX_FAILURE_GROUPS]
    built = ledger.each_trial(task.id) if plan.has_kernel else ()
    verdict = last.verdict or "inconclusive"
    finalist = last.finalist or (_best_so_far(best, last.baseline) if verdict == "inconclusive" else None)
    champion = finalist if verdict == "improved" else last.baseline
    champion_ms = champion.score if champion and plan.evidence == "measured" else None
    not_run = [item for item in last.expected_evidence if item.status == "not_run"]
    table = table_of(ledger, task.id)
    handoff = Handoff(
        task_id=task.id,
        project_id=ledger.project_id,
        target=plan.target,
        headline="",
        state=task.state,
        stop_reason=task.stop_reason,
        verdict=verdict,
        bound=bound_of(task, counts),
        evidence=plan.evidence,
        objective=plan.objective,
        budget=spending(task, counts, len(passes), len(rewrites)),
        baseline=last.baseline,
        champion=champion,
        finalist=finalist,
        speedup=last.speedup,
        confirmed=last.confirmed,
        checked=champion_ms is not None,
        l2=task.request.l2 if champion_ms and not plan.metric else None,
        gflops=plan.flops / champion_ms / 1e6 if plan.flops and champion_ms else None,
        gigabytes_per_second=plan.bytes / champion_ms / 1e6 if plan.bytes and champion_ms else None,
        shapes_checked=tuple(shape.label for shape in plan.shapes) if champion_ms else (),
        shapes=shape_results(last.blocks),
        condition=last.condition if last.promoted else (),
        unconditional=_unconditional(passes) if last.promoted and last.condition else None,
        other_sizes=last.other_sizes,
        dispatch=table.dispatch if table else None,
        front_objective=task.request.front,
        front=front(ledger.each_trial(task.id, "ok"), task.request.front) if task.request.front else (),
        # The blocks' raw samples stay in the ledger's own row for the pass.
        passes=tuple(each.replace(blocks=(), overall_blocks=()) for each in passes),
        diagnosis=next(reversed(ledger.diagnoses(task.id)), None),
        counts=counts,
        failures=tuple(_failure(task, group) for group in failures),
        not_run=tuple(f"{item.level}, {item.description} ({item.detail})" for item in not_run),
        obstacles=task.obstacles,
        error=task.error,
        notes=(
            *_notes(task, last, built),
            *_no_table(task, last, table),
            *_left_unconfirmed(ledger, task, passes, rewrites),
        ),
        reproduce=tuple(_reproduce(_as_begun(task, rewrites), finalist)),
        next_steps=(),
        environment=task.environment,
        metric=plan.metric,
        pytorch=_pytorch_report(ledger, task),
        rewrites=tuple(lineage(ledger, task.id)),
        brief=(ledger.artifact(task.id, BRIEF) or b"").decode() or None,
    )
    return handoff.replace(headline=_headline(handoff, plan.unverified), next_steps=tuple(next_steps(task, handoff)))


def _pytorch_report(ledger: Ledger, task: Task) -> PyTorchReport | None:
    if task.plan.kind != "pytorch":
        return None
    from ..task.pytorch_results import results_of

    return results.report if (results := results_of(ledger, task.id)) else None


def _against_baseline(passes: Sequence[Pass]) -> Pass:
    """The pass that decides the task, with its figures taken against the task's own baseline."""
    if not (last := deciding_pass(passes)).promoted:
        return last
    baseline = next(each for each in passes if each.promoted).baseline
    if not (blocks := last.overall_blocks):
        return last.replace(baseline=baseline)
    assert baseline and last.finalist
    old, new = (geometric_mean(getattr(block, name) for block in blocks) for name in ("baseline_ms", "finalist_ms"))
    baseline, finalist = baseline.replace(score=old), last.finalist.replace(score=new)
    return last.replace(baseline=baseline, finalist=finalist, speedup=interval_of(blocks), blocks=blocks)


def _unconditional(passes: Sequence[Pass]) -> Alternative | None:
    found = [each.unconditional for each in passes if each.promoted and each.unconditional]
    for number, done in enumerate(passes, start=1):
        own = _against_baseline(passes[:number])
        if done.promoted and not done.condition and own.finalist and own.speedup:
            found.append(Alternative(candidate=own.finalist, speedup=own.speedup))
    return max(found, key=lambda each: each.speedup.estimate, default=None)


def _best_so_far(ranked: Sequence[Trial], baseline: Scored | None) -> Scored | None:
    better = (t for t in ranked if baseline and t.cost < cost_of(baseline.score, t.goal))
    return next(map(Trial.scored, better), None)


def _failure(task: Task, group: Alike) -> FailureGroup:
    first = group.first
    command = compare_command(task, first.params)
    return FailureGroup(status=first.status, count=group.count, trial=first.id, detail=first.detail, reproduce=command)


def _headline(handoff: Handoff, unverified: Sequence[str]) -> str:
    """What went wrong later is told after a win, and never in its place."""
    if handoff.state in _ENDINGS and handoff.verdict != "improved" and not handoff.dispatch:
        return f"{_ENDINGS[handoff.state]}: {handoff.stop_reason}."
    said = [_result(handoff), *(modes_headline(handoff.pytorch) if handoff.pytorch else ())]
    won = next((each for each in reversed(handoff.rewrites) if each.standing == "promoted"), None)
    if handoff.verdict == "improved":
        said += (f"{each[0].upper()}{each[1:]}." for each in _limits(handoff))
    if table := handoff.dispatch:
        said += table_headline(table, handoff.verdict == "improved", list(_slower_than_baseline(table)))
    if (handoff.verdict == "improved" or handoff.dispatch) and handoff.baseline and unverified:
        stated = describe({name: value for name, value in handoff.baseline.params.items() if name in unverified})
        said.append(f"The gain holds only if your program runs `{stated}`, which could not be read from its source.")
    if handoff.state in _ENDINGS:
        ended = "failed" if handoff.state == "failed" else f"was {handoff.state}"
        said.append(f"Then the task {ended}: {handoff.stop_reason}.")
    elif handoff.budget.rewrites and won and handoff.verdict == "improved":
        said.append(f"The champion is rewrite #{won.id} of {len(handoff.rewrites)}.")
    elif handoff.rewrites and handoff.verdict == "improved" and (latest := handoff.rewrites[-1]) is not won:
        said.append(f"That is an earlier result: rewrite #{latest.id} is not promoted ({latest.standing}).")
    return " ".join(said)


def _limits(handoff: Handoff) -> Iterator[str]:
    """Where the champion's gain does not hold."""
    yield from caveats([each for each in handoff.passes if each.promoted][-1])
    if (other := handoff.unconditional) and handoff.baseline:
        change = describe(changes(other.candidate.params, handoff.baseline.params))
        yield f"the best with no condition is `{change}`, at {interval_text(other.speedup)}"
    elif handoff.condition:
        yield "with no condition, nothing was confirmed faster than the baseline"
    slower = [f"{each.label} ({each.speedup.estimate:.2f}x)" for each in handoff.shapes if each.speedup.high < 1]
    if slower := [*slower, *_clearly_slower(handoff.other_sizes)]:
        yield f"it is slower on {' and on '.join(slower)}"


def _clearly_slower(sizes: Iterable[SizeTiming]) -> Iterator[str]:
    for each in sizes:
        if each.finalist_ms > CLEARLY_SLOWER * each.baseline_ms:
            yield f"{each.label} (about {each.baseline_ms / each.finalist_ms:.2f}x)"


def _slower_than_baseline(table: Dispatch) -> Iterator[str]:
    for each in table.entries:
        if each.over_baseline.high < 1:
            yield f"{describe(each.shape)} ({each.over_baseline.estimate:.2f}x)"
    yield from _clearly_slower(table.other_sizes)


def _no_table(task: Task, last: Pass, table: TableResult | None) -> Iterator[str]:
    if table and not table.dispatch:
        yield f"there is no table by shape: {table.why_not}"
    elif task.plan.seeks_table and last.baseline and not table:
        yield f"no table by shape was confirmed before the task ended: {task.stop_reason}"


def _result(handoff: Handoff) -> str:
    baseline, finalist = handoff.baseline, handoff.finalist
    if baseline is None:
        return f"Nothing was scored: {handoff.stop_reason}."
    old = score_text(baseline.score, handoff.objective, handoff.metric)
    label = {"measured": "", "replayed": " in the recording", "compile_only": " (compile-only)"}[handoff.evidence]
    if handoff.passes[-1].approach == PROFILE and handoff.diagnosis and (profile := handoff.diagnosis.champion_profile):
        return f"The baseline takes {old}: {profile.bottleneck}, from {profile.basis}."
    if handoff.passes[-1].approach == PROFILE and handoff.pytorch and handoff.state == "finished":
        return f"The baseline takes {old}."
    if finalist is None:
        found = "No gain" if handoff.verdict == "same" else f"No result ({handoff.stop_reason})"
        return f"{found}{label}: the baseline stays, at {old}."
    new = score_text(finalist.score, handoff.objective, handoff.metric)
    if handoff.speedup and finalist.params == baseline.params:
        noise = f"Against itself it reads {interval_text(handoff.speedup)}, which is the noise of this machine"
        return f"The baseline passes its check, and takes {old}. {noise}."
    if speedup := handoff.speedup:
        figures = f"{interval_text(speedup)}, {old} to {new}"
        if handoff.verdict == "regressed" and speedup.estimate > 1:
            return f"The baseline stays: the kernel alone is {figures}, but your own benchmark is worse with it."
        return {
            "improved": f"Improved: {figures}.",
            "regressed": f"The baseline stays: the finalist is slower, {figures}.",
            "same": f"No real gain: {figures}. The baseline stays.",
            "inconclusive": f"Inconclusive: {figures}. The baseline stays.",
        }[handoff.verdict]
    if handoff.verdict == "inconclusive":
        return f"Unconfirmed ({handoff.stop_reason}): the search saw {new} against {old}{label}. The baseline stays."
    if handoff.evidence == "compile_only" and handoff.verdict == "improved":
        return f"Improved{label}: {old} to {new}. The winner is unchecked."
    return f"{handoff.verdict.capitalize()}{label}: {old} to {new}."


def _notes(task: Task, last: Pass, trials: Iterable[Trial]) -> Iterator[str]:
    yield from (*task.plan.warnings, *task.plan.notes)
    for name in inert_parameters(trials, [*task.plan.baseline]):
        if name not in task.plan.unused_parameters:
            yield f"`{name}` changed neither the cubin nor the launch in the trials that varied it alone"
    seen = [block.conditions for block in last.blocks if block.conditions]
    if clocks := sorted(each.sm_clock_mhz for each in seen if each.sm_clock_mhz):
        span = f"{clocks[0]}" if clocks[0] == clocks[-1] else f"{clocks[0]} to {clocks[-1]}"
        limits = sorted({reason for each in seen for reason in each.throttling})
        yield f"SM clock during the confirmation: {span} MHz" + (f", held by: {', '.join(limits)}" if limits else "")
    if others := max((each.other_processes or 0 for each in seen), default=0):
        yield f"other processes with a context on the GPU during the confirmation: {others}"


def _left_unconfirmed(ledger: Ledger, task: Task, passes: Sequence[Pass], rewrites: Sequence[Rewrite]) -> Iterator[str]:
    """A rewrite that is submitted to a stopped task ends its search, whose best may be better than the champion."""
    for each in passes:
        cut_short = rewrites and each.id < rewrites[0].pass_id and not each.concluded and not each.promoted
        if cut_short and (best := _best_so_far(ledger.best_trials(task.id, 1, each.id), each.baseline)):
            score, command = score_text(best.score, task.plan.objective), compare_command(task, best.params)
            yield f"the search was cut short, and its best, at {score}, was never confirmed: `{command}`"


def _as_begun(task: Task, rewrites: Sequence[Rewrite]) -> Task:
    """With the budget of its search, before submissions changed it."""
    if not (before := next(filter(None, (each.budget_before for each in rewrites)), None)):
        return task
    budget = task.plan.budget.replace(trials=before[0], minutes=before[1])
    return task.replace(plan=task.plan.replace(budget=budget))


def _reproduce(task: Task, finalist: Scored | None) -> Iterator[str]:
    if task.request.compare is not None:
        yield compare_command(task, {**task.request.compare})
        return
    yield shlex.join(["mctl", "profile", task.plan.target]) if task.request.profile else tune_command(task)
    if finalist:
        yield compare_command(task, finalist.params)
