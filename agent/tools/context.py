"""What the tools of one chat, or of one MCP connection, share. Nothing here answers an approval."""

import os
import shlex
import threading
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ...control.project.allowance import Allowance
from ...control.project.answers import BackgroundWork
from ...control.project.project import Project
from ...control.task.run import POLL_SECONDS
from ...records.approval import Answer, Approval, ApprovalClass
from ...records.base import Record
from ...records.errors import InputError, suggest
from ...records.rewrite import Author
from .workspace import Workspace

if TYPE_CHECKING:
    from ...control.apply.flow import ApplyFlow

MAX_RESULT_CHARACTERS = 16_000
MAX_WAIT_SECONDS = 50  # Under the minute after which common MCP clients give up on a call.
ASK_AGAIN = "Repeat this call afterwards to learn the outcome."
AWAITING_ANSWER = f"The user must answer. {ASK_AGAIN}"


@dataclass(frozen=True)
class Call:
    """A call is one use of a tool."""

    by: str
    """For the decision ledger."""
    cancel: threading.Event = field(default_factory=threading.Event)
    """Ends any waiting. It never ends a task."""
    room: int = MAX_RESULT_CHARACTERS
    """The most characters that the result may have."""
    author: Author | None = None
    """The model that calls, if one does."""
    task_id: str | None = None
    """The task to which the caller is confined: the only one that it changes, and the one that it reads by default."""
    patience: float = MAX_WAIT_SECONDS
    """How long a tool may wait, unless its arguments say otherwise."""
    report: Callable[[str], None] = lambda _: None
    """Takes a line of progress while the tool waits."""


class OpenQuestion(Record):
    """An open question is one that only the user can answer."""

    id: str = Field(exclude=True)
    title: str
    classes: tuple[str, ...]
    command: str
    """What the user can run to see the question and answer it."""


class ToolContext:
    """A tool context holds the project, what the chat may read and spend, and the writes that await an answer."""

    def __init__(self, project: Project, attended: bool, approved: frozenset[ApprovalClass] = frozenset()) -> None:
        """`attended` says that the user sits in front of this process, and sees each question as it is asked.

        `approved` holds the classes that the user gave with --approve.
        """
        self.approved = approved
        self.project, self.attended = project, attended
        self.workspace = Workspace(project.folder)
        self.allowance = Allowance(project)
        self.reported_questions: set[str] = set()
        self.drafts: dict[Path, tuple[str, BackgroundWork[Answer]]] = {}
        self.applies: dict[frozenset[str], tuple[ApplyFlow, BackgroundWork[Answer | None]]] = {}
        self.looks: dict[object, BackgroundWork[Any]] = {}
        """The calls of the tools that inspect, while they await an answer."""

    def target(self, given: str) -> str:
        """The Manager would look beyond the project too, and its errors quote the file."""
        if given.isprintable() and self.workspace.is_campaigns_target(str(self.project.folder / given)):
            return given
        if os.path.isfile(path := self.workspace.resolve(given)):  # noqa: PTH113
            name = self.workspace.name(path)
            return f"./{name}" if name.startswith("~") else name
        bundled = {example.name: example.path for example in self.project.examples()}
        if given in bundled:
            return str(bundled[given]) if Path(given).is_file() else given
        known = [*bundled, *(target.name for target in self.workspace.targets()[:10])]
        raise InputError(f"no target file, recording or example is called `{given}`", suggest(given, known))

    def wait_for(self, work: BackgroundWork[Any], call: Call) -> OpenQuestion | None:
        """Until the work ends. If nobody attends, only until it asks: the result is then its question."""
        while not wait([work.future], 2 * POLL_SECONDS).done:
            if not self.attended and work.approval in self.project.questions():
                return self.question(work.approval)
            if call.cancel.is_set():
                work.withdraw()
        return None

    def question(self, approval: Approval | None) -> OpenQuestion | None:
        if approval is None:
            return None
        asker = approval.task_id or approval.campaign_id
        words = ["mctl", "approve", *filter(None, [asker]), "--project", str(self.project.folder)]
        asked = approval.question
        return OpenQuestion(id=approval.id, title=asked.title, classes=asked.classes, command=shlex.join(words))

    def step_for_question(self, asker: str) -> str:
        if self.attended:
            return f"The user sees the question now. The {asker} waits until they answer; end your reply."
        return f"The {asker} waits until the user answers. Give them the command; never run it yourself."

    def waiting_writes(self) -> list[Approval]:
        asked = [work.approval for _, work in (*self.drafts.values(), *self.applies.values())]
        return [approval for approval in self.project.questions() if approval in asked]

    def close(self) -> None:
        """Withdraws the writes that still wait. Tasks go on."""
        for work in (*(work for _, work in (*self.drafts.values(), *self.applies.values())), *self.looks.values()):
            work.withdraw()


def denial_text(answer: Answer) -> str:
    return f"Not approved by {answer.by}{answer.note and ': '}{answer.note}. Do not ask again unchanged."
