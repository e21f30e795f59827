"""A finished pass: its candidate against the champion and against the passes before it."""

import json
from collections.abc import Sequence

from ...records.base import changes, describe
from ...records.diagnosis import Attempt, Constraint, Diagnosis, FailureReport, Figures, PassSummary, Profile, Trend
from ...records.objectives import OBJECTIVES, Metric
from ...records.plan import COMPARISON
from ...records.trial import Interval, Trial
from ..task.formatting import interval_text, score_text
from ..task.trial_summaries import TrialStatistics
from .failures import classify_failure
from .learn_constraints import learn_constraints, score_change_percent, what_changed
from .limits import could_change_its_arithmetic
from .rules import Outcomes
from .trends import SMALL_GAIN_PERCENT, find_trends

_PROFILE_FIRST = "Run `mctl profile TARGET` for a first look at the kernel as it stands."
_LOOK_CLOSER = "To see what limits it, profile the benchmark with ncu and run `mctl profile --from REPORT`."


def no_candidate() -> Diagnosis:
    cause = "No pass has produced a candidate to compare with the champion."
    return Diagnosis(diagnosis="no candidate yet", root_cause=cause, recommendation=_PROFILE_FIRST)


def candidate_of(stats: TrialStatistics, champion: Trial) -> Trial | None:
    """For a pass with no finalist: its best challenger, else one of the most common wrong result or failure."""
    groups = sorted(stats.alike.values(), key=lambda each: (each.first.status not in ("wrong", "crashed"), -each.count))
    in_order = (*stats.best, *(group.first for group in groups if group.first.status != "pruned"))
    return next((trial for trial in in_order if trial.id != champion.id), None)


def diagnose(attempt: Attempt, history: Sequence[PassSummary], stats: TrialStatistics) -> Diagnosis:
    """`history` holds the `summary` of each earlier diagnosis, oldest first."""
    found = _explain(attempt, attempt.candidate, stats) if attempt.candidate else no_candidate()
    summary = _summary(attempt, found)
    trends = find_trends([*history, summary])
    freeze = _why(trends, "freeze") or _at_the_ceiling(attempt)
    advance = "" if freeze else _why(trends, "dead end")
    return found.replace(
        new_constraints=learn_constraints(attempt, found.failure, trends, stats),
        freeze_recommendation=bool(freeze),
        state_vector_advance=bool(advance),
        why=freeze or advance,
        trends=trends,
        profile=attempt.profile,
        champion_profile=attempt.champion_profile,
        summary=summary,
    )


def with_rules(found: Diagnosis, rules: Sequence[Constraint], outcomes: Outcomes) -> Diagnosis:
    """Where only the baseline works, the likely fault is in the space, and advice on the kernel would mislead."""
    found = found.replace(new_constraints=(*found.new_constraints, *rules))
    if not rules or len(outcomes.working) > 1:
        return found
    restrictions = f"`restrictions = {json.dumps(rules[0].restrictions)}`"
    return found.replace(
        recommendation=f"Only the baseline works, so the space probably lacks a restriction. Try {restrictions}, "
        "and take out of [params] whatever changes the result."
    )


def diagnose_command(attempt: Attempt, metric: Metric) -> Diagnosis:
    """A command target has no kernel to look into, so no cause is guessed."""
    candidate, champion = attempt.candidate, attempt.champion
    if candidate is None:
        cause = "No candidate was compared with the baseline."
        return Diagnosis(diagnosis="no candidate yet", root_cause=cause, recommendation="List values under [params].")
    who = f"Trial {candidate.id} ({describe(changes(candidate.params, champion.params))})"
    if candidate.status != "ok":
        kind = "correctness failure" if candidate.status in ("wrong", "crashed") else "undetermined"
        return Diagnosis(
            diagnosis="build failure" if candidate.status == "compile_failed" else kind,
            root_cause=f"{who} failed ({candidate.status.replace('_', ' ')}): {candidate.detail}",
            recommendation="Correct the fault, or add a restriction that keeps such configurations out.",
        )
    new, old = (score_text(trial.score, "metric", metric) for trial in (candidate, champion))
    result = interval_text(attempt.speedup) if attempt.speedup else f"{new} against {old} (unconfirmed)"
    if attempt.promoted:
        return Diagnosis(diagnosis="positive pattern", root_cause=f"{who} won: {result}.", recommendation=_LOOK_CLOSER)
    return Diagnosis(diagnosis="undetermined", root_cause=f"{who} did not win: {result}.", recommendation=_LOOK_CLOSER)


