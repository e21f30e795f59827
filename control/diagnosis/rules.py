"""Rules that a kernel assumes and does not state, inferred from the configurations that worked and that failed.

A few failures fit many sets of rules, so sets are sampled by their simplicity and by the failures that they explain.
The likeliest set steers a search, and the share of sets that a configuration satisfies is its chance of working.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from ...kernels.cpp.arithmetic import tidy
from ...kernels.expr import Expression, ExpressionError
from ...kernels.target.model import Target
from ...records.base import Value, spell
from ...records.trial import Trial

MIN_FAILURES = 4
_MAX_FAILURES = 64  # The latest ones count. Each is a bit of one word.
_MAX_RULES, _MAX_FACTORS, _MAX_TERMS = 4, 4, 1500
_LOG_UNEXPLAINED = math.log(0.02)  # The chance that a configuration fails although it breaks no rule.
_CHAINS = 32
_COOLING = (
    0.15,
    0.3,
    0.5,
    0.75,
    1.0,
    1.0,
)  # Early rounds weigh the failures less, so that a chain can change its rules.
_PER_THREAD = 10  # Kernels assume most often how many elements of a tile each thread takes, as in A * B / threads.
_MOST_FAILURES = 2 / 3
_TOLERANCE = 1e-9
_FAILED = ("compile_failed", "launch_failed", "wrong", "crashed")

Row = tuple[float, ...]
Relation = Literal["==", "!=", "<=", ">=", "multiple of", "divides"]


class Variables:
    """These are the numbers that a rule may speak of: a target's parameters without its hints, and the block's size."""

    def __init__(self, target: Target) -> None:
        self._space = space = target.space
        listed = {name: (*values, target.baseline[name]) for name, values in space.values.items() if len(values) > 1}
        listed = {name: values for name, values in listed.items() if target.bindings.get(name) != "hint"}
        self._names = list(listed)
        self._choices = {name: list(dict.fromkeys(values)) for name, values in listed.items() if not _are_sizes(values)}
        """Of the parameters that cannot be multiplied. Each stands in a row as its value's place here, from 1."""
        self.texts = list(listed)
        self._threads: Expression | None = None
        blocks = space.tuned_in(size for step in target.program.steps[:1] for size in step.table.block)
        self.in_block = [index for index, name in enumerate(self._names) if name in blocks]
        if target.program.steps:
            threads = Expression(tidy(" * ".join(f"({each.text})" for each in target.program.steps[0].table.block)))
            if len(space.tuned_in([threads])) > 1:
                self._threads = threads
                self.texts.append(f"({threads.text})")
        self.has_threads = self._threads is not None
        """If so, the block's size is the last variable."""
        self.sizes = [index for index, text in enumerate(self.texts) if text not in self._choices]

    def row(self, params: Mapping[str, Value]) -> Row | None:
        """None where a value is not the target's, or the block has no size."""
        try:
            row = [self._choices[n].index(params[n]) + 1 if n in self._choices else params[n] for n in self._names]
            row += [self._threads.whole(self._space.scope(params, self._space.shapes[0]))] if self._threads else []
        except (ValueError, KeyError, ExpressionError):
            return None
        return tuple(map(float, row)) if _are_sizes(row) else None

    def choice(self, index: int, place: int) -> str:
        value = self._choices[self.texts[index]][place - 1]
        return repr(value) if isinstance(value, str) else spell(value)


def _are_sizes(values: Iterable[Value]) -> bool:
    return all(type(each) is int and 0 < each < 2**32 for each in values)


def _holds(relation: Relation, terms: np.ndarray, constants: np.ndarray | float) -> np.ndarray:
    ratio = constants / terms if relation == "divides" else terms / constants
    match relation:
        case "==" | "!=":
            return (np.abs(ratio - 1) < _TOLERANCE) == (relation == "==")
        case "<=":
            return ratio < 1 + _TOLERANCE
        case ">=":
            return ratio > 1 - _TOLERANCE
        case _:
            return np.abs(ratio - np.rint(ratio)) < _TOLERANCE * ratio


@dataclass(frozen=True)
class Rule:
    """A rule compares a term, which is a product of some variables over a product of others, with a constant."""

    exponents: tuple[int, ...]
    relation: Relation
    constant: float

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return _holds(self.relation, np.exp((np.log(rows) * self.exponents).sum(axis=-1)), self.constant)

    def text(self, variables: Variables) -> str:
        """As one of a target's `restrictions`."""
        above, below = ([t for t, e in zip(variables.texts, self.exponents, strict=True) if e == s] for s in (1, -1))
        if self.relation == "!=":
            return f"{above[0]} != {variables.choice(self.exponents.index(1), round(self.constant))}"
        near = (Fraction(self.constant).limit_denominator(10**power) for power in itertools.count())
        ratio = next(each for each in near if abs(each / self.constant - 1) < _TOLERANCE / 100)
        left, right = " * ".join((str(ratio.denominator), *above)), " * ".join((str(ratio.numerator), *below))
        forms = {"multiple of": f"({left}) % ({right}) == 0", "divides": f"({right}) % ({left}) == 0"}
        return tidy(forms.get(self.relation, f"{left} {self.relation} {right}"))


@dataclass(frozen=True)
class Belief:
    """A belief is the likeliest set of rules, with a sample of all the sets that fit."""

    rules: tuple[Rule, ...] = ()
    samples: tuple[tuple[Rule, ...], ...] = ((),)

    def allows(self, rows: np.ndarray) -> np.ndarray:
        return np.logical_and.reduce([np.ones(len(rows), dtype=bool), *(rule.holds(rows) for rule in self.rules)])

    def chance(self, rows: np.ndarray) -> np.ndarray:
        """That each of these works."""
        held = {rule: rule.holds(rows) for rule in dict.fromkeys(itertools.chain(*self.samples))}
        every = np.ones(len(rows), dtype=bool)
        return np.mean([np.logical_and.reduce([every, *map(held.__getitem__, each)]) for each in self.samples], axis=0)


class Outcomes:
    """These are the distinct rows that have worked and that have failed. One that has done both counts as working."""

    def __init__(self, variables: Variables, trials: Iterable[Trial] = ()) -> None:
        self.variables = variables
        self.working: dict[Row, None] = {}
        self.failing: dict[Row, None] = {}
        for trial in trials:
            self.add(trial)

    def add(self, trial: Trial) -> Row | None:
        """Returns its row, if it is evidence. A timeout or an interruption is none."""
        if trial.status not in ("ok", *_FAILED) or not (row := self.variables.row(trial.params)):
            return None
        if trial.status == "ok":
            self.working[row] = None
            self.failing.pop(row, None)
        elif row not in self.working:
            self.failing[row] = None
        return row

    def likeliest_ratio(self) -> Rule | None:
        """Where one configuration alone works: the ratio of two of its sizes that most of the failures break.

        Any rule fits a single configuration, so this only guesses at the commonest kind, the work of each thread.
        """
        if len(self.working) != 1 or len(self.failing) < MIN_FAILURES:
            return None
        (row,), failing, variables = self.working, np.array([*self.failing]), self.variables
        pairs = sorted(itertools.permutations(variables.sizes, 2), key=lambda pair: pair[1] not in variables.in_block)
        rules = (
            Rule(tuple((at == above) - (at == below) for at in range(len(row))), "==", row[above] / row[below])
            for above, below in pairs
            if row[above] >= row[below]
        )
        best = max(rules, key=lambda rule: (~rule.holds(failing)).sum(), default=None)
        return best if best and (~best.holds(failing)).mean() >= _MOST_FAILURES else None

    def infer(self, seed: int) -> Belief:
        """The same outcomes and seed give the same belief."""
        if len(self.failing) < MIN_FAILURES or not self.working:
            return Belief()
        working, failing = np.array([*self.working]), np.array([*self.failing][-_MAX_FAILURES:])
        exponents, term_weights = _terms(self.variables)
        rows = np.exp(np.einsum("rv,tv->rt", np.log(np.concatenate([working, failing])), exponents))
        good, bad = rows[: len(working)], rows[len(working) :]
        bits = np.uint64(1) << np.arange(len(failing), dtype=np.uint64)
        # The first entry stands for no rule.
        found: list[tuple[int, Relation, float]] = [(0, "==", 0.0)]
        explained, weights = [np.zeros(1, dtype=np.uint64)], [np.ones(1)]
        for relation, constants, shares in _families(self.variables, exponents, good, bad):
            broken = np.bitwise_or.reduce(np.where(_holds(relation, bad, constants), np.uint64(0), bits[:, None]))
            kept = np.flatnonzero(_holds(relation, good, constants).all(axis=0) & (broken > 0) & (shares > 0))
            found.extend((term, relation, constants[term].item()) for term in kept.tolist())
            explained.append(broken[kept])
            weights.append((term_weights * shares)[kept])
        chosen, best = _sample(np.concatenate(explained), np.log(np.concatenate(weights)), np.random.default_rng(seed))

        def rules(numbers: Iterable[int]) -> tuple[Rule, ...]:
            listed = (found[number] for number in sorted(set(numbers)) if number)
            return tuple(Rule(tuple(map(int, exponents[term])), how, constant) for term, how, constant in listed)

        return Belief(rules(best), tuple(map(rules, chosen)))


