"""What trials of other problems and devices suggest about this space."""

import numpy as np

from tunery.search.encoding import Indices, Matrix, Vector
from tunery.search.scores import leaders_and_sample, normal_scores

_TREES = 16
_MOST_TRIALS = 512
_LEADER_BONUS = 0.5


def transferred_scores(
    space: Matrix, trials: Matrix, times: Vector, places: Indices, rng: np.random.Generator
) -> Vector:
    """A score for each row of `space`, from the encoded `trials` and their times.

    `places` holds each trial's row in the space, or -1. A config that was tried keeps its own
    score, and a forest fills in the others.
    """
    scores = normal_scores(times)
    inside = places >= 0
    result = np.full(len(space), np.nan)
    result[places[inside]] = scores[inside]
    untried = np.isnan(result)
    if untried.any():
        result[untried] = _predict(trials, scores, space[untried], rng)
    if np.isfinite(times.min()):
        # Ranks say nothing of a lone trial, and trees can't tell a leader from its surroundings.
        distances = np.square(space - trials[times.argmin()]).sum(axis=1)
        result += _LEADER_BONUS / (1 + distances)
    return result


def _predict(trials: Matrix, scores: Vector, wanted: Matrix, rng: np.random.Generator) -> Vector:
    if np.ptp(scores) == 0:
        return np.zeros(len(wanted))
    from sklearn.ensemble import ExtraTreesRegressor

    kept = leaders_and_sample(scores, _MOST_TRIALS, rng)
    forest = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=int(rng.integers(2**31)))
    predicted: Vector = forest.fit(trials[kept], scores[kept]).predict(wanted)
    return predicted
