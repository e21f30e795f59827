"""What the author of rewrites asks of a project: the brief, what was tried, notes, and a place in a running loop."""

from typing import TYPE_CHECKING

from ...records.approval import Done, Message
from ...records.diagnosis import Diagnosis
from ...records.errors import InputError
from ...records.rewrite import Rewrite, Submission
from ...records.task import LIVE_STATES, Task
from ...records.trial import FAILED, Scored, Trial
from ...system.locks import in_turn
from .campaigns import Campaigns
from .relocation import rehashed

if TYPE_CHECKING:  # They import the target readers, which a status never needs.
    from ..approaches.rewrites.history import Attempted
    from ..approaches.rewrites.stops import LoopState
    from ..task.pytorch_results import PyTorchResults

MAX_NOTE_CHARACTERS = 1000


class Rewriting(Campaigns):
    """This part of Project serves whoever writes a task's rewrites."""

    def brief(self, task_id: str) -> str:
        """What the author of a rewrite needs to know."""
        if (task := self.task(task_id)).state in LIVE_STATES and task.takes_rewrites:
            from ..approaches.rewrites.brief import write_brief
            from ..approaches.rewrites.intake import base_of

            return write_brief(self._ledger, task, base_of(rehashed(task)))
        if (handoff := self.handoff(task_id)) is None or handoff.brief is None:
            fix = "a task that tunes or profiles a kernel has one once its search has ended"
            raise InputError(f"task {task_id} has no brief", fix)
        return handoff.brief

    def pytorch_results(self, task_id: str) -> "PyTorchResults | None":
        from ..task.pytorch_results import results_of

        return results_of(self._ledger, task_id)

    def loop_state(self, task_id: str) -> "LoopState":
        from ..approaches.rewrites.stops import loop_state

        return loop_state(self._ledger, self.task(task_id))

    def losses_left(self, task_id: str) -> int:
        from ..approaches.rewrites.stops import losses_left
        from ..reports.lineage import lineage

        repairs = self.task(task_id).plan.budget.repairs
        return losses_left(self._ledger.rewrites(task_id), lineage(self._ledger, task_id), repairs)

    def enqueue(self, task_id: str, submission: Submission) -> Rewrite:
        """Give a rewrite to a running loop, whose card covers it. Raises InputError for one that it does not cover."""
        from ..approaches.rewrites.admission import admit

        with in_turn(self._state / "locks" / f"{self._looping(task_id).id}.rewrites"):
            return admit(self._ledger, self.folder, rehashed(self._looping(task_id)), submission)

    def lock_for_author(self, task_id: str) -> int | None:
        """None if another process is calling a model for this task. Two would each spend all of its tokens."""
        return self._lock(f"the author of {task_id}")

    def end_loop(self, task_id: str, by: str, done: Done) -> None:
        """The task ends once the rewrites in flight have their verdicts."""
        self._ledger.send(self._looping(task_id).id, Message(by=by, done=done))

    def report_spending(self, task_id: str, by: str, calls: int, tokens: int) -> None:
        """What the task's model has used, in all. The runner makes it a fact of the task."""
        self._ledger.send(task_id, Message(by=by, spent=(calls, tokens)))

    def model_spending(self, task_id: str) -> tuple[int, int]:
        """The calls and the tokens, also those that no runner has read of yet."""
        task, reports = self.task(task_id), (each.spent for each in reversed(self._ledger.messages(task_id)))
        return next(filter(None, reports), (task.model_calls, task.tokens_used))

    def _looping(self, task_id: str) -> Task:
        if (task := self.task(task_id)).state not in LIVE_STATES:
            raise InputError(f"task {task.id} has ended: {task.stop_reason}", "read its handoff")
        if not task.request.is_loop:
            raise InputError(f"task {task.id} is still running", "submit once it has ended, or `mctl stop` it")
        return task

    def add_note(self, task_id: str | None, text: str, by: str) -> Task:
        """Every later brief on the task's target holds it."""
        if not 0 < len(text := " ".join(text.split())) <= MAX_NOTE_CHARACTERS:
            raise InputError(f"the note has {len(text)} characters", f"give 1 to {MAX_NOTE_CHARACTERS}")
        self._ledger.send((task := self.task(task_id)).id, Message(by=by, note=text))
        return task

    def notes(self, task: Task) -> list[Message]:
        """Those on its target, oldest first."""
        return self._ledger.notes(task.plan.target)

    def attempts(self, task: Task) -> list["Attempted"]:
        """The rewrites of its target, oldest first."""
        from ..approaches.rewrites.history import attempts

        return attempts(self._ledger, task)

    def rewrite_named(self, task: Task, name: str) -> tuple[Task, Rewrite]:
        from ..approaches.rewrites.history import named

        return named(self._ledger, task, name)

    def finalists_promoted(self, task_id: str) -> list[Scored]:
        passes = self._ledger.passes(task_id, with_blocks=False)
        return [each.finalist for each in passes if each.promoted and each.finalist]

    def diagnosis_of(self, task_id: str, pass_id: int) -> Diagnosis | None:
        found = (each for each in self._ledger.diagnoses(task_id) if each.summary and each.summary.pass_id == pass_id)
        return next(found, None)

    def failures_of(self, task_id: str, pass_id: int) -> list[Trial]:
        return [trial for trial in self._ledger.each_trial(task_id, *FAILED, "pruned") if trial.pass_id == pass_id]

    def trial(self, task_id: str, trial_id: int) -> Trial | None:
        return self._ledger.trial(task_id, trial_id)
