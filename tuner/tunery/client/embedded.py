"""The store in TUNERY_HOME: read directly, and tuned through a private service process."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tunery.client.server import ServerSource, ServiceError
from tunery.client.snapshot import SqliteCatalog, open_snapshot
from tunery.device import Device
from tunery.errors import InputError, TuneryError
from tunery.home import home, store_path
from tunery.records import Result
from tunery.search.lookup import Query, resolve_device

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

# What the caller writes to the service's input. If that closes first, the caller has died.
STOP, DETACH = b"s", b"d"
_STOP_LIMIT_S = 30.0


class EmbeddedSource(ServerSource):
    """The service starts with the first request that needs it. It listens on a socket that only
    this user can reach, and ends with this process, however that ends."""

    patience_s = 0.0

    def __init__(self) -> None:
        super().__init__("http://localhost")
        self._service: _Service | None = None

    def best(self, queries: Sequence[Query]) -> list[Result]:
        return _read(lambda catalog: list(map(catalog.answer, queries)))

    def device(self, name: str | None) -> Device:
        return _read(lambda catalog: resolve_device(catalog.sightings(), name))

    def detach(self) -> None:
        """Leave the service running until its jobs have ended."""
        if service := self._service:
            self._service = None
            service.detach()

    def close(self) -> None:
        """Stop the service, and wait for it. Jobs that have not ended are cancelled."""
        with self._connecting:
            super().close()
            if service := self._service:
                self._service = None
                service.stop()

    def _connect(self) -> httpx.Client:
        self._service = _Service()
        import httpx  # while the service starts

        transport = httpx.HTTPTransport(uds=self._service.address, verify=False)
        return httpx.Client(base_url=self._url, transport=transport, timeout=None)

    def _unreachable(self, error: Exception) -> TuneryError:
        cause = self._service.last_words() if self._service else ""
        return ServiceError(cause or f"the embedded service has stopped ({error})")


class _Service:
    def __init__(self) -> None:
        try:
            home().mkdir(parents=True, exist_ok=True)
            # Not in TMPDIR, which may be longer than a socket's address can be.
            self.address = str(Path(tempfile.mkdtemp(prefix="tunery-", dir="/tmp"), "socket"))
        except OSError as error:
            raise ServiceError(f"the embedded service can't start: {error}") from None
        # Requests wait in the socket's backlog until the service is ready, and fail if it exits.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunery_service.embedded", str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                # Ctrl-C must not reach a worker: its candidate would be blamed for the crash.
                start_new_session=True,
            )
        self._stop = weakref.finalize(self, _stop, self._process, os.getpid())

    def stop(self) -> None:
        self._stop()

    def detach(self) -> None:
        self._stop.detach()
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.write(DETACH)

    def last_words(self) -> str:
        """Why the service could not start."""
        return (self._stop() or "").strip()


def _stop(process: subprocess.Popen[bytes], caller: int) -> str:
    if os.getpid() != caller:  # a fork of the caller is ending
        return ""
    with suppress(subprocess.TimeoutExpired):
        return process.communicate(STOP, _STOP_LIMIT_S)[1].decode(errors="replace")
    process.kill()
    process.wait()
    return ""


def _read(reader: Callable[[SqliteCatalog], T]) -> T:
    """A store that is missing or damaged gives misses, since a caller always needs an answer."""
    path = store_path()
    if path.is_file():
        try:
            with open_snapshot(path) as database:
                return reader(SqliteCatalog(database))
        except InputError as error:
            if error.place != str(path):
                raise
            warnings.warn(f"stored results are ignored: {error}", stacklevel=3)
    return reader(SqliteCatalog())
