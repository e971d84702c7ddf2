import itertools
from types import SimpleNamespace

import pytest

from tunery_workers import quiet


@pytest.fixture
def timer_under(monkeypatch):
    """A timer whose samples count its calls, on a device that reports these disturbances."""
    monkeypatch.setattr(quiet, "_PAUSE_S", 0)

    def make(disturbances):
        calls = itertools.count(1)
        backend = SimpleNamespace(
            timer=lambda work: lambda samples, before: [next(calls)] * samples
        )
        return quiet.QuietBackend(backend, lambda: next(disturbances, None)).timer(None)

    return make


def test_a_quiet_timing_is_taken_once(timer_under):
    assert timer_under(iter([]))(2, None) == [1, 1]


def test_a_disturbed_timing_is_taken_again_until_it_is_quiet(timer_under):
    assert timer_under(iter(["throttling", "shared"]))(1, None) == [3]


def test_a_lasting_disturbance_does_not_stop_the_search(timer_under):
    timer = timer_under(itertools.repeat("throttling"))
    *_, [before], [last] = (timer(1, None) for _ in range(20))
    assert last == before + 1
