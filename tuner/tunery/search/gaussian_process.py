"""A Gaussian process over a finite set of points, cheap enough to consult before every trial.

scikit-learn's can't take in one point at a time, nor a point whose outcome is still unknown. Here
either costs one pass over the space, and only `fit` starts afresh.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack  # type: ignore[import-untyped, unused-ignore]
from scipy.optimize import minimize  # type: ignore[import-untyped, unused-ignore]

from tunery.search.encoding import Indices, Matrix, Vector

_Float = TypeVar("_Float", np.float32, np.float64)

_NOISE = 0.01
_LEAST_NOISE = 1e-3  # keeps the single-precision updates stable
_LOG_SPREAD = 0.9  # of the prior on each weight, and on the noise
_FIT_STEPS = 6
_AMPLITUDE_TRIALS = 1.0


class GaussianProcess:
    """score = expected + a learned mix of the trends + a smooth function of the features.

    The columns of `features` fall into `groups`, and `fit` learns how much each group matters,
    starting from `weights`. Points are named by their rows.
    """

    def __init__(
        self, features: Matrix, groups: Indices, weights: Vector, expected: Vector, trends: Matrix
    ) -> None:
        self._features, self._groups = features, groups
        self._expected, self._trends = expected, trends
        self._start = self._log_weights = np.log(np.append(weights, _NOISE))
        self.reset([], 0)

    def fit(self, rows: Sequence[int], scores: Vector) -> None:
        """Learns the weights and the noise. They take effect at the next `reset`."""
        features = self._features[rows].astype(float)
        trends = self._trends[rows].astype(float)
        self._log_weights = minimize(
            self._loss,
            self._log_weights,
            args=(features, trends @ trends.T, scores - self._expected[rows]),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-9, 5)] * len(self._start),
            options={"maxiter": _FIT_STEPS},
        ).x

    def reset(self, rows: Sequence[int], spare: int) -> None:
        """Starts again from these points, with room to `add` `spare` more."""
        weights = np.exp(self._log_weights)
        self._noise = float(weights[-1]) + _LEAST_NOISE
        self._scaled = self._features * np.sqrt(weights[self._groups], dtype=np.float32)
        self._norms = np.einsum("ij,ij->i", self._scaled, self._scaled)
        self.rows = list(rows)
        self.capacity = len(rows) + spare
        self._covariances = np.empty((self.capacity, len(self._features)), np.float32)
        # The covariances with the Cholesky factor of the held points divided out.
        self._whitened = np.empty_like(self._covariances)
        self._variance = 1 + np.einsum("ij,ij->i", self._trends, self._trends)
        if rows:
            covariances = self._covariances[: len(rows)] = self._covariance(rows)
            whitener = _inverse_factor(covariances[:, rows], self._noise).astype(np.float32)
            whitened = np.matmul(whitener, covariances, out=self._whitened[: len(rows)])
            self._variance -= np.einsum("ij,ij->j", whitened, whitened)

    def add(self, row: int) -> None:
        """Takes in a point. That narrows the spread around it, whatever its score will be."""
        held = len(self.rows)
        covariance = self._covariances[held] = self._covariance([row])[0]
        explained = self._whitened[:held, row] @ self._whitened[:held]
        spread = np.sqrt(max(self._variance[row], 0) + self._noise)
        self._whitened[held] = (covariance - explained) / spread
        self._variance -= np.square(self._whitened[held])
        self.rows.append(row)

    def predict(self, scores: Vector) -> tuple[Vector, Vector]:
        """Every point's mean and spread, from the scores of `rows`, with NaN for the unknown."""
        known = np.flatnonzero(~np.isnan(scores))
        mean, surprise = self._expected, 0.0
        if len(known):
            rows = np.array(self.rows)[known]
            whitener = _inverse_factor(self._covariances[np.ix_(known, rows)], self._noise)
            residuals = whitener @ (scores[known] - self._expected[rows])
            mix = np.zeros(len(scores), np.float32)
            mix[known] = residuals @ whitener
            mean = mean + mix @ self._covariances[: len(scores)]
            surprise = float(residuals @ residuals)
        amplitude = (surprise + _AMPLITUDE_TRIALS) / (len(known) + _AMPLITUDE_TRIALS)
        return mean, np.sqrt(amplitude * np.maximum(self._variance, 1e-6), dtype=float)

    def _covariance(self, rows: Sequence[int]) -> Matrix:
        products = self._scaled[rows] @ self._scaled.T
        smooth = _similarity(self._norms[rows][:, None] + self._norms - 2 * products)
        smooth += self._trends[rows] @ self._trends.T
        return smooth

    def _loss(
        self, log_weights: Vector, features: Vector, linear: Vector, residuals: Vector
    ) -> tuple[float, Vector]:
        """The negative log posterior of the weights, at the best amplitude, and its gradient."""
        weights = np.exp(log_weights)
        products = (features * weights[self._groups]) @ features.T
        norms = products.diagonal()
        smooth = _similarity(norms[:, None] + norms - 2 * products)
        whitener = _inverse_factor(smooth + linear, weights[-1] + _LEAST_NOISE)
        precision = whitener.T @ whitener
        mix = precision @ residuals
        surprise = mix @ residuals + _AMPLITUDE_TRIALS
        count = len(residuals) + _AMPLITUDE_TRIALS
        loss = count / 2 * np.log(surprise) - np.log(whitener.diagonal()).sum()

        by_covariance = (precision - np.outer(mix, mix * count / surprise)) / 2
        by_distance = -by_covariance * np.square(smooth) / 2
        pulls = by_distance.sum(axis=1)[:, None] * features - by_distance @ features
        by_column = 2 * (pulls * features).sum(axis=0)
        by_weight = np.append(np.bincount(self._groups, by_column), np.trace(by_covariance))

        offsets = (log_weights - self._start) / _LOG_SPREAD
        return loss + offsets @ offsets / 2, by_weight * weights + offsets / _LOG_SPREAD


def _similarity(squared_distances: NDArray[_Float]) -> NDArray[_Float]:
    """The rational quadratic kernel, whose long tail lets distant trials count for something."""
    return (2 / (2 + squared_distances)).astype(squared_distances.dtype, copy=False)


def _inverse_factor(covariance: NDArray[_Float], noise: float) -> Vector:
    """The inverse of the Cholesky factor of the covariance with its noise."""
    factor, failed = lapack.dpotrf(covariance + noise * np.eye(len(covariance)), lower=True)
    if failed:  # rounding outweighed the noise
        return _inverse_factor(covariance, 10 * noise)
    inverse: Vector = lapack.dtrtri(factor, lower=True)[0]
    return inverse
