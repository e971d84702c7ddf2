"""What is concluded from samples of time."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from tunery.records import Trial

# Differences below this share of a time are noise, however steady the samples were.
_LEAST_NOISE = 0.003
_MOST_NOISE = 0.015


class Timing(NamedTuple):
    time_us: float
    spread_us: float


def summarize(samples: Sequence[float]) -> Timing:
    """The median, and the median absolute deviation scaled to a standard deviation."""
    middle = median(samples)
    return Timing(middle, 1.4826 * median(abs(sample - middle) for sample in samples))


def pick_winner(trials: Sequence[Trial]) -> Trial:
    """The fastest timed trial or, among those within noise of it, the one with least scratch."""
    timed = [(trial.time_us, trial) for trial in trials if trial.time_us is not None]
    best_us, best = min(timed, key=lambda pair: pair[0])
    noise = min(max(best.spread_us or 0, _LEAST_NOISE * best_us), _MOST_NOISE * best_us)
    close = [pair for pair in timed if pair[0] <= best_us + noise]
    return min(close, key=lambda pair: (pair[1].scratch_bytes, pair[0]))[1]
