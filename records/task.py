"""A task as a whole: its state, its machine and what it has spent."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from .approval import Approval
from .base import Record, Unprinted
from .build import CompilerInfo
from .device import Conditions, DeviceInfo
from .objectives import Metric, Objective
from .plan import Evidence, EvidenceItem, Plan, TaskRequest
from .trial import Scored, StopCause, TrialStatus, Verdict

Bound = Literal["code", "infrastructure", "mixed", "unknown"]
TaskState = Literal[
    "starting",
    "awaiting_approval",
    "running",
    "paused",
    "confirming",
    "finished",
    "stopped",
    "failed",
    "refused",
    "denied",
    "blocked",
    "interrupted",
]
LIVE_STATES: frozenset[TaskState] = frozenset({"starting", "awaiting_approval", "running", "paused", "confirming"})


class Environment(Record):
    """The environment is the machine, the tools and the sources under which a task's figures hold."""

    mctl: str
    python: str
    platform: str
    cores: int
    arch: str | None = None
    compiler: CompilerInfo | None = None
    device: DeviceInfo | None = None
    cards: dict[str, DeviceInfo] = {}
    """With --gpus or --ray: every card in use, by the name that trials give it. `device` is the first."""
    nodes: dict[str, int] = {}
    """With --ray: the cores of each node that compiles."""
    conditions: Conditions | None = None
    sources: dict[str, str] = {}
    moved_from: str | None = None
    """Where the target file was when `sources` were hashed, if the project has been copied or moved since."""
    scope: str | None = None
    """Equal for tasks that share their constraints: the same source, architecture and compiler."""
    origin: str = ""
    """Where a recording was made."""


class Decision(Record):
    """A decision is one line of the decision ledger: what was done, why and by whom."""

    task_id: str | None
    at: datetime
    what: str
    why: str
    by: str


class Obstacle(Record):
    """An obstacle is a problem and its fix, as a record holds them."""

    problem: str
    fix: str = ""


RECHECK = "mctl apply "
"""With a task's id, this is who starts the task that checks that one's applied champion."""


class Task(Record):
    """A task is one request to tune a target, with its plan and its present state."""

    id: str
    created_at: datetime
    started_by: str
    request: TaskRequest
    plan: Plan
    state: TaskState = "starting"
    activity: str = "starting"
    just_denied: Unprinted[bool] = False
    """From a no until the next activity: the task then ends, or goes on without what it asked for."""
    takes_rewrites: Unprinted[bool] = False
    """Its runner has had the card of a loop approved, and has ended the search."""
    awaits_rewrite: Unprinted[bool] = False
    """The runner has none in flight, until the next activity."""
    seconds_used: float = 0.0
    model_calls: int = 0
    tokens_used: int = 0
    environment: Environment | None = None
    obstacles: tuple[Obstacle, ...] = ()
    """Infrastructure that stopped the task or disturbed its timings."""
    stop_reason: str = ""
    stop_cause: Unprinted[StopCause | None] = None
    error: Obstacle | None = None

    @property
    def rechecks(self) -> str | None:
        """The task whose applied champion this one was started to check."""
        return self.started_by.removeprefix(RECHECK) if self.started_by.startswith(RECHECK) else None


class TrialMeter(Record):
    """This counts what is used of a limit on trials, passes, calls or tokens."""

    limit: int
    used: int


class TimeMeter(Record):
    """This counts the seconds that are used of a limit."""

    limit: float
    used: float


class Spending(Record):
    """Spending is what a task has used of each part of its budget."""

    trials: TrialMeter
    seconds: TimeMeter
    passes: TrialMeter
    model_calls: TrialMeter | None = None
    tokens: TrialMeter | None = None
    rewrites: Annotated[TrialMeter | None, Field(exclude_if=lambda meter: meter is None)] = None


class Status(Record):
    """A status is a task at one moment, for a front end to show."""

    task_id: str
    project_id: str
    target: str
    created_at: datetime
    state: TaskState
    activity: str
    just_denied: Unprinted[bool] = False
    """The answer is in the ledger, and the runner has yet to close the task or to go on with it."""
    awaits_rewrite: Unprinted[bool] = False
    """It is a loop with nothing in flight, so nothing happens until its author submits or finishes."""
    objective: Objective
    evidence: Evidence
    bound: Bound
    obstacles: tuple[Obstacle, ...]
    budget: Spending
    counts: dict[TrialStatus, int]
    baseline: Scored | None
    best: Scored | None
    """The best of the search's own samples. Not confirmed: only the handoff may claim a gain."""
    expected_evidence: tuple[EvidenceItem, ...]
    approval: Approval | None
    """The question that waits for an answer."""
    verdict: Verdict | None
    stop_reason: str
    error: Obstacle | None
    metric: Metric | None = None

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES
