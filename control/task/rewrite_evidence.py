"""What a candidate that passes on the listed problem can still be held back for, and what its author can do then."""

from collections.abc import Iterable

from ...records.plan import EvidenceItem
from ...records.trial import FAILED, Pass, Trial
from .run import OpenPass

_LEVELS = ("static", "compile", "check", "time")
ADVICE = {
    "unseen": "Make it do there what the baseline does. If it needs something of the sizes, say so under "
    "`restrictions`, and it runs behind a guard. If your program never meets that problem, give its sizes under "
    "`domain`, or the range of its data as `init`, in the target.",
    "precision": "Keep the baseline's types and functions, or have the user consent with --lower-precision. "
    "If it is the baseline that is inexact, give the target a reference under [check].",
    "ceiling": "Do all of the work on every launch. If it needs less, correct `flops` and `bytes` in the target.",
}


def note_failure(current: OpenPass, trials: Iterable[Trial]) -> None:
    """The baseline has met the first levels. Where no trial of the rewrite has, that is not to its credit."""
    tried = list(trials)
    if any(trial.status == "ok" for trial in tried):
        return
    failed = next((trial for trial in tried if trial.status in FAILED), None)
    rejected = failed and failed.stage == "confirmation"  # It was timed before that.
    level = "static" if failed is None else {"compile_failed": "compile"}.get(failed.status, "check")
    for key in _LEVELS[_LEVELS.index(level) + 1 :] if not rejected else ():
        current.mark(key, "not_run", "no configuration got that far")
    if failed and failed.failed_probe and not rejected:
        current.mark("unseen", "failed", failed.detail)
    if failed or (failed := next((trial for trial in tried if trial.status == "pruned"), None)):
        current.mark(level, "failed", failed.detail)


def objection(done: Pass) -> EvidenceItem | None:
    return next((item for item in done.expected_evidence if item.key in ADVICE and item.status == "failed"), None)


def caveats(done: Pass) -> list[str]:
    """What the user must know of a promoted finalist, beside its speed."""
    found: list[str] = []
    if done.lower_precision:
        found.append("it has lower precision, by the user's consent")
    if done.condition:
        found.append(f"it is only for sizes where {' and '.join(f'`{each}`' for each in done.condition)}")
    if done.unvaried_sizes:
        found.append(f"it was checked on no other value of {', '.join(f'`{name}`' for name in done.unvaried_sizes)}")
    return found
