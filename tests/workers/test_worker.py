import os
import signal
from dataclasses import replace

import pytest

from tests.service.harness import wait_for
from tunery.backends import find_local
from tunery.primitives import parse_problem
from tunery.records import Status
from tunery.search.choices import Selection
from tunery.search.request import Request
from tunery_workers.device_lock import device_lock
from tunery_workers.messages import Blame, Order, Report, Tuned
from tunery_workers.worker import Worker

PROBLEM, NEXT = (f"bnorm --tag=nhwc mb2ic{each}ih5" for each in (8, 16))


@pytest.fixture
def local(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNERY_LOCK_DIR", str(tmp_path))
    return find_local(os.environ.get("TUNERY_TEST_DEVICE"))


@pytest.fixture
def make_worker():
    workers = []
    yield lambda: workers.append(Worker()) or workers[-1]
    for worker in workers:
        worker.stop(0)
        worker._close()


def ending(worker):
    return worker.report(120)[0].ending


def test_overlapping_orders_outlive_one_that_fails_and_one_that_is_stopped(make_worker, local):
    worker = make_worker()
    as_gpu = replace(local, device=replace(local.device, architecture="gpu"))
    requests = [
        Request(PROBLEM, 0),
        Request(NEXT, 0, selection=Selection(only=("blocked",))),
        Request(NEXT, 1000),
        Request(NEXT, 0),
    ]
    for key, request in enumerate(requests):
        worker.start(Order(as_gpu, request, key))
    assert worker.stop(2).ending is None
    endings = {}
    while len(endings) < 3:
        endings |= {key: each.ending for key, each in worker.report(120).items() if each.ending}
    assert endings[1].blame is Blame.PROBLEM
    assert [parse_problem(endings[key].result.problem).channels for key in (0, 3)] == [8, 16]
    assert worker.report(0) == {}


def test_nothing_runs_while_another_process_holds_the_device(make_worker, local):
    worker, lock = make_worker(), device_lock(local.hardware_id)
    with lock:
        worker.start(Order(local, Request(PROBLEM, budget_s=0)))
        wait_for(lambda: worker._session)
        assert worker.report(4) == {0: Report()}
    assert isinstance(ending(worker), Tuned)


def test_a_killed_session_blames_no_candidate(make_worker, local):
    worker = make_worker()
    worker.start(Order(local, Request(PROBLEM, budget_s=2)))
    trials = wait_for(lambda: worker.report(0)[0].trials, 120)
    os.kill(worker._session._process.pid, signal.SIGKILL)
    report = worker.report(120)[0]
    assert isinstance(report.ending, Tuned) or report.ending.blame is Blame.ATTEMPT
    assert {trial.status for trial in trials + report.trials} == {Status.OK}


def test_a_device_that_cannot_be_opened_is_blamed(make_worker, local):
    worker = make_worker()
    worker.start(Order(replace(local, ordinal=99), Request(PROBLEM)))
    assert ending(worker).blame is Blame.DEVICE
