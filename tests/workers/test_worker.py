import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.service.harness import wait_for
from tunery.backends import find_local
from tunery.primitives import parse_problem
from tunery.records import Status
from tunery.search.choices import Choices
from tunery.search.tuning import Request
from tunery_workers.device_lock import device_lock
from tunery_workers.messages import Blame, Order, Report, Tuned
from tunery_workers.worker import Worker

PROBLEM, NEXT = (f"bnorm --tag=nhwc mb2ic{each}ih5" for each in (8, 16))


class ThreadCompiles:
    """Stands in for Ray, which compiles only for CUDA and HIP."""

    width = 2

    def __init__(self, backend):
        self.built = []
        self._backend, self._threads = backend, ThreadPoolExecutor(self.width)

    def serves(self, device):
        return True

    def build(self, device, kernel):
        self.built.append(kernel)
        return self._threads.submit(self._backend.compile, kernel)

    def warm_up(self):
        pass


@pytest.fixture
def local(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNERY_LOCK_DIR", str(tmp_path))
    return find_local(os.environ.get("TUNERY_TEST_DEVICE"))


@pytest.fixture
def make_worker():
    workers = []
    yield lambda *arguments: workers.append(Worker(*arguments)) or workers[-1]
    for worker in workers:
        worker.stop()
        worker._close()


def test_compiles_run_outside_the_session_and_ahead_of_the_next_problem(
    make_worker, local, backend, monkeypatch, tmp_path
):
    monkeypatch.setenv("TUNERY_HOME", str(tmp_path))  # no binary is cached
    compiles = ThreadCompiles(backend)
    worker = make_worker(compiles)
    as_gpu = replace(local, device=replace(local.device, architecture="gpu"))
    for order in (
        Order(as_gpu, Request(PROBLEM, 0), upcoming=NEXT),
        Order(as_gpu, Request(PROBLEM, 0)),
    ):
        worker.start(order)
        assert isinstance(worker.report(120).ending, Tuned)
    for problem in (PROBLEM, NEXT):
        choices = Choices(parse_problem(problem), as_gpu.device)
        assert set(compiles.built) >= set(choices.plan(choices.default()).kernels)


def test_nothing_runs_while_another_process_holds_the_device(make_worker, local):
    worker, lock = make_worker(), device_lock(local.hardware_id)
    with lock:
        worker.start(Order(local, Request(PROBLEM, budget_s=0)))
        wait_for(lambda: worker._session)
        assert worker.report(4) == Report()
    assert isinstance(worker.report(120).ending, Tuned)


def test_a_killed_session_blames_no_candidate(make_worker, local):
    worker = make_worker()
    worker.start(Order(local, Request(PROBLEM, budget_s=2)))
    trials = wait_for(lambda: worker.report(0).trials, 120)
    os.kill(worker._session._process.pid, signal.SIGKILL)
    report = worker.report(120)
    assert isinstance(report.ending, Tuned) or report.ending.blame is Blame.ATTEMPT
    assert {trial.status for trial in trials + report.trials} == {Status.OK}


def test_a_device_that_cannot_be_opened_is_blamed(make_worker, local):
    worker = make_worker()
    worker.start(Order(replace(local, ordinal=99), Request(PROBLEM)))
    assert worker.report(120).ending.blame is Blame.DEVICE
