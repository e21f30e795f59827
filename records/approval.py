"""Questions to the user, their answers, and what other processes ask of a task's runner."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import Field

from .base import Record, Unprinted

ApprovalClass = Literal["compile", "benchmark", "profile", "execute", "write", "download", "environment"]
APPROVAL_CLASSES: tuple[ApprovalClass, ...] = get_args(ApprovalClass)
Signal = Literal["pause", "resume", "stop"]
Policy = Literal["ask", "allow", "deny"]
Scope = Literal["once", "task", "always"]

# The others run the project's code or change files, so a keypress must not grant them for ever.
STANDING_CLASSES: frozenset[ApprovalClass] = frozenset({"compile", "benchmark", "profile"})


class Action(Record):
    """An action is one command or write that needs the user's approval."""

    kind: ApprovalClass
    command: tuple[str, ...]
    """An argument list. `{NAME}` stands for each value of a parameter."""
    why: str
    risk: str
    bound: str
    """The most that it may spend."""
    diff: str = ""
    """For a write."""
    part_of: Unprinted[Literal["compile", "end_to_end", "rewrites", "diagnosis"] | None] = None
    """What an `execute` action runs with: every compile, the user's own benchmark, or a loop of rewrites.

    An action that is part of the `diagnosis` is one that the task can do without.
    """


class ProgramTerms(Record):
    """These terms are the essentials of a long question about the user's program."""

    command: tuple[str, ...]
    build: str | None
    bound: str
    risk: str


class Question(Record):
    """A question is all that is shown. One answer covers all of it, and a change to any of it asks again."""

    title: str
    actions: tuple[Action, ...]
    space: str = ""
    check: str = ""
    sources: dict[str, str] = {}
    """The SHA-256 of each file that will be compiled or run, by its path."""
    terms: Annotated[ProgramTerms | None, Field(exclude_if=lambda terms: terms is None)] = None
    """Shown first, where there is little room."""

    @property
    def classes(self) -> tuple[ApprovalClass, ...]:
        return tuple(dict.fromkeys(action.kind for action in self.actions))

    @property
    def may_stand(self) -> bool:
        return STANDING_CLASSES.issuperset(self.classes)

    @property
    def loop(self) -> Action | None:
        """The action that makes this the card of a loop, after which nothing more is asked."""
        return next((action for action in self.actions if action.part_of == "rewrites"), None)

    @property
    def needed(self) -> "Question":
        """The question without what its task can do without."""
        return self.replace(actions=tuple(each for each in self.actions if each.part_of != "diagnosis"))

    def answer_within(self, allowed: frozenset[ApprovalClass], by: str) -> "Answer | None":
        """The yes of someone who allows only these classes, if that is enough for the task."""
        if not allowed.issuperset(self.needed.classes):
            return None
        return Answer(approved=True, by=by, left_out=tuple(each for each in self.classes if each not in allowed))

    @property
    def is_optional(self) -> bool:
        """A no to the profiler only makes the diagnosis coarser. A no to anything else ends the task."""
        return self.classes == ("profile",)


class Answer(Record):
    """An answer is a yes or a no, from the user or from a policy."""

    approved: bool
    by: str
    scope: Scope = "once"
    note: str = ""
    left_out: Annotated[tuple[ApprovalClass, ...], Field(exclude_if=lambda classes: not classes)] = ()
    """The question's classes that a yes does not cover."""

    def classes_of(self, question: Question) -> tuple[ApprovalClass, ...]:
        """Those that it answers."""
        return tuple(each for each in question.classes if each not in self.left_out)


class Approval(Record):
    """An approval is one question as it was asked, with its answer once there is one."""

    id: str
    task_id: str | None
    """None for a write, which belongs to no task."""
    question: Question
    digest: str
    asked_at: datetime
    answer: Answer | None = None
    campaign_id: Unprinted[str | None] = None
    """Of the campaign that asks."""


class SignedAnswer(Record):
    """This answer carries a signature, which shows the runner that it comes from this user."""

    approval_id: str
    answer: Answer
    signature: str


class Done(Record):
    """This says why a loop's author submits no more."""

    reason: str
    fix: str = ""
    """Given only where the model or its server failed."""


class Message(Record):
    """A message asks something of a task's runner from another process, through the ledger."""

    by: str
    signal: Signal | None = None
    reply: SignedAnswer | None = None
    note: str = ""
    """For whoever next writes a rewrite of the task's target."""
    spent: tuple[int, int] | None = None
    """The calls and the tokens of a loop's model, in all."""
    done: Done | None = None
