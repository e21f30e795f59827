"""The patches that were written into the user's files. Only the files themselves say whether one is still there."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from ...kernels.patch.merging import three_way
from ...records.base import STATE_FOLDER, Record
from ...records.errors import InputError
from .journal import Entry


class AppliedPatch(Record):
    """An applied patch holds each of its files as it was before the write and after it."""

    model_config = Entry.model_config

    task_ids: tuple[str, ...]
    at: datetime
    entries: tuple[Entry, ...]

    def keep(self, folder: Path) -> None:
        """Raises OSError."""
        path = folder / STATE_FOLDER / "applied" / f"{self.task_ids[0]}.json"
        path.touch(mode=0o600)  # It holds the files' texts, whoever may read those.
        path.write_text(self.model_dump_json())

    def steps_back(self, folder: Path) -> list[Entry]:
        """The writes that take the patch out. Raises InputError where that would lose an edit."""
        steps = []
        for entry in self.entries:
            if (step := _step_back(folder, entry)) is None:
                problem = f"{os.fsdecode(entry.name)} has been edited where the patch changed it, so nothing was undone"
                patch = f"{STATE_FOLDER}/applied/{self.task_ids[0]}.patch"
                raise InputError(problem, f"take back your edit and undo again, or take out by hand what {patch} shows")
            steps += [step] if step.before != step.after else []
        return steps

    def is_undone(self, folder: Path) -> bool:
        return all(step and step.before == step.after for step in (_step_back(folder, each) for each in self.entries))

    def is_in_place(self, folder: Path) -> bool:
        """Whether every file still holds all of its change."""
        return all(_holds(entry, contents(folder, entry)) for entry in self.entries)


def applied_patches(folder: Path) -> list[AppliedPatch]:
    """Newest first."""
    return sorted(_read(folder), key=lambda patch: patch.at, reverse=True)


def _read(folder: Path) -> Iterator[AppliedPatch]:
    for path in (folder / STATE_FOLDER / "applied").glob("*.json"):
        with suppress(OSError, ValidationError):
            yield AppliedPatch.model_validate_json(path.read_bytes())


def contents(folder: Path, entry: Entry) -> bytes | None:
    """None where there is no plain file, so that nothing is read or written through a link."""
    path = folder / os.fsdecode(entry.name)
    with suppress(OSError):
        return path.read_bytes() if Path(os.path.realpath(path)) == path and path.is_file() else None
    return None


def _step_back(folder: Path, entry: Entry) -> Entry | None:
    """None where the user's edits and the patch cannot be told apart."""
    if (now := contents(folder, entry)) in (entry.before, entry.after):
        return Entry(name=entry.name, before=now, after=entry.before)
    if now is None or entry.before is None or entry.after is None:
        return None
    without = three_way(entry.after, entry.before, now)
    return None if without is None else Entry(name=entry.name, before=now, after=without)


def _holds(entry: Entry, now: bytes | None) -> bool:
    if now is None or entry.after is None or now == entry.after:
        return now == entry.after
    if entry.before is None:
        return True
    without = three_way(entry.after, entry.before, now)
    return without is not None and three_way(entry.before, entry.after, without) == now
