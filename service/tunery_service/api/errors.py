"""The one shape of every error reply."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tunery.errors import DeviceError, InputError, TooLarge, TuneryError
from tunery_service.errors import DiskFull, NotFound, QueueFull, StoreError

# The first that fits an error gives its status and code.
_KINDS: tuple[tuple[type[Exception], int, str], ...] = (
    (NotFound, 404, "not_found"),
    (TooLarge, 422, "too_large"),
    (InputError, 422, "bad_input"),
    (DeviceError, 409, "no_device"),
    (QueueFull, 429, "queue_full"),
    (DiskFull, 507, "disk_full"),
    (StoreError, 503, "store_unavailable"),
    (Exception, 500, "internal"),
)
_LONGEST_TOKEN = 200


@dataclass(frozen=True)
class Error:
    code: str
    message: str  # the three below in one line, fit to show
    cause: str
    token: str | None = None  # the part of the input that is at fault
    place: str | None = None  # where it stood


@dataclass(frozen=True)
class ErrorReply:
    error: Error


RESPONSES: dict[int | str, dict[str, Any]] = {
    statuses: {"model": ErrorReply, "description": description}
    for statuses, description in (
        (422, "Bad input"),
        ("4XX", "A refusal"),
        ("5XX", "The database is unavailable or full"),
    )
}


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    code = "too_long" if status == 413 else HTTPStatus(status).name.lower()
    return _reply(status, Error(code, cause, cause), headers)


def handle_errors(app: FastAPI) -> None:
    # Starlette raises again what it gives to the handler of `Exception`, so that it is logged.
    for kind in (TuneryError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 404:
        error = NotFound("no such route; /docs lists those there are", request.scope["path"])
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        error = _first_fault(error)
    status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
    if isinstance(error, InputError):
        token = error.token and error.token[:_LONGEST_TOKEN]
        return _reply(status, Error(code, str(error), error.cause, token, error.place))
    cause = (
        str(error) if isinstance(error, TuneryError) else "a bug in Tunery; see the service's log"
    )
    return _reply(status, Error(code, cause, cause))


def _first_fault(error: RequestValidationError) -> InputError:
    # A misspelt name also leaves the right one missing, and it is the more telling of the two.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    given, place = first.get("input"), ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        return InputError("no such field; /docs lists those there are", first["loc"][-1], place)
    if first["type"] == "json_invalid":
        cause = f"not JSON at character {first['loc'][-1]}: {first['ctx']['error']}"
        return InputError(cause, place="body")
    if isinstance(given, bytes):
        return InputError("send it as `Content-Type: application/json`", place=place)
    token = str(given) if isinstance(given, str | int | float) else None
    return InputError(first["msg"], token, place)


def _reply(status: int, error: Error, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(asdict(ErrorReply(error))), status, headers, "application/json")
