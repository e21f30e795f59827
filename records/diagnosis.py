"""Why a kernel is slow or wrong, and what is remembered of it."""

from typing import Literal

from .base import Configuration, Record, Unprinted
from .build import Resources
from .device import Launch, Limits, Measurement, SanitizerReport
from .listing import Executed, LineProfile, Listing
from .objectives import Objective
from .plan import Evidence
from .trial import Pass, Trial, Verdict

Bottleneck = Literal[
    "memory-bound plateau",
    "compute-bound plateau",
    "shared memory pressure",
    "warp divergence",
    "load imbalance",
    "launch overhead",
    "uncoalesced access",
    "bank conflicts",
    "register spills",
    "latency-bound",
    "undetermined",
]
Category = (
    Bottleneck
    | Literal["correctness failure", "silent regression", "build failure", "positive pattern", "no candidate yet"]
)
Remedy = Literal[
    "coalescing",
    "padding",
    "regrouping",
    "balancing",
    "more blocks",
    "constant indices",
    "wider accesses",
    "loads in flight",
    "more warps",
    "fewer atomics",
    "register tile",
    "shared tile",
    "read once",
    "fewer instructions",
    "fusion",
    "tensor cores",
    "single precision",
]
FailureKind = Literal["race", "missing sync", "bounds error", "lost precision", "undetermined"]
ConstraintType = Literal["hard", "correctness", "soft", "architectural", "meta", "positive"]
Basis = Literal["counters", "timings and compiler figures"]
Figures = dict[str, int | float]
"""Numbers by name, with the unit in the name. What was not measured is left out."""


def category_text(category: Category) -> str:
    """As a person reads it. JSON and the ledger keep the category's own name."""
    return "improvement" if category == "positive pattern" else category


class Counters(Record):
    """Counters are one launch as Nsight Compute saw it. Each is None where the report does not say."""

    kernel: str
    launches: int = 1
    """How many launches with this name, grid and block the report holds. This one has their median duration."""
    duration_ms: float | None = None
    grid_blocks: float | None = None
    block_threads: float | None = None
    sm_count: float | None = None
    registers: float | None = None
    static_shared_bytes: float | None = None
    dynamic_shared_bytes: float | None = None

    # Of each unit's peak, over the whole launch.
    dram_gb_s: float | None = None
    dram_percent: float | None = None
    l2_percent: float | None = None
    memory_percent: float | None = None
    """The busiest part of the path from L1 to DRAM."""
    shared_percent: float | None = None
    sm_percent: float | None = None

    # Of each unit's peak, while its SM had work.
    issue_percent: float | None = None
    fma_percent: float | None = None
    alu_percent: float | None = None
    fp64_percent: float | None = None
    tensor_percent: float | None = None
    special_percent: float | None = None
    pipeline_percent: float | None = None
    """The busiest pipeline or the issue slots, from a report that does not list them."""

    mean_active_cycles: float | None = None
    most_active_cycles: float | None = None
    elapsed_cycles: float | None = None
    threads_per_instruction: float | None = None
    unpredicated_threads_per_instruction: float | None = None
    uniform_branches_percent: float | None = None

    occupancy_percent: float | None = None
    theoretical_occupancy_percent: float | None = None
    # The blocks that an SM could hold if this were its only limit.
    blocks_by_shared: float | None = None
    blocks_by_registers: float | None = None
    blocks_by_warps: float | None = None
    blocks_by_slots: float | None = None

    # An ideal count is what the same accesses would take if they were laid out perfectly.
    global_sectors: float | None = None
    ideal_global_sectors: float | None = None
    load_sectors: float | None = None
    store_sectors: float | None = None
    load_bytes_per_sector: float | None = None
    store_bytes_per_sector: float | None = None
    local_load_sectors: float | None = None
    local_store_sectors: float | None = None
    shared_wavefronts: float | None = None
    ideal_shared_wavefronts: float | None = None
    hardware_shared_wavefronts: float | None = None
    hardware_bank_conflicts: float | None = None

    # A warp's cycles between two instructions, and how many of them went on each wait.
    cycles_per_instruction: float | None = None
    memory_wait_cycles: float | None = None
    memory_queue_cycles: float | None = None
    barrier_wait_cycles: float | None = None

    instructions: Unprinted[tuple[Executed, ...]] = ()
    sequence_ms: Unprinted[dict[str, float]] = {}
    """Where a candidate launches several kernels: each one's time. The other fields are of the longest."""


