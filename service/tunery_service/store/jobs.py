"""Jobs: each a list of tasks, some of which other jobs may share."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import Connection, Row, case, func, select

from tunery.client.jobs import Job, JobState, Task
from tunery.device import Device
from tunery.formats import Entry
from tunery_service import limits
from tunery_service.errors import NotFound, QueueFull
from tunery_service.store import queue
from tunery_service.store.database import Now, digest_of, storable, take_turn, to_json
from tunery_service.store.queue import ACTIVE, Terms
from tunery_service.store.results import Record, batches, read_result
from tunery_service.store.tables import job_tasks, jobs, tasks

Detail = Literal["all", "running", "none"]
Tally = tuple[JobState, dict[JobState, int]]  # a job's state, and how many tasks have each

# A task that goes on for another job is still cancelled for this one.
TASK_STATE = case((job_tasks.c.is_cancelled, JobState.CANCELLED.value), else_=tasks.c.state).label(
    "seen_as"
)
# What `task_of` reads, of `job_tasks` joined to `tasks`.
TASK_COLUMNS = (
    *tasks.c["id", "device", "epoch", "worker", "trials", "best_us", "faults", "error"],
    *tasks.c["answer", "result_id"],
    *job_tasks.c["problem", "names", "uses"],
    TASK_STATE,
)
_UNANSWERED = dict.fromkeys(("answer", "result_id", "best_us", "default_us", "floor_us"))
# By the ids of ended jobs, which are random. Counting reads every task, and pages list many jobs.
_final_tallies: dict[str, Tally] = {}
_MOST_TALLIES = 10_000


@dataclass(frozen=True)
class Item:
    """One problem of a new job, on one device."""

    entry: Entry
    device: Device
    terms: Terms
    weight: float = 0.0
    stored: Record | None = None  # if it needs no tuning

    @property
    def work(self) -> str:
        return digest_of(self.entry.problem.key, self.device.name, self.device.driver, self.terms)


@dataclass(frozen=True)
class NewJob:
    items: Sequence[Item]
    priority: int = 0
    expected_s: float = 0.0
    notices: Sequence[str] = ()


def create_job(connection: Connection, job: NewJob, owner: str) -> str:
    take_turn(connection)
    job_id, works = uuid.uuid4().hex[:16], [item.work for item in job.items]
    joined = _join(
        connection,
        [w for w, item in zip(works, job.items, strict=True) if not item.stored],
        job.priority,
    )
    new = {work: item for work, item in zip(works, job.items, strict=True) if work not in joined}
    adding = sum(not item.stored for item in new.values())
    if adding and sum(queue.lengths(connection).values()) + adding > limits.QUEUED_TASKS:
        raise QueueFull(f"the queue holds at most {limits.QUEUED_TASKS:,} tasks; try again later")
    # Heavy tasks go first: their longer searches guide the light ones, and matter most.
    ordered = sorted(new, key=lambda work: -new[work].weight)
    if ordered:
        rows = [_task_row(new[work], work, job_id, job.priority) for work in ordered]
        insert = tasks.insert().returning(tasks.c.id, sort_by_parameter_order=True)
        joined |= zip(ordered, connection.scalars(insert, rows), strict=True)
    facts = {
        "priority": job.priority,
        "expected_s": job.expected_s,
        "notices": to_json(list(map(storable, job.notices))),
    }
    connection.execute(jobs.insert().values(id=job_id, owner=owner, created_at=Now(), **facts))
    links = [
        {
            "job_id": job_id,
            "position": position,
            "task_id": joined[work],
            "problem": item.entry.problem.text,
            "names": to_json(list(map(storable, item.entry.names))),
            "uses": min(item.entry.count, 2**62),
        }
        for position, (work, item) in enumerate(zip(works, job.items, strict=True))
    ]
    connection.execute(job_tasks.insert(), links)
    return job_id


def cancel_jobs(connection: Connection, job_ids: Sequence[str]) -> None:
    """Results so far stay. A task that another job wants goes on."""
    take_turn(connection)
    is_active = (
        select(tasks.c.id)
        .where(tasks.c.id == job_tasks.c.task_id, tasks.c.state.in_(ACTIVE))
        .exists()
    )
    connection.execute(
        job_tasks.update()
        .where(job_tasks.c.job_id.in_(job_ids), is_active)
        .values(is_cancelled=True)
    )
    is_wanted = (
        select(job_tasks.c.task_id)
        .where(job_tasks.c.task_id == tasks.c.id, ~job_tasks.c.is_cancelled)
        .exists()
    )
    orphans = tasks.update().where(tasks.c.state.in_(ACTIVE), ~is_wanted)
    connection.execute(orphans.values(queue.ending(JobState.CANCELLED)))


def unfinished_jobs(connection: Connection) -> dict[str, str]:
    """The owner of each, by id."""
    statement = (
        select(jobs.c.id, jobs.c.owner).join_from(tasks, job_tasks).join_from(job_tasks, jobs)
    )
    rows = connection.execute(
        statement.where(tasks.c.state.in_(ACTIVE), ~job_tasks.c.is_cancelled).distinct()
    )
    return {row.id: row.owner for row in rows}


def load_job(connection: Connection, job_id: str, detail: Detail = "all") -> Job:
    row = connection.execute(select(jobs).where(jobs.c.id == storable(job_id))).first()
    if row is None:
        raise NotFound("no such job", job_id)
    return _job(connection, row, detail)


def recent_jobs(connection: Connection, limit: int, offset: int = 0) -> list[Job]:
    """The newest first, without their tasks."""
    statement = (
        select(jobs).order_by(jobs.c.created_at.desc(), jobs.c.id).limit(limit).offset(offset)
    )
    return [_job(connection, row, "none") for row in connection.execute(statement).all()]


def awaited_devices(connection: Connection, job_id: str) -> Sequence[str]:
    waiting = job_tasks.c.job_id == job_id, TASK_STATE.in_([JobState.QUEUED])
    return connection.scalars(
        select(tasks.c.device).join(job_tasks).where(*waiting).distinct()
    ).all()


def _join(connection: Connection, works: Sequence[str], priority: int) -> dict[str, int]:
    """The tasks in flight that already do some of this work. They take on its urgency."""
    found: dict[str, int] = {}
    for batch in batches(works):
        same = tasks.c.work.in_(batch)
        rows = connection.execute(select(tasks.c.work, tasks.c.id).where(same))
        found |= {row.work: row.id for row in rows}
        connection.execute(
            tasks.update().where(same, tasks.c.rank > -priority).values(rank=-priority)
        )
    return found


def _task_row(item: Item, work: str, job_id: str, priority: int) -> dict[str, Any]:
    stored = item.stored
    return {
        "problem": item.entry.problem.text,
        "device": item.device.name,
        "driver": item.device.driver,
        "terms": to_json(item.terms),
        "work": None if stored else work,
        "state": JobState.DONE if stored else JobState.QUEUED,
        "rank": -priority,
        "pool": job_id if item.terms.total_budget_s is not None and not stored else None,
        "weight": item.weight,
        **(queue.answered(stored.result, stored.id) if stored else _UNANSWERED),
    }


def _job(connection: Connection, row: Row[Any], detail: Detail) -> Job:
    state, counts = _final_tallies.get(row.id) or _tally(connection, row.id)
    listed: Sequence[Row[Any]] = ()
    if detail == "all" or (detail == "running" and counts[JobState.RUNNING]):
        statement = select(*TASK_COLUMNS).join_from(job_tasks, tasks)
        statement = statement.where(job_tasks.c.job_id == row.id).order_by(job_tasks.c.position)
        if detail == "running":
            statement = statement.where(TASK_STATE.in_([JobState.RUNNING]))
        listed = connection.execute(statement).all()
    notices, own = tuple(json.loads(row.notices)), tuple(map(task_of, listed))
    return Job(row.id, state, row.created_at, row.priority, counts, row.expected_s, notices, own)


def _tally(connection: Connection, job_id: str) -> Tally:
    states = select(TASK_STATE, tasks.c.epoch).join_from(job_tasks, tasks)
    own = states.where(job_tasks.c.job_id == job_id).subquery()
    counted = connection.execute(
        select(own.c.seen_as, func.count(), func.max(own.c.epoch)).group_by(own.c.seen_as)
    ).all()
    counts = dict.fromkeys(JobState, 0) | {JobState(state): count for state, count, _ in counted}
    if any(counts[state] for state in ACTIVE):
        has_begun = any(epoch for *_, epoch in counted)
        return JobState.RUNNING if has_begun else JobState.QUEUED, counts
    spoilt = (each for each in (JobState.CANCELLED, JobState.FAILED) if counts[each])
    if len(_final_tallies) >= _MOST_TALLIES:
        _final_tallies.clear()
    tally = _final_tallies[job_id] = next(spoilt, JobState.DONE), counts
    return tally


def task_of(row: Row[Any]) -> Task:
    state = JobState(row.seen_as)
    is_done = state is JobState.DONE
    return Task(
        id=row.id,
        problem=row.problem,
        names=tuple(json.loads(row.names)),
        count=row.uses,
        device=row.device,
        state=state,
        already_tuned=is_done and row.epoch == 0,
        worker=row.worker,
        trials=row.trials,
        best_us=row.best_us,
        faults=tuple(json.loads(row.faults)),
        error=row.error,
        result=replace(read_result(row.answer), problem=row.problem) if is_done else None,
        result_id=row.result_id if is_done else None,
    )
