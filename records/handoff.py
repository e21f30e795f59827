"""What a task leaves for its reviewer."""

from typing import Annotated, Literal

from pydantic import Field

from .base import Record, Unprinted
from .device import CacheState
from .diagnosis import Diagnosis
from .objectives import Metric, Objective
from .plan import Evidence, EvidenceItem
from .pytorch import PyTorchReport
from .rewrite import SOURCE
from .table import Dispatch
from .task import Bound, Environment, Obstacle, Spending, TaskState
from .trial import Alternative, Interval, Pass, Scored, SizeTiming, TrialStatus, Verdict

Standing = Literal["waiting", "running", "not approved", "failed", "suspect", "lost", "promoted"]


class FailureGroup(Record):
    """A group is the trials that failed in one way, with the first as the example."""

    status: TrialStatus
    count: int
    trial: int
    detail: str
    reproduce: str


class ShapeResult(Record):
    """This is the result of one timed shape in the confirmation."""

    label: str
    baseline_ms: float
    finalist_ms: float
    speedup: Interval
    verdict: Verdict


class Descendant(Record):
    """A descendant is one rewrite, and what became of it."""

    id: int
    name: str
    language: str
    by: str
    model_written: bool
    parent: int | None
    """None: the target's own source, or a rewrite of an earlier task."""
    start_from: Unprinted[str | None] = None
    repairs: int | None
    pass_id: int
    diff: str
    standing: Standing
    reason: str
    failure: Unprinted[TrialStatus | None] = None
    """How it failed, where its standing is `failed`."""
    verdict: Verdict | None = None
    speedup: Interval | None = None
    """Over its parent."""
    best: Scored | None = None
    diagnosis: str = ""
    recommendation: str = ""

    @property
    def parent_name(self) -> str:
        if self.parent:
            return f"#{self.parent}"
        return "the source" if self.start_from in (None, SOURCE) else str(self.start_from)


class Handoff(Record):
    """The handoff is a task's final report: its verdict, its evidence and the next steps."""

    task_id: str
    project_id: str
    target: str
    headline: str
    state: TaskState
    stop_reason: str
    verdict: Verdict
    bound: Bound
    evidence: Evidence
    objective: Objective
    budget: Spending
    baseline: Scored | None
    champion: Scored | None
    """What to use: the finalist if it improved on the baseline, else the baseline."""
    finalist: Scored | None
    speedup: Interval | None
    confirmed: bool
    checked: bool
    """Whether the champion's output was checked on a GPU."""
    l2: CacheState | None
    gflops: float | None
    gigabytes_per_second: float | None
    shapes_checked: tuple[str, ...]
    shapes: tuple[ShapeResult, ...]
    condition: tuple[str, ...] = ()
    """What must hold of the sizes for the champion to be right. `apply` keeps the old code for the rest."""
    unconditional: Alternative | None = None
    other_sizes: tuple[SizeTiming, ...] = ()
    dispatch: Dispatch | None = None
    """A table by shape, if one beats the champion."""
    front_objective: Objective | None = None
    front: tuple[Scored, ...] = ()
    passes: tuple[Pass, ...]
    diagnosis: Diagnosis | None = None
    """Of the last pass that has one."""
    counts: dict[TrialStatus, int]
    failures: tuple[FailureGroup, ...]
    not_run: tuple[str, ...]
    obstacles: tuple[Obstacle, ...]
    error: Obstacle | None
    notes: tuple[str, ...]
    reproduce: tuple[str, ...]
    next_steps: tuple[str, ...]
    environment: Environment | None
    metric: Metric | None = None
    pytorch: Annotated[PyTorchReport | None, Field(exclude_if=lambda report: report is None)] = None
    rewrites: tuple[Descendant, ...] = ()
    brief: str | None = None
    """What the author of a rewrite needs to know, as Markdown."""


class Validation(Record):
    """This is one task's line in the validation summary: what was owed, and what was shown."""

    task_id: str
    target: str
    state: TaskState
    evidence: Evidence
    verdict: Verdict | None
    bound: Bound
    items: tuple[EvidenceItem, ...]
