"""Which parameters mattered: the share of the variation in score that each explains by itself."""

import math
from collections import defaultdict
from dataclasses import dataclass

from ...records.base import Value
from ...records.objectives import OBJECTIVES, Objective
from ...records.rewrite import without_mark
from ...records.trial import Trial

FEWEST_TRIALS = 8  # With fewer, any parameter can seem to explain everything.


@dataclass(frozen=True)
class Effect:
    """An effect says how much one parameter mattered."""

    name: str
    share: float | None
    """From 0 to 1. None where the trials cannot tell: one value was tried, or none was tried twice."""
    best_by_value: tuple[tuple[Value, float], ...]
    """Best first."""
    rewrite: int | None = None
    """Whose parameter it is. None: the target's own."""


@dataclass
class _Group:
    count: int = 0
    total: float = 0.0
    best: float = math.inf
    best_cost: float = math.inf


def _best_first(groups: dict[Value, _Group]) -> tuple[tuple[Value, float], ...]:
    return tuple((value, group.best) for value, group in sorted(groups.items(), key=lambda each: each[1].best_cost))


class Effects:
    """Effects keeps each rewrite's sums apart: a name may mean something else there, and the code explains the rest."""

    def __init__(self, objective: Objective) -> None:
        self._objective: Objective = objective
        self._sums: dict[int | None, _Sums] = {}

    def add(self, trial: Trial) -> None:
        if (rewrite := trial.variant.rewrite) not in self._sums:
            self._sums[rewrite] = _Sums(self._objective, rewrite)
        self._sums[rewrite].add(trial)

    def ranked(self) -> tuple[Effect, ...]:
        """The newest code's first."""
        return tuple(effect for sums in reversed(self._sums.values()) for effect in sums.ranked())


class _Sums:
    """Running sums, so a long task costs no more to follow than a short one."""

    def __init__(self, objective: Objective, rewrite: int | None) -> None:
        self._rewrite = rewrite
        # Times differ by factors, and a few very slow configurations must not decide the result.
        self._logarithmic = OBJECTIVES[objective].log_scale
        self._groups: dict[str, dict[Value, _Group]] = defaultdict(lambda: defaultdict(_Group))
        self._seen: set[int] = set()
        self._origin: float | None = None
        self._total = self._squares = 0.0

    def add(self, trial: Trial) -> None:
        score = trial.score
        if trial.status != "ok" or score is None or trial.id in self._seen or (self._logarithmic and score <= 0):
            return
        level = math.log(score) if self._logarithmic else score
        if self._origin is None:
            self._origin = level
        level -= self._origin  # Equal scores then sum to exactly nothing.
        self._seen.add(trial.id)
        self._total += level
        self._squares += level * level
        for name, value in without_mark(trial.params).items():
            group = self._groups[name][value]
            group.count += 1
            group.total += level
            group.best_cost, group.best = min((group.best_cost, group.best), (trial.cost, score))

    def ranked(self) -> tuple[Effect, ...]:
        if len(self._seen) < FEWEST_TRIALS:
            return ()
        effects = (
            Effect(name, self._share(groups), _best_first(groups), self._rewrite)
            for name, groups in self._groups.items()
        )
        return tuple(sorted(effects, key=lambda each: 1 if each.share is None else -each.share))

    def _share(self, groups: dict[Value, _Group]) -> float | None:
        """Omega squared, which takes off what a parameter with many values would explain by chance."""
        count = len(self._seen)
        if not 1 < len(groups) < count:
            return None
        mean_part = self._total**2 / count
        if (variation := self._squares - mean_part) <= 0:
            return 0.0
        between = sum(group.total**2 / group.count for group in groups.values()) - mean_part
        noise = (variation - between) / (count - len(groups))
        return max(0.0, min(1.0, (between - (len(groups) - 1) * noise) / (variation + noise)))
