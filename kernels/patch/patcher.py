"""What applying a champion asks of a language, or of another kind of target."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, Generic, TypeVar

from ...records.base import Configuration, Value, describe
from ...records.device import Limits
from ...records.rewrite import Rewrite
from ..command.target import CommandTarget
from ..languages import language_named
from ..target.model import Target
from .changes import Patch
from .table import GuardedTable, TableEdits

T = TypeVar("T", bound=Target | CommandTarget)


@dataclass(frozen=True)
class Patcher(Generic[T]):
    """Works out the edits that put a champion into the user's files. It reads them, and writes nothing.

    `edits` is called if the files are as the task left them, and `held` if they are not. This class itself serves a
    language that has no patcher, and leaves every edit to the user.
    """

    checks_by_compiling: ClassVar[bool] = False
    """Whether the patched files are built first, and written only if they give the champion."""

    folder: Path
    target: T
    """As the files are now."""
    tuned: Mapping[str, tuple[Value, ...]]
    """The task's space."""
    old: Configuration
    """What the champion was measured against."""
    new: Configuration
    condition: tuple[str, ...]
    """The champion is right only at sizes where all of these hold."""
    rewrite: Rewrite | None
    arch: str | None
    """What it was built for, where that is not what the baseline was."""
    static_shared_bytes: int
    limits: Limits | None

    def edits(self) -> Patch:
        return Patch(self.folder, (), (f"Set {describe(self.new)}: mctl cannot edit a source in this language.",))

    def table_edits(self, table: GuardedTable) -> TableEdits:
        """In place of `edits`. The fields that describe one champion are then of no account."""
        return TableEdits(Patch(self.folder, (), ("Put the table in: mctl cannot edit a source in this language.",)))

    def runs_the_baseline(self) -> bool:
        """Whether the code that a table falls back on is `old`. It need not be, where the user ships several."""
        return not self.target.also_shipped

    def held(self) -> Patch | None:
        """A patch with no changes, if the files already hold the champion."""
        return self.edits() if self.tuned == self.target.space.values else None


def patcher_for(target: Target) -> type[Patcher[Target]]:
    named = language_named(target.language).patcher
    return resolve_name(named) if named else Patcher
