"""What a task's trials show beyond the winner."""

import re
import statistics
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...kernels.scoring import typical_ms
from ...records.base import Configuration, Value, spell
from ...records.handoff import ShapeResult
from ...records.objectives import OBJECTIVES, Objective
from ...records.trial import FAILED, Block, Scored, Trial, TrialStatus
from .verdict import paired_interval, verdict_of

MAX_LISTED = 1000  # A constraint holds each configuration that it lists, and goes into the handoff.
MAX_LEADERS = 100  # Of the trials that have one value. The rest are only counted.


def failure_kind(trial: Trial) -> tuple[str, str]:
    """Equal for failures that differ only in their numbers."""
    return trial.status, re.sub(r"-?\d[\d.e+-]*", "#", trial.detail)


class Alike:
    """These are trials that ended in one way. All are counted, and the first MAX_LISTED are kept."""

    def __init__(self, first: Trial) -> None:
        self.first = first
        self.count = 0
        self.listed: dict[int, Configuration] = {}
        self.common = dict(first.params)
        """The values that all of them have."""
        self.all_built = True

    def add(self, trial: Trial) -> None:
        self.count += 1
        if len(self.listed) < MAX_LISTED:
            self.listed[trial.id] = trial.params
        self.common = common_values((self.common, trial.params))
        self.all_built &= trial.resources is not None


def common_values(configurations: Sequence[Configuration]) -> Configuration:
    """Compared as the compiler sees them: 1, 1.0 and true are equal in Python and not in C++."""
    first, *others = configurations
    return {
        name: value
        for name, value in first.items()
        if all(name in other and spell(other[name]) == spell(value) for other in others)
    }


def add_alike(groups: dict[tuple[str, str], Alike], trial: Trial) -> None:
    if (kind := failure_kind(trial)) not in groups:
        groups[kind] = Alike(trial)
    groups[kind].add(trial)


def inert_parameters(trials: Iterable[Trial], names: Sequence[str]) -> list[str]:
    """Those of `names` that were changed alone at least once, and never changed the code or the launch."""
    # For each name that is still in doubt: its value and the fingerprint, by the values of the others.
    doubted: dict[str, dict[tuple, tuple[Value, str]]] = {name: {} for name in names}
    varied: set[str] = set()
    for trial in trials:
        if not doubted:
            break
        if trial.fingerprint is None or trial.params.keys() != set(names):
            continue
        for name, siblings in list(doubted.items()):
            others = tuple(value for other, value in trial.params.items() if other != name)
            value, fingerprint = siblings.setdefault(others, (trial.params[name], trial.fingerprint))
            if value != trial.params[name]:
                varied.add(name)
                if fingerprint != trial.fingerprint:
                    del doubted[name]
    return [name for name in doubted if name in varied]


def front(trials: Iterable[Trial], second: Objective) -> tuple[Scored, ...]:
    """The trials that no other beats on both the score and `second`, best score first."""
    kept: dict[tuple[float, int], Scored] = {}
    count = OBJECTIVES[second].count
    for trial in trials:
        if trial.status == "ok" and trial.resources and count:
            score, cost = trial.scored().score, count(trial.resources)
            if not any(other <= score and its_cost <= cost for other, its_cost in kept):
                kept = {point: each for point, each in kept.items() if point[0] < score or point[1] < cost}
                kept[score, cost] = trial.scored()
    return tuple(kept[point] for point in sorted(kept))


def shape_results(blocks: Sequence[Block]) -> tuple[ShapeResult, ...]:
    """A mean over shapes can hide one that got slower."""
    results: list[ShapeResult] = []
    for label in blocks[0].baseline_samples_ms if blocks else ():
        pairs = [
            [typical_ms(side[label], block.tick_ms) for side in (block.baseline_samples_ms, block.finalist_samples_ms)]
            for block in blocks
        ]
        old, new = map(statistics.geometric_mean, zip(*pairs, strict=True))
        speedup = paired_interval(pairs, blocks[0].tick_ms)
        results.append(
            ShapeResult(label=label, baseline_ms=old, finalist_ms=new, speedup=speedup, verdict=verdict_of(speedup))
        )
    return tuple(results)


@dataclass
class Setting:
    """A setting is one value of one parameter, with the working trials that have it."""

    value: Value
    count: int = 0
    leaders: list[tuple[float, int]] = field(default_factory=list)
    """The scores and ids of the best, in order."""


class TrialStatistics:
    """These are what a diagnosis needs of a pass's trials, from one reading, in a size that does not grow with them."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        self.counts: Counter[TrialStatus] = Counter()
        self.best: list[Trial] = []
        """Two, since one may be the champion."""
        self.settings: dict[tuple[str, str], Setting] = {}
        self.alike: dict[tuple[str, str], Alike] = {}
        """The failed and the pruned, by their kind."""
        self.rejected: Trial | None = None
        """The first finalist that proved wrong."""
        for trial in trials:
            self.counts[trial.status] += 1
            if trial.status == "ok" and trial.score is not None:
                self._add_working(trial, (trial.cost, trial.id))
            elif trial.status in (*FAILED, "pruned"):
                add_alike(self.alike, trial)
                if trial.status in ("wrong", "crashed") and trial.stage == "confirmation":
                    self.rejected = self.rejected or trial

    def _add_working(self, trial: Trial, rank: tuple[float, int]) -> None:
        insort(self.best, trial, key=lambda each: (each.cost, each.id))
        del self.best[2:]
        for name, value in trial.params.items():
            if (setting := self.settings.get(key := (name, spell(value)))) is None:
                setting = self.settings[key] = Setting(value)
            setting.count += 1
            if len(setting.leaders) < MAX_LEADERS or rank < setting.leaders[-1]:
                insort(setting.leaders, rank)
                del setting.leaders[MAX_LEADERS:]
