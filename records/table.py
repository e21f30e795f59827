"""A table by shape: a few configurations, and the rule that picks one of them for any size."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

from .base import Configuration, Record, Value
from .plan import EvidenceItem
from .trial import Block, Interval, SizeTiming

MAX_CONFIGURATIONS = 8
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}


class SizeTest(Record):
    """A size test compares one of a shape's sizes with a value. Text and switches are only equal or not."""

    size: str
    relation: Literal["<=", ">", "==", "!="]
    value: Value

    @property
    def is_ordered(self) -> bool:
        return self.relation in ("<=", ">")

    @property
    def opposite(self) -> "SizeTest":
        return self.replace(relation=">" if self.is_ordered else "!=")

    def holds(self, sizes: Configuration) -> bool:
        return _RELATIONS[self.relation](sizes[self.size], self.value)

    def __str__(self) -> str:
        """As an expression of a target file, which is Python too."""
        return f"{self.size} {self.relation} {self.value!r}"


class Branch(Record):
    """A branch is one line of a table's rule. For any sizes, all the tests of exactly one branch hold."""

    when: tuple[SizeTest, ...]
    trial: int


def trial_for(rule: Sequence[Branch], sizes: Configuration) -> int:
    return next(each.trial for each in rule if all(test.holds(sizes) for test in each.when))


class TableConfiguration(Record):
    """This is one of a table's configurations, with what its checks showed."""

    trial: int
    params: Configuration
    condition: tuple[str, ...] = ()
    """As a champion's. Where the rule picks it and this does not hold, the baseline runs."""
    lower_precision: bool = False
    evidence: tuple[EvidenceItem, ...] = ()


class TableEntry(Record):
    """An entry is what a table runs on one timed shape."""

    shape: Configuration
    params: Configuration
    score: float
    """Its time on that shape, in milliseconds."""
    trial: int
    speedup: Interval
    """Over the champion, on that shape."""
    over_baseline: Interval


class Dispatch(Record):
    """A dispatch is a table that beats the task's champion. A recording's speed-ups are exact, so have no width."""

    entries: tuple[TableEntry, ...]
    speedup: Interval
    """Over the champion."""
    over_baseline: Interval
    score: float
    rule: tuple[Branch, ...]
    configurations: tuple[TableConfiguration, ...]
    confirmed: bool
    """Whether the times come from fresh, paired samples."""
    other_sizes: tuple[SizeTiming, ...] = ()
    """Sizes that were not tuned, at which what the rule picks was checked, and timed beside the baseline."""

    def configuration(self, trial: int) -> TableConfiguration:
        return next(each for each in self.configurations if each.trial == trial)

    @property
    def sizes(self) -> list[str]:
        """Those that the rule reads."""
        return list(dict.fromkeys(test.size for branch in self.rule for test in branch.when))


class TableResult(Record):
    """This is what came of a task's search for a table, as the ledger keeps it."""

    champion: int
    """The trial that the table had to beat."""
    dispatch: Dispatch | None
    why_not: str = ""
    blocks: tuple[Block, ...] = ()