class Ceilings(Record):
    """The ceilings are the highest rates that a card reaches."""

    copy_gb_s: float | None = None
    """Measured, counting bytes read and bytes written."""
    fp32_gflop_s: float | None = None
    """Measured."""
    tensor_gflop_s: float | None = None
    """Measured on halves with fp32 sums, and only for a kernel that uses the tensor cores or could."""
    tensor_instruction: str | None = None
    peak_gb_s: float | None = None
    """From the memory's clock and width. Used only with no measured copy and no counters."""


class Observation(Record):
    """An observation is all that is known of one kernel on one shape."""

    kernel: str
    counters: Counters | None = None
    no_counters: str = ""
    """Why there are none."""
    can_profile: bool = True
    """Whether asking for them again could succeed."""
    resources: Resources | None = None
    launch: Launch | None = None
    limits: Limits | None = None
    time_ms: float | None = None
    """By our own timer."""
    flops: float | None = None
    bytes: float | None = None
    """Like `flops`, as the target file states it for this shape."""
    narrow_inputs: bool = False
    """Whether two or more inputs are floats of 16 bits or fewer, as tensor cores take them."""
    has_doubles: bool | None = None
    """Among its buffers."""
    input_bytes: dict[str, float] = {}
    output_bytes: dict[str, float] = {}
    """Like `input_bytes`, by buffer. One that is read and written is in both."""
    is_warm: bool = False
    """Whether it was timed with its data left in the L2 cache."""
    listing: Listing | None = None
    ceilings: Ceilings = Ceilings()


class Roofline(Record):
    """The roofline says where a kernel stands under the card's ceilings."""

    ceilings: Ceilings
    gb_s: float | None = None
    gflop_s: float | None = None
    flops_per_byte: float | None = None
    bandwidth_percent: float | None = None
    """Of the measured copy; without one, of the card's peak."""
    compute_percent: float | None = None
    """Of the measured fp32 rate. Tensor cores and half precision can pass 100."""
    floor_ms: float | None = None
    """The least time that the ceilings allow for the bytes that it needs and the `flops` that it states."""


class Finding(Record):
    """A finding is one explanation of a kernel's time, with its evidence and its remedy."""

    bottleneck: Bottleneck
    evidence: Figures
    root_cause: str
    advice: str
    time_percent: float | None = None
    """For a fault, a rough estimate of the time that it costs. Faults overlap, so these do not add up."""
    most_speedup: float | None = None
    """Roughly the most that following the advice could gain."""
    places: tuple[str, ...] = ()
    """The lines that cause it, as `file:line`."""
    arrays: tuple[str, ...] = ()
    remedies: Unprinted[tuple[Remedy, ...]] = ()
    """What the advice says, for the playbook to go by."""


class Profile(Finding):
    """A profile is a kernel's main finding, with the lesser ones and its roofline."""

    kernel: str
    basis: Basis
    time_ms: float | None = None
    """By our own timer if it ran, else by the profiler."""
    secondary: tuple[Finding, ...] = ()
    roofline: Roofline
    notes: tuple[str, ...] = ()
    """What could not be looked at, and why."""
    lines: tuple[LineProfile, ...] = ()
    """The few that take the most time."""


class Inspection(Record):
    """An inspection is all that the profiler showed of one trial. The ledger keeps it, so that none is taken twice."""

    profile: Profile
    counters: Counters
    listing: Listing


class FailureReport(Record):
    """This is what was learned by running a wrong or crashing candidate again."""

    runs: tuple[Measurement | Trial, ...]
    """On the same data. Some may have passed."""
    failing_shapes: tuple[str, ...] = ()
    """If empty, they are taken from the runs."""
    passing_shapes: tuple[str, ...] = ()
    memcheck: SanitizerReport | None = None
    racecheck: SanitizerReport | None = None
    synccheck: SanitizerReport | None = None


