"""The constraints that one pass adds."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from ...records.base import Configuration, changes, describe
from ...records.diagnosis import Attempt, Constraint, ConstraintType, Failure, Trend
from ..task.formatting import interval_text, score_text
from ..task.trial_summaries import Alike, TrialStatistics, add_alike, common_values
from .constraints import distinct, spelled
from .rules import Belief, Outcomes

MIN_TRIALS = 3  # Fewer say more about the values that they were tried with than about the one that they share.
CLEAR_LOSS_PERCENT = 10.0  # Well above the spread of the search's brief samples.
MAX_SOFT = 5  # They go into prompts, where a long list is ignored.
_CITED = 8


def learn_constraints(
    attempt: Attempt, failure: Failure | None, trends: Sequence[Trend], stats: TrialStatistics
) -> tuple[Constraint, ...]:
    """`failure` is the candidate's, if it failed a check."""
    found = (
        *_hard(attempt, stats),
        *_correctness(attempt, failure, stats),
        *_soft(attempt, stats),
        *_architectural(attempt),
        *_positive(attempt),
    )
    if repeated := next((trend for trend in trends if trend.rule == "repeated failure"), None):
        trial, strength = repeated.passes[-1].trial, len(repeated.passes)
        found = tuple(each.replace(strength=strength) if trial in each.trials else each for each in found)
    return (*found, *_meta(attempt, trends))


def unstated_rules(attempt: Attempt, outcomes: Outcomes, seed: int) -> tuple[Constraint, ...]:
    """The rules that a search's failures show. Few working configurations cannot tell them from chance."""
    failing = np.array([*outcomes.failing])
    if len(outcomes.working) >= MIN_TRIALS:
        rules = tuple(rule for rule in outcomes.infer(seed).rules if (~rule.holds(failing)).sum() >= MIN_TRIALS)
    else:
        rules = tuple(filter(None, [outcomes.likeliest_ratio()]))
    if not rules:
        return ()
    texts, broken = tuple(rule.text(outcomes.variables) for rule in rules), (~Belief(rules).allows(failing)).sum()
    worked = f"all {len(outcomes.working)} settings" if len(outcomes.working) > 1 else "the one setting"
    seen = f"true of {worked} that worked, and false for {broken} of the {len(failing)} that failed"
    rule = f"Keep to {' and '.join(f'`{each}`' for each in texts)}"
    return (_constraint(attempt, "correctness", "unstated rules", rule, seen, ()).replace(restrictions=texts),)


def score_change_percent(attempt: Attempt) -> float | None:
    """The candidate's score against the champion's. Paired blocks are preferred to the search's samples."""
    if attempt.speedup:
        return 100 * (1 / attempt.speedup.estimate - 1)
    new, old = attempt.candidate and attempt.candidate.score, attempt.champion.score
    if new is None or old is None:
        return None
    return 100 * (new / old - 1) if old else 0.0 if new == 0 else None


def what_changed(attempt: Attempt) -> str:
    assert attempt.candidate is not None
    changed = changes(attempt.candidate.params, attempt.champion.params)
    if attempt.candidate.variant.rewrite:
        return f"{attempt.approach}, {describe(attempt.candidate.params)}"
    if not changed:
        return f"this {attempt.approach}"
    return " ".join(f"{name}={value or '(default)'}" for name, value in spelled(changed))


def _constraint(
    attempt: Attempt, kind: ConstraintType, about: object, rule: str, seen: str, ids: Sequence[int], count: int = 0
) -> Constraint:
    """`count` is the number of trials, where `ids` may list only the first."""
    uncited = max(count, len(ids)) - _CITED
    cited = ", ".join(map(str, ids[:_CITED])) + (f" and {uncited} more" if uncited > 0 else "")
    return Constraint(
        type=kind,
        key=f"{kind}-{hashlib.sha256(repr(about).encode()).hexdigest()[:10]}",
        rule=rule,
        evidence=f"{'trial' if len(ids) == 1 else 'trials'} {cited}: {seen}" if ids else seen,
        task_id=attempt.task_id,
        pass_id=attempt.id,
        trials=tuple(ids),
    )


def _these(matches: Sequence[Configuration], group: Alike) -> str:
    if len(matches) == 1:
        return describe(matches[0])
    common, which = common_values(matches), "" if group.count == len(group.listed) else "first "
    shared = f" (all with {describe(common)})" if common else ""
    return f"the {which}{len(matches)} configurations that failed{shared}"


def _certain(group: Alike) -> bool:
    """Whether the same configurations must fail again in the same scope."""
    status, cause = group.first.status, group.first.cause
    if status == "compile_failed":
        return cause == "invalid_code"
    if status == "launch_failed":
        return group.all_built and cause != "driver_refusal"
    # A restriction is the user's to lift, and is no part of the scope.
    return status == "pruned" and cause not in ("ruled_out", "restriction")


def _hard(attempt: Attempt, stats: TrialStatistics) -> Iterator[Constraint]:
    inputs = attempt.compile_inputs
    for kind, group in stats.alike.items():
        if not _certain(group):
            continue
        compiling = kind[0] == "compile_failed"
        # The one generalisation that is proven: a parameter that the compiler never sees cannot mend a compile.
        matches = distinct(
            {name: value for name, value in params.items() if not compiling or inputs is None or name in inputs}
            for params in group.listed.values()
        )
        rule = f"Do not {'compile' if compiling else 'launch'} {_these(matches, group)}"
        hard = _constraint(attempt, "hard", kind, rule, group.first.detail, [*group.listed], group.count)
        yield hard.replace(matches=matches)


