"""The tuning loop on a stand-in GPU, with a clock that only trials and waits move."""

from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tunery.backends.recorded import recorded_device
from tunery.measure.bench import trial_of
from tunery.records import Candidate, Result, Status, Trial
from tunery.search import agenda, tuning
from tunery.search.request import Request, has_room
from tunery.search.tuning import Tuner

GPU = recorded_device("nvidia-sm_90/cuda")
TRIAL_S, COMPILE_S, CORES = 0.001, 1.0, 4


def layer(channels):
    return f"bnorm --dt=bf16 --tag=nhwc mb32ic{channels}ih28"


class Machine:
    """A compiler, a bench, a clock and an event in one."""

    width = CORES

    def __init__(self):
        self.now, self.floor, self.measured = 0.0, 1.0, 0
        self.binary = lambda kernel: kernel.source.encode()
        self._builds, self._due = {}, []

    @property
    def backlog(self):
        return len(self._due)

    def submit(self, kernel):
        if kernel.digest not in self._builds:
            future = self._builds[kernel.digest] = Future()
            start = self._due[-CORES][0] if self.backlog >= CORES else self.now
            self._due.append((start + COMPILE_S, future, self.binary(kernel)))
        return self._builds[kernel.digest]

    def wait(self, limit_s):
        self.now = max(self.now, self._due[0][0])
        while self._due and self._due[0][0] <= self.now:
            _, future, binary = self._due.pop(0)
            future.set_result(binary)

    def measure(self, candidate, plan, best_us):
        self.now += TRIAL_S
        self.measured += 1
        time_us = 10 + 1 / self.measured  # so that no search converges at once
        return replace(trial_of(candidate, plan, Status.OK), time_us=time_us, spread_us=0)

    def confirm(self, leaders):
        return [replace(trial, confirmed=True) for trial, _ in leaders]

    def floor_us(self):
        return self.floor

    def tune(self, *requests):
        """The last update of each search, in the order that they ended, and all the trials."""
        tuner = Tuner(SimpleNamespace(device=GPU), self)
        tuner._stirred = SimpleNamespace(wait=self.wait, set=lambda: None, clear=lambda: None)
        for key, request in enumerate(requests):
            tuner.add(key, request)
        updates = []
        while tuner.requests:
            updates += tuner.step()
        trials = [e.event for e in updates if isinstance(e.event, Trial) and not e.event.confirmed]
        return [each for each in updates if isinstance(each.event, Result | Exception)], trials


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(tuning, "Bench", lambda *_: machine)
    monkeypatch.setattr(tuning, "precompile", lambda *_: [])
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: machine.now))
    return machine


def test_problems_compile_at_once_and_their_charges_add_up_to_the_time_that_passed(machine):
    ends, trials = machine.tune(*(Request(layer(64 * each), 0) for each in range(1, CORES + 1)))
    assert len(trials) == len(ends) == CORES
    assert machine.now < CORES * COMPILE_S
    assert sum(each.spent_s for each in ends) == pytest.approx(machine.now)


def test_a_short_budget_ends_first_and_takes_less(machine):
    short, long = machine.tune(Request(layer(64), 6), Request(layer(128), 1))[0]
    assert (short.key, long.key) == (1, 0)
    assert 1 <= short.searched_s < 3 and 6 <= long.searched_s < 8


def test_a_pooled_problem_at_its_floor_leaves_most_of_its_budget(machine):
    machine.floor = 10.0
    [end], _ = machine.tune(Request(layer(64), 10, is_pooled=True))
    assert 3 <= end.searched_s < 5


def test_one_problem_that_fails_leaves_the_others(machine):
    failed, tuned = machine.tune(Request("bnorm nonsense"), Request(layer(64), 0))[0]
    assert isinstance(failed.event, Exception) and isinstance(tuned.event, Result)


def test_identical_binaries_are_measured_once(machine):
    machine.binary = lambda kernel: b"the same"
    _, trials = machine.tune(Request(layer(64), 8))
    assert machine.measured < len({each.digest for each in trials}) == len(trials)


def test_only_the_untuned_choice_may_take_longer_to_load_than_the_budget_allows(
    machine, monkeypatch
):
    monkeypatch.setattr(agenda, "loading_s", lambda plan: 60)
    [end], [trial] = machine.tune(Request(layer(64), 5))
    assert end.event.default_time_us == trial.time_us


def test_a_similar_problems_cudnn_winner_lends_its_route_and_not_its_rank(machine):
    winner = Candidate("cudnn", {"route": "plain", "workspace_mib": 1, "rank": 1})
    request = Request("conv --dt=bf16 g64mb32ic64oc64ih28kh3ph1", 0, borrowed=(winner,))
    _, trials = machine.tune(request)
    [config] = [e.candidate.config for e in trials if e.candidate.implementation == "cudnn"]
    assert config["rank"] == 0 and config["workspace_mib"] > 1


def test_short_budgets_overlap_more_than_long_ones_and_a_processor_takes_one():
    assert has_room(GPU, [0.2] * 15) and not has_room(GPU, [0.2] * 16)
    assert has_room(GPU, [60] * 2) and not has_room(GPU, [60] * 3)
    assert not has_room(replace(GPU, architecture="cpu"), [0.2])
