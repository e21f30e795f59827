"""Budgets: where their limits come from, and the meter that keeps a task inside them."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ...kernels.target.schema import BudgetTable
from ...records.errors import InputError
from ...records.plan import Budget, TaskRequest
from ...records.trial import TrialStatus

MAX_REWRITES = 100
CALLS_PER_REWRITE = 10  # A model reads profiles and machine code between one rewrite and the next.
WIND_DOWN_SECONDS = 0.75  # Killing the workers counts too, so work ends this long before the limit.


def budget_for(request: TaskRequest, target: BudgetTable, defaults: Budget) -> Budget:
    for name, value in (("trials", request.trials), ("minutes", request.minutes), ("tokens", request.tokens)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} cannot be {value}", "give a number above 0")
    if not 0 <= (rewrites := request.rewrites) <= MAX_REWRITES:
        raise InputError(f"rewrites cannot be {rewrites}", f"give a number from 0 to {MAX_REWRITES}")
    budget = Budget(**defaults.model_dump() | target.model_dump(exclude_none=True))
    if rewrites:  # The search keeps what it would have had, unless the user set the whole.
        budget = budget.replace(trials=budget.trials * request.shares, minutes=budget.minutes * request.shares)
        budget = budget.replace(passes=budget.passes + rewrites, model_calls=rewrites * CALLS_PER_REWRITE)
        budget = budget.replace(tokens=request.tokens or budget.tokens)
    trials = 1 if request.profile else request.trials if request.compare is None else 2
    return budget.replace(trials=trials or budget.trials, minutes=request.minutes or budget.minutes)


def charged(counts: Mapping[TrialStatus, int]) -> int:
    """A trial is charged when it is dispatched. A pruned one never is."""
    return sum(count for status, count in counts.items() if status != "pruned")


def tried(counts: Mapping[TrialStatus, int]) -> int:
    """The trials that gave a result. One that was interrupted, or is still running, was charged and gave none."""
    return charged(counts) - counts.get("interrupted", 0) - counts.get("running", 0)


class Meter:
    """A meter counts a task's trials and seconds against its budget."""

    def __init__(self, budget: Budget, trials_used: int, seconds_used: float) -> None:
        self.budget = budget
        self.trials_used = trials_used
        self._banked = seconds_used
        self._since: float | None = time.monotonic()

    @property
    def seconds_used(self) -> float:
        return self._banked + (0.0 if self._since is None else time.monotonic() - self._since)

    @property
    def seconds_left(self) -> float:
        limit = self.budget.minutes * 60
        return limit - min(WIND_DOWN_SECONDS, limit / 4) - self.seconds_used

    @property
    def trials_left(self) -> int:
        return self.budget.trials - self.trials_used

    def charge_trial(self) -> None:
        if self.trials_left < 1:
            raise RuntimeError("a trial was dispatched beyond the budget")
        self.trials_used += 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._banked, self._since = self.seconds_used, None
        try:
            yield
        finally:
            self._since = time.monotonic()
