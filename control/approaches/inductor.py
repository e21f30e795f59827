"""The search over the block sizes, warps and stages of the Triton kernels that Inductor made."""

from collections.abc import Iterator
from dataclasses import replace

from ...records.plan import INDUCTOR
from ...records.trial import Stop, Trial
from ..benches.base import Bench
from ..benches.tuned_function import INDUCTOR_MARK, TunedFunction
from ..task.approvals import Gate
from ..task.pytorch_results import results_of
from ..task.run import Run
from .base import PassSpec, PlannedApproach
from .constraints import TaskConstraints
from .new_code import sweep_of_new_code
from .sweep import Sweep


class InductorKernels(PlannedApproach):
    """This approach follows the pass in which torch's modes were timed, and Inductor's code was taken."""

    def __init__(self, run: Run, gate: Gate, bench: Bench, function: TunedFunction) -> None:
        super().__init__(run, gate, bench, INDUCTOR)
        self._function = function

    def passes(self) -> Iterator[PassSpec]:
        run = self._run
        found = (results := results_of(run.ledger, run.task.id)) and results.inductor
        if not found or found.why_not:
            self.stop = Stop(f"{INDUCTOR} were not searched: {found.why_not if found else 'the task was cut short'}")
            run.decide(f"Leave {INDUCTOR} as they are", self.stop.reason)
            return
        self._function.inductor = self._function.target.rewritten(INDUCTOR, found.text, found.tables)
        yield from (replace(spec, varies_baseline=False) for spec in super().passes())

    def _open_sweep(self, champion: Trial, constraints: TaskConstraints) -> Sweep:
        source, run = self._function.inductor, self._run
        assert source is not None
        trials = max(1, run.task.plan.passes[-1].trials - 1)
        return sweep_of_new_code(run, self._bench, source, INDUCTOR_MARK, trials, self._history(), constraints)
