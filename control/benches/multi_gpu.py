"""A task with --gpus or --ray: the same benches at another site, and scores from several cards made comparable."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from ...records.device import Candidate, DeviceInfo, Measurement, Preparation
from ...records.errors import AbortedError
from ...records.placement import Absence
from ...records.plan import Plan
from ...records.protocols import Device, Site
from ...records.task import Environment
from ...records.trial import Outcome
from ..confirm.kernel import KernelComparison
from ..probes.runner import Built
from ..probes.spec import ProbeSpec
from ..task.run import OpenPass, Run
from .compile_only import CompileOnlyBench
from .compiled import CompiledBench
from .gpu_pool import Card, GpuPool
from .measured import GRACE_SECONDS, QUEUED_FOR_GPU, MeasuredBench, Timed
from .placement_approval import located_question

# A search that learns must not spend its whole budget before the first result is in, as a large cluster could.
ROUNDS = 4
WORKSTATION_WIDTH = 16 + QUEUED_FOR_GPU


class _Placed(CompiledBench):
    """A placed bench says where the task runs, and what it goes on without."""

    def __init__(self, run: Run, site: Site) -> None:
        self._site = site
        super().__init__(run.task, site, lambda name: run.ledger.artifact(run.task.id, name))

    def absences(self) -> list[Absence]:
        return list(self._site.absences())

    def _located(self, plan: Plan, environment: Environment) -> tuple[Plan, Environment]:
        environment = environment.replace(nodes=dict(self._site.nodes()))
        question = plan.question and located_question(plan.question, environment, self._site.cluster())
        return plan.replace(question=question, warnings=(*plan.warnings, *map(str, self.absences()))), environment

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._site.close()


class PlacedCompileOnlyBench(_Placed, CompileOnlyBench):
    """This bench compiles at a site."""

    def preflight(self) -> tuple[Plan, Environment]:
        return self._located(*super().preflight())


class MultiGpuBench(_Placed, MeasuredBench):
    """This bench measures on several cards.

    A score is the time that the trial would take on a card where the baseline takes trial 1's time.
    """

    def __init__(self, run: Run, site: Site) -> None:
        self._before = run.task.environment
        self._cards = GpuPool(site, self._wanted)
        first = run.ledger.trial(run.task.id, 1)
        self._first_ms = first.score if first else None  # A resumed task keeps its scale, whichever cards it now has.
        self._twins: dict[str | None, threading.Lock] = {}
        super().__init__(run, site)

    def _wanted(self, info: DeviceInfo) -> bool:
        if self._before and self._before.device:
            return info.limits == self._before.device.limits
        return info.limits.arch == (self._request.arch or "").rstrip("af")

    def _open_device(self) -> Device:
        return self._cards

    def absences(self) -> list[Absence]:
        return [*self._site.absences(), *self._cards.absences]

    @property
    def width(self) -> int:
        cards, plan, strategy = len(self._cards.working), self._plan, self._request.strategy
        width = self._compiler.slots + QUEUED_FOR_GPU - 1 + cards
        if strategy == "model" or (strategy == "auto" and plan.valid > plan.budget.trials):
            return min(width, max(WORKSTATION_WIDTH, 2 * cards, plan.budget.trials // ROUNDS))
        return width

    def preflight(self) -> tuple[Plan, Environment]:
        plan, environment = super().preflight()
        cards = {card.name: card.info for card in self._cards.working}
        return self._located(plan, environment.replace(cards=cards))

    def _prepare(self, baseline: Candidate) -> Preparation:
        preparation = self._cards.establish(self._problem, baseline, self._request.seed)
        self._first_ms = self._first_ms or self._cards.home.baseline_ms
        return preparation

    def _how_timed(self) -> str:
        times = ", ".join(f"{card.name}: {card.baseline_ms:.4g} ms" for card in self._cards.working)
        return f"each card against its own baseline ({times})"

    def _measure(self, outcome: Outcome, built: Built, probes: Sequence[ProbeSpec], cancellations: int) -> Outcome:
        def on(card: Card) -> Outcome:
            timed = twin or self._evaluate(built.candidate, cancellations, card)
            failed = timed.score is not None and self._screen(card.device, outcome, built, probes)
            return failed.replace(card=card.name) if failed else self._outcome_of(outcome, timed)

        with self._twins.setdefault(outcome.fingerprint, threading.Lock()):
            twin = self._twin(outcome)
            return self._cards.on_any(on)

    def _evaluate(self, candidate: Candidate, cancellations: int, card: Card) -> Timed:
        if self._cancellations != cancellations:
            raise AbortedError
        rival_ms = self._best_ms and self._best_ms / self._scale(card)
        return self._scored(card.device.evaluate(candidate, rival_ms), card)

    def _scale(self, card: Card) -> float:
        assert self._first_ms is not None and card.baseline_ms is not None
        return self._first_ms / card.baseline_ms

    def _scored(self, measurement: Measurement, card: Card | None = None) -> Timed:
        card, own_ms = card or self._cards.home, super()._scored(measurement).score
        return Timed(measurement, own_ms and own_ms * self._scale(card), card.name, card.baseline_ms)

    def _interrupt_a_slow_trial(self) -> None:
        if not self._cards.rest(GRACE_SECONDS):
            self._cards.interrupt()

    def comparison(self, run: Run, current: OpenPass) -> KernelComparison:
        home = self._cards.home
        self._info = home.info

        def lost_card() -> bool:
            self._cards.conditions()  # Not every call that fails says whether the card has gone. This one does.
            return self._cards.home is not home

        return replace(super().comparison(run, current), card=home.name, lost_card=lost_card)
