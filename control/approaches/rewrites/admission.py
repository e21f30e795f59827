"""Taking a submission into a running loop. Nobody is asked about it, so all that the card promised is checked here."""

from collections.abc import Sequence
from pathlib import Path

from ....kernels.compile.flags import beyond_compiling, split_flags
from ....kernels.examples import is_bundled
from ....kernels.load.rewrite import OWN_KEYS, Tables
from ....kernels.patch.patcher import patcher_for
from ....kernels.target.model import Target
from ....ledger import Ledger
from ....records.approval import Message
from ....records.errors import InputError
from ....records.rewrite import Rewrite, Submission
from ....records.task import Task
from ...reports.lineage import lineage
from .intake import DEFAULT_TRIALS, base_of, source_path, take, target_of, with_code
from .stops import MAX_IN_FLIGHT, LoopState, awaiting_repair, loop_state


def admit(ledger: Ledger, folder: Path, task: Task, submission: Submission) -> Rewrite:
    """Stores it for the task's runner to find. Raises InputError. Call it for one submission at a time."""
    state = loop_state(ledger, task)
    _require_room(task, state, submission)
    submission = with_code(ledger, task, submission)
    _require_language(task, state, submission)
    base = base_of(task)
    submission = submission.replace(lower_precision=submission.lower_precision or task.request.lower_precision)
    rewrite = take(
        ledger,
        task,
        base,
        submission,
    )
    try:
        target = target_of(ledger, task.id, base, rewrite)
        if isinstance(base, Target) and isinstance(target, Target):
            _require_plain_flags(rewrite, base, target)
            _require_a_patch(folder, task, base, rewrite, target)
    except InputError:
        source_path(ledger, task.id, rewrite).unlink(missing_ok=True)
        raise
    # Most loops end long before their last rewrite, so the early ones get more than an equal share.
    share = max(1, min(DEFAULT_TRIALS, 2 * state.trials_left // (state.rewrites_left + 1)))
    trials = min(submission.trials or min(share, target.space.count()[0] + 1), state.trials_left)
    rewrite = rewrite.replace(from_rewriter=True, trials=trials)
    if broken := _repaired_by(ledger, task, rewrite):
        rewrite = rewrite.replace(repairs=broken.id, failed_before=broken.failed_before + 1)
    with ledger.together():
        ledger.save_rewrite(task.id, rewrite)
        why = f"a repair of #{broken.id}" if broken else "a new idea"
        ledger.add_decision(task.id, f"Submit rewrite #{rewrite.id}: {rewrite.name}", why, rewrite.by)
        ledger.send(task.id, Message(by=rewrite.by))  # Any message has the runner look for rewrites.
    return rewrite


def _require_room(task: Task, state: LoopState, submission: Submission) -> None:
    if not task.takes_rewrites:
        raise InputError(f"task {task.id} takes no rewrite before its approval and its search", "wait for its status")
    if state.stop:
        fix = "wait for the verdicts of those in flight" if state.in_flight else "read its handoff"
        raise InputError(f"task {task.id} takes no more rewrites: {state.stop.reason}", fix)
    if len(state.in_flight) >= MAX_IN_FLIGHT:
        raise InputError(f"{MAX_IN_FLIGHT} rewrites are in flight", f"wait for the verdict of #{state.in_flight[0].id}")
    if (submission.trials or 0) > state.trials_left:
        raise InputError(f"task {task.id} has {state.trials_left} trials left", "ask for fewer, or leave `trials` out")


def _require_language(task: Task, state: LoopState, rewrite: Submission) -> None:
    if rewrite.language not in state.languages:
        why = "has met a dead end" if rewrite.language in task.plan.languages else "was not approved"
        raise InputError(f"{rewrite.language} {why} in task {task.id}", f"write {' or '.join(state.languages)}")


def _require_plain_flags(rewrite: Rewrite, base: Target, target: Target) -> None:
    def unusual(each: Target) -> set[str]:
        optional = (flag for sets in each.file.options.values() for one in sets for flag in split_flags(one))
        return set(beyond_compiling((*each.flags, *optional)))

    if added := sorted(unusual(target) - unusual(base)):
        problem = f"{' '.join(added)} may write files or run programs, which was not approved"
        raise InputError.at(rewrite.name, "flags", problem, "remove it")


def _require_a_patch(folder: Path, task: Task, base: Target, rewrite: Rewrite, target: Target) -> None:
    """A champion that cannot be applied would also keep out every slower one that can.

    The user who allowed another language knows that it gives no patch. Nor is a rewrite to blame where even the
    source as it stands would give none.
    """
    if task.plan.evidence != "measured" or rewrite.language != base.language or is_bundled(base.path):
        return
    if (missing := _left_to_do(folder, task, base, rewrite, target)) and not _is_unpatchable(
        folder, task, base, rewrite
    ):
        problem = f"it could not be put into the user's program: {' '.join(missing)}"
        raise InputError(f"{rewrite.name}: {problem}", "stay closer to the source's own launch, arguments and flags")


def _is_unpatchable(folder: Path, task: Task, base: Target, rewrite: Rewrite) -> bool:
    tables: Tables = {key: value for key, value in base.tables.items() if key in OWN_KEYS and key != "flags"}
    unchanged = rewrite.replace(text=base.tree.texts[base.tree.main], tables=tables)
    return bool(_left_to_do(folder, task, base, unchanged, base))


def _left_to_do(folder: Path, task: Task, base: Target, rewrite: Rewrite, target: Target) -> Sequence[str]:
    device = task.environment and task.environment.device
    patcher = patcher_for(base)(
        folder=folder,
        target=base,
        tuned=base.space.values,
        old=task.plan.baseline,
        new=target.baseline,
        condition=(),
        rewrite=rewrite,
        arch=None,  # The user can give the build another architecture, and apply again.
        static_shared_bytes=0,
        limits=device.limits if device else None,
    )
    try:
        return patcher.edits().to_do
    except InputError as error:
        return (error.problem,)


def _repaired_by(ledger: Ledger, task: Task, rewrite: Rewrite) -> Rewrite | None:
    """Its parent if that awaits a repair, or else the latest that does."""
    broken = awaiting_repair(ledger.rewrites(task.id), lineage(ledger, task.id), task.plan.budget.repairs)
    alike = [each for each in broken if each.language == rewrite.language]
    return max(alike, key=lambda each: (each.id == rewrite.parent, each.id), default=None)
