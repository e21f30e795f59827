"""Trials, and the passes that search and confirm them."""

import math
import re
from typing import Literal, NamedTuple, Self

from pydantic import Field

from .base import Configuration, Record, Unprinted
from .build import Resources
from .device import Conditions, Fallible, Measurement, Tolerance
from .objectives import Goal, cost_of
from .plan import (
    EvidenceItem,
    EvidenceStatus,
)
from .rewrite import rewrite_of

Verdict = Literal["improved", "regressed", "same", "inconclusive"]
TrialStatus = Literal[
    "running", "ok", "pruned", "compile_failed", "launch_failed", "wrong", "crashed", "timeout", "interrupted"
]
FAILED: tuple[TrialStatus, ...] = ("compile_failed", "launch_failed", "wrong", "crashed", "timeout")
StopCause = Literal[
    "trials_spent", "time_spent", "model_budget_spent", "space_spent", "no_more_gain", "not_approved", "unrecorded"
]
BUDGET_CAUSES: frozenset[StopCause] = frozenset({"trials_spent", "time_spent", "model_budget_spent"})


class Stop(NamedTuple):
    """A stop says why a search or a task ended: in words, and as a cause wherever something depends on it."""

    reason: str
    cause: StopCause | None = None


TRIALS_SPENT = Stop("the trial budget was spent", "trials_spent")
TIME_SPENT = Stop("the time budget was spent", "time_spent")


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
