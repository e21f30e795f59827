"""Steering a search by the rules that its failures show, without trusting them blindly."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from statistics import geometric_mean

import numpy as np

from ...kernels.target.model import Target
from ...records.base import Configuration
from ...records.trial import Trial
from ...search import ParamSpace, Score
from ..benches.base import search_space
from ..diagnosis.constraints import Spelled, spelled
from ..diagnosis.rules import MIN_FAILURES, Belief, Outcomes, Row, Variables
from .proposers import Proposer

MAX_LISTED = 10_000  # Of a larger space, tests of a rule are drawn from a sample.
TEST_EVERY, TEST_EVERY_IN_DOUBT = 8, 2
DOUBT = 0.2  # The rules are in doubt while a configuration that breaks them has this chance of working.
FEW_WORKING = 3
LAST_TESTS = 8  # With nothing else left, this many must fail in a row before the search gives up the rest.
IN_FLIGHT_WHILE_FAILING = 4  # Failures are slow to run, so more compiles would only wait, and be staler guesses.
_MOST = 0.7
_GROWTH = 1.1  # Results that agree with the rules are weighed again only once their number has grown by this factor.
_NEARNESS = 0.01  # Among equal chances, the configuration that is nearest to the best one is tested first.


class Steered:
    """This proposer leaves a search as it is until its failures show rules, and then keeps it within them."""

    def __init__(self, search: Callable[[ParamSpace], Proposer], target: Target, seed: int) -> None:
        """`search` starts a search of a space. It is called again whenever the rules change."""
        self._search, self._space, self._seed = search, target.space, seed
        self._inner = search(search_space(target.space))
        self.name, self.adaptive = self._inner.name, self._inner.adaptive
        self._variables = Variables(target)
        self._outcomes = Outcomes(self._variables)
        self._belief = Belief()
        self._weighed, self._is_surprised = 0, False
        self._latest: deque[bool] = deque(maxlen=LAST_TESTS)
        """Whether each of the latest trials failed."""
        self._taken: set[Spelled] = set()
        self._tested: set[Row | None] = set()
        self._told: dict[Spelled, tuple[Mapping, Score, float | None]] = {}
        self._leader: tuple[float, Mapping] = (np.inf, target.baseline)
        self._next: Mapping | None = None
        self.gave_up = False
        """Whether the search ended with configurations untried, since they break a rule."""

    @property
    def has_rules(self) -> bool:
        self._weigh()
        return bool(self._belief.rules)

    @property
    def _is_failing(self) -> bool:
        failed = sum(self._latest)
        return failed >= MIN_FAILURES and failed >= _MOST * len(self._latest)

    @property
    def ready(self) -> bool:
        """False where it is worth waiting for the trials in flight: most guesses fail, or the search would end."""
        if self._is_failing and len(self._taken) - len(self._told) >= IN_FLIGHT_WHILE_FAILING:
            return False
        if self._next is None and self.has_rules:
            self._next = self._choose()
            return self._next is not None
        return True

    def ask(self) -> Mapping | None:
        params, self._next = self._choose() if self._next is None else self._next, None
        return params

    def observe(self, trial: Trial) -> None:
        """Called before `tell`, whose missing score does not say whether the configuration is at fault."""
        if row := self._outcomes.add(trial):
            works = trial.status == "ok"
            self._is_surprised |= works != self._belief.allows(np.array([row]))[0]
            self._latest.append(not works)

    def tell(self, params: Mapping, score: Score, cost: float | None = None) -> None:
        self._take(params)
        self._told[spelled(params)] = params, score, cost
        overall = geometric_mean(score) if isinstance(score, tuple) else score
        if overall is not None and overall < self._leader[0]:
            self._leader = overall, params
        if self._allows(params):
            self._inner.tell(params, score, cost)

    def _take(self, params: Mapping) -> None:
        self._taken.add(spelled(params))
        self._tested.add(self._variables.row(params))

    def _allows(self, params: Mapping) -> bool:
        if not self._belief.rules:
            return True
        return (row := self._variables.row(params)) is None or bool(self._belief.allows(np.array([row]))[0])

    def _weigh(self) -> None:
        count = len(self._outcomes.working) + len(self._outcomes.failing)
        if not self._is_surprised and count <= self._weighed * _GROWTH:
            return
        self._weighed, self._is_surprised = count, False
        old, self._belief = self._belief, self._outcomes.infer(self._seed)
        if self._belief.rules:
            rows = np.array(list(self._listed)).reshape(-1, len(self._variables.texts))
            self._rows, self._allowed, self._chances = rows, self._belief.allows(rows), self._belief.chance(rows)
        if set(old.rules) != set(self._belief.rules):
            # The model sees only what the rules allow, so the failures that they explain no longer mislead it.
            self._inner = self._search(search_space(self._space).where(self._allows))
            for params, score, cost in self._told.values():
                if self._allows(params):
                    self._inner.tell(params, score, cost)

    @cached_property
    def _listed(self) -> dict[Row, list[Configuration]]:
        """The valid configurations, or a sample of them. Those with one row differ only in their hints."""
        space, rng = self._space, random.Random(self._seed)
        if space.size <= MAX_LISTED:
            drawn = rng.sample(list(itertools.product(*space.values.values())), space.size)
        else:
            drawn = [[rng.choice(values) for values in space.values.values()] for _ in range(MAX_LISTED)]
        listed: dict[Row, list[Configuration]] = {}
        for params in (dict(zip(space.values, values, strict=True)) for values in drawn):
            if space.violation(params) is None and (row := self._variables.row(params)):
                listed.setdefault(row, []).append(params)
        return listed

    def _choose(self) -> Mapping | None:
        params = self._within_rules() if self.has_rules else self._from_the_search()
        if params is not None:
            self._take(params)
        return params

    def _from_the_search(self) -> Mapping | None:
        return next((each for each in iter(self._inner.ask, None) if spelled(each) not in self._taken), None)

    def _within_rules(self) -> Mapping | None:
        test, chance = self._best_test()
        in_doubt = chance >= DOUBT
        if test and len(self._taken) % (TEST_EVERY_IN_DOUBT if in_doubt else TEST_EVERY) == 0:
            return test
        # With none in the sample, the search would scan a vast space for a configuration that may not exist.
        left = (each for listed in itertools.compress(self._listed.values(), self._allowed) for each in listed)
        if any(spelled(each) not in self._taken for each in left) and (params := self._from_the_search()) is not None:
            return params
        self.gave_up = test is not None and not in_doubt and sum(self._latest) == LAST_TESTS
        return None if self.gave_up else test

    def _best_test(self) -> tuple[Configuration | None, float]:
        """The untried row that most likely works although it breaks a rule, with its chance.

        While few rows work, the rules are mere guesses, and the likeliest row is taken on whichever side it lies.
        """
        is_open = np.array([row not in self._tested for row in self._listed], dtype=bool)
        is_open &= ~self._allowed | (len(self._outcomes.working) < FEW_WORKING)
        if not is_open.any():
            return None, 0.0
        leader = self._leader[1]
        distances = np.abs(np.log(self._rows / (self._variables.row(leader) or 1))).mean(axis=1)
        best = np.where(is_open, self._chances - _NEARNESS * distances, -np.inf).argmax()
        alike = self._listed[tuple(self._rows[best].tolist())]
        return max(alike, key=lambda params: len(params.items() & leader.items())), float(self._chances[best])
