import threading
from dataclasses import replace

import pytest

from tests.service.harness import layer
from tests.service.simulation import H100, node, search
from tunery.client.jobs import JobState
from tunery.device import LocalDevice
from tunery.formats import Entry
from tunery.primitives import parse_problem
from tunery.search.request import Request
from tunery_service import limits
from tunery_service.dispatch.budgets import budget_s, typical_setup_s
from tunery_service.dispatch.outcomes import Attempt, commit
from tunery_service.errors import QueueFull
from tunery_service.store import fleet, jobs, queue, tables
from tunery_service.store.jobs import Item, NewJob
from tunery_service.store.queue import Terms
from tunery_service.store.trials import load_trials
from tunery_workers.messages import Blame, Failure, Order, Report, Tuned

WORKERS = [f"node/gpu{number}" for number in range(4)]


@pytest.fixture
def run(database):
    """Calls a function of the store in a transaction of its own."""

    def run(function, *arguments):
        with database.write() as connection:
            return function(connection, *arguments)

    run(fleet.register, node("node", *[H100] * len(WORKERS)))
    return run


def job(*channels, priority=0, device=H100, terms=None):
    items = [
        Item(Entry(parse_problem(layer(each))), device, terms or Terms(), weight=each)
        for each in channels
    ]
    return NewJob(items, priority)


def attempt(held, worker=WORKERS[0]):
    return Attempt(held, worker, H100, 5.0)


def tuned(held):
    trials, result = search(Order(LocalDevice(H100, 0, "gpu0"), Request(held.problem)), 3)
    return Report(tuple(trials), Tuned(result, "code"))


def expire(connection):
    connection.execute(tables.tasks.update().values(lease_until=0))
    queue.reap(connection)


def test_tasks_go_by_priority_and_then_by_weight(run):
    run(jobs.create_job, job(8, 16), "service")
    run(jobs.create_job, job(24, priority=1), "service")
    leased = [run(queue.lease, worker) for worker in WORKERS]
    assert [each and parse_problem(each.problem).channels for each in leased] == [24, 16, 8, None]


def test_a_worker_takes_a_second_task_only_if_one_is_left_for_each_of_the_others(run):
    run(jobs.create_job, job(*range(1, len(WORKERS) + 2)), "service")
    held = [run(queue.lease, WORKERS[0])]
    assert run(queue.lease, WORKERS[0]) is None
    held.append(run(queue.lease, WORKERS[0], None, held))
    assert held[1] and run(queue.lease, WORKERS[0], None, held) is None
    assert all(run(queue.lease, worker) for worker in WORKERS[1:])


def test_workers_that_lease_at_once_never_share_a_task(run):
    run(jobs.create_job, job(*range(1, 41)), "service")
    leased = []

    def work(worker):
        while held := run(queue.lease, worker):
            leased.append(held.task_id)
            run(queue.fail, held, "enough")

    threads = [threading.Thread(target=work, args=(each,)) for each in WORKERS]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(leased) == list(range(1, 41))


def test_a_worker_holds_one_task_whichever_service_asks(run):
    run(jobs.create_job, job(8, 16), "service")
    assert run(queue.lease, WORKERS[0]) and not run(queue.lease, WORKERS[0])


def test_an_embedded_service_leases_only_what_it_accepted(run):
    run(jobs.create_job, job(8), "other")
    run(jobs.create_job, job(16), "mine")
    assert "ic16" in run(queue.lease, WORKERS[0], "mine").problem
    assert run(queue.lease, WORKERS[1], "mine") is None


def test_a_late_holder_changes_nothing_but_its_trials_are_kept(run):
    job_id = run(jobs.create_job, job(8), "service")
    late = run(queue.lease, WORKERS[0])
    run(expire)
    held = run(queue.lease, WORKERS[1])
    assert not run(commit, attempt(late), tuned(late))
    assert run(jobs.load_job, job_id).state is JobState.RUNNING
    assert len(run(load_trials, attempt(late).subject)) == 3
    assert run(commit, attempt(held), tuned(held)) and not run(commit, attempt(held), tuned(held))
    assert run(jobs.load_job, job_id).state is JobState.DONE
    assert len(run(load_trials, attempt(late).subject)) == 3
    assert run(lambda connection: connection.execute(tables.history.select()).all()) == []


def test_retries_are_bounded_but_a_release_is_free(run):
    job_id = run(jobs.create_job, job(8), "service")
    for _ in range(queue.MOST_FAILURES):
        run(queue.release, run(queue.lease, WORKERS[0]))
        run(
            commit,
            attempt(run(queue.lease, WORKERS[0])),
            Report((), Failure("lost\0", Blame.ATTEMPT)),
        )
    [task] = run(jobs.load_job, job_id).tasks
    assert (task.state, task.error) == (JobState.FAILED, "gave up after 4 attempts: lost?")


def test_identical_work_is_joined_and_outlives_one_of_its_jobs(run):
    first, second = (
        run(jobs.create_job, each, "service") for each in (job(8, 16), job(16, priority=5))
    )
    assert run(jobs.load_job, first).tasks[1].id == run(jobs.load_job, second).tasks[0].id
    held = run(queue.lease, WORKERS[0])
    assert "ic16" in held.problem
    run(jobs.cancel_jobs, [first])
    assert run(commit, attempt(held), tuned(held)) and run(queue.lease, WORKERS[0]) is None
    assert [run(jobs.load_job, each).state for each in (first, second)] == ["cancelled", "done"]


def test_a_cancelled_task_is_taken_from_its_holder(run):
    job_id = run(jobs.create_job, job(8), "service")
    held = run(queue.lease, WORKERS[0])
    run(jobs.cancel_jobs, [job_id])
    assert not run(queue.renew, held)


def test_a_task_waits_for_its_driver_only_while_a_worker_has_it(run):
    newer = replace(H100, driver="999")
    run(fleet.register, node("newer", newer))
    run(jobs.create_job, job(8, device=newer), "service")
    assert run(queue.lease, WORKERS[0]) is None
    run(fleet.set_drained, "newer", True)
    assert run(queue.lease, "newer/gpu0") is None and run(queue.lease, WORKERS[0])


def test_tasks_fail_only_when_every_worker_is_unhealthy(run):
    job_id = run(jobs.create_job, job(8), "service")
    for worker in WORKERS:
        run(queue.reap)
        held = run(queue.lease, worker)
        run(commit, attempt(held, worker), Report((), Failure("it can't copy", Blame.DEVICE)))
        assert run(queue.lease, worker) is None
    run(queue.reap)
    assert "set aside: it can't copy" in run(jobs.load_job, job_id).tasks[0].error


def test_a_full_queue_refuses_new_work(run, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_TASKS", 2)
    run(jobs.create_job, job(8, 16), "service")
    run(jobs.create_job, job(8), "service")
    with pytest.raises(QueueFull):
        run(jobs.create_job, job(24), "service")


def test_a_total_budget_is_shared_by_weight_and_what_is_left_passes_on(run):
    setup_s = typical_setup_s(H100)
    run(jobs.create_job, job(10, 30, terms=Terms(total_budget_s=40 + 2 * setup_s)), "service")
    heavy = run(queue.lease, WORKERS[0])
    assert run(budget_s, heavy, H100) == pytest.approx(30)
    run(commit, attempt(heavy), replace(tuned(heavy), spent_s=4))
    light = run(queue.lease, WORKERS[0])
    assert run(budget_s, light, H100) == pytest.approx(36 + setup_s)