def _correctness(attempt: Attempt, failure: Failure | None, stats: TrialStatistics) -> Iterator[Constraint]:
    failed = {kind: group for kind, group in stats.alike.items() if kind[0] in ("wrong", "crashed")}
    candidate = attempt.candidate
    if failure and candidate and candidate.status not in ("wrong", "crashed"):
        # It passed in the search, and failed as the finalist.
        add_alike(failed, candidate.replace(status="wrong", detail=failure.root_cause))
    working = stats.settings.keys() | set(spelled(attempt.champion.params))
    for kind, group in failed.items():
        # A value that every failure has, and no working trial, is the likely cause.
        suspects = {name: value for name, value in group.common.items() if working.isdisjoint(spelled({name: value}))}
        matches = (suspects,) if suspects and group.count >= MIN_TRIALS else distinct(group.listed.values())
        named = failure.kind if failure and candidate and candidate.id in group.listed else "undetermined"
        result = "a crash" if kind[0] == "crashed" else "wrong results"
        rule = f"Avoid {_these(matches, group)}: {result}" + (f" ({named})" if named != "undetermined" else "")
        avoid = _constraint(attempt, "correctness", kind, rule, group.first.detail, [*group.listed], group.count)
        yield avoid.replace(matches=matches)


def _soft(attempt: Attempt, stats: TrialStatistics) -> Iterator[Constraint]:
    if attempt.evidence == "compile_only":
        return
    delta = score_change_percent(attempt)
    # A finalist that only slows the application is faster by itself, and gets an architectural constraint.
    lost = attempt.verdict and not attempt.promoted and not attempt.vetoed
    if attempt.candidate and lost and delta is not None:
        is_slower = attempt.verdict == "regressed" or delta >= CLEAR_LOSS_PERCENT
        result = f"it is {delta:.1f}% slower" if is_slower else f"no real gain ({delta:+.1f}%)"
        yield _of_candidate(attempt, "soft", f"Do not expect a gain from {what_changed(attempt)}: {result}", delta)
    losers = sorted(_losing_values(attempt, stats), key=lambda each: -(each.delta_percent or 0))
    yield from losers[:MAX_SOFT]


def _losing_values(attempt: Attempt, stats: TrialStatistics) -> Iterator[Constraint]:
    """Values that lost even at their best."""
    if not stats.best or not (best_score := stats.best[0].score):
        return
    best_id = stats.best[0].id
    for (name, value), setting in sorted(stats.settings.items(), key=lambda each: (each[1].leaders[0], each[0])):
        score, ids = setting.leaders[0][0], [trial_id for _, trial_id in setting.leaders]
        delta = 100 * (score / best_score - 1)
        if setting.count >= MIN_TRIALS and delta >= CLEAR_LOSS_PERCENT:
            rule = f"Try {name}={value or '(default)'} last: at its best it is {delta:.0f}% slower"
            seen = f"{score_text(score, 'time')} at best, against {score_text(best_score, 'time')} for trial {best_id}"
            soft = _constraint(attempt, "soft", (name, value), rule, seen, ids, setting.count)
            yield soft.replace(matches=({name: setting.value},), delta_percent=round(delta, 1))


def _of_candidate(attempt: Attempt, kind: ConstraintType, rule: str, delta: float | None, seen: str = "") -> Constraint:
    candidate = attempt.candidate
    assert candidate is not None
    if not seen:
        seen = interval_text(attempt.speedup) if attempt.speedup else score_text(candidate.score, attempt.objective)
        seen += f" against trial {attempt.champion.id} ({attempt.evidence.replace('_', '-')})"
    found = _constraint(attempt, kind, (attempt.approach, spelled(candidate.params)), rule, seen, [candidate.id])
    return found.replace(matches=(candidate.params,), delta_percent=None if delta is None else round(delta, 1))


def _architectural(attempt: Attempt) -> Iterator[Constraint]:
    whole, verdict = attempt.end_to_end, attempt.end_to_end_verdict
    if attempt.candidate and whole and verdict in ("same", "regressed"):
        effect = "slows the application" if verdict == "regressed" else "does not reach the application"
        rule = f"Look outside the kernel: what {what_changed(attempt)} gains alone {effect}"
        delta = 100 * (1 / whole.estimate - 1)
        yield _of_candidate(attempt, "architectural", rule, delta, f"end to end, {interval_text(whole)}")


def _positive(attempt: Attempt) -> Iterator[Constraint]:
    if attempt.candidate and attempt.promoted:
        delta = score_change_percent(attempt)
        gain = "" if delta is None else f": {attempt.objective.replace('_', ' ')} fell by {-delta:.1f}%"
        yield _of_candidate(attempt, "positive", f"Start from {what_changed(attempt)}{gain}", delta)


def _meta(attempt: Attempt, trends: Sequence[Trend]) -> Iterator[Constraint]:
    for trend in trends:
        approaches = tuple(sorted({each.approach for each in trend.passes}))
        kind = trend.passes[-1].failure_class
        rule, about, barred, strength = {
            "freeze": ("Stop tuning this kernel: the gains have run out", "", (), 1),
            "oscillation": (f"Do not revisit {' or '.join(approaches)}", approaches, approaches, 1),
            "dead end": (f"Move on from {approaches[0]}", approaches, approaches, 1),
            "repeated failure": (f"Rule out {kind} before anything else", kind, (), len(trend.passes)),
        }[trend.rule]
        ids = [each.trial for each in trend.passes if each.trial is not None]
        meta = _constraint(attempt, "meta", (trend.rule, about), rule, trend.why, ids)
        yield meta.replace(approaches=barred, strength=strength)
