"""What the user asked for, and what a task will do about it."""

from typing import Literal

from .approval import Question
from .base import Configuration, Record, Unprinted, Value
from .device import CacheState
from .objectives import Metric, Objective
from .placement import Placement
from .rewrite import Author

Kind = Literal["kernel", "command", "recording", "pytorch"]
Evidence = Literal["measured", "replayed", "compile_only"]
Binding = Literal["template", "macro", "constant", "override", "launch", "option", "argument", "hint"]
StrategyName = Literal["auto", "exhaustive", "random", "model"]
EvidenceStatus = Literal["pending", "passed", "failed", "not_run"]

# The approaches that a plan can hold.
SWEEP = "parameter sweep"
CONTROLS = "compiler controls"
COMPARISON = "comparison"
PROFILE = "profile"
TORCH_MODES = "PyTorch's modes"
INDUCTOR = "Inductor's kernels"

PYTORCH = "pytorch"  # The language of a PyTorch target's rewrites.

_MOST_REWRITE_SHARES = 5  # With the default ten minutes a share, a loop then lasts an hour.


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
    modes: Unprinted[tuple[str, ...]] = ()
    """Set for a PyTorch target: the ways in which torch runs its code, of which the fastest is the baseline."""

    @property
    def timed_shapes(self) -> list[PlannedShape]:
        return [shape for shape in self.shapes if shape.timed]

    @property
    def kind(self) -> Kind:
        if self.evidence == "replayed":
            return "recording"
        return "pytorch" if self.modes else "command" if self.metric else "kernel"

    @property
    def has_kernel(self) -> bool:
        """Whether mctl builds the kernel itself, and so can profile it and export its cubin."""
        return self.kind == "kernel"

    @property
    def can_be_rewritten(self) -> bool:
        return self.kind in ("kernel", "pytorch")

    @property
    def is_profile(self) -> bool:
        return any(planned.approach == PROFILE for planned in self.passes)
