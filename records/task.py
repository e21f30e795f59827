"""Tasks, passes and trials."""

import math
import re
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from .approval import Approval, Question
from .base import Configuration, Record, Unprinted, Value
from .build import CompilerInfo, Resources
from .device import CacheState, Conditions, DeviceInfo, Fallible, Measurement, Tolerance
from .objectives import Goal, Metric, Objective, cost_of
from .placement import Placement
from .rewrite import Author, rewrite_of

Kind = Literal["kernel", "command", "recording"]
Evidence = Literal["measured", "replayed", "compile_only"]
Verdict = Literal["improved", "regressed", "same", "inconclusive"]
Bound = Literal["code", "infrastructure", "mixed", "unknown"]
Binding = Literal["template", "macro", "constant", "override", "launch", "option", "argument", "hint"]
StrategyName = Literal["auto", "exhaustive", "random", "model"]
TrialStatus = Literal[
    "running", "ok", "pruned", "compile_failed", "launch_failed", "wrong", "crashed", "timeout", "interrupted"
]
FAILED: tuple[TrialStatus, ...] = ("compile_failed", "launch_failed", "wrong", "crashed", "timeout")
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
EvidenceStatus = Literal["pending", "passed", "failed", "not_run"]
StopCause = Literal[
    "trials_spent", "time_spent", "model_budget_spent", "space_spent", "no_more_gain", "not_approved", "unrecorded"
]
BUDGET_CAUSES: frozenset[StopCause] = frozenset({"trials_spent", "time_spent", "model_budget_spent"})

# The approaches that a plan can hold.
SWEEP = "parameter sweep"
CONTROLS = "compiler controls"
COMPARISON = "comparison"
PROFILE = "profile"

_MOST_REWRITE_SHARES = 5  # With the default ten minutes a share, a loop then lasts an hour.


class Stop(NamedTuple):
    """A stop says why a search or a task ended: in words, and as a cause wherever something depends on it."""

    reason: str
    cause: StopCause | None = None


TRIALS_SPENT = Stop("the trial budget was spent", "trials_spent")
TIME_SPENT = Stop("the time budget was spent", "time_spent")


class Budget(Record):
    """A budget is the most that a task may spend."""

    passes: int = 4
    trials: int = 100
    minutes: float = 10.0
    compile_seconds: float = 60.0
    launch_seconds: float = 10.0
    repairs: int = 2
    """Of one rewrite that does not compile or is wrong."""
    model_calls: int = 0
    tokens: int = 500_000
    """Like `model_calls`, of the model that writes a loop's rewrites."""


class TaskRequest(Record):
    """A request is what the user asked for. What is None comes from the target file, then from the settings."""

    target: str
    trials: int | None = None
    minutes: float | None = None
    spare_minutes: Unprinted[float] = 0.0
    """The part of `minutes` that only a late confirmation may use. A campaign lends it from its later tasks."""
    objective: Objective = "time"
    arch: str | None = None
    seed: int = 0
    strategy: StrategyName = "auto"
    l2: CacheState = "cold"
    front: Objective | None = None
    """A second objective, whose trade-off against the first is reported."""
    controls: bool | None = None
    """Add a pass that searches compiler controls on the champion. None: if the target has [controls]."""
    profile: bool = False
    """No search: check, time and profile the baseline."""
    compare: dict[str, str] | None = None
    """No search: compare the baseline with itself under these changes, each written as on a command line."""
    placement: Placement | None = None
    rewrites: int = 0
    """After the search, take up to this many rewrites from `author`."""
    author: Unprinted[Author | None] = None
    languages: Unprinted[tuple[str, ...]] = ()
    """Those in which the rewrites may be written. By default, the target's own."""
    tokens: Unprinted[int | None] = None
    lower_precision: bool = False
    """The user's consent, for the search and for those rewrites."""
    table: bool = True
    """With several timed shapes, also seek a table by shape."""

    @property
    def is_loop(self) -> bool:
        """Whether rewrites follow the search, all under the task's one approval."""
        return bool(self.rewrites and self.author)

    @property
    def shares(self) -> int:
        """The search gets one of this many parts of the budget, and the rewrites get the rest."""
        return 1 + min(self.rewrites, _MOST_REWRITE_SHARES)


class EvidenceItem(Record):
    """An item is one thing that a pass must show, and whether it has."""

    key: Literal[
        "static",
        "compile",
        "proof",
        "check",
        "time",
        "effect",
        "confirm",
        "sanitizer",
        "end_to_end",
        "unseen",
        "precision",
        "ceiling",
    ]
    level: str
    description: str
    status: EvidenceStatus = "pending"
    detail: str = ""


class PlannedParameter(Record):
    """This is one tuned parameter, as a plan shows it."""

    name: str
    values: tuple[Value, ...]
    binding: Binding | None


