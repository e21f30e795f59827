"""The sweep over code that is not the target's own: a rewrite, or Inductor's kernels."""

from collections.abc import Iterable

from ...kernels.pytorch.source import TunableSource
from ...kernels.target.model import Target
from ...records.base import Configuration
from ...records.trial import FAILED, Stop, Trial
from ...search import make_strategy
from ..benches.base import Bench, search_space
from ..task.run import Run
from .constraints import TaskConstraints
from .proposers import Listed
from .sweep import Sweep


def sweep_of_new_code(
    run: Run,
    bench: Bench,
    code: Target | TunableSource,
    mark: Configuration,
    trials: int,
    history: Iterable[Trial],
    constraints: TaskConstraints,
) -> Sweep:
    """`mark` tells its trials from those of other code."""
    proposer = Listed([])
    if code.space.values:
        space, seed = search_space(code.space), run.task.request.seed
        best = run.ledger.champion(run.task.id).params  # Its hints may suit the new code too.
        hinted = code.baseline | {name: best[name] for name in best if code.bindings.get(name) == "hint"}
        first = [code.baseline, hinted] if hinted != code.baseline else [code.baseline]
        proposer = run.call(make_strategy, space, "auto", trials=trials, seed=seed, hints=first)
    return _NewCodeSweep(run, bench, proposer, history, constraints.ruling_out, mark | code.baseline)


class _NewCodeSweep(Sweep):
    def search(self, pass_id: int, last_trial: int, kept_seconds: float) -> Stop:
        """New code must work as its author set it, before the cores are spent on its other configurations."""
        if all(trial.status in ("pruned", "interrupted") for trial in self._run.candidates(pass_id)):
            super().search(pass_id, min(last_trial, self._run.meter.trials_used + 1), kept_seconds)
        first = next((trial for trial in self._run.candidates(pass_id) if trial.status != "pruned"), None)
        if first and first.status in FAILED:
            return Stop("its first configuration failed")
        return super().search(pass_id, last_trial, kept_seconds)

    def _reserve_seconds(self, kept_seconds: float) -> float:
        """It may come late in a task, and the bench knows only the whole budget."""
        return min(super()._reserve_seconds(kept_seconds), (self._run.meter.seconds_left - kept_seconds) / 2)