def _explain(attempt: Attempt, candidate: Trial, stats: TrialStatistics) -> Diagnosis:
    if attempt.failure or candidate.status in ("wrong", "crashed"):
        return _wrong(attempt.failure or FailureReport(runs=(candidate,)), candidate)
    if candidate.status != "ok":
        return _never_timed(stats, candidate)
    if attempt.vetoed:
        return _silent_regression(attempt, candidate)
    return _promoted(attempt, candidate) if attempt.promoted else _lost(attempt, candidate)


def _wrong(report: FailureReport, candidate: Trial) -> Diagnosis:
    failure = classify_failure(report)
    where = f" on {'; '.join(failure.failing_shapes)}" if failure.failing_shapes else ""
    return Diagnosis(
        diagnosis="correctness failure",
        evidence=failure.evidence,
        root_cause=f"Trial {candidate.id} fails{where} ({failure.kind}). {failure.root_cause}",
        recommendation=failure.advice,
        failure=failure,
    )


def _never_timed(stats: TrialStatistics, candidate: Trial) -> Diagnosis:
    alike = stats.counts[candidate.status]
    refused = candidate.status in ("compile_failed", "launch_failed", "pruned")
    return Diagnosis(
        diagnosis="build failure" if refused else "undetermined",
        evidence={"trials": stats.counts.total() - stats.counts["interrupted"], f"{candidate.status}_trials": alike},
        root_cause=f"Trial {candidate.id} was never timed ({candidate.status.replace('_', ' ')}): {candidate.detail}",
        recommendation="Correct the error, or add a restriction that keeps such configurations out."
        if refused
        else "Look for a loop that does not end or is unrolled too far, or raise the limit under [budget].",
    )


def _silent_regression(attempt: Attempt, candidate: Trial) -> Diagnosis:
    alone = f" is {interval_text(attempt.speedup)} alone, but" if attempt.speedup else " passes alone, but"
    whole = f"runs at {interval_text(attempt.end_to_end)}" if attempt.end_to_end else "fails"
    return Diagnosis(
        diagnosis="silent regression",
        evidence=_comparison(attempt, candidate),
        root_cause=f"Trial {candidate.id}{alone} the application {whole} with it: the cost is in its integration.",
        recommendation="Keep the champion. Compare the application's timelines for a lost CUDA graph, a changed "
        "layout that adds a copy, a colder cache, or a kernel that no longer overlaps with this one.",
    )


def _promoted(attempt: Attempt, candidate: Trial) -> Diagnosis:
    new, old = attempt.profile, attempt.champion_profile
    cause = f"Trial {candidate.id} won with {what_changed(attempt)}: {_result(attempt, candidate)}."
    advice, evidence = "Start the next pass from it.", _comparison(attempt, candidate)
    if new and (new.bottleneck != "undetermined" or new.basis == "counters"):
        if new.bottleneck != "undetermined":
            earlier = old.bottleneck if old else "undetermined"
            has_moved = earlier not in (new.bottleneck, "undetermined")
            limit = f"The limit moved from {earlier} to" if has_moved else "Its limit is now"
            cause += f" {limit} {new.bottleneck}."
        cause += f" {new.root_cause}"
        advice += f" {new.advice}"
        evidence |= new.evidence
    return Diagnosis(diagnosis="positive pattern", evidence=evidence, root_cause=cause, recommendation=advice)


