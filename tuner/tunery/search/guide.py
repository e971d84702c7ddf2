"""Picks the trial that promises the most, in a space too large to sweep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr  # type: ignore[import-untyped, unused-ignore]
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

from tunery.search.encoding import Encoding, Indices, Point, PriorTrial, Vector
from tunery.search.gaussian_process import GaussianProcess
from tunery.search.scores import leaders_and_sample, normal_scores
from tunery.search.transfer import transferred_scores

# Hardware favours powers of two, so they are tried first where nothing else is known.
_ODDNESS_IN_OPENING = 1.5
_ODDNESS_TRUST = 0.4
_ODDNESS_DOUBT = 0.1

# A hint is a score from the prior or the estimates. Trust is its slope before any trial, doubt
# the spread of that slope, and weight how alike configs with like hints are.
_HINT_TRUST = 0.6
_HINT_DOUBT = 0.4
_HINT_WEIGHT = 0.03
_HINT_RANGE = 10.0

_OPENING_TRIALS = 4
_OPENING_DRAWS = 4

_BOLDNESS = 1.5
_TRIALS_TO_BOLDNESS = 20

# These bound the cost of a proposal, however long the search runs.
_REFIT_GROWTH = 1.25
_MOST_FITTED = 128
_MOST_MODELLED = 192
_MOST_PENDING = 64
_SPARE = 64


class Guide:
    """Expected improvement under a Gaussian process. Configs are named by their places."""

    def __init__(
        self,
        configs: Sequence[Point],
        estimates: Vector | None,
        prior: Sequence[PriorTrial],
        rng: np.random.Generator,
    ) -> None:
        self._rng = rng
        encoding = Encoding(configs)
        features = encoding.encode(configs)
        hints = [] if estimates is None else [normal_scores(estimates)]
        if prior:
            with _one_thread():
                hints.append(transferred_scores(prior, encoding, features, rng))
        hints = [_standardized(hint) for hint in hints if np.ptp(hint) > 1e-9]
        self._has_hints = bool(hints)
        self._oddness = oddness = encoding.oddness(configs)

        expected = rng.normal(0, 1e-4, len(configs))  # the seed breaks ties
        expected += _HINT_TRUST * sum(hints) / max(len(hints), 1)
        if estimates is None:  # a cost model has its own view of odd sizes
            expected -= _ODDNESS_TRUST * oddness
        trends = [np.ones(len(configs)), _ODDNESS_DOUBT * oddness]
        trends += [_HINT_DOUBT * hint for hint in hints]
        self._model = GaussianProcess(
            features=np.column_stack([features, *hints]).astype(np.float32),
            groups=np.append(encoding.groups, len(encoding.weights) + np.arange(len(hints))),
            weights=np.append(encoding.weights, [_HINT_WEIGHT] * len(hints)),
            expected=expected,
            trends=np.column_stack(trends).astype(np.float32),
        )
        self._seen: set[int] = set()
        self._next_fit = _OPENING_TRIALS

    def choose(
        self,
        allowed: NDArray[np.bool_],
        times: Mapping[int, float],
        pending: Sequence[int],
        fruitless: int,
    ) -> int:
        """One of the allowed places, given the times so far, the places still being tried, and
        how many trials have passed since the last gain."""
        scores = np.full(len(allowed), np.nan)
        scores[list(times)] = normal_scores(np.array(list(times.values())))
        candidates = np.flatnonzero(allowed)
        with _one_thread():
            self._update(scores, list(times), pending[-_MOST_PENDING:])
            mean, spread = self._model.predict(scores[self._model.rows])
        if not self._has_hints and len(times) < _OPENING_TRIALS:
            return self._open(candidates, spread)
        if not self._model.rows:
            return int(candidates[mean[candidates].argmax()])
        # A run of trials with no gain suggests that the model is too sure of itself.
        spread *= 1 + _BOLDNESS * min(fruitless / _TRIALS_TO_BOLDNESS, 1)
        # Pending trials are taken to come out as predicted, so a batch doesn't crowd one spot.
        lead = mean[candidates] - mean[self._model.rows].max()
        return int(candidates[_expected_improvement(lead, spread[candidates]).argmax()])

    def _update(self, scores: Vector, told: Sequence[int], pending: Sequence[int]) -> None:
        model = self._model
        new = [row for row in (*told, *pending) if row not in self._seen]
        self._seen.update(new)
        must_fit = len(told) >= self._next_fit
        if must_fit:
            fitted = self._sample(scores, told, _MOST_FITTED)
            model.fit(fitted, scores[fitted])
            self._next_fit = max(len(told) + 2, int(len(told) * _REFIT_GROWTH))
        if must_fit or len(model.rows) + len(new) > model.capacity:
            model.reset([*self._sample(scores, told, _MOST_MODELLED), *pending], _SPARE)
        else:
            for row in new:
                model.add(row)

    def _sample(self, scores: Vector, rows: Sequence[int], count: int) -> list[int]:
        return [rows[index] for index in leaders_and_sample(scores[rows], count, self._rng)]

    def _open(self, candidates: Indices, spread: Vector) -> int:
        """The least known of a few random configs."""
        oddness = self._oddness[candidates]
        chances = np.exp(_ODDNESS_IN_OPENING * (oddness.min() - oddness))
        drawn = self._rng.choice(candidates, _OPENING_DRAWS, p=chances / chances.sum())
        return int(drawn[spread[drawn].argmax()])


def _standardized(hint: Vector) -> Vector:
    """Zero at the top, because the first trials come from there and their scores average zero."""
    standardized: Vector = (hint - hint.max()) / max(hint.std(), np.ptp(hint) / _HINT_RANGE)
    return standardized


def _expected_improvement(lead: Vector, spread: Vector) -> Vector:
    ratio = lead / spread
    density = np.exp(-np.square(ratio) / 2) / np.sqrt(2 * np.pi)
    improvement: Vector = lead * ndtr(ratio) + spread * density
    return improvement


@contextmanager
def _one_thread() -> Iterator[None]:
    """The matrices are small, and the other cores are busy compiling."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
