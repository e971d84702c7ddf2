"""Look-ups: the best config, its plan, and the reasons behind it."""

from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import unquote_to_bytes

import anyio
from fastapi import APIRouter, Request, Response
from fastapi import Query as InQuery
from pydantic import Field
from starlette.types import ASGIApp, Receive, Scope, Send

from tunery.client.explanation import Explanation, explain
from tunery.client.plan_schema import PlannedResult, with_plan
from tunery.client.server import MAX_QUERIES
from tunery.device import Device
from tunery.formats.workload import located
from tunery.primitives import parse_problem
from tunery.records import Result
from tunery.search.choices import Selection
from tunery.search.lookup import Query
from tunery_service.api.context import LONGEST_NAME, Name, Strict, TheService
from tunery_service.lookups import Lookups
from tunery_service.store.results import read_result

router = APIRouter(prefix="/v1", tags=["look-ups"])

EXAMPLE = "bnorm --dt=bf16 --tag=nhwc --flags=CHR mb32ic64ih56"
_PLAIN_PARAMETERS = {b"problem", b"device", b"driver"}
_JSON = (b"content-type", b"application/json")
# Look-ups have threads of their own, so that requests stuck on the database can't starve them.
_threads = anyio.CapacityLimiter(4)


class Subject(Strict):
    problem: str = Field(examples=[EXAMPLE])
    device: Name = Field(None, description="May be left out where jobs default to one device.")
    driver: Name = None


class Lookup(Subject):
    max_scratch: int | None = Field(None, ge=0, description="In bytes.")
    libraries: Literal["any", "none"] = "any"

    def query(self) -> Query:
        device, driver = self.device or None, self.driver or None
        return Query(self.problem, device, driver, self.max_scratch, self.libraries == "any")


class Batch(Strict):
    queries: list[Lookup] = Field(max_length=MAX_QUERIES)


class Doubt(Subject):
    experimental: bool = False


@dataclass(frozen=True)
class Answers:
    results: list[Result]


class FastLookups:
    """Answers a plain `GET /v1/best` ahead of the framework, whose routing and validation cost
    several times more than a hit does. All else, errors included, goes on to the route."""

    def __init__(self, app: ASGIApp, lookups: Lookups) -> None:
        self._app, self._lookups = app, lookups

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == "/v1/best" and scope.get("method") == "GET":
            request = scope["query_string"]
            if body := self._lookups.recall(request) or await self._first_sight(request):
                headers = [_JSON, (b"content-length", b"%d" % len(body))]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                return await send({"type": "http.response.body", "body": body})
        return await self._app(scope, receive, send)

    async def _first_sight(self, request: bytes) -> bytes | None:
        fields = {}
        # The usual escapes first: the library takes longer over each than a whole look-up.
        for pair in request.replace(b"+", b" ").replace(b"%20", b" ").split(b"&"):
            name, _, value = pair.partition(b"=")
            if name not in _PLAIN_PARAMETERS:
                return None
            value = value.replace(b"%3D", b"=").replace(b"%2F", b"/").replace(b"%3A", b":")
            value = unquote_to_bytes(value) if b"%" in value else value
            fields[name] = value.decode(errors="replace")
        device, driver = fields.get(b"device", ""), fields.get(b"driver", "")
        if len(device) + len(driver) > LONGEST_NAME:
            return None
        asked = fields.get(b"problem", ""), device or None, driver or None
        try:
            return (
                self._lookups.exact(*asked, request)
                or self._lookups.guessed(Query(*asked), request)
                or await _in_a_thread(self._lookups, Query(*asked), request)
            )
        except Exception:  # the route meets it again, and gives it its shape
            return None


async def _in_a_thread(lookups: Lookups, query: Query, request: bytes) -> bytes:
    return await anyio.to_thread.run_sync(lookups.answer, query, request, limiter=_threads)


@router.get("/best", response_model=Result)
async def best(
    service: TheService, request: Request, lookup: Annotated[Lookup, InQuery()]
) -> Response:
    """The best known config. It is always valid for the problem, and never waits for tuning."""
    body = await _in_a_thread(service.lookups, lookup.query(), request.scope["query_string"])
    return Response(body, media_type="application/json")


@router.post("/best", response_model=Answers)
def best_of_many(service: TheService, body: Batch) -> Response:
    """An answer for each query, in order."""
    answers = []
    for number, each in enumerate(body.queries):
        with located(f"body.queries.{number}"):
            answers.append(service.lookups.answer(each.query()))
    return Response(b'{"results":[%b]}' % b",".join(answers), media_type="application/json")


@router.get("/plan")
def plan(service: TheService, lookup: Annotated[Lookup, InQuery()]) -> PlannedResult:
    """The answer of `/v1/best`, with the sources and launches that carry it out."""
    device, _ = service.lookups.device(lookup.device or None, lookup.driver or None)
    return with_plan(read_result(service.lookups.answer(lookup.query())), device)


@router.get("/explain")
def explanations(service: TheService, doubt: Annotated[Doubt, InQuery()]) -> list[Explanation]:
    """Each implementation in order, with its configs and expected time or its refusal."""
    device, _ = service.lookups.device(doubt.device or None, doubt.driver or None)
    return explain(parse_problem(doubt.problem), device, Selection(experimental=doubt.experimental))


@router.get("/device")
def description(
    service: TheService, device: Annotated[str, InQuery(max_length=LONGEST_NAME)] = ""
) -> Device:
    """The description that answers for a device's name are rendered with."""
    return service.lookups.device(device or None, None)[0]