def _lost(attempt: Attempt, candidate: Trial) -> Diagnosis:
    """After a search, only the champion's limit is worth knowing. Code that someone chose has its own explained."""
    cause = f"Trial {candidate.id} ({what_changed(attempt)}) did not win: {_result(attempt, candidate)}."
    evidence, new, old = _comparison(attempt, candidate), attempt.profile, attempt.champion_profile
    if old and (new is None or not (attempt.rewrite or attempt.approach == COMPARISON)):
        return Diagnosis(
            diagnosis=old.bottleneck,
            evidence=evidence | old.evidence,
            root_cause=f"{cause} The champion is still trial {attempt.champion.id}. {_finding(old)}",
            recommendation=old.advice,
            is_of_champion=True,
        )
    if new is None:
        cause += " It was not profiled."
        return Diagnosis(diagnosis="undetermined", evidence=evidence, root_cause=cause, recommendation=_PROFILE_FIRST)
    cause += f" {_finding(new)}{_against(new, old)}"
    evidence, advice = evidence | new.evidence, new.advice
    if old:
        evidence |= {f"champion_{name}": old.evidence[name] for name in new.evidence if name in old.evidence}
    if old and old.basis == "counters":
        cause += f" In the champion: {old.root_cause}"
        advice += "" if old.remedies == new.remedies else f" For the champion: {old.advice}"
    return Diagnosis(diagnosis=new.bottleneck, evidence=evidence, root_cause=cause, recommendation=advice)


def _finding(profile: Profile) -> str:
    return profile.root_cause + ("" if profile.basis == "counters" else f" This rests on {profile.basis} alone.")


def _against(new: Profile, old: Profile | None) -> str:
    if old is None or "undetermined" in (new.bottleneck, old.bottleneck):
        return ""
    if old.bottleneck == new.bottleneck:
        return " The champion has the same limit."
    return f" The champion's limit is {old.bottleneck}."


def _result(attempt: Attempt, candidate: Trial) -> str:
    if attempt.speedup:
        return interval_text(attempt.speedup)
    scores = " against ".join(score_text(trial.score, attempt.objective) for trial in (candidate, attempt.champion))
    return f"{scores} ({'unconfirmed' if attempt.evidence == 'measured' else attempt.evidence.replace('_', '-')})"


def _interval(name: str, interval: Interval | None) -> Figures:
    if interval is None:
        return {}
    ends = {name: interval.estimate, f"{name}_low": interval.low, f"{name}_high": interval.high}
    return {key: round(value, 4) for key, value in ends.items()}


def _comparison(attempt: Attempt, candidate: Trial) -> Figures:
    figures = _interval("speedup", attempt.speedup) | _interval("end_to_end_speedup", attempt.end_to_end)
    for who, trial in (("candidate", candidate), ("champion", attempt.champion)):
        if trial.score is not None and OBJECTIVES[attempt.objective].needs_gpu:
            figures[f"{who}_ms"] = float(f"{trial.score:.4g}")
        if used := trial.resources:
            figures |= {f"{who}_registers": used.registers, f"{who}_spill_bytes": used.spill_bytes}
    return figures


def _summary(attempt: Attempt, found: Diagnosis) -> PassSummary:
    kind: str | None = found.diagnosis
    if found.failure and found.failure.kind != "undetermined":
        kind = found.failure.kind
    elif kind in ("undetermined", "no candidate yet", "positive pattern") or found.diagnosis.endswith("plateau"):
        kind = None
    change = score_change_percent(attempt)
    # A candidate far behind the champion is never confirmed, so it has no verdict to say that it is slower.
    slower = "regressed" in (attempt.verdict, attempt.end_to_end_verdict) or (change or 0) > SMALL_GAIN_PERCENT
    # A search that finds nothing has run out of gains. A rewrite that does is one idea that failed.
    counts = not found.failure and not slower and (attempt.promoted or not attempt.rewrite)
    return PassSummary(
        pass_id=attempt.id,
        approach=attempt.approach,
        trial=attempt.candidate.id if attempt.candidate else None,
        promoted=attempt.promoted,
        gain_percent=round(-change, 3) + 0.0 if counts and change is not None else None,
        failure_class=kind,
    )


def _why(trends: Sequence[Trend], rule: str) -> str:
    return next((trend.why for trend in trends if trend.rule == rule), "")


def _at_the_ceiling(attempt: Attempt) -> str:
    """A memory plateau is no reason to stop: a rewrite can still move fewer bytes."""
    old = attempt.champion_profile
    if attempt.promoted or not old or old.bottleneck != "compute-bound plateau" or could_change_its_arithmetic(old):
        return ""
    return f"pass {attempt.id} gained nothing, and the champion is on a compute-bound plateau"
