"""What became of a champion that was put into the user's files."""

from typing import Literal

from .base import Configuration, Record, Unprinted
from .objectives import Metric, Objective
from .proof import Proof
from .task import Obstacle


class Recheck(Record):
    """A recheck is a fresh task on the changed files, beside the champion that they should now hold."""

    task_id: str
    outcome: Literal["same", "differs", "failed", "not_run"]
    """`same`: the new baseline is the champion's code and launch, and it passed its check."""
    fingerprint: str | None
    champion_fingerprint: str | None
    score: float | None
    champion_score: float
    objective: Objective
    metric: Metric | None = None
    problem: Obstacle | None = None
    notes: tuple[str, ...] = ()
    is_table: Unprinted[bool] = False
    """A table keeps the old code. `same` then says that this passed its check, and `score` is that of the fastest of
    the shipped configurations on each shape."""


class Application(Record):
    """An application is the patch that puts a champion into the user's files, and what became of it."""

    task_id: str
    params: Configuration
    """Empty for a table."""
    files: tuple[str, ...]
    """Relative to the project. Empty when they already hold the champion."""
    diff: str
    to_do: tuple[str, ...]
    """What no edit could do. If there is anything, nothing is written."""
    launches: tuple[str, ...] = ()
    """The changed launches that the project's C++ now follows. One made elsewhere must follow too."""
    notes: tuple[str, ...] = ()
    """Such as which launches keep the old code."""
    written: bool = False
    taken_back: bool = False
    """The files were written, failed the recheck, and are now as they were."""
    undo: str | None = None
    """A command."""
    recheck: Recheck | None = None
    """Of several champions: the first that is not `same`, or else the first."""
    other_task_ids: tuple[str, ...] = ()
    """Of the further champions that the patch holds."""
    other_rechecks: tuple[Recheck, ...] = ()
    proof: Proof | None = None
    """What the user's own program did with the patch, where the target names one."""
