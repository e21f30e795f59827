"""Several cards for one task. Trials go to whichever is free; all else happens on one of them, the home card.

No two cards are equally fast, so a time means something only beside the baseline's time on the same card.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from ...kernels.scoring import score_ms
from ...records.device import (
    Buffer,
    Candidate,
    Conditions,
    DeviceInfo,
    Measurement,
    Preparation,
    Problem,
    Replay,
    SanitizerReport,
)
from ...records.diagnosis import Ceilings, Counters, FailureReport
from ...records.errors import AbortedError, InfrastructureError, MctlError
from ...records.placement import Absence
from ...records.probe import Probe, ProbeResult
from ...records.protocols import Device, Site
from ...system.threads import in_background
from ...system.worker import WorkerKilledError
from ..task.verdict import busy

BASELINE_TIMINGS = 3  # An error in a card's baseline would tilt every score from that card, so the median is taken.

T = TypeVar("T")


@dataclass(eq=False)
class Card:
    """A card is one GPU of a pool."""

    name: str
    device: Device
    info: DeviceInfo = field(init=False)
    baseline_ms: float | None = None


class GpuPool:
    """As a Device, a pool is its home card, but `warm_up`, `interrupt` and `close` reach every card."""

    def __init__(self, site: Site, wanted: Callable[[DeviceInfo], bool] = lambda _: False) -> None:
        """Where the cards are of several kinds, a `wanted` kind is used, and otherwise the commonest."""
        self.absences: list[Absence] = []
        self.working: list[Card] = []
        self._site = site
        self._wanted = wanted
        self._opened: list[Card] = []
        self._busy: set[Card] = set()
        self._changed = threading.Condition()
        self._closed = False
        self._last_failure = InfrastructureError("no card is in use")

    @property
    def home(self) -> Card:
        with self._changed:
            self._require_one()
            return self.working[0]

    def probe(self) -> DeviceInfo:
        cards = [Card(name, device) for name, device in self._site.cards().items()]
        with self._changed:
            self._opened, self.working = cards, list(cards)
        if self._closed:
            self.close()
        for card, info in self._on_all(lambda card: card.device.probe()).items():
            card.info = info
        kinds = Counter(card.info.limits for card in self.working)
        first = max(self.working, key=lambda card: (self._wanted(card.info), kinds[card.info.limits]))
        seen: dict[str, Card] = {}
        for card in list(self.working):
            if card.info.limits != first.info.limits:
                self._drop(card, f"it is {_kind(card.info)}, and the task runs on {_kind(first.info)}")
            elif (same := seen.setdefault(card.info.uuid, card)) is not card:
                self._drop(card, f"it is the same card as {same.name}")
        idle = self._on_all(lambda card: card.device.conditions())
        for card, conditions in idle.items():
            if busy(conditions) and not all(map(busy, idle.values())):
                self._drop(card, f"the GPU was already {conditions.utilization_percent}% busy")
        return self.home.info

    def warm_up(self) -> None:
        self._on_all(lambda card: card.device.warm_up())

    def establish(self, problem: Problem, baseline: Candidate, seed: int) -> Preparation:
        """Every card makes the data, and checks and times the baseline. Returns the home card's result."""
        timings = BASELINE_TIMINGS if len(self.working) > 1 else 1

        def establish(card: Card) -> Preparation:
            found = card.device.prepare(problem, baseline, seed)
            results = [found.baseline]
            while results[-1].status == "ok" and len(results) < timings:
                results.append(card.device.evaluate(baseline, None))
            if results[-1].status != "ok":
                return Preparation(baseline=results[-1])
            median = sorted(results, key=lambda each: score_ms(problem.cases, each.samples_ms))[timings // 2]
            card.baseline_ms = score_ms(problem.cases, median.samples_ms, median.tick_ms)
            return found.replace(baseline=median)

        found = self._on_all(establish)
        if failed := [card for card in found if card.baseline_ms is None]:
            # A wrong result may be a race in the baseline. It must not be hidden by a card on which it was lucky.
            if wrong := [card for card in failed if found[card].baseline.status == "wrong"]:
                result = found[wrong[0]].baseline
                return Preparation(baseline=result.replace(detail=f"{wrong[0].name}: {result.detail}"))
            for card in failed if len(failed) < len(found) else ():
                self._drop(card, f"the baseline works on other cards, and not on it ({found[card].baseline.detail})")
        return found[self.home]

    def on_any(self, work: Callable[[Card], T]) -> T:
        """On the first card that is free. If that card fails, the work is done again on another."""
        while True:
            with self._free_card() as card:
                try:
                    return work(card)
                except WorkerKilledError:
                    raise  # The card may be well, and this work would get the worker of every other killed too.
                except InfrastructureError as error:
                    self._fail(card, error, lost=True)

    def conditions(self) -> Conditions:
        return self._at_any_home(lambda device: device.conditions())

    def prepare(self, problem: Problem, baseline: Candidate, seed: int) -> Preparation:
        return self._at_home(lambda device: device.prepare(problem, baseline, seed))

    def evaluate(self, candidate: Candidate, rival_ms: float | None) -> Measurement:
        return self._at_home(lambda device: device.evaluate(candidate, rival_ms))

    def run_probes(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        return self._at_any_home(lambda device: device.run_probes(problem, runs))

    def replay(self, problem: Problem, baseline: Candidate, after: Sequence[Buffer]) -> Replay:
        return self._at_any_home(lambda device: device.replay(problem, baseline, after))

    def time_block(self, candidates: Sequence[Candidate]) -> tuple[Measurement, ...]:
        return self._at_home(lambda device: device.time_block(candidates))

    def sanitize(self, candidate: Candidate, timeout_s: float) -> SanitizerReport:
        return self._at_home(lambda device: device.sanitize(candidate, timeout_s))

    def investigate(self, candidate: Candidate, timeout_s: float) -> FailureReport:
        return self._at_any_home(lambda device: device.investigate(candidate, timeout_s))

    def ceilings(self) -> Ceilings:
        """As with the profiler, a failure here only makes the diagnosis coarser, and says little of the card."""
        return self.home.device.ceilings()

    def tensor_gflop_s(self, cubin: bytes) -> float:
        return self.home.device.tensor_gflop_s(cubin)

    def profiler_command(self, candidate: Candidate) -> tuple[str, ...]:
        return self.home.device.profiler_command(candidate)

    def profile(self, candidate: Candidate, case: int, timeout_s: float) -> Counters:
        return self.home.device.profile(candidate, case, timeout_s)

    def exclusive(self) -> AbstractContextManager[None]:
        return self.home.device.exclusive()

    def waited_seconds(self) -> float:
        """While one card was free, the task was not held up."""
        return min((card.device.waited_seconds() for card in self.working), default=0.0)

    def interrupt(self) -> None:
        for card in list(self._busy):
            card.device.interrupt()

    def rest(self, timeout_s: float) -> bool:
        """Wait for the work of `on_any` to end. Returns whether it has."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy, timeout_s)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for closing in [in_background(card.device.close) for card in self._opened]:
            closing.result()

    def _at_home(self, work: Callable[[Device], T]) -> T:
        """If the card fails, so does the call: what the caller has measured so far must not be mixed with another's."""
        card = self.home
        try:
            return work(card.device)
        except InfrastructureError as error:
            self._fail(card, error, lost=True)
            raise

    def _at_any_home(self, work: Callable[[Device], T]) -> T:
        while True:
            try:
                return self._at_home(work)
            except InfrastructureError:
                self._require_one()

    def _on_all(self, work: Callable[[Card], T]) -> dict[Card, T]:
        """Side by side. A card that raises is left out, unless all do."""
        results: dict[Card, T] = {}
        errors: dict[Card, MctlError] = {}
        for card, future in [(card, in_background(work, card)) for card in list(self.working)]:
            try:
                results[card] = future.result()
            except MctlError as error:
                errors[card] = error
        if not results:
            raise next(iter(errors.values()), self._last_failure)
        for card, error in errors.items():
            self._fail(card, error, lost=False)
        return results

    @contextmanager
    def _free_card(self) -> Iterator[Card]:
        with self._changed:
            while True:
                self._require_one()
                if card := next((each for each in self.working if each not in self._busy), None):
                    break
                self._changed.wait()
            self._busy.add(card)
        try:
            yield card
        finally:
            with self._changed:
                self._busy.remove(card)
                self._changed.notify_all()

    def _require_one(self) -> None:
        if self._closed:
            raise AbortedError
        if not self.working:
            raise self._last_failure

    def _fail(self, card: Card, error: MctlError, lost: bool) -> None:
        problem = f"no card is left; the last was {card.name}: {error.problem}"
        self._last_failure = InfrastructureError(problem, error.fix)
        self._drop(card, error.problem.partition("\n")[0], lost)

    def _drop(self, card: Card, why: str, lost: bool = False) -> None:
        with self._changed:
            if card not in self.working:
                return
            self.working.remove(card)
            self.absences.append(Absence(name=card.name, why=why, lost=lost))
            self._changed.notify_all()
        in_background(card.device.close)


def _kind(info: DeviceInfo) -> str:
    return f"{info.name} ({info.limits.arch}, {info.limits.sm_count} SMs)"
