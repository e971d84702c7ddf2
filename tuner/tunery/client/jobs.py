"""A job as its caller sees it: what is asked, and how far it has come."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tunery.records import Result


@dataclass(frozen=True)
class JobRequest:
    """The body of `POST /v1/jobs`."""

    problems: Sequence[str | Mapping[str, Any]]  # texts, or objects with named fields
    devices: Sequence[str] = ()
    budget_s: float | None = None
    total_budget_s: float | None = None
    priority: int = 0
    force: bool = False
    table: str | None = None  # the text of a lookup table
    impl: Sequence[str] = ()
    skip_impl: Sequence[str] = ()
    experimental: bool = False


class JobState(StrEnum):
    """The state of a job, or of one of its tasks."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self not in (JobState.QUEUED, JobState.RUNNING)


@dataclass(frozen=True)
class Task:
    """One problem on one device."""

    id: int
    problem: str
    names: tuple[str, ...]
    count: int
    device: str
    state: JobState
    already_tuned: bool  # answered from the store
    worker: str | None
    trials: int
    best_us: float | None  # so far
    faults: tuple[str, ...]  # candidates that were wrong, crashed or hung, each with its cause
    error: str | None
    result: Result | None
    result_id: int | None


@dataclass(frozen=True)
class Job:
    id: str
    state: JobState
    created_at: float  # seconds since 1970
    priority: int
    counts: Mapping[JobState, int]  # of tasks
    expected_s: float  # roughly, as judged at submission
    notices: tuple[str, ...]
    tasks: tuple[Task, ...]

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> Job:
        rebuilt = {
            "state": JobState(fields["state"]),
            "counts": {JobState(state): count for state, count in fields["counts"].items()},
            "notices": tuple(fields["notices"]),
            "tasks": tuple(map(_task, fields["tasks"])),
        }
        return Job(**{**fields, **rebuilt})


def _task(fields: Mapping[str, Any]) -> Task:
    rebuilt = {
        "names": tuple(fields["names"]),
        "state": JobState(fields["state"]),
        "faults": tuple(fields["faults"]),
        "result": fields["result"] and Result.from_dict(fields["result"]),
    }
    return Task(**{**fields, **rebuilt})
