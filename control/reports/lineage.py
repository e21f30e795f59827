"""What became of each rewrite, from the ledger."""

from ...ledger import Ledger
from ...records.diagnosis import category_text
from ...records.handoff import Descendant, Standing
from ...records.rewrite import SOURCE, Rewrite
from ...records.trial import FAILED, Pass, Trial
from ..diagnosis.learn_constraints import CLEAR_LOSS_PERCENT
from ..task.formatting import interval_text
from ..task.rewrite_evidence import caveats, objection


def lineage(ledger: Ledger, task_id: str) -> list[Descendant]:
    if not (rewrites := ledger.rewrites(task_id)):
        return []
    passes = {each.id: each for each in ledger.passes(task_id, with_blocks=False)}
    diagnoses = {each.summary.pass_id: each for each in ledger.diagnoses(task_id) if each.summary}
    failures: dict[int, Trial] = {}
    for trial in ledger.each_trial(task_id, *FAILED, "pruned"):
        if trial.pass_id not in failures or trial.stage == "confirmation":
            failures[trial.pass_id] = trial
    task = ledger.task(task_id)
    assert task is not None

    def descendant(rewrite: Rewrite) -> Descendant:
        number = rewrite.pass_id
        done, diagnosis, failure = passes.get(number), diagnoses.get(number), failures.get(number)
        best = next(iter(ledger.best_trials(task_id, 1, number)), None)
        # A submission to an ended task gives up all that came before it.
        given_up = task.state in ("finished", "failed") or not (rewrite is rewrites[-1] or rewrites[-1].from_rewriter)
        rival = done and done.baseline and done.baseline.variant.rewrite
        is_parent = rival == rewrite.parent and (rewrite.parent or rewrite.start_from in (None, SOURCE))
        rival_name = "its parent" if is_parent else "the champion"
        standing, reason = _standing(done, best, failure, given_up, rival_name)
        if standing == "lost" and best and done and done.concluded and done.baseline and not done.speedup:
            reason = _loss(best, ledger.trial(task_id, done.baseline.trial), rival_name) or reason
        return Descendant(
            **{name: value for name, value in rewrite if name in Descendant.model_fields},
            standing=standing,
            reason=reason,
            failure=failure.status if failure and standing == "failed" else None,
            verdict=done and done.verdict,
            speedup=done and done.speedup,
            best=(done and done.finalist) or (best and best.scored()),
            diagnosis=f"{category_text(diagnosis.diagnosis)}: {diagnosis.root_cause}" if diagnosis else "",
            recommendation=diagnosis.recommendation if diagnosis else "",
        )

    return [descendant(rewrite) for rewrite in rewrites]


def _standing(
    done: Pass | None, best: Trial | None, failure: Trial | None, given_up: bool, rival: str
) -> tuple[Standing, str]:
    if not given_up and not (done and done.concluded):
        return "running" if done and done.verdict is None else "waiting", "its pass has not ended"
    if done is None or not (done.concluded or done.promoted):
        return "lost", "the task ran out of time, or was ended, before this had a verdict"
    if done.stop_cause == "not_approved":
        return "not approved", done.stop_reason
    if (objected := objection(done)) and objected.key == "ceiling":
        return "suspect", f"held as suspect: {objected.detail}"
    rejected = failure and failure.stage == "confirmation" and done.finalist is None
    if failure and (best is None or rejected):
        return "failed", f"{failure.status.replace('_', ' ')}: {failure.detail}"
    figures = f"{interval_text(done.speedup)} over {rival}" if done.speedup else ""
    if done.promoted:
        return "promoted", "; ".join([figures or f"a better score than {rival}", *caveats(done)])
    return "lost", figures or (f"no better than {rival}" if best else done.stop_reason)


def _loss(best: Trial, rival: Trial | None, rival_name: str) -> str:
    """Why a rewrite was not worth a confirmation, where that is plain."""
    if rival and best.fingerprint and best.fingerprint == rival.fingerprint:
        return f"it compiles to the same code and launch as {rival_name}"
    behind = 100 * (best.score / rival.score - 1) if rival and rival.score and best.score else 0
    return f"its best trial was {behind:.0f}% behind {rival_name}" if behind >= CLEAR_LOSS_PERCENT else ""
