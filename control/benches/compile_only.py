"""Scores from the compiler alone, such as spill bytes or registers."""

from contextlib import closing

from ...kernels.builder import check_arch
from ...kernels.limits import DEFAULT_ARCH, nominal_limits
from ...records.base import Configuration
from ...records.device import Candidate, Limits
from ...records.errors import InfrastructureError
from ...records.objectives import OBJECTIVES
from ...records.plan import Plan
from ...records.task import Environment
from ...records.trial import Outcome, Trial
from ..task.run import Run
from .base import Baseline
from .compiled import CompiledBench


class CompileOnlyBench(CompiledBench):
    """This bench scores a configuration by what the compiler reports, and launches nothing."""

    repeatable_width = 16  # Enough for a large workstation; more would blunt the search on a small budget.

    @property
    def width(self) -> int:
        return self._compiler.slots

    def preflight(self) -> tuple[Plan, Environment]:
        target = self._read()
        arch = self._request.arch or target.arch
        limits = nominal_limits(arch) if arch else self._local_limits()
        limits = limits.replace(arch=arch or target.arch_on(limits.arch))
        check_arch(limits.arch, compiler := self._compiler.probe(target.compiler, target.python))
        return self._plan_again(target, limits, compiler, None, None)

    def _local_limits(self) -> Limits:
        with closing(self._backend.device()) as device:
            try:
                return device.probe().limits
            except InfrastructureError:
                return nominal_limits(DEFAULT_ARCH)

    def score_baseline(self) -> Baseline:
        self._quick.begin()
        params = self._plan.baseline
        shipped = [Baseline(params, self._counted(*self.builder.build(params, is_baseline=True)))]
        if shipped[0].outcome.status == "ok":
            others = (other for other in self.target.also_shipped if not self.prune(other))
            shipped += (Baseline(other, self._counted(*self.builder.build(other))) for other in others)
        return min(shipped, key=lambda each: each.outcome.cost)

    def score(self, params: Configuration) -> Outcome:
        return self._quick.score(params, self._counted)

    def _counted(self, outcome: Outcome, _: Candidate | None) -> Outcome:
        if outcome.status != "ok":
            return outcome
        count = OBJECTIVES[self._request.objective].count
        assert count and outcome.resources
        return outcome.replace(score=float(count(outcome.resources)))

    def reserve_seconds(self, params: Configuration) -> float:
        return self._quick.with_rebuild(params, 0.25)

    def winner(self, run: Run, champion: Trial, best: Trial) -> Trial:
        """Built from the whole file, the best may fail or score worse, and then the next has its turn."""
        assert self.kernel is not None
        while best.quick and best.cost < champion.cost:
            following = run.ledger.best_trials(run.task.id, self.width, best.pass_id)[1:]
            self.kernel.from_whole_file(run, best, [each for each in following if each.cost < champion.cost])
            best = next(iter(run.ledger.best_trials(run.task.id, 1, best.pass_id)), champion)
        return best
