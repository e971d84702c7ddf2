"""Serves the pages. The routes here are theirs alone, and no part of the versioned API."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from tunery_service.api.context import TheService
from tunery_service.api.results import TheResult
from tunery_service.dashboard.breakdown import Breakdown, break_down
from tunery_service.dashboard.snippets import Snippet, snippets_for

_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{use} 'none'" for use in ("base-uri", "form-action", "frame-ancestors")),
    # Only the templates' own static text can become markup.
    "require-trusted-types-for 'script'",
    "trusted-types lit-html",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    # Checked at each load, so that an upgrade never mixes the modules of two releases.
    "Cache-Control": "no-cache",
}
_LONGEST_URL = 2048


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


_files = _Files(directory=Path(__file__).with_name("static"))
_router = APIRouter(include_in_schema=False)


def add_dashboard(app: FastAPI) -> None:
    app.include_router(_router)
    app.mount("/static", _files)


@_router.api_route("/", methods=["GET", "HEAD"])
async def index(request: Request) -> Response:
    return await _files.get_response("index.html", request.scope)


@_router.get("/dashboard/jobs/{job_id}")
def breakdown(service: TheService, job_id: str) -> Breakdown:
    return break_down(service.job(job_id), lambda *named: service.lookups.device(*named)[0])


@_router.get("/dashboard/results/{result_id}/snippets")
def snippets(
    result: TheResult, server: Annotated[str, Query(max_length=_LONGEST_URL)]
) -> list[Snippet]:
    """`server` is the service's address as the browser sees it, which a proxy may change."""
    return snippets_for(result, server)
