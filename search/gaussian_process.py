"""Gaussian process regression with a squared-exponential kernel and one learnt weight for each group of features."""

import numpy as np

# Before any result, two points that differ in every way correlate by exp(-3): hardly at all.
PRIOR_WEIGHT_SUM = 3.0
# Timings repeat well, so noise starts at a hundredth of the targets' variance.
PRIOR_NOISE = 0.01
# Standard deviations of the settings' logarithms. A weight may move twentyfold, but only on good evidence.
WEIGHT_SPREAD, SIGNAL_SPREAD, NOISE_SPREAD = 1.5, 1.0, 1.5
# Keeps the covariance positive definite when two points all but coincide.
MIN_NOISE = 1e-4
# Adam's step, in logarithms, and how fast its two averages forget: quickly, since every result moves the optimum.
STEP, MOMENTUM_RATE, SCALE_RATE = 0.2, 0.5, 0.1
# A gradient whose square is below this is flat, and is not scaled up to a full step.
FLAT = 0.01
# Below this size, splitting a matrix costs more in Python than it saves in arithmetic.
DIRECT_INVERSE = 48


class GaussianProcess:
    """This model moves its settings a few gradient steps at a time, so no single proposal pays for a whole fit."""

    def __init__(self, group_of_column: np.ndarray) -> None:
        self._group = group_of_column
        groups = int(group_of_column.max(initial=0)) + 1
        # Logarithms of each group's weight, the signal's variance and the noise's variance.
        self._prior = np.log([*[PRIOR_WEIGHT_SUM / groups] * groups, 1.0, PRIOR_NOISE])
        self._spread = np.array([*[WEIGHT_SPREAD] * groups, SIGNAL_SPREAD, NOISE_SPREAD])
        self._settings = self._prior.copy()
        self._momentum = np.zeros_like(self._prior)
        self._scale = np.ones_like(self._prior)

    def learn(self, x: np.ndarray, y: np.ndarray, steps: int) -> None:
        """Climb the settings' posterior density. Columns of `y`, if it has any, are functions that share them."""
        for _ in range(steps):
            gradient = self._gradient(x, y) - (self._settings - self._prior) / self._spread**2
            self._momentum += MOMENTUM_RATE * (gradient - self._momentum)
            self._scale += SCALE_RATE * (gradient**2 - self._scale)
            self._settings += STEP * self._momentum / np.sqrt(self._scale + FLAT)

    def condition(self, x: np.ndarray, y: np.ndarray) -> "Posterior":
        """Rows of `x` beyond the end of `y` are in flight: they remove uncertainty and leave the mean alone."""
        return Posterior(x, y, *self._unpacked())

    def _unpacked(self) -> tuple[np.ndarray, float, float]:
        settings = np.exp(self._settings)
        return np.sqrt(settings[self._group]), float(settings[-2]), float(settings[-1]) + MIN_NOISE

    def _gradient(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of the log marginal likelihood."""
        scales, signal, noise = self._unpacked()
        scaled = x * scales
        kernel = signal * _correlation(scaled, scaled)
        root = _inverse_root(kernel, noise)
        inverse = root.T @ root
        alpha = inverse @ y
        pull = 0.5 * ((np.outer(alpha, alpha) if y.ndim == 1 else alpha @ alpha.T / y.shape[1]) - inverse)
        slope = pull * kernel
        # The sum over pairs of slope times squared difference, for each column, without forming the pairs.
        by_column = 2 * (slope.sum(axis=1) @ scaled**2 - np.einsum("ij,ij->j", scaled, slope @ scaled))
        return np.append(-np.bincount(self._group, by_column), [slope.sum(), (noise - MIN_NOISE) * np.trace(pull)])


class Posterior:
    """A posterior is what the process believes, given some results. `fitted` is its mean at each given row."""

    def __init__(self, x: np.ndarray, y: np.ndarray, scales: np.ndarray, signal: float, noise: float) -> None:
        scaled = x * scales
        kernel = signal * _correlation(scaled, scaled)
        root = _inverse_root(kernel, noise)
        # The root is triangular, so its leading block belongs to the finished rows alone.
        finished = root[: len(y), : len(y)]
        whitened = finished @ y
        self.fitted = kernel[:, : len(y)] @ (finished.T @ whitened)
        self._signal = signal
        # Single precision halves the cost of a prediction, and is ample for ranking candidates.
        self._whitened = whitened.astype(np.float32)
        self._scales = scales.astype(np.float32)
        self._scaled = scaled.astype(np.float32)
        self._root = (signal * root).astype(np.float32)

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation at each row. Several functions have a row of means each."""
        explained = self._root @ _correlation(self._scaled, x * self._scales)
        mean = self._whitened.T @ explained[: len(self._whitened)]
        variance = self._signal - np.einsum("ij,ij->j", explained, explained)
        return mean, np.sqrt(np.maximum(variance, MIN_NOISE**2))


def _correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Between each row of `a` and each of `b`."""
    exponent = (2 * a) @ b.T
    exponent -= np.einsum("ij,ij->i", a, a)[:, None]
    exponent -= np.einsum("ij,ij->i", b, b)
    return np.exp(exponent, out=exponent)


def _inverse_root(kernel: np.ndarray, noise: float) -> np.ndarray:
    return _lower_inverse(np.linalg.cholesky(kernel + noise * np.eye(len(kernel))))


def _lower_inverse(lower: np.ndarray) -> np.ndarray:
    # NumPy has no triangular inverse, and importing SciPy's would delay the first proposals.
    if len(lower) <= DIRECT_INVERSE:
        return np.linalg.inv(lower)
    half = len(lower) // 2
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = top = _lower_inverse(lower[:half, :half])
    inverse[half:, half:] = bottom = _lower_inverse(lower[half:, half:])
    inverse[half:, :half] = -bottom @ lower[half:, :half] @ top
    return inverse
