"""Questions that belong to no task; above all, writing the user's files after an approval that shows the change."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...kernels.patch.changes import Change, may_write
from ...records.approval import Action, Answer, Question
from ...records.errors import InputError
from ...system.text import read_bytes
from ..task.approvals import new_approval
from .journal import Entry, Journal


class PendingAction:
    """A pending action is a question, and what a yes sets off. Give it to `Project.ask`."""

    def __init__(self, question: Question, campaign_id: str | None = None) -> None:
        self.approval = new_approval(None, question).replace(campaign_id=campaign_id)

    def carry_out(self) -> None:
        """Nothing here: the caller goes on by itself after a yes."""


Ask = Callable[[PendingAction], Answer]
"""How a front end puts a question: `Project.ask`, with that front end's way of showing it."""


class JointWrite(PendingAction):
    """A joint write puts several files under one question: all are written, or none.

    `guard` runs after the yes, and raises if anything else that the change rests on is no longer so. `first`
    holds what else the yes approves.
    """

    def __init__(
        self,
        folder: Path,
        changes: Sequence[Change],
        why: str,
        warnings: Sequence[str] = (),
        guard: Callable[[], None] = lambda: None,
        first: Sequence[Action] = (),
        title: str | None = None,
    ) -> None:
        self._folder = folder
        self._changes = [replace(change, path=_own_file(folder, change.path)) for change in changes]
        self._guard = guard
        names = [str(change.path.relative_to(folder)) for change in self._changes]
        actions = [
            Action(
                kind="write",
                command=("write", str(change.path)),
                why=why,
                risk="creates a file" if change.before is None else "replaces the file's contents",
                bound="this one change",
                diff=change.diff(name),
            )
            for change, name in zip(self._changes, names, strict=True)
        ]
        actions[-1] = actions[-1].replace(risk=". ".join([actions[-1].risk, *warnings]))
        super().__init__(Question(title=title or f"Write {', '.join(names)}", actions=(*actions, *first)))

    def carry_out(self) -> None:
        journal = Journal(self._folder)
        with journal.turn():
            for change in self._changes:
                if Path(os.path.realpath(change.path)) != change.path or _current(change.path) != change.before:
                    problem = f"{change.path} changed after the question was asked, so nothing was written"
                    raise InputError(problem, "ask again")
            self._guard()
            journal.write([self._entry(change) for change in self._changes])

    def _entry(self, change: Change) -> Entry:
        return Entry(name=os.fsencode(change.path.relative_to(self._folder)), before=change.before, after=change.after)


class FileWrite(JointWrite):
    """A file write replaces one file's whole text."""

    def __init__(self, folder: Path, path: Path, text: str, why: str) -> None:
        path = _own_file(folder, path)
        super().__init__(folder, [Change(path, _current(path), text.encode())], why)


def can_be_target(path: Path) -> bool:
    return path.suffix == ".toml" and path.name not in ("mctl.toml", "pyproject.toml")


def _own_file(folder: Path, path: Path) -> Path:
    if not may_write(folder, path):
        raise InputError(f"{path} is outside the project, or hidden", f"name a file under {folder}")
    return Path(os.path.realpath(folder / path))


def _current(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None
