"""A table by shape, as a patcher is given it and as it gives it back."""

from dataclasses import dataclass

from ...records.base import Configuration
from ...system.text import decode, read_bytes
from ..target.model import Target
from .changes import Change, Patch, text_change
from .target_file import TargetText


@dataclass(frozen=True)
class Choice:
    """A choice is one of a table's configurations, other than one that the old code runs."""

    params: Configuration
    condition: tuple[str, ...]
    """It runs where all of these hold, and no other choice's hold there."""
    static_shared_bytes: int


@dataclass(frozen=True)
class GuardedTable:
    """On its card a guarded table runs its choices, and everywhere else the old code."""

    choices: tuple[Choice, ...]
    card: str
    compiler: str

    @property
    def remark(self) -> str:
        return " ".join(f"A table by shape, from mctl, for {self.card} with {self.compiler}.".split())

    def stated_in(self, target: Target) -> Change | None:
        """A later task must measure the table's configurations too, and claim a gain only over them."""
        file = TargetText(decode(read_bytes(target.path)))
        listed = [*target.file.also_shipped, *(each.params for each in self.choices)]
        file.set_key("also_shipped", [each for at, each in enumerate(listed) if each not in listed[:at]])
        return text_change(target.path, file.old, file.text)


@dataclass(frozen=True)
class TableEdits:
    """These are the edits that put a table into the user's files."""

    patch: Patch
    checks: tuple[Patch, ...] = ()
    """Where patched files are compiled first: for each choice, the same sources with a target file that names it."""