class Failure(Record):
    """A failure is the likely reason that a candidate is wrong, with its evidence and its remedy."""

    kind: FailureKind
    failing_shapes: tuple[str, ...]
    passing_shapes: tuple[str, ...]
    evidence: Figures
    root_cause: str
    advice: str


class Constraint(Record):
    """A constraint is a rule that one pass teaches to later passes and tasks."""

    type: ConstraintType
    key: str
    """Equal, within one scope, for two findings of the same thing."""
    rule: str
    evidence: str
    task_id: str
    pass_id: int
    trials: tuple[int, ...]
    """Of that task."""
    matches: tuple[Configuration, ...] = ()
    """It applies to a configuration that has all the values of any one of these."""
    approaches: tuple[str, ...] = ()
    """Those that are not to be tried again."""
    delta_percent: float | None = None
    """The measured change of the score. Above zero is worse."""
    strength: int = 1
    """How many passes have shown it."""
    restrictions: Unprinted[tuple[str, ...]] = ()
    """The same, as entries of the target file's `restrictions`."""


class Remembered(Constraint):
    """This is a constraint as the ledger keeps it."""

    id: str
    target: str
    scope: str
    retired: bool = False


class Attempt(Pass):
    """An attempt is a finished pass, with all else that its diagnosis rests on."""

    task_id: str
    objective: Objective = "time"
    evidence: Evidence = "measured"
    compile_inputs: tuple[str, ...] | None = None
    """The parameters that can change what is compiled. None: any may."""
    champion: Trial
    """The one to beat, as the pass began."""
    candidate: Trial | None = None
    end_to_end_verdict: Verdict | None = None
    profile: Profile | None = None
    """The candidate's."""
    champion_profile: Profile | None = None
    failure: FailureReport | None = None
    """For a candidate that failed a check, in the search or as the finalist."""
    rewrite: bool = False

    @property
    def vetoed(self) -> bool:
        """Whether the user's own benchmark regressed or failed with a finalist that is faster by itself."""
        failed = any(item.key == "end_to_end" and item.status == "failed" for item in self.expected_evidence)
        return failed or self.end_to_end_verdict == "regressed"


class PassSummary(Record):
    """A summary is what the trend rules need of a pass."""

    pass_id: int
    approach: str
    trial: int | None
    promoted: bool
    gain_percent: float | None
    """None if the candidate failed a check, was clearly slower, or was never scored."""
    failure_class: str | None
    """What kept it from promotion, where that is known."""


class Trend(Record):
    """A trend is a pattern that several passes show together."""

    rule: Literal["freeze", "oscillation", "dead end", "repeated failure"]
    why: str
    passes: tuple[PassSummary, ...]


class Diagnosis(Record):
    """A diagnosis says why a pass ended as it did, and what to do next."""

    diagnosis: Category
    evidence: Figures = {}
    root_cause: str
    recommendation: str
    new_constraints: tuple[Constraint, ...] = ()
    freeze_recommendation: bool = False
    state_vector_advance: bool = False
    why: str = ""
    """The reason to freeze or to advance, for the decision ledger."""
    trends: tuple[Trend, ...] = ()
    failure: Failure | None = None
    profile: Profile | None = None
    champion_profile: Profile | None = None
    summary: PassSummary | None = None
    """This pass, as the next diagnosis takes it in its history."""
    is_of_champion: Unprinted[bool] = False
    """Whether `diagnosis` is the champion's limit, as after a search that found nothing faster."""

    @property
    def leading_profile(self) -> Profile | None:
        return self.champion_profile if self.is_of_champion else self.profile or self.champion_profile

    @property
    def of_champion(self) -> Profile | None:
        """The profile of the champion as the pass left it."""
        return self.profile if self.summary and self.summary.promoted else self.champion_profile

    def first_look(self) -> "Diagnosis":
        """As it is told. A profile task has no candidate, so what it found in the baseline leads instead."""
        if self.diagnosis != "no candidate yet" or (profile := self.champion_profile) is None:
            return self
        found = self.replace(diagnosis=profile.bottleneck, evidence=profile.evidence, profile=profile)
        return found.replace(root_cause=profile.root_cause, recommendation=profile.advice)
