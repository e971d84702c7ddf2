"""Serves the API on a socket, until a signal or its owner stops it."""

import gc
import signal
import socket
import sys

import uvicorn

from tunery.errors import TuneryError
from tunery_service.api.app import create_app
from tunery_service.service import Service

_GRACE_S = 3  # for requests in flight; event streams would go on for ever


class Server:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._refusal: TuneryError | None = None
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_graceful_shutdown=_GRACE_S,
        )
        self._uvicorn = uvicorn.Server(config)
        service.on_refusal = self.stop

    @property
    def is_stopping(self) -> bool:
        return self._uvicorn.should_exit

    def run(self, listener: socket.socket) -> None:
        # Full collections would walk the whole index, and a thread that works out a miss would
        # hold the interpreter for 5 ms at a time. Either shows in the slowest look-ups.
        gc.freeze()
        gc.set_threshold(50_000)
        sys.setswitchinterval(0.0005)
        # Uvicorn raises again the signal that stopped it, which would skip the clean-up below.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())
        self._service.start()
        try:
            self._uvicorn.run([listener])
        finally:
            self._service.stop()
        if self._refusal:
            raise self._refusal

    def stop(self, refusal: TuneryError | None = None) -> None:
        self._refusal = self._refusal or refusal
        self._uvicorn.should_exit = True
