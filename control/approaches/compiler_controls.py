"""A pass over compiler controls: fetching what it needs, and what it proposes."""

from collections.abc import Mapping

from ...kernels.target.model import Target
from ...records.base import Configuration
from ...records.plan import CONTROLS
from ...records.trial import ACF_PARAMETER, Trial
from ...search import Score
from ...search.controls.acf import ACF
from ...search.controls.catalog import booster_pack
from ...search.controls.core import install_core
from ...search.controls.strategy import ControlsStrategy
from ...system.run import Cancellation
from ..benches.base import Bench
from ..planning.controls import ControlsFiles
from ..task.approvals import Gate
from ..task.run import Run
from .base import PlannedApproach
from .constraints import TaskConstraints
from .proposers import Proposer

# The optimizer learns only between pools, and the cores rest while it does. A pass should see about this many.
GENERATIONS = 6
POOL_SIZES = (8, 64)


class CompilerControls(PlannedApproach):
    """This approach keeps the champion's parameters, and lets NVIDIA's optimizer vary how the compiler works."""

    def __init__(self, run: Run, gate: Gate, bench: Bench, target: Target) -> None:
        super().__init__(run, gate, bench, CONTROLS)
        self._files = ControlsFiles(target)
        self._cancel = Cancellation()
        self._strategy: ControlsStrategy | None = None

    def prepare(self) -> None:
        if question := self._files.question():
            self._gate.require(question)
            self._run.update(activity="downloading")
        with self._run.meter.paused():
            self._run.call(self._fetch)

    def _fetch(self) -> None:
        install_core(cancel=self._cancel)
        self._files.space.fetch()
        for name in self._files.published_packs:
            self._files.add(booster_pack(name))

    def _proposer(self, champion: Trial, constraints: TaskConstraints) -> Proposer:
        run = self._run
        if tried := {trial.variant.acf for trial in self._history()}:
            why = f"it cannot be rebuilt from the ledger; {run.meter.trials_left} trials are left for it"
            run.decide("Restart the optimizer", why)
        pool = max(POOL_SIZES[0], min(POOL_SIZES[1], run.meter.trials_left // GENERATIONS))
        first = [acf for acf in self._files.hints if label(acf) not in tried]
        seed = run.task.request.seed + len(tried)
        self._strategy = ControlsStrategy(self._files.space, seed=seed, hints=first, pool_size=pool)
        return ControlsProposer(self._strategy, run, champion.params)

    def close(self) -> None:
        self._cancel.cancel()
        if self._strategy:
            self._strategy.close()


class ControlsProposer:
    """This proposes the champion's parameters with one ACF after another. Each is stored before its trial is."""

    adaptive = True

    def __init__(self, strategy: ControlsStrategy, run: Run, champion: Configuration) -> None:
        self.name = strategy.name
        self._strategy = strategy
        self._run = run
        self._champion = champion
        self._asked: dict[str, ACF] = {}

    @property
    def ready(self) -> bool:
        return self._strategy.ready

    def ask(self) -> Configuration | None:
        if (acf := self._run.call(self._strategy.ask)) is None:  # A new pool takes a second or more.
            return None
        self._asked[name := label(acf)] = acf
        self._run.ledger.save_artifact(self._run.task.id, name, acf.data)
        return {**self._champion, ACF_PARAMETER: name}

    def tell(self, params: Mapping, score: Score, cost: float | None = None) -> None:
        assert not isinstance(score, tuple)  # Only a parameter search seeks each shape's best.
        if acf := self._asked.pop(params.get(ACF_PARAMETER, ""), None):
            self._strategy.tell(acf, score)


def label(acf: ACF) -> str:
    return f"acf-{acf.digest[:12]}"
