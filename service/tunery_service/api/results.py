"""Stored results: listings, their trials and history, exports and imports."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, BinaryIO, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy.exc import OperationalError

from tunery.primitives import MAX_PROBLEM_TEXT, parse_problem
from tunery.records import Trial
from tunery_service import limits
from tunery_service.api.context import Limit, Name, Offset, Strict, TheService
from tunery_service.errors import DiskFull, NotFound, StoreError
from tunery_service.service import Service
from tunery_service.store.exports import Format, export
from tunery_service.store.imports import Imported, import_snapshot
from tunery_service.store.listing import Filter, Listed, Listing, Page, Sort
from tunery_service.store.pruning import Pruned, prune
from tunery_service.store.results import Version, versions_of
from tunery_service.store.trials import load_trials, subject_of

router = APIRouter(prefix="/v1", tags=["results"])

_AUDIT_S = 10.0
_DOWNLOADS: dict[Format, tuple[str, str]] = {
    "snapshot": ("tunery.db", "application/vnd.sqlite3"),
    "table": ("tunery-table.txt", "text/plain"),
    "csv": ("tunery.csv", "text/csv"),
    "t4": ("tunery-t4.json", "application/json"),
}


@dataclass(frozen=True)
class TensorFacts:
    name: str
    role: str
    dtype: str
    shape: list[int]
    nbytes: int


@dataclass(frozen=True)
class Detailed(Listed):
    description: str = ""
    tensors: list[TensorFacts] = field(default_factory=list)
    flops: int = 0
    bytes_moved: int = 0
    others: list[Listed] = field(default_factory=list)  # on other devices and drivers


class Wanted(Strict):
    kind: Name = None
    dir: Name = None
    dt: Name = None
    device: Name = None
    driver: Name = None
    implementation: Name = None
    match: Literal["exact", "stale"] | None = None
    search: str | None = Field(
        None,
        max_length=MAX_PROBLEM_TEXT,
        description="Words, each of which must be in the problem or the winner's name.",
    )
    id: int | None = Field(None, ge=0, le=2**31)

    def filter(self, service: Service) -> Filter:
        """A device may be named as in a look-up."""
        given = Filter(**{each.name: getattr(self, each.name) for each in fields(Filter)})
        device = self.device and service.lookups.device(self.device, None)[0].name
        return replace(given, device=device)


class Paged(Wanted):
    sort: Sort = "tuned_at"
    order: Literal["asc", "desc"] = "desc"
    offset: Offset = 0
    limit: Limit = 50


class Exported(Wanted):
    format: Format = "snapshot"
    trials: bool = Field(False, description="Whether a snapshot also holds the results' trials.")


def _listed(service: TheService, result_id: int) -> Listed:
    if service.index.result(result_id):
        _audit(service, [result_id])
        return next(Listing(service.index).listed([result_id]))
    raise NotFound("no such result", str(result_id))


def _audit(service: Service, ids: Sequence[int]) -> None:
    """So that a result whose plan is unchanged is not called stale for want of a look."""
    with suppress(StoreError):
        service.audit.check(ids, _AUDIT_S)


TheResult = Annotated[Listed, Depends(_listed)]


@router.get("/results")
def page(service: TheService, asked: Annotated[Paged, Query()]) -> Page:
    wanted, descending = asked.filter(service), asked.order == "desc"
    return Listing(service.index).page(wanted, asked.sort, descending, asked.offset, asked.limit)


@router.get("/results/{result_id}")
def result(service: TheService, listed: TheResult) -> Detailed:
    problem, index = parse_problem(listed.problem), service.index
    names = dict.fromkeys(each.device.name for each in index.sightings())
    others = [each for name in names for each in index.ids(name, problem.key) if each != listed.id]
    return Detailed(
        **vars(listed),
        description=problem.description,
        tensors=[
            TensorFacts(
                each.name, each.role.value, str(each.dtype), list(each.layout.shape), each.nbytes
            )
            for each in problem.tensors
        ],
        flops=problem.flops,
        bytes_moved=problem.bytes_moved,
        others=list(Listing(index).listed(others)),
    )


@router.get("/results/{result_id}/trials")
def trials(service: TheService, listed: TheResult) -> list[Trial]:
    """In the order of the search, with the causes of failures."""
    with service.database.read() as connection:
        return load_trials(connection, subject_of(listed))


@router.get("/results/{result_id}/history")
def history(service: TheService, listed: TheResult) -> list[Version]:
    """Every result that the problem has had on this device, under any driver, newest first."""
    with service.database.read() as connection:
        return versions_of(connection, parse_problem(listed.problem).key, listed.device)


@router.get(
    "/export",
    response_class=Response,
    responses={200: {"content": {media: {} for _, media in _DOWNLOADS.values()}}},
)
def download(service: TheService, asked: Annotated[Exported, Query()]) -> StreamingResponse:
    """The results that pass the filters."""
    name, media_type = _DOWNLOADS[asked.format]
    ids = Listing(service.index).select(asked.filter(service)).tolist()
    if asked.format == "csv":  # the only one that says what is stale
        _audit(service, ids)
    with _scratch_folder() as folder:
        export(service.database, service.index, ids, asked.format, folder / name, asked.trials)
        file = (folder / name).open("rb")  # it outlives its name
        headers = {
            "Content-Disposition": f'attachment; filename="{name}"',
            "Content-Length": str((folder / name).stat().st_size),
        }
    return StreamingResponse(_chunks(file), media_type=media_type, headers=headers)


@router.post(
    "/import",
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {
                "application/octet-stream": {"schema": {"type": "string", "format": "binary"}}
            },
        }
    },
)
async def upload(service: TheService, request: Request) -> Imported:
    """Merge a snapshot, which is the request's body. Doing so again changes nothing."""
    too_long = HTTPException(413, f"a snapshot stops at {limits.SNAPSHOT_BYTES // 2**30} GiB")
    if int(request.headers.get("content-length", 0)) > limits.SNAPSHOT_BYTES:
        raise too_long
    with _scratch_folder() as folder:
        with (folder / "snapshot").open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
                if file.tell() > limits.SNAPSHOT_BYTES:
                    raise too_long
        imported = await run_in_threadpool(import_snapshot, service.database, folder / "snapshot")
    await run_in_threadpool(service.follow)
    return imported


@router.post("/prune")
def remove_old(
    service: TheService, days: Annotated[float, Query(ge=0, le=limits.PRUNED_DAYS)]
) -> Pruned:
    """Remove ended jobs, and trials of superseded plans, that are older than so many days."""
    return prune(service.database, days * 86_400)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix="tunery-") as folder:
            yield Path(folder)
    except (OSError, OperationalError) as error:
        raise DiskFull(
            f"the service's temporary folder can't be written: {getattr(error, 'orig', error)}"
        ) from None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(2**20):
            yield chunk