class PlannedShape(Record):
    """This is one of the target's shapes, as a plan shows it."""

    label: str
    timed: bool
    launch: str
    """The baseline's."""
    sizes: Unprinted[Configuration] = {}
    """Empty in a ledger from before there were tables."""
    weight: Unprinted[float] = 1.0


class PlannedPass(Record):
    """This is one pass that a task means to run."""

    approach: str
    trials: int
    """The task's trials, in all, at which this pass ends."""
    expected_evidence: tuple[EvidenceItem, ...]


class Plan(Record):
    """A plan is what a task will do, worked out before anything runs."""

    target: str
    """As the user would type it."""
    file: str
    kernel: str
    objective: Objective
    evidence: Evidence
    budget: Budget
    parameters: tuple[PlannedParameter, ...]
    configurations: int
    valid: int
    valid_is_estimate: bool = False
    baseline: Configuration
    stated_baseline: Configuration | None = None
    """The target file's, where a faster configuration that the user ships has taken its place."""
    unverified: Unprinted[tuple[str, ...]] = ()
    """The parameters whose value in the user's program could not be read, and is taken from the target file."""
    shapes: tuple[PlannedShape, ...] = ()
    expected_evidence: tuple[EvidenceItem, ...]
    """Of the first pass."""
    passes: tuple[PlannedPass, ...] = ()
    question: Question | None = None
    """What will be asked before anything runs."""
    flops: float | None = None
    bytes: float | None = None
    """Like `flops`, a weighted geometric mean over the timed shapes, as the score is."""
    warnings: tuple[str, ...] = ()
    provisional_warnings: Unprinted[tuple[str, ...]] = ()
    """Those of `warnings` that hold only until a GPU is asked."""
    unused_parameters: Unprinted[tuple[str, ...]] = ()
    """Each has a warning."""
    metric: Metric | None = None
    """Set for a command target, whose objective is `metric`."""
    compiler: str = ""
    """The name of what builds a kernel target."""
    notes: tuple[str, ...] = ()
    """What was decided for the user, such as the choice of nvcc."""
    seeks_table: Unprinted[bool] = False
    """Whether the task looks for each timed shape's own best, beside the one champion."""
    languages: Unprinted[tuple[str, ...]] = ()
    """Those in which a loop's rewrites may be written."""

    @property
    def timed_shapes(self) -> list[PlannedShape]:
        return [shape for shape in self.shapes if shape.timed]

    @property
    def kind(self) -> Kind:
        if self.evidence == "replayed":
            return "recording"
        return "command" if self.metric else "kernel"

    @property
    def has_kernel(self) -> bool:
        """Whether mctl builds the kernel itself, and so can profile it, rewrite it and export its cubin."""
        return self.kind == "kernel"

    @property
    def is_profile(self) -> bool:
        return any(planned.approach == PROFILE for planned in self.passes)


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


class Outcome(Fallible):
    """An outcome is what became of one configuration."""

    status: TrialStatus
    score: float | None = None
    """Milliseconds, bytes, registers or a command's metric as printed, by the task's objective."""
    goal: Goal = "min"
    detail: str = ""
    resources: Resources | None = None
    compile_seconds: float | None = None
    fingerprint: str | None = None
    """Equal for trials with the same code and the same launches."""
    quick: Unprinted[bool] = False
    """Only its kernel was compiled, and not the whole file. A finalist or a champion is never so."""
    failed_probe: bool = False
    """It is right on the listed problem. The same code may pass with another launch, a restriction or consent."""
    log: str = ""
    samples_ms: dict[str, tuple[float, ...]] = {}
    overhead_ms: float | None = None
    tick_ms: float = 0.0
    errors: dict[str, float] = {}
    conditions: Conditions | None = None
    card: str | None = None
    """With --gpus or --ray: the card that ran it. `samples_ms` are that card's own readings."""
    card_baseline_ms: float | None = None
    """The baseline's time on that card. `score` is to trial 1's score as the samples are to this."""

    @property
    def cost(self) -> float:
        """What trials are ranked by: lower is better, whichever the goal, and one with no score comes last."""
        return math.inf if self.score is None else cost_of(self.score, self.goal)

    def with_result(self, result: "Measurement | Outcome") -> Self:
        """A copy that takes every field of `result`."""
        return self.model_copy(update=dict(result))


ACF_PARAMETER = "acf"  # In a pass over controls, a trial's parameters also name its ACF.
_ACF_LABEL = re.compile(r"acf-[0-9a-f]{12}")  # A target that searches no controls may have a parameter of that name.


class Variant(NamedTuple):
    """A variant is what a configuration builds, where that is not the target's own source compiled as usual."""

    rewrite: int | None
    acf: str | None


