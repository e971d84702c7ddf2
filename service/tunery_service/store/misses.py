"""How often each problem was asked for without an exact answer."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, func, or_, select, tuple_

from tunery_service.store.database import Now, take_turn, upsert
from tunery_service.store.tables import jobs, misses

MOST_KEPT = 10_000
IDLE_OWNER = "misses"  # of the jobs that tune them

_LEAST_ASKED = 3
_MOST_QUEUED_AN_HOUR = 100
_AGAIN_AFTER_S = 86_400  # a miss whose tuning failed


@dataclass(frozen=True)
class Miss:
    problem: str
    device: str
    asked: int
    asked_at: float


def count_misses(connection: Connection, counts: Mapping[tuple[str, str], int]) -> None:
    """Add to the count of each key and device. The least asked make room."""
    take_turn(connection)
    insert = upsert(connection, misses).values(asked_at=Now())
    changes = {"asked": misses.c.asked + insert.excluded.asked, "asked_at": Now()}
    rows = [
        {"key": key, "device": device, "asked": count} for (key, device), count in counts.items()
    ]
    connection.execute(
        insert.on_conflict_do_update(index_elements=["key", "device"], set_=changes), rows
    )
    excess = connection.execute(select(func.count()).select_from(misses)).scalar_one() - MOST_KEPT
    if excess > 0:
        least = (
            select(misses.c.key, misses.c.device)
            .order_by(misses.c.asked, misses.c.asked_at)
            .limit(excess)
        )
        connection.execute(misses.delete().where(tuple_(misses.c.key, misses.c.device).in_(least)))


def most_asked(connection: Connection, limit: int) -> list[Miss]:
    statement = select(*misses.c["key", "device", "asked", "asked_at"]).order_by(
        misses.c.asked.desc(), misses.c.key
    )
    return [Miss(*row) for row in connection.execute(statement.limit(limit))]


def take_miss(connection: Connection, device: str) -> str | None:
    """The key that most deserves an idle device, if the hour's allowance has room for it."""
    take_turn(connection)
    lately = select(func.count()).where(
        jobs.c.owner == IDLE_OWNER, jobs.c.created_at > Now() - 3600
    )
    if connection.execute(lately).scalar_one() >= _MOST_QUEUED_AN_HOUR:
        return None
    is_due = or_(misses.c.queued_at.is_(None), misses.c.queued_at < Now() - _AGAIN_AFTER_S)
    deserving = select(misses.c.key).where(
        misses.c.device == device, misses.c.asked >= _LEAST_ASKED, is_due
    )
    key: str | None = connection.scalar(deserving.order_by(misses.c.asked.desc()).limit(1))
    if key:
        taken = misses.update().where(misses.c.key == key, misses.c.device == device)
        connection.execute(taken.values(queued_at=Now()))
    return key
