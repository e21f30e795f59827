"""What the Manager asks of each way of scoring."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ...kernels.target.space import Space
from ...records.base import Configuration
from ...records.device import Tolerance
from ...records.placement import Absence
from ...records.plan import Plan
from ...records.protocols import Device
from ...records.task import Environment, Obstacle
from ...records.trial import Outcome, Trial
from ...search import Choice, ParamSpace
from ..confirm.finalist import Comparison
from ..task.run import Mark, OpenPass, Run
from .tuned_kernel import TunedKernel

if TYPE_CHECKING:
    from .tuned_function import TunedFunction

NOTABLE_WAIT_SECONDS = 2.0


class Baseline(NamedTuple):
    """The baseline is the best of the configurations that the user ships."""

    params: Configuration
    outcome: Outcome
    tolerances: tuple[Tolerance, ...] = ()
    leaders: tuple[Configuration, ...] = ()
    """Of the configurations that the user ships, the fastest on each timed shape."""


class Bench(Protocol):
    """A bench scores configurations. It writes no trial and no pass to the ledger.

    The order of calls is `preflight`, `score_baseline`, and for each pass `baseline_evidence`, the search,
    `trial_evidence` and `comparison`; then `close`. A bench needs to define only the methods that have no default.
    """

    repeatable_width: int | None = None
    """Where scores have no noise: how many trials an adaptive search keeps in flight, on any machine."""
    kernel: TunedKernel | None = None
    """After `preflight`, where mctl builds the kernel itself."""
    function: "TunedFunction | None" = None
    """After `preflight`, for a PyTorch target."""

    @property
    def width(self) -> int:
        """How many trials keep the machine busy."""
        return 1

    def preflight(self) -> tuple[Plan, Environment]:
        """Read the target and probe the machine. Runs nothing that needs approval."""
        ...

    def score_baseline(self) -> Baseline: ...

    def baseline_evidence(self, outcome: Outcome) -> Iterable[Mark]: ...

    def space(self) -> ParamSpace: ...

    def prune(self, params: Configuration) -> Outcome | None:
        """L0: why this cannot run."""
        ...

    def head_start(self, params: Configuration) -> None:
        """Begin the slow part of scoring it, while the baseline is still under way."""

    def score(self, params: Configuration) -> Outcome:
        """Called from many threads. Raises AbortedError after `cancel` or `close`."""
        ...

    def reserve_seconds(self, params: Configuration) -> float:
        """The time that it takes to confirm a finalist with the same source as `params`."""
        ...

    def may_be_finalist(self, trial: Trial, champion: Trial) -> bool:
        """Whether this candidate, which works, could need a confirmation. No time is kept for one until one does."""
        return True

    def cancel(self) -> None:
        """End the trials in flight. Later ones, and a comparison, still work."""

    def trial_evidence(self, champion: Trial, trials: Iterable[Trial]) -> Iterable[Mark]:
        return ()

    def comparison(self, run: Run, current: OpenPass) -> Comparison | None:
        """None where a second look would only repeat the scores."""

    def winner(self, run: Run, champion: Trial, best: Trial) -> Trial:
        """Where there is no comparison: the pass's best trial, once its score is beyond doubt."""
        return best

    def decisions(self) -> Iterable[tuple[str, str]]:
        """What it has chosen since the last call, and why."""
        return ()

    def absences(self) -> Sequence[Absence]:
        """The cards and nodes that the task goes on without, so far."""
        return ()

    def contention(self) -> Obstacle | None:
        """Time that was lost to other tasks."""

    def close(self) -> None:
        """End every worker."""


def search_space(own: Space) -> ParamSpace:
    """A target's configurations, as the search library takes them."""
    space = ParamSpace({name: Choice(*values) for name, values in own.values.items()})
    return space.where(lambda params: own.violation(params) is None) if own.restrictions else space


def contention_on(device: Device) -> Obstacle | None:
    if (waited := device.waited_seconds()) < NOTABLE_WAIT_SECONDS:
        return None
    problem = f"{waited:.0f} s of the budget went on waiting for another task on the same GPU"
    return Obstacle(problem=problem, fix="let that one end first, or pick another card with CUDA_VISIBLE_DEVICES")
