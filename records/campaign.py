"""A campaign: all the work on one command, from its profile to the proof of its patch."""

from datetime import datetime
from typing import Literal

from .base import Configuration, Record, Unprinted
from .device import CacheState
from .program import KernelShare, ProgramProfile
from .proof import Proof
from .task import Obstacle
from .trial import Interval, Verdict

CampaignState = Literal[
    "starting", "awaiting_approval", "running",
    "finished", "stopped", "interrupted", "failed", "refused", "denied", "blocked",
]  # fmt: skip
LIVE_CAMPAIGN_STATES: tuple[CampaignState, ...] = ("starting", "awaiting_approval", "running")
KernelState = Literal["chosen", "left_out", "captured", "tuning", "tuned"]
DEFAULT_MINUTES = 1.5
DEFAULT_TRIALS = 400
DEFAULT_DATA_MIB = 2048


def is_campaign_id(name: str) -> bool:
    """A task's id is hexadecimal."""
    return name.startswith("p")


class CampaignRequest(Record):
    """A campaign's request is what the user asked for."""

    command: tuple[str, ...]
    folder: str
    """The command's working folder."""
    build: str | None = None
    """A shell's line. None: inferred, if the program needs one."""
    kernels: tuple[str, ...] = ()
    """Empty: the hottest of the project's own."""
    trials: int = DEFAULT_TRIALS
    minutes: float = DEFAULT_MINUTES
    """Like `trials`, of all its tasks together. The program's own builds and runs do not count."""
    data_mib: int = DEFAULT_DATA_MIB
    seed: int = 0
    tune: bool = True
    """False: only write the target files, into the project folder."""
    profile_only: bool = False
    """It ends once the kernels have been timed."""

    def as_profile(self) -> "CampaignRequest":
        return self.replace(tune=False, profile_only=True)


class HotKernel(Record):
    """This is one kernel of the program, and how far the campaign has come with it."""

    kernel: KernelShare
    state: KernelState
    obstacle: Obstacle | None = None
    """Why it was left out, or its task ended with no verdict."""
    target: str | None = None
    """Its target file, relative to the project."""
    shapes: tuple[Configuration, ...] = ()
    data_bytes: int = 0
    headroom: float | None = None
    """The part of its time that moving its data at the GPU's copy rate would not take."""
    compile_seconds: float = 0.0
    l2: CacheState = "cold"
    """`warm` where all its data fits the L2 cache, in which the program will then mostly find it."""
    task_id: str | None = None
    verdict: Verdict | None = None
    headline: str = ""
    """Of its task."""
    speedup: Interval | None = None
    """Of its champion, if it has one."""
    champion: Configuration = {}
    """What differs from the baseline."""
    in_patch: bool = False
    applied: Unprinted[bool] = False
    """The user's files held its champion's patch when this record was read."""
    notes: tuple[str, ...] = ()


class Campaign(Record):
    """A campaign is the work on one command. Once it has ended, this record is its handoff."""

    id: str
    created_at: datetime
    started_by: str
    request: CampaignRequest
    state: CampaignState = "starting"
    activity: str = "starting"
    headline: str = ""
    profile: ProgramProfile | None = None
    kernels: tuple[HotKernel, ...] = ()
    diff: str = ""
    proof: Proof | None = None
    unproven: Obstacle | None = None
    """Why a complete patch has no proof."""
    seconds: float = 0.0
    program_seconds: float = 0.0
    """The part of `seconds` in which the program was being built or run."""
    error: Obstacle | None = None

    @property
    def live(self) -> bool:
        return self.state in LIVE_CAMPAIGN_STATES

    @property
    def task_ids(self) -> list[str]:
        return [each.task_id for each in self.kernels if each.task_id]

    @property
    def tuning(self) -> str | None:
        """The id of the task that it is running."""
        return next((each.task_id for each in self.kernels if self.live and each.state == "tuning"), None)

    @property
    def has_patch(self) -> bool:
        """One that has not failed its proof."""
        return bool(self.patched_tasks) and not (self.proof and self.proof.failure)

    @property
    def is_applied(self) -> bool:
        return bool(self.patched_tasks) and all(each.applied for each in self.kernels if each.in_patch)

    @property
    def patched_tasks(self) -> list[str]:
        return [each.task_id for each in self.kernels if each.in_patch and each.task_id]
