"""Following a task from a terminal: progress, the approval prompt, Ctrl-C and a terminal that closes."""

import os
import select
import shlex
import signal
import sys
import termios
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import Any

from ..control.project.file_writes import PendingAction
from ..control.project.project import Project
from ..control.task.approvals import require_yes
from ..control.task.markdown import printable
from ..control.task.run import POLL_SECONDS
from ..records.approval import Answer, Approval, Question
from ..records.errors import InputError
from .options import approved_classes, person
from .progress import Progress

CLOSED = Answer(approved=False, by="nobody", note="the terminal closed")
_NO_TERMINAL = Answer(approved=False, by="nobody", note="there is no terminal to ask in")
_STOPPING = (signal.SIGINT, signal.SIGTERM)


def question_text(question: Question) -> str:
    lines = [f"Approval needed. {question.title}"]
    for action in question.actions:
        lines += ["", f"[{action.kind}] {action.why}", f"  {shlex.join(action.command)}"]
        lines += [f"  spends: {action.bound}", f"  risk:   {action.risk}", *action.diff.splitlines()]
    facts = {"space": question.space, "check": question.check}
    lines += ["", *(f"{name}:  {text}" for name, text in facts.items() if text)]
    lines += (f"file:   {path} ({digest[:12]})" for path, digest in question.sources.items())
    return printable("\n".join(lines)) + "\n"


def read_answer(line: str, question: Question) -> Answer:
    """Anything but a plain yes is a no."""
    word = line.strip().lower()
    always = word in ("a", "always") and question.may_stand
    return Answer(approved=always or word in ("y", "yes"), by=person(), scope="always" if always else "once")


class Watcher:
    """A watcher puts a task's questions to the terminal, and turns signals into a stop."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._signals: list[int] = []
        self._hung_up = False

    def follow(self, task_id: str, runner: Future[Any]) -> None:
        """Returns when the runner does."""
        answered: set[str] = set()
        with self._catching(), closing(Progress(self._project, task_id)) as progress:
            while not runner.done():
                status = self._project.status(task_id)
                if status.approval and status.approval.id not in answered and not self._signals:
                    answered.add(status.approval.id)
                    progress.close()
                    with suppress(OSError):
                        sys.stderr.write(question_text(status.approval.question))
                    self.answer(status.approval)
                elif not self._hung_up:
                    progress.show(status)
                if self._signals:
                    by = f"{person()}, with {signal.Signals(self._signals.pop()).name}"
                    with suppress(InputError):  # It has just ended by itself.
                        self._project.stop(task_id, by)
                with suppress(TimeoutError):
                    runner.result(2 * POLL_SECONDS)
        runner.result()

    def answer(self, approval: Approval) -> None:
        if answer := self.prompt(approval):
            self._project.answer(approval, answer)

    def prompt(self, approval: Approval) -> Answer | None:
        """None when the question was settled in another way: by a signal, or from another process."""
        try:
            if not sys.stdin or not sys.stdin.isatty():
                return CLOSED if self._hung_up else _NO_TERMINAL
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question cannot answer it.
            always = ", [a]lways in this project" if approval.question.may_stand else ""
            print(f"\nRun this? [y]es, [n]o{always}: ", end="", file=sys.stderr, flush=True)
            while not select.select([sys.stdin], [], [], 2 * POLL_SECONDS)[0]:
                if self._hung_up:
                    return CLOSED
                if self._signals or approval not in self._project.questions():
                    sys.stderr.write("\n")
                    return None
            line = os.read(sys.stdin.fileno(), 1024)
        except (OSError, termios.error):
            return CLOSED
        return read_answer(line.decode(errors="replace"), approval.question) if line.endswith(b"\n") else CLOSED

    def _hang_up(self, *_: object) -> None:
        """An approved task goes on without its terminal, and leaves its handoff in the ledger."""
        self._hung_up = True
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in (1, 2):
            try:
                os.write(stream, b"")
            except OSError:
                os.dup2(nowhere, stream)

    @contextmanager
    def _catching(self) -> Iterator[None]:
        previous = {each: signal.signal(each, lambda number, _: self._signals.append(number)) for each in _STOPPING}
        previous[signal.SIGHUP] = signal.signal(signal.SIGHUP, self._hang_up)
        try:
            yield
        finally:
            for each, handler in previous.items():
                signal.signal(each, handler)


def decline_when_abandoned(project: Project, task_id: str, runner: Future[None]) -> None:
    """In a runner process: standard input closes when the app that started it ends."""
    while not runner.done() and not select.select([sys.stdin], [], [], 2 * POLL_SECONDS)[0]:
        pass
    declined: set[str] = set()
    while not runner.done():
        if (approval := project.status(task_id).approval) and approval.id not in declined:
            declined.add(approval.id)
            project.answer(approval, CLOSED)
        time.sleep(2 * POLL_SECONDS)


def require_here(project: Project, action: PendingAction, approve: list[str] | None) -> tuple[Answer, bool]:
    """Asks a question that belongs to no task. Returns the yes, and whether it was shown. Raises NotApprovedError."""
    shown: list[Approval] = []

    def asked(approval: Approval) -> None:
        shown.append(approval)
        sys.stderr.write(question_text(approval.question))
        Watcher(project).answer(approval)

    answer = project.ask(action, asked, approved=approved_classes(approve))
    require_yes(action.approval.question, answer, ", so nothing changed")
    return answer, bool(shown)
