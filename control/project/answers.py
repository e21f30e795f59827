"""A project's open questions, their answers, and the questions that belong to no task."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import suppress
from typing import Generic, TypeVar

from ...records.approval import Answer, Approval, ApprovalClass, Message, SignedAnswer
from ...records.errors import InfrastructureError, InputError, MctlError
from ...system.locks import release
from ...system.threads import in_background
from ..task import grants
from ..task.approvals import ANSWER_SECONDS, NO_ANSWER, decide, record_answer, signed_answer
from ..task.run import POLL_SECONDS
from .file_writes import Ask, PendingAction
from .journal import Journal
from .queries import Queries

T = TypeVar("T")
TAKING_SECONDS = 15.0  # An asker looks for its answer many times a second.


class Answers(Queries):
    """This part of Project asks questions and takes their answers."""

    def questions(self) -> list[Approval]:
        """Every open question in the project, whichever process asked it. Oldest first; cheap enough to poll."""
        waiting = self._ledger.unanswered() if self._has_ledger() else []
        return [approval for approval in waiting if self._still_asked(approval)]

    def answer(self, approval: Approval, answer: Answer) -> None:
        """A person's answer to the question that they were shown. Never give a model a way to call this."""
        if answer.approved and answer.scope == "always" and not approval.question.may_stand:
            raise InputError("this cannot be approved for ever", "approve it once, or for this task")
        reply = SignedAnswer(approval_id=approval.id, answer=answer, signature=grants.sign(approval, answer))
        self._ledger.send(approval.task_id, Message(by=answer.by, reply=reply))

    def wait_until_answered(self, approval: Approval) -> None:
        """Until whoever asked has taken an answer. It takes none that was signed with another key than its own."""
        deadline = time.monotonic() + TAKING_SECONDS
        while approval in self._ledger.approvals(approval.task_id):
            if time.monotonic() > deadline:
                fix = "if it is not suspended, answer again with the XDG_CONFIG_HOME that it was started with"
                raise InfrastructureError("the process that asked has not taken this answer", fix)
            time.sleep(POLL_SECONDS)

    def ask(
        self,
        action: PendingAction,
        asked: Callable[[Approval], None] = lambda _: None,
        cancel: threading.Event | None = None,
        approved: Iterable[ApprovalClass] = (),
        by: str = "--approve",
        always: bool = False,
    ) -> Answer:
        """Carries out the action if the user approves. Blocks until they answer or `cancel` is set.

        `asked` is called once the question is among `questions`, unless policy settles it first. `approved` holds the
        classes that `by` has allowed beforehand. With `always`, only a denial can be settled without the user.
        """
        approval, question = action.approval, action.approval.question
        ledger, lock, permits = self._ledger, self._new_lock(approval.id), {by: frozenset(approved)}
        try:
            if question.may_stand:
                permits["a standing grant"] = grants.standing(self.folder)
            answer = decide(question.classes, self.settings.policy, permits)
            answer = None if always and answer and answer.approved else answer
            answer = answer or self._await_answer(approval, asked, cancel or threading.Event())
            record_answer(ledger, approval, answer)
            if answer.approved:
                if answer.scope == "always" and question.may_stand:
                    grants.grant(self.folder, question.classes)
                action.carry_out()
            return answer
        finally:
            release(lock)

    def _await_answer(self, approval: Approval, asked: Callable[[Approval], None], cancel: threading.Event) -> Answer:
        self._ledger.save_approval(approval)
        asked(approval)
        deadline = time.monotonic() + ANSWER_SECONDS
        while time.monotonic() < deadline:
            if cancel.wait(POLL_SECONDS):
                return Answer(approved=False, by="nobody", note="the question was withdrawn")
            if answer := signed_answer(approval, (each.reply for each in self._ledger.messages(None) if each.reply)):
                return answer
        return NO_ANSWER

    def recover(self) -> str | None:
        """Finish or undo a write that a kill cut short. Returns what became of it, for the user to read."""
        if outcome := Journal(self.folder).recover():
            with suppress(MctlError):  # The files are in order, whatever state the ledger is in.
                self._ledger.add_decision(None, "Settle an interrupted write", outcome, "mctl")
        return outcome

    def _still_asked(self, approval: Approval) -> bool:
        if approval.task_id is not None:
            return self.task(approval.task_id).state == "awaiting_approval"
        if (lock := self._lock(approval.id)) is None:
            return True
        release(lock)
        with self._ledger.together():
            if approval in self._ledger.approvals(None):
                record_answer(self._ledger, approval, Answer(approved=False, by="nobody", note="its asker has ended"))
        return False


class BackgroundWork(Generic[T]):
    """Work that asks the user runs on a thread of its own, so that its caller need not wait for the answer."""

    def __init__(self, project: Answers, work: Callable[[Ask], T], approved: Iterable[ApprovalClass] = ()) -> None:
        self.approval: Approval | None = None
        self._withdrawn = threading.Event()
        self.future = in_background(
            lambda: work(lambda action: project.ask(action, self._asked, self._withdrawn, approved))
        )

    def withdraw(self) -> None:
        self._withdrawn.set()
        wait([self.future])

    def _asked(self, approval: Approval) -> None:
        self.approval = approval
