"""Jobs: submit, preview, follow and cancel."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, Field

from tunery.client.jobs import Job, JobRequest
from tunery.formats import Skipped, Upload, Workload, read_workload
from tunery_service import limits
from tunery_service.api.best import EXAMPLE
from tunery_service.api.context import LONGEST_NAME, Limit, Offset, Strict, TheService
from tunery_service.errors import StoreError
from tunery_service.store.database import storable, to_json
from tunery_service.store.jobs import Detail, recent_jobs

router = APIRouter(prefix="/v1", tags=["jobs"])

_EVENT_S = 0.5
_QUIET_EVENTS = 30  # after so many turns with no change, a comment keeps proxies from hanging up

Word = Annotated[str, Field(max_length=LONGEST_NAME)]
Value = Annotated[str, Field(max_length=LONGEST_NAME, coerce_numbers_to_str=True)]
Words = Annotated[list[Word], Field(max_length=64)]
Seconds = Annotated[float | None, Field(ge=0, le=limits.BUDGET_S)]


class File(Strict):
    name: Word = "upload"
    text: str


class JobBody(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"problems": [EXAMPLE]}]})

    problems: list[str | dict[str, Any]] = Field([], max_length=limits.PROBLEMS_A_JOB)
    files: list[File] = Field(
        [], max_length=100, description="In any format that `tunery tune` reads."
    )
    options: dict[Word, Value] = Field({}, max_length=64, description='Such as {"dt": "bf16"}.')
    kinds: Words = Field([], description="Only problems of these kinds.")
    top: int | None = Field(None, ge=1, description="Only so many problems, the most used.")
    devices: Words = Field([], description="Names, vendors, or words of a model's name.")
    budget_s: Seconds = Field(None, description="Of search, for each problem.")
    total_budget_s: Seconds = Field(None, description="Of each device model's time, for the job.")
    priority: int = Field(0, ge=-100, le=100, description="Higher goes first.")
    force: bool = Field(False, description="Search again where a result is stored.")
    table: str | None = Field(None, description="A lookup table, whose entries are tried first.")
    impl: Words = Field([], description="Only implementations whose names hold one of these.")
    skip_impl: Words = Field([], description="No implementation whose name holds one of these.")
    experimental: bool = False

    def request(self) -> JobRequest:
        return JobRequest(**{each.name: getattr(self, each.name) for each in fields(JobRequest)})

    def workload(self) -> Workload:
        uploads = [Upload(each.text, each.name) for each in self.files]
        workload = read_workload([*self.problems, *uploads], options=self.options, kinds=self.kinds)
        return replace(workload, entries=workload.entries[: self.top])


@dataclass(frozen=True)
class Understood:
    problem: str
    description: str
    count: int
    names: list[str]


@dataclass(frozen=True)
class Preview:
    summary: str
    problems: list[Understood]
    skipped: list[Skipped]
    notices: list[str]


@router.post("/jobs", status_code=202)
def submit(service: TheService, body: JobBody) -> Job:
    """Queue each problem on each device, but for what is tuned already or in flight."""
    return service.submit(body.request(), body.workload())


@router.post("/preview")
def preview(body: JobBody) -> Preview:
    """What a job's problems and files are read as. Nothing is queued."""
    workload = body.workload()
    problems = [
        Understood(
            each.problem.text, each.problem.description, each.count, list(map(storable, each.names))
        )
        for each in workload.entries[: limits.PROBLEMS_A_JOB]
    ]
    skipped = [
        Skipped(storable(each.text), storable(each.reason), storable(each.place), each.count)
        for each in workload.skipped[: limits.PROBLEMS_A_JOB]
    ]
    return Preview(workload.summary, problems, skipped, list(map(storable, workload.notices)))


@router.get("/jobs")
def recent(service: TheService, limit: Limit = 50, offset: Offset = 0) -> list[Job]:
    """The newest first, without their tasks."""
    with service.database.read() as connection:
        return recent_jobs(connection, limit, offset)


@router.get("/jobs/{job_id}")
def job(service: TheService, job_id: str, tasks: Detail = "all") -> Job:
    return service.job(job_id, tasks)


@router.delete("/jobs/{job_id}")
def cancel(service: TheService, job_id: str) -> Job:
    """Finished results and trials stay. A task that another job also wants goes on."""
    return service.cancel(job_id)


@router.get(
    "/jobs/{job_id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def events(service: TheService, job_id: str) -> StreamingResponse:
    """Server-sent events, each the job with its running tasks. The last is of its end."""

    async def stream(job: Job) -> AsyncIterator[str]:
        sent, quiet = None, 0
        while True:
            quiet = 0 if job != sent else quiet + 1
            if quiet % _QUIET_EVENTS == 0:
                yield ":\n\n" if quiet else f"data: {to_json(job)}\n\n"
            if job.state.has_ended:
                return
            sent = job
            await asyncio.sleep(_EVENT_S)
            with suppress(StoreError):
                job = await run_in_threadpool(service.job, job_id, "running")

    first = service.job(job_id, "running")
    return StreamingResponse(
        stream(first), media_type="text/event-stream", headers={"Cache-Control": "no-store"}
    )
