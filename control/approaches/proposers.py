"""What a sweep asks for its next configuration."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Protocol

from ...records.base import Configuration
from ...search import Score

TAIL_ROUNDS = 4  # The last this many trials of each core are reordered: enough quick ones to fill in beside the slow.


class Proposer(Protocol):
    """A proposer is the part of a search strategy that a sweep uses: it may `ask` several times before a `tell`."""

    @property
    def name(self) -> str: ...

    @property
    def adaptive(self) -> bool: ...

    def ask(self) -> Mapping | None: ...

    def tell(self, params: Mapping, score: Score, cost: float | None = None) -> None: ...


class Listed:
    """This proposes what it was given."""

    name = "list"
    adaptive = False

    def __init__(self, configurations: Sequence[Configuration]) -> None:
        self._left = iter(configurations)

    def ask(self) -> Configuration | None:
        return next(self._left, None)

    def tell(self, params: Mapping, score: Score, cost: float | None = None) -> None:
        """The list does not change."""


class SlowestFirst:
    """This orders an exhaustive search's last proposals by likely compile time, so that the cores end together."""

    adaptive = False

    def __init__(self, inner: Proposer, cores: int) -> None:
        self.name = inner.name
        self._inner = inner
        self._tail = TAIL_ROUNDS * cores
        self._waiting: deque[Mapping] = deque()
        self._log_costs: defaultdict[tuple, list[float]] = defaultdict(list)

    def ask(self) -> Mapping | None:
        self._waiting += islice(iter(self._inner.ask, None), self._tail + 1 - len(self._waiting))
        if len(self._waiting) > self._tail or not (self._waiting and self._log_costs):
            return self._waiting.popleft() if self._waiting else None
        # Compile time is close to a product of one factor for each parameter's value.
        effects = {setting: fmean(logs) for setting, logs in self._log_costs.items()}
        typical = fmean(effects.values())
        slowest = max(self._waiting, key=lambda params: sum(effects.get(each, typical) for each in params.items()))
        self._waiting.remove(slowest)
        return slowest

    def tell(self, params: Mapping, score: Score, cost: float | None = None) -> None:
        self._inner.tell(params, score, cost)
        for setting in params.items() if cost else ():
            self._log_costs[setting].append(math.log(cost or 1))
