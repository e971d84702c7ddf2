"""Serves the pages. The routes here are theirs alone, and no part of the versioned API."""

from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Response

from tunery.device import Device
from tunery_service.api.context import TheService
from tunery_service.api.results import TheResult
from tunery_service.dashboard.breakdown import break_down
from tunery_service.dashboard.files import PAGES, static_file
from tunery_service.dashboard.snippets import Snippet, snippets_for
from tunery_service.service import Service
from tunery_service.store.database import to_json
from tunery_service.store.jobs import load_job

_LONGEST_URL = 2048
_router = APIRouter(include_in_schema=False)


def add_dashboard(app: FastAPI) -> None:
    app.include_router(_router)
    for path in (*PAGES, "/static/{name:path}"):
        app.add_route(path, static_file, include_in_schema=False)


@_router.get("/dashboard/jobs/{job_id}")
def breakdown(service: TheService, job_id: str) -> Response:
    with service.database.read() as connection:
        has_ended = load_job(connection, job_id, "none").state.has_ended
    work_out = _of_ended_job if has_ended else _of_job
    return Response(work_out(service, job_id), media_type="application/json")


def _of_job(service: Service, job_id: str) -> str:
    def describe(name: str, driver: str) -> Device:
        service.index.refresh()  # another process may have stored these results just now
        return service.lookups.device(name, driver)[0]

    with service.database.read() as connection:
        return to_json(break_down(connection, job_id, describe))


_of_ended_job = lru_cache(maxsize=32)(_of_job)


@_router.get("/dashboard/results/{result_id}/snippets")
def snippets(
    result: TheResult, server: Annotated[str, Query(max_length=_LONGEST_URL)]
) -> list[Snippet]:
    """`server` is the service's address as the browser sees it, which a proxy may change."""
    return snippets_for(result, server)
