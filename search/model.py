"""The default strategy: propose the candidate with the greatest expected improvement under a Gaussian process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from .acquisition import log_cost_slopes, log_expected_improvement, targets
from .features import Features
from .gaussian_process import GaussianProcess, Posterior
from .grid import Grid, Point
from .pool import Pool
from .scores import Objectives
from .strategy import Configuration, GridStrategy

# The first proposals only spread out: fewer lead the model astray, more waste a small budget.
OPENING = 10
# With many trials in flight, a model of this many results already beats going on blindly.
MIN_RESULTS = 4
# An opening move is the least explored of this many random points. Of hundreds, it would always be a corner.
OPENING_CHOICES = 8

# A proposal weighs this many random points, the neighbours of the best results, and the last one's runners-up ...
SAMPLE, LEADERS, RUNNERS_UP = 512, 4, 128
# ... and then, this many times, the neighbours of this many of its favourites.
CLIMBS, CLIMBERS = 2, 2

# The model's cost is cubic in its rows. Beyond these it sees the best half of its results and a random half of the
# rest, and the latest trials in flight.
MAX_RESULTS, MAX_IN_FLIGHT = 200, 64
# Gradient steps for each new result: several while they are cheap and each result changes much, then one.
EARLY_RESULTS, EARLY_STEPS = 64, 3
# After a batch or a replayed history, the settings catch up by at most this many steps in one proposal.
MAX_STEPS = 20
# Past this many points, some 20 MB, the pool starts again.
MAX_POOL = 50_000
# From this many results on, a search is long, and a proposal must cost no more as it goes on. It remembers between
# this many results and twice as many: the best, by several blends if there are several objectives, and a sample ...
LONG, BLENDS = 1000, 8
# ... and one fit makes a proposal for every so many results so far, up to a limit: one more result changes little.
RESULTS_PER_PROPOSAL, MAX_PROPOSALS = 125, 64
# Improvement is divided by this power of the likely cost. At 1, a dear optimum would be put off for too long.
COST_POWER = 0.5
# A gain counts from this many standard deviations on. With none, the model idles among settings that tie its best.
MARGIN = 0.05
# After this many results with no new best, every other proposal asks for a large gain, which sends it elsewhere.
STALLED, STALLED_MARGIN = 10, 1.0

Worth = Callable[[np.ndarray], np.ndarray]
# Finding the loaded libraries takes longer than a proposal, so it is done once.
_thread_pools = cache(ThreadpoolController)


class ModelStrategy(GridStrategy):
    """This strategy spreads out at first, and then proposes what a model of the scores expects most from."""

    adaptive = True

    def __init__(
        self, grid: Grid, order: Iterator[Point], hints: Iterable[Configuration], rng: np.random.Generator
    ) -> None:
        super().__init__("model", grid, order, hints)
        self._rng = rng
        self._features = Features(grid.axes, rng)
        self._process = GaussianProcess(self._features.group_of_column)
        self._pool = Pool(grid, order, self._taken, rng)
        self._runners_up = np.empty(0, dtype=int)
        self._scores: dict[Point, Objectives | None] = {}
        self._seconds: dict[Point, float] = {}
        self._in_flight: dict[Point, None] = {}
        self._unlearnt = 0
        self._told = self._turn = 0
        self._planned: deque[Point] = deque()

    def _started(self, point: Point) -> None:
        self._pool.take(point)
        self._in_flight[point] = None

    def _finished(self, point: Point, objectives: Objectives | None, cost: float | None) -> None:
        self._pool.take(point)
        self._in_flight.pop(point, None)
        self._scores[point] = objectives
        if cost:
            self._seconds[point] = cost
        self._unlearnt += 1
        self._told += 1
        if len(self._scores) >= 2 * LONG:
            self._forget()

    def _forget(self) -> None:
        points, scores = list(self._scores), list(self._scores.values())
        blends = BLENDS if (self._objective_count or 1) > 1 else 1
        ranked = np.argsort(np.min([targets(scores, self._rng) for _ in range(blends)], axis=0), kind="stable")
        for index in self._rng.choice(ranked[MAX_RESULTS:], len(points) - LONG, replace=False):
            del self._scores[points[index]]
            self._seconds.pop(points[index], None)

    def _choose(self) -> Point | None:
        if not self._taken or not self._grid.axes:
            return super()._choose()
        while self._planned:
            if (point := self._planned.popleft()) not in self._taken:
                return point
        if len(self._pool.points) > MAX_POOL:
            self._pool = Pool(self._grid, self._grid.shuffled(self._rng), self._taken, self._rng)
            self._runners_up = np.empty(0, dtype=int)
        opening = len(self._taken) < OPENING or len(self._scores) < MIN_RESULTS
        sample = self._pool.sample(OPENING_CHOICES if opening else SAMPLE)
        if not len(sample):
            return None
        # The other cores are compiling, and threads that wait for them are slower than none.
        with _thread_pools().limit(limits=1, user_api="blas"):
            return self._pool.points[self._least_explored(sample) if opening else self._most_promising(sample)]

    def _least_explored(self, numbers: np.ndarray) -> int:
        x = self._x([*self._scores, *self._in_flight][-MAX_IN_FLIGHT:])
        _, deviation = self._process.condition(x, np.empty(0)).predict(self._features.of(self._pool.codes[numbers]))
        return numbers[deviation.argmax()]

    def _most_promising(self, sample: np.ndarray) -> int:
        pool = self._pool
        self._turn = self._turn + 1 if self._told > LONG else len(self._taken)
        points, y = self._evidence()
        worth_of = self._fit(points, y)
        numbers = pool.free(sample, self._runners_up, *map(pool.neighbours, points[:LEADERS]))
        worths = worth_of(numbers)
        for _ in range(CLIMBS):
            favourites = numbers[np.argsort(-worths)[:CLIMBERS]]
            more = pool.free(*(pool.neighbours(pool.points[number]) for number in favourites), without=numbers)
            if not len(more):
                break
            numbers, worths = np.append(numbers, more), np.append(worths, worth_of(more))
        self._runners_up = numbers[np.argsort(-worths)[:RUNNERS_UP]]
        if self._told > LONG:
            count = min(self._told // RESULTS_PER_PROPOSAL, MAX_PROPOSALS)
            self._planned.extend(pool.points[number] for number in self._runners_up[1:count])
        return self._runners_up[0]

    def _evidence(self) -> tuple[list[Point], np.ndarray]:
        """The results that the model will see, best first, and their targets."""
        points = list(self._scores)
        y = targets(list(self._scores.values()), self._rng)
        kept = np.argsort(y, kind="stable")
        if len(kept) > MAX_RESULTS:
            half = MAX_RESULTS // 2
            kept = np.append(kept[:half], self._rng.choice(kept[half:], half, replace=False))
        return [points[index] for index in kept], y[kept]

    def _fit(self, points: list[Point], y: np.ndarray) -> Worth:
        """A function from pool numbers to the logarithm of each one's expected improvement for its cost."""
        x = self._x(points + list(self._in_flight)[-MAX_IN_FLIGHT:])
        steps = self._unlearnt * (EARLY_STEPS if len(y) < EARLY_RESULTS else 1)
        settled = self._told > LONG and self._unlearnt <= MAX_PROPOSALS
        self._process.learn(x[: len(y)], y, min(steps, 1 if settled else MAX_STEPS))
        self._unlearnt = 0
        log_gain = self._log_gain(self._process.condition(x, y), points[0])
        slopes = np.zeros(x.shape[1], dtype=np.float32)
        timed = [row for row, point in enumerate(points) if point in self._seconds]
        if len(timed) >= MIN_RESULTS:
            slopes[:] = log_cost_slopes(x[timed], np.array([self._seconds[points[row]] for row in timed]))

        def worth_of(numbers: np.ndarray) -> np.ndarray:
            candidates = self._features.of(self._pool.codes[numbers])
            return log_gain(candidates) - COST_POWER * (candidates @ slopes)

        return worth_of

    def _log_gain(self, posterior: Posterior, leader: Point) -> Worth:
        """A function from rows of features to the logarithm of each one's expected improvement."""
        # The bar is the best fitted value: a lucky sample does not raise it, and a promising trial in flight does.
        best = posterior.fitted.min() - self._margin(leader)
        return lambda candidates: log_expected_improvement(*posterior.predict(candidates), best)

    def _margin(self, leader: Point) -> float:
        results_since = len(self._scores) - 1 - list(self._scores).index(leader)
        return STALLED_MARGIN if results_since >= STALLED and self._turn % 2 else MARGIN

    def _x(self, points: list[Point]) -> np.ndarray:
        return self._features.of(np.array(points))