def variant_of(params: Configuration) -> Variant:
    label = str(params.get(ACF_PARAMETER))
    return Variant(rewrite_of(params), label if _ACF_LABEL.fullmatch(label) else None)


class Trial(Outcome):
    """A trial is one configuration that a task tried, with its outcome."""

    id: int
    """From 1, in the order of dispatch. The baseline is 1."""
    pass_id: int
    params: Configuration
    at_seconds: float = 0.0
    """The task's used time at the last change."""
    revision: int = 0
    """Grows with every change to the task's trials, so that a reader can ask for what is new."""

    def failing_as(self, failure: Measurement | Outcome) -> "Trial":
        """This trial with that failure in place of its result. What it was built as stays."""
        failed = self.replace(status=failure.status, score=None, detail=failure.detail)
        return failed.replace(stage=failure.stage, cause=failure.cause, mismatch=failure.mismatch)

    def scored(self, fresher: float | None = None) -> "Scored":
        """Of a trial that is ok, with a fresher score if there is one."""
        score = self.score if fresher is None else fresher
        assert score is not None
        return Scored(params=self.params, score=score, trial=self.id, resources=self.resources)

    @property
    def variant(self) -> Variant:
        return variant_of(self.params)


class Scored(Record):
    """This is a working trial, cut down to its parameters and its score."""

    params: Configuration
    score: float
    trial: int
    resources: Resources | None = None

    @property
    def variant(self) -> Variant:
        return variant_of(self.params)


class Interval(Record):
    """An interval is a speed-up, baseline time over finalist time, with its 95% bounds."""

    estimate: float
    low: float
    high: float


class Block(Record):
    """A block is one paired timing of the baseline and the finalist."""

    baseline_first: bool
    baseline_ms: float
    finalist_ms: float
    baseline_samples_ms: dict[str, tuple[float, ...]]
    finalist_samples_ms: dict[str, tuple[float, ...]]
    tick_ms: float = 0.0
    conditions: Conditions | None = None


class SizeTiming(Record):
    """This compares the baseline and the finalist at a size that the target does not list, from a few samples."""

    label: str
    baseline_ms: float
    finalist_ms: float


class Alternative(Record):
    """The alternative is the best candidate with no condition, confirmed against the task's baseline."""

    candidate: Scored
    speedup: Interval


class Pass(Record):
    """A pass is one search by one approach, with the confirmation of its finalist."""

    id: int
    approach: str
    """Equal for passes that try the same thing."""
    expected_evidence: tuple[EvidenceItem, ...]
    verdict: Verdict | None = None
    """None while the pass runs."""
    strategy: str = ""
    baseline: Scored | None = None
    """The one to beat: the champion as the pass began."""
    finalist: Scored | None = None
    confirmed: bool = False
    """Whether the two scores above come from fresh, paired samples."""
    speedup: Interval | None = None
    condition: tuple[str, ...] = ()
    """The finalist does what the baseline does only where all of these hold. Each is an expression of the target
    file's language over shape sizes and `sm_count`, with the finalist's values filled in, such as `n % 8 == 0`."""
    unconditional: Alternative | None = None
    """Where the finalist has a condition."""
    probes: int | None = None
    """How many the finalist passed. None if it met none, as in a ledger from before there were probes."""
    unvaried_sizes: tuple[str, ...] = ()
    """Run-time sizes of which no other value could be tried."""
    lower_precision: bool = False
    """The finalist has it, by the user's consent."""
    other_sizes: tuple[SizeTiming, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()
    blocks: tuple[Block, ...] = Field(default=(), repr=False)
    overall_blocks: tuple[Block, ...] = Field(default=(), repr=False)
    """For a finalist that beat an earlier champion: the same comparison with the task's own baseline."""
    end_to_end: Interval | None = None
    end_to_end_samples: tuple[tuple[float, float], ...] = ()
    """The benchmark's metric for the one to beat and for the finalist, a pair at a time."""
    stop_reason: str = ""
    stop_cause: Unprinted[StopCause | None] = None
    concluded: bool = False
    """Whether it came to its verdict by itself. If so, a resumed task keeps that verdict."""

    @property
    def promoted(self) -> bool:
        return self.verdict == "improved"

    def marked(self, key: str, status: EvidenceStatus, detail: str) -> "Pass":
        """This pass, with what became of one item of its evidence."""
        items = (
            item.replace(status=status, detail=detail) if item.key == key else item for item in self.expected_evidence
        )
        return self.replace(expected_evidence=tuple(items))

    def settled(self, why: str) -> "Pass":
        """This pass once it has ended: what it still owed was not run, for that reason, and it has a verdict."""
        done = self.replace(verdict=self.verdict or "inconclusive")
        for item in self.expected_evidence:
            if item.status == "pending":
                done = done.marked(item.key, "not_run", why)
        return done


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
