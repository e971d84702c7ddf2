"""Stored results: one for each problem, device and driver, and the ones that it replaced."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, bindparam, select

from tunery.primitives import parse_problem
from tunery.records import Result, Trial
from tunery.search.nearest import family_of, point_of
from tunery_service.store.database import Now, to_json
from tunery_service.store.tables import history, misses, results

T = TypeVar("T")

_BATCH = 500
_NO_LONGER_MISSED = misses.delete().where(
    misses.c.key == bindparam("key"), misses.c.device == bindparam("device")
)


@dataclass(frozen=True)
class Record:
    """A row of `results`."""

    result: Result
    device_id: int
    code: str  # the fingerprint of the code that rendered its plan, if that had not changed
    searched_s: float | None
    fallbacks: Sequence[Trial] = ()
    tuned_at: float | None = None  # None until it is stored
    id: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Version:
    """A result as it once stood."""

    result: Result
    tuned_at: float
    result_id: int
    is_replaced: bool


def batches(items: Sequence[T] | Iterator[T], size: int = _BATCH) -> Iterator[list[T]]:
    """By default, few enough for the parameters of one statement."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def read_result(answer: str | bytes) -> Result:
    return Result.from_dict(json.loads(answer))


def read_trials(listed: str) -> list[Trial]:
    return list(map(Trial.from_dict, json.loads(listed)))


def read_record(row: Row[Any]) -> Record:
    result, fallbacks = read_result(row.answer), read_trials(row.fallbacks)
    code = "" if row.is_stale else row.code
    return Record(result, row.device_id, code, row.searched_s, fallbacks, row.tuned_at, row.id)


def find_records(
    connection: Connection, keys: Sequence[str], device: str, driver: str
) -> dict[str, Record]:
    on_device = select(results).where(results.c.device == device, results.c.driver == driver)
    return {
        row.key: read_record(row)
        for batch in batches(keys)
        for row in connection.execute(on_device.where(results.c.key.in_(batch)))
    }


def results_of(connection: Connection, key: str) -> list[Result]:
    """A problem's results on every device and driver, the newest first."""
    statement = select(results.c.answer).where(results.c.key == key)
    return list(map(read_result, connection.scalars(statement.order_by(results.c.tuned_at.desc()))))


def versions_of(connection: Connection, key: str, device: str) -> list[Version]:
    """Every result that a problem has had on a device, under any driver, the newest first."""
    chosen = results.c.key == key, results.c.device == device
    standing = select(results.c.answer, results.c.tuned_at, results.c.id).where(*chosen)
    replaced = (
        select(history.c.answer, history.c.tuned_at, history.c.result_id)
        .join(results)
        .where(*chosen)
    )
    versions = (
        Version(read_result(answer), tuned_at, result_id, statement is replaced)
        for statement in (standing, replaced)
        for answer, tuned_at, result_id in connection.execute(statement)
    )
    return sorted(versions, key=lambda each: -each.tuned_at)


def save_record(
    connection: Connection, record: Record, replacing: Record | None, revision: int
) -> int:
    """Gives the result's id. `revision` is from `next_revision`, in the same transaction."""
    row = row_of(record, revision) | {"tuned_at": record.tuned_at or Now()}
    connection.execute(_NO_LONGER_MISSED, row)
    if replacing is None:
        return int(
            connection.execute(results.insert().values(row).returning(results.c.id)).scalar_one()
        )
    earlier = {"answer": to_json(replacing.result), "tuned_at": replacing.tuned_at}
    connection.execute(history.insert().values(result_id=replacing.id, **earlier))
    connection.execute(results.update().where(results.c.id == replacing.id).values(row))
    return replacing.id


def add_records(connection: Connection, records: Sequence[Record], revision: int) -> None:
    """Many at once, none of which replaces a stored one."""
    if rows := [row_of(each, revision) for each in records]:
        connection.execute(_NO_LONGER_MISSED, rows)
        connection.execute(results.insert(), rows)


def row_of(record: Record, revision: int) -> dict[str, Any]:
    result = record.result
    problem = parse_problem(result.problem)
    return {
        "key": problem.key,
        "device": result.device,
        "driver": result.driver,
        "device_id": record.device_id,
        "answer": to_json(result),
        "fallbacks": to_json(record.fallbacks),
        "family": family_of(problem),
        "point": point_of(problem),
        "problem": result.problem,
        "implementation": result.implementation,
        "time_us": result.time_us,
        "default_time_us": result.default_time_us,
        "floor_us": result.floor_us,
        "is_stale": False,
        "code": record.code,
        "searched_s": record.searched_s,
        "tuned_at": record.tuned_at,
        "revision": revision,
    }
