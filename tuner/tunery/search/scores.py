"""Puts times of any scale on one scale, where higher is better."""

import numpy as np
from scipy.special import ndtri  # type: ignore[import-untyped, unused-ignore]

from tunery.search.encoding import Indices, Vector


def normal_scores(times: Vector) -> Vector:
    """Ranks, spread like a standard normal variable. Failures, given as infinity, share the last.

    A config that is 100 times too slow would otherwise drown the few percent between the leaders.
    """
    _, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    scores: Vector = -ndtri(ranks / len(times))[places]
    return scores


def leaders_and_sample(scores: Vector, count: int, rng: np.random.Generator) -> Indices:
    """At most `count` indices: half of them the best, and half drawn from the rest."""
    order = np.argsort(-scores, kind="stable")
    rng.shuffle(order[count // 2 :])
    return order[:count]
