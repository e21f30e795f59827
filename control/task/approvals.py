"""The gate before every command: policy first, then a question to the user."""

import hmac
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ...ledger import Ledger
from ...records.approval import Action, Answer, Approval, ApprovalClass, Policy, Question, SignedAnswer
from ...records.base import now
from ...records.errors import NotApprovedError
from . import grants
from .run import POLL_SECONDS, Run, StoppedError

ANSWER_SECONDS = 3600.0  # No answer is a no. An hour outlasts a meeting, and frees the runner the same day.
NO_ANSWER = Answer(approved=False, by="nobody", note=f"no answer in {ANSWER_SECONDS / 60:g} minutes")
_NOT_ON_THE_CARD = Answer(approved=False, by="nobody", note="it was not on the card, and a loop asks only once")

Permits = Mapping[str, frozenset[ApprovalClass]]


def decide(classes: Sequence[ApprovalClass], policy: Mapping[ApprovalClass, Policy], permits: Permits) -> Answer | None:
    """The answer that is already given, if any. `permits` holds the classes allowed beforehand, by who allowed them."""
    if denied := [kind for kind in classes if policy.get(kind) == "deny"]:
        return Answer(approved=False, by="policy", note=f"the settings deny `{denied[0]}`")
    permits = {**permits, "policy": frozenset(kind for kind in classes if policy.get(kind) == "allow")}
    givers = [next((who for who, allowed in permits.items() if kind in allowed), None) for kind in classes]
    if None in givers:
        return None
    return Answer(approved=True, by=" and ".join(dict.fromkeys(filter(None, givers))))


def new_approval(task_id: str | None, question: Question) -> Approval:
    digest = grants.digest_of(question.model_dump_json())
    return Approval(id=secrets.token_hex(8), task_id=task_id, question=question, digest=digest, asked_at=now())


def signed_answer(approval: Approval, replies: Iterable[SignedAnswer]) -> Answer | None:
    """The first reply that this user gave to exactly this question."""
    for reply in replies:
        expected = reply.approval_id == approval.id and grants.sign(approval, reply.answer)
        if expected and hmac.compare_digest(reply.signature.encode(), expected.encode()):
            return reply.answer
    return None


def record_answer(ledger: Ledger, approval: Approval, answer: Answer) -> None:
    what = f"{'Approved' if answer.approved else 'Not approved'}: {', '.join(answer.classes_of(approval.question))}"
    scope = {"once": "", "task": ", for this task", "always": ", always"}[answer.scope] if answer.approved else ""
    why = answer.note or f"{approval.question.title} (question {approval.digest[:12]})"
    with ledger.together():
        ledger.save_approval(approval.replace(answer=answer))
        ledger.add_decision(approval.task_id, what + scope, why, answer.by)


def require_yes(question: Question, answer: Answer, consequence: str = "") -> None:
    if not answer.approved:
        classes = ",".join(question.classes)
        problem = f"{classes} not approved ({answer.by}{': ' if answer.note else ''}{answer.note}){consequence}"
        fix = f"answer yes when asked, or pass --approve {classes}"
        raise NotApprovedError(problem, "change [policy] in the settings" if answer.by == "policy" else fix)


class Gate:
    """The gate gets each of a task's questions answered, by policy, by a grant or by the user."""

    def __init__(
        self,
        run: Run,
        project: Path,
        policy: Mapping[ApprovalClass, Policy],
        permits: Permits,
        caution: Sequence[Action] = (),
    ) -> None:
        """`caution` heads each question, until one has been approved."""
        self._caution = caution
        self._run = run
        self._project = project
        self._policy = policy
        self._permits = {**permits, "a standing grant": grants.standing(project)}
        self._is_looping = False

    def allows(self, classes: Sequence[ApprovalClass]) -> bool:
        """Whether a question of these classes would get a yes without anyone being asked."""
        return bool((answer := decide(classes, self._policy, self._permits)) and answer.approved)

    def require(self, question: Question) -> None:
        """Returns only once all of the question is approved. Otherwise raises NotApprovedError."""
        question = question.replace(actions=(*self._caution, *question.actions))
        question = self._worth_asking(question)
        approval = new_approval(self._run.task.id, question)
        answer = decide(question.classes, self._policy, self._permits)
        answer = answer or (_NOT_ON_THE_CARD if self._is_looping else self._ask(approval))
        with self._run.ledger.together():
            record_answer(self._run.ledger, approval, answer)
            self._run.update(state="running", activity="approved" if answer.approved else "not approved")
            self._run.update(just_denied=not answer.approved)
        require_yes(question, answer)
        self._caution = ()
        classes = answer.classes_of(question)
        if question.loop:
            self._is_looping = True
            self._permits[f"{answer.by}, on the task's card"] = frozenset(classes)
        used_now = question.needed.classes if answer.scope == "once" else ()
        if for_later := frozenset(classes).difference(used_now):
            who = f"{answer.by}, earlier in this task"
            self._permits[who] = self._permits.get(who, frozenset()).union(for_later)
        if answer.scope == "always":
            grants.grant(self._project, classes)

    def _worth_asking(self, question: Question) -> Question:
        """What a task can do without must be no reason to deny its question or to show it."""
        needed = question.needed
        whole, rest = (decide(each.classes, self._policy, self._permits) for each in (question, needed))
        return question if (whole.approved if whole else rest is None) else needed

    def _ask(self, approval: Approval) -> Answer:
        run = self._run
        with run.meter.paused():
            with run.ledger.together():
                run.ledger.save_approval(approval)
                run.update(state="awaiting_approval", activity="waiting for approval")
            deadline = time.monotonic() + ANSWER_SECONDS
            while time.monotonic() < deadline:
                try:
                    run.poll()
                except StoppedError as stop:
                    return Answer(approved=False, by=str(stop), note="the task was stopped while the question was open")
                if answer := signed_answer(approval, run.replies):
                    return answer
                time.sleep(POLL_SECONDS)
        return NO_ANSWER