def _terms(variables: Variables) -> tuple[np.ndarray, np.ndarray]:
    """Each term's exponents, and its weight. The terms with one number of factors share one weight."""
    count = len(variables.texts)
    terms, weights = list(np.eye(count)), [1 / (_MAX_FACTORS * count)] * count
    for factors in range(2, _MAX_FACTORS + 1):
        number = math.comb(len(variables.sizes), factors) * 2 ** (factors - 1)
        if len(terms) + number > _MAX_TERMS:
            break
        for places in itertools.combinations(variables.sizes, factors):
            for signs in itertools.product((1, -1), repeat=factors - 1):
                terms.append(term := np.zeros(count))
                term[list(places)] = (1, *signs)
                per_thread = variables.has_threads and term[-1] < 0 and term.sum() == factors - 2
                weights.append((_PER_THREAD if per_thread else 1) / (_MAX_FACTORS * number))
    return np.array(terms), np.array(weights)


def _families(
    variables: Variables, exponents: np.ndarray, good: np.ndarray, bad: np.ndarray
) -> Iterator[tuple[Relation, np.ndarray, np.ndarray]]:
    """A relation, with a constant for each term and the share of that term's weight. 0 leaves a term out."""
    is_size = np.abs(exponents[:, variables.sizes]).any(axis=1)
    is_single = is_size & (np.abs(exponents).sum(axis=1) == 1)
    least, most, ones = good.min(axis=0), good.max(axis=0), np.ones(len(exponents))
    yield "==", least, np.where(is_size, 0.4, 0)
    # A bound lies anywhere between what worked and what failed. The widest that explains as much is tried first.
    for slack, share in ((1, 0.04), (2, 0.05), (4, 0.06)):
        yield "<=", most * slack, np.where(is_size, share, 0)
        yield ">=", least / slack, np.where(is_size, share, 0)
    yield "multiple of", least, np.where(is_size, 0.03, 0)
    yield "multiple of", ones, np.where(is_size, 0.1, 0)
    yield "divides", ones, np.where(is_size, 0.1, 0)
    for step in (2, 4, 8, 16, 32):
        yield "multiple of", step * ones, np.where(is_single, 0.1, 0)
    above = np.maximum(np.maximum(most, bad.max(axis=0)), 1024)
    yield "divides", 2 ** np.ceil(np.log2(above) - _TOLERANCE), np.where(is_single, 0.2, 0)  # A power of two.
    for place in np.unique(np.rint(bad[:, ~is_size])):
        yield "!=", place * ones, np.where(is_size, 0, 0.02)


def _sample(
    explained: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> tuple[Sequence[Sequence[int]], Sequence[int]]:
    """Gibbs sampling. Returns each chain's rules by their numbers, and the likeliest set that any of them leads to."""
    chains = np.zeros((_CHAINS, _MAX_RULES), dtype=int)

    def scores(slot: int, heat: float) -> np.ndarray:
        """Of each rule in that slot of each chain, by the failures that the chain's other rules leave to it."""
        others = np.bitwise_or.reduce(explained[np.delete(chains, slot, axis=1)], axis=1)
        gained = np.bitwise_count(explained & ~others[:, None])
        return log_weights.astype(np.float32) - np.float32(heat * _LOG_UNEXPLAINED) * gained

    for heat, slot in itertools.product(_COOLING, range(_MAX_RULES)):
        logs = scores(slot, heat)
        odds = np.cumsum(np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -60)), axis=1)
        chains[:, slot] = (odds < rng.random((_CHAINS, 1)) * odds[:, -1:]).sum(axis=1)
    sampled = chains.tolist()
    for slot in (*range(_MAX_RULES),) * 2:
        chains[:, slot] = scores(slot, 1).argmax(axis=1)
    counts = np.bitwise_count(np.bitwise_or.reduce(explained[chains], axis=1))
    return sampled, chains[(log_weights[chains].sum(axis=1) - _LOG_UNEXPLAINED * counts).argmax()].tolist()
