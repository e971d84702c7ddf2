import pytest

from tunery.measure.statistics import pick_winner, summarize
from tunery.records import Candidate, Status, Trial


def trial(name, time_us, scratch_bytes):
    status = Status.WRONG if time_us is None else Status.OK
    return Trial(Candidate(name, {}), name, status, scratch_bytes, time_us=time_us, spread_us=1.0)


def test_one_disturbed_sample_moves_neither_time_nor_spread():
    assert summarize([10, 11, 9, 10, 500]) == pytest.approx((10, 1.4826))


def test_less_scratch_wins_only_within_noise():
    fast, failed = trial("fast", 100, 4096), trial("failed", None, 0)
    assert pick_winner([fast, failed, trial("lean", 100.5, 0)]).digest == "lean"
    assert pick_winner([fast, failed, trial("lean", 103, 0)]).digest == "fast"
