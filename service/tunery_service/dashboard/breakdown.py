"""Where a job's workload spends its time.

A job can have far more tasks than a page can show, so the database sums and picks them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import JSON, Connection, Row, Select, Text, case, cast, func, select, type_coerce

from tunery.client.jobs import JobState, Task
from tunery.device import Device
from tunery.primitives import parse_problem
from tunery_service.errors import NotFound
from tunery_service.store.database import storable
from tunery_service.store.jobs import TASK_STATE, task_of
from tunery_service.store.tables import job_tasks, jobs, tasks

MOST_LISTED = 200


@dataclass(frozen=True)
class Times:
    """Each is weighted by how often the workload runs a problem."""

    untuned_us: float
    tuned_us: float
    floor_us: float
    lost_us: float  # above the floor. A layer that beats its floor makes up for no other.


@dataclass(frozen=True)
class Layer:
    task: Task
    times: Times
    flops: int
    bytes_moved: int
    peak_gflops: float | None  # the device's best rate for this problem's types


@dataclass(frozen=True)
class Target:
    """The tuned part of the workload, on one device and driver."""

    device: str
    driver: str
    bandwidth_gbs: float
    problems: int
    times: Times  # of all those problems
    layers: list[Layer]  # the heaviest


@dataclass(frozen=True)
class Breakdown:
    targets: list[Target]
    # The first few of each.
    failed: list[Task]
    faulted: list[Task]  # they met a candidate that was wrong, crashed or hung
    untuned: list[Task]  # queued or cancelled


# PostgreSQL needs the cast, and SQLite would make a number of the text.
_ANSWER = type_coerce(cast(tasks.c.answer, JSON().with_variant(Text, "sqlite")), JSON)
_DRIVER = _ANSWER["driver"].as_string()
_TUNED, _DEFAULT, _FLOOR = (
    job_tasks.c.uses * func.coalesce(_ANSWER[name].as_float(), 0.0)
    for name in ("time_us", "default_time_us", "floor_us")
)
_TIMES = (
    # Where the untuned choice failed, no gain is claimed.
    case((_DEFAULT > 0, _DEFAULT), else_=_TUNED).label("untuned_us"),
    _TUNED.label("tuned_us"),
    _FLOOR.label("floor_us"),
    case((_TUNED > _FLOOR, _TUNED - _FLOOR), else_=0.0).label("lost_us"),
)


def break_down(
    connection: Connection, job_id: str, describe: Callable[[str, str], Device]
) -> Breakdown:
    """`describe` gives the device that has a name and a driver."""
    if connection.scalar(select(jobs.c.id).where(jobs.c.id == storable(job_id))) is None:
        raise NotFound("no such job", job_id)
    own = select().join_from(job_tasks, tasks).where(job_tasks.c.job_id == job_id)
    done = own.where(TASK_STATE.in_([JobState.DONE]))
    sums = (func.sum(each).label(each.name) for each in _TIMES)
    totals = done.add_columns(
        tasks.c.device, _DRIVER.label("timed_on"), func.count().label("problems"), *sums
    ).group_by(tasks.c.device, "timed_on")

    def target(total: Row[Any]) -> Target:
        device = describe(total.device, total.timed_on)
        timed = done.where(tasks.c.device == total.device, _DRIVER.in_([total.timed_on]))
        heaviest = _first_rows(connection, timed.add_columns(*_TIMES).order_by(_TUNED.desc()))
        layers = [_layer(row, device) for row in heaviest]
        return Target(
            device.name, device.driver, device.bandwidth_gbs, total.problems, _times(total), layers
        )

    def listed(condition: Any) -> list[Task]:
        return list(map(task_of, _first_rows(connection, own.where(condition))))

    return Breakdown(
        list(map(target, sorted(connection.execute(totals)))),
        listed(TASK_STATE.in_([JobState.FAILED])),
        listed(tasks.c.faults != "[]"),
        listed(TASK_STATE.in_([JobState.QUEUED, JobState.CANCELLED])),
    )


def _first_rows(connection: Connection, chosen: Select[Any]) -> Sequence[Row[Any]]:
    asked = job_tasks.c.problem.label("asked"), job_tasks.c.names, job_tasks.c.uses
    whole = chosen.add_columns(tasks, *asked, TASK_STATE)
    return connection.execute(whole.order_by(job_tasks.c.position).limit(MOST_LISTED)).all()


def _times(row: Row[Any]) -> Times:
    return Times(*(getattr(row, each.name) for each in fields(Times)))


def _layer(row: Row[Any], device: Device) -> Layer:
    problem = parse_problem(row.asked)
    peak_gflops = problem.flops / problem.arithmetic_us(device) / 1e3 if problem.flops else None
    return Layer(task_of(row), _times(row), problem.flops, problem.bytes_moved, peak_gflops)
