"""The model strategy for several shapes at once: it seeks each shape's best, and the best single configuration."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .acquisition import log_expected_improvement, targets
from .gaussian_process import Posterior
from .grid import Grid, Point
from .model import MARGIN, MAX_RESULTS, ModelStrategy, Worth
from .strategy import Configuration

# Of a proposal's worth, this share is what it may gain as the one configuration for all shapes.
CHAMPION_SHARE = 0.3


class ShapesStrategy(ModelStrategy):
    """This strategy is told a time for each shape, and proposes the greatest expected improvement over them all.

    Every trial is timed on every shape, so one kernel matrix serves all of their models.
    """

    def __init__(
        self,
        grid: Grid,
        order: Iterator[Point],
        hints: Iterable[Configuration],
        rng: np.random.Generator,
        weights: Sequence[float],
    ) -> None:
        super().__init__(grid, order, hints, rng)
        self._objective_count = len(weights)
        self._weights = np.array(weights) / sum(weights)
        self._log_shares = np.log(np.append(self._weights * (1 - CHAMPION_SHARE), CHAMPION_SHARE))[:, None]

    def _evidence(self) -> tuple[list[Point], np.ndarray]:
        """The targets have a column for each shape, and one for their mean. The leaders of any column come first."""
        points = list(self._scores)
        scores = [each and (*each, float(np.log(each) @ self._weights)) for each in self._scores.values()]
        columns = range(len(self._log_shares))
        y = np.column_stack([targets([each and (each[at],) for each in scores], self._rng) for at in columns])
        kept = np.lexsort((y[:, -1], (y - y.min(axis=0)).min(axis=1)))
        if len(kept) > MAX_RESULTS:
            half = MAX_RESULTS // 2
            kept = np.append(kept[:half], self._rng.choice(kept[half:], half, replace=False))
        return [points[index] for index in kept], y[kept]

    def _log_gain(self, posterior: Posterior, leader: Point) -> Worth:
        best = posterior.fitted.min(axis=0)[:, None] - MARGIN

        def log_gain(candidates: np.ndarray) -> np.ndarray:
            gains = log_expected_improvement(*posterior.predict(candidates), best)
            return np.logaddexp.reduce(gains + self._log_shares, axis=0)

        return log_gain
