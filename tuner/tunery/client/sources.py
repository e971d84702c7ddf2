"""Where results come from: a server, the embedded store or a snapshot."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from tunery.client.embedded import EmbeddedSource
from tunery.client.jobs import Job, JobRequest
from tunery.client.server import ServerSource
from tunery.client.snapshot import SnapshotSource
from tunery.device import Device
from tunery.errors import InputError
from tunery.records import Result
from tunery.search.lookup import Query


class Source(Protocol):
    def best(self, queries: Sequence[Query]) -> list[Result]:
        """An answer for each query. Nothing is tuned, and no process is started."""

    def device(self, name: str | None) -> Device:
        """The description that answers for this name are rendered with."""

    def submit(self, request: JobRequest) -> Job: ...

    def wait(self, job_id: str, on_progress: Callable[[Job], None] | None = None) -> Job:
        """The job, once it has ended. `on_progress` sees it with its running tasks only."""

    def cancel(self, job_id: str) -> Job: ...

    def close(self) -> None: ...


def open_source(where: str | Path | None = None, token: str | None = None) -> Source:
    """A server's URL or a snapshot's path. None is TUNERY_SERVER, or else the embedded store."""
    if isinstance(where, Path) or (where and "://" not in where):
        if isinstance(where, str) and re.fullmatch(r"[^/]+:[0-9]+/?", where):
            raise InputError("a server's URL starts with http:// or https://", where)
        return SnapshotSource(Path(where))
    return open_service(where, token)


def open_service(url: str | None = None, token: str | None = None) -> ServerSource:
    """A source that can tune, and that offers every route of the API."""
    if url := url or os.environ.get("TUNERY_SERVER"):
        return ServerSource(url, token or os.environ.get("TUNERY_TOKEN"))
    return EmbeddedSource()
