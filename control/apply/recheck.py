"""Whether the changed files really hold the champion."""

from collections.abc import Iterator

from ...kernels.patch.changes import Patch
from ...records.base import describe
from ...records.delivery import Recheck
from ...records.task import Obstacle, Task
from ...records.trial import Trial
from ..planning.machine import differences
from ..project.project import Project
from ..project.reread import hashes_then, read_kernel_again
from .champion import ConfirmedChampion, as_a_rewrite, handoff_of, rewrite_behind
from .compile_check import other_than_champion

DRIFT = 0.05  # Two runs of one cubin differ by a percent or two. Beyond this, something else changed.


def recheck_of(project: Project, champion: ConfirmedChampion, patch: Patch, fresh: Task) -> Recheck:
    handoff, first = handoff_of(project, fresh), next(iter(project.trials(fresh.id)), None)
    score = handoff.baseline.score if handoff.baseline else None
    if handoff.state != "finished" or first is None or score is None:
        outcome = "failed" if handoff.state in ("failed", "refused") else "not_run"
        problem = handoff.error or Obstacle(problem=handoff.stop_reason)
    else:
        problem = _difference(project, champion, patch, fresh, first)
        outcome = "differs" if problem else "same"
    # Where the two were compared in another way, their fingerprints would only mislead.
    telling = first and fresh.plan.has_kernel and (outcome != "same" or first.fingerprint == champion.trial.fingerprint)
    telling = telling and not champion.is_table
    return Recheck(
        is_table=champion.is_table,
        task_id=fresh.id,
        outcome=outcome,
        fingerprint=first.fingerprint if first and telling else None,
        champion_fingerprint=champion.trial.fingerprint if telling else None,
        score=score,
        champion_score=champion.score,
        objective=fresh.plan.objective,
        metric=fresh.plan.metric,
        problem=problem,
        notes=(*_notes(champion, fresh, score), *(each.problem for each in handoff.obstacles if each != handoff.error)),
    )


def _difference(
    project: Project, champion: ConfirmedChampion, patch: Patch, fresh: Task, first: Trial
) -> Obstacle | None:
    other = Obstacle(
        problem=f"the new baseline ({describe(first.params)}) is not the code and launch that won",
        fix="tune again, to measure what the files now hold",
    )
    if not fresh.plan.has_kernel:  # Its fingerprint holds its edits, which are now none, and its build need not repeat.
        return None if first.params == champion.trial.params else other
    target = read_kernel_again(fresh)
    if target.hashes != hashes_then(fresh):
        return Obstacle(problem="the files changed while they were being checked", fix="run `mctl apply` again")
    if champion.is_table:  # Its configurations were compiled or read from the patch, and the baseline is still there.
        return None
    comparable = as_a_rewrite(target, rewrite_behind(project, champion.task, champion.trial.params))
    if comparable is target and not patch.in_source and first.fingerprint == champion.trial.fingerprint:
        return None
    if (built := other_than_champion(project, champion, fresh, target, patch)) is None:
        return None
    if not patch.in_source:
        return other
    names = ", ".join(f"`{name}`" for name in sorted(patch.in_source))
    problem = f"built as it stands, the source {'gives other code than the champion' if built.fingerprint else 'fails'}"
    return Obstacle(problem=problem + (built.detail and f": {built.detail}"), fix=f"check each place that sets {names}")


def _notes(champion: ConfirmedChampion, fresh: Task, score: float | None) -> Iterator[str]:
    then, now = champion.task.environment, fresh.environment
    moved = differences(then, now.replace(sources=then.sources)) if then and now else []
    yield from moved
    if score and abs(score / champion.score - 1) > DRIFT and not moved:
        gap = f"{abs(score / champion.score - 1):.0%} {'above' if score > champion.score else 'below'}"
        yield f"the new figure is {gap} the earlier one, which is more than noise: look for other work on the machine"
