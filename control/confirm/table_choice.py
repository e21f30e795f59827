"""Which trials make a table, and the rule that picks among them, as pure functions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from ...records.base import Configuration
from ...records.table import MAX_CONFIGURATIONS, Branch, SizeTest


def choose(times_ms: Mapping[int, Sequence[float]], weights: Sequence[float], least_gain: float) -> list[int]:
    """A trial for each shape, from their times by id. Each further one must take `least_gain` off the mean time.

    The best few together need not include the best single one, so each addition is followed by exchanges.
    """
    ids, logs, shares = list(times_ms), np.log(list(times_ms.values())), np.array(weights) / sum(weights)

    def best_beside(others: list[int]) -> tuple[int, float]:
        costs = np.minimum(logs, logs[others].min(axis=0, initial=np.inf)) @ shares
        return int(costs.argmin()), float(costs.min())

    chosen, cost = list[int](), np.inf
    while len(chosen) < MAX_CONFIGURATIONS:
        added, lower = best_beside(chosen)
        wider, settled = [*chosen, added], 0
        while settled < len(wider):
            other, new = best_beside(wider[1:])
            wider, settled = ([*wider[1:], other], 1) if new < lower - 1e-12 else ([*wider[1:], wider[0]], settled + 1)
            lower = min(lower, new)
        if cost - lower < least_gain:
            break
        chosen, cost = wider, lower
    chosen.sort()
    return [ids[chosen[row]] for row in logs[chosen].argmin(axis=0)]


def rule_of(shapes: Sequence[Configuration], trials: Sequence[int]) -> tuple[Branch, ...]:
    """It gives each shape its trial, and a size in between that of the nearer one, or at a tie the smaller one."""
    return tuple(_branches(list(zip(shapes, trials, strict=True)), ()))


Served = list[tuple[Configuration, int]]


def _branches(served: Served, when: tuple[SizeTest, ...]) -> Iterator[Branch]:
    """The leaves of a decision tree."""
    while len({trial for _, trial in served}) > 1:
        test = min(_tests(served), key=lambda each: _disorder(served, each))
        yield from _branches([each for each in served if test.holds(each[0])], _narrowed(when, test))
        served, when = [each for each in served if not test.holds(each[0])], _narrowed(when, test.opposite)
    yield Branch(when=tuple(sorted(when, key=lambda each: (each.size, each.relation == "<="))), trial=served[0][1])


def _narrowed(when: tuple[SizeTest, ...], test: SizeTest) -> tuple[SizeTest, ...]:
    """With `test`, and without those that it makes needless."""
    needless = {"<=": "<=", ">": ">", "==": "!="}.get(test.relation)
    return *(each for each in when if (each.size, each.relation) != (test.size, needless)), test


def _tests(served: Served) -> Iterator[SizeTest]:
    """Those that part these shapes."""
    for size in served[0][0]:
        values = list(dict.fromkeys(sizes[size] for sizes, _ in served))
        if named := [each for each in values if isinstance(each, bool | str)]:
            yield from (SizeTest(size=size, relation="==", value=each) for each in named if len(values) > 1)
            continue
        for low, high in pairwise(sorted(each for each in values if not isinstance(each, str))):
            is_whole = isinstance(low, int) and isinstance(high, int)
            yield SizeTest(size=size, relation="<=", value=(low + high) // 2 if is_whole else (low + high) / 2)


def _disorder(served: Served, test: SizeTest) -> tuple[bool, int]:
    """A test between two shapes with one trial is a last resort. Otherwise, fewer trials on each side are better."""
    sides = [[each for each in served if test.holds(each[0]) is side] for side in (True, False)]
    kinds = [{trial for _, trial in side} for side in sides]
    if not test.is_ordered:
        return False, sum(map(len, kinds))
    edges = [end(sizes[test.size] for sizes, _ in side) for end, side in zip((max, min), sides, strict=True)]
    return len({trial for sizes, trial in served if sizes[test.size] in edges}) == 1, sum(map(len, kinds))
