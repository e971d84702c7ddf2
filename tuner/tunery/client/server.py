"""A Tunery service, over HTTP."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tunery.client.jobs import Job, JobRequest
from tunery.client.snapshot import SqliteCatalog
from tunery.device import Device
from tunery.errors import DeviceError, InputError, TooLarge, TuneryError
from tunery.records import Match, Result
from tunery.search.lookup import Query, look_up

if TYPE_CHECKING:
    import httpx

MAX_QUERIES = 1000  # in one request

_POLL_S = 0.25
_CONNECT_S, _REPLY_S = 5.0, 300.0
_CREDENTIALS = re.compile(r"(^|//)[^/]*@")


class ServiceError(TuneryError):
    """A request that the service refused or failed for a reason other than its input."""


class Unavailable(ServiceError):
    """The service or its database can't be reached just now."""


class ServerSource:
    # How long `wait` outlasts a restart of the service or of its database.
    patience_s = 120.0

    def __init__(self, url: str, token: str | None = None) -> None:
        self.address = _CREDENTIALS.sub(r"\1", url)  # fit to show
        if not re.match(r"https?://[^/:]", self.address):
            raise InputError(
                "a server's URL starts with http:// or https:// and a host", self.address
            )
        self._url, self._token = url, (token or "").strip()
        if not re.fullmatch("[!-~]*", self._token):
            raise InputError("the token is damaged: it has a space, or a character outside ASCII")
        self._http: httpx.Client | None = None
        self._connecting = threading.RLock()  # two threads must not each start an embedded service

    def best(self, queries: Sequence[Query]) -> list[Result]:
        results: list[Result] = []
        for start in range(0, len(queries), MAX_QUERIES):
            body = {"queries": list(map(_query_fields, queries[start : start + MAX_QUERIES]))}
            results += map(Result.from_dict, self.call("POST", "/v1/best", json=body)["results"])
        # The caller's description gives a better untuned choice than a device's name alone.
        return [
            look_up(query, SqliteCatalog())
            if isinstance(query.device, Device) and result.match is Match.DEFAULT
            else result
            for query, result in zip(queries, results, strict=True)
        ]

    def device(self, name: str | None) -> Device:
        parameters = {"device": name} if name else {}
        return Device.from_dict(self.call("GET", "/v1/device", params=parameters))

    def submit(self, request: JobRequest) -> Job:
        return Job.from_dict(self.call("POST", "/v1/jobs", json=asdict(request)))

    def job(self, job_id: str, tasks: str = "all") -> Job:
        return Job.from_dict(self.call("GET", _job_path(job_id), params={"tasks": tasks}))

    def wait(self, job_id: str, on_progress: Callable[[Job], None] | None = None) -> Job:
        answered = time.monotonic()
        while True:
            try:
                job = self.job(job_id, "running")
                if job.state.has_ended:
                    return self.job(job_id)
                answered = time.monotonic()
                if on_progress:
                    on_progress(job)
            except Unavailable:
                if time.monotonic() - answered >= self.patience_s:
                    raise
            time.sleep(_POLL_S)

    def cancel(self, job_id: str) -> Job:
        return Job.from_dict(self.call("DELETE", _job_path(job_id)))

    def close(self) -> None:
        with self._connecting:
            if http := self._http:
                self._http = None
                http.close()

    def call(self, method: str, path: str, **options: Any) -> Any:
        """Any route's JSON reply. The options are those of httpx."""
        with self.stream(method, path, **options) as reply:
            reply.read()
            try:
                return reply.json()
            except ValueError:
                raise ServiceError(f"{self.address} is not a Tunery service") from None

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        import httpx

        try:
            with self._connecting:
                http = self._http = self._http or self._connect()
            with http.stream(method, path, **options) as reply:
                if not reply.is_success:
                    reply.read()
                    raise _error(reply, self.address)
                yield reply
        except httpx.InvalidURL:
            raise InputError("not a valid URL", self.address) from None
        except httpx.TransportError as error:
            raise self._unreachable(error) from None

    def _connect(self) -> httpx.Client:
        import httpx

        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        timeout = httpx.Timeout(_REPLY_S, connect=_CONNECT_S)
        return httpx.Client(base_url=self._url, headers=headers, timeout=timeout)

    def _unreachable(self, error: Exception) -> TuneryError:
        return Unavailable(f"the service at {self.address} can't be reached: {error}")


def _job_path(job_id: str) -> str:
    if not (job_id.isascii() and job_id.isalnum()):
        raise InputError("no such job", job_id)
    return f"/v1/jobs/{job_id}"


def _query_fields(query: Query) -> dict[str, Any]:
    device, driver = query.device, query.driver
    if isinstance(device, Device):
        driver, device = device.driver, device.name
    return {
        "problem": query.problem,
        "device": device,
        "driver": driver,
        "max_scratch": query.max_scratch,
        "libraries": "any" if query.libraries else "none",
    }


def _error(reply: httpx.Response, address: str) -> TuneryError:
    try:
        error = reply.json()["error"]
        code, message = error["code"], error["message"]
    except (ValueError, KeyError, TypeError):  # from a proxy, or from some other server
        code, message = "", f"{address} answered {reply.status_code} {reply.reason_phrase}"
    if code in ("bad_input", "too_large", "not_found"):
        kind = TooLarge if code == "too_large" else InputError
        return kind(error["cause"], error["token"], error["place"])
    if code == "no_device":
        return DeviceError(message)
    return (Unavailable if reply.status_code in (502, 503, 504) else ServiceError)(message)
