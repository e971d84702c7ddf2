"""The private service of one command or client. `tunery.client.embedded` starts it."""

import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tunery.client.embedded import DETACH
from tunery.errors import TuneryError
from tunery.home import home
from tunery_service.logs import log_as_json
from tunery_service.settings import Settings
from tunery_workers.survey import start_survey

if TYPE_CHECKING:
    from tunery_service.server import Server
    from tunery_service.service import Service

_LOG_BYTES = 5 * 2**20


def _serve(listener: socket.socket) -> None:
    survey = start_survey()
    from tunery_service.server import Server  # while the survey runs
    from tunery_service.service import Service
    from tunery_service.store.database import Database

    service = Service(Settings(is_embedded=True), Database(), survey())
    service.cancel_abandoned_jobs()
    server = Server(service)
    threading.Thread(target=_follow_caller, args=(service, server), daemon=True).start()
    server.run(listener)
    with suppress(TuneryError):
        service.cancel_abandoned_jobs()
    service.database.close()


def _follow_caller(service: "Service", server: "Server") -> None:
    try:
        if os.read(0, 1) == DETACH:
            service.await_own_jobs(lambda: server.is_stopping)
    finally:
        server.stop()


def _main() -> int:
    listener, caller = socket.socket(fileno=int(sys.argv[1])), os.dup(2)
    listener.set_inheritable(False)
    address, log = Path(listener.getsockname()), home() / "service.log"
    try:
        is_long = log.exists() and log.stat().st_size > _LOG_BYTES
        os.dup2(
            os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * is_long, 0o600), 2
        )
        log_as_json()
        _serve(listener)
    except (TuneryError, OSError) as error:
        os.write(caller, str(error).encode(errors="replace"))
        return 1
    except Exception as error:
        os.write(
            caller,
            f"the embedded service failed with {error!r}; see {log}".encode(errors="replace"),
        )
        raise
    finally:
        address.unlink()
        address.parent.rmdir()
    return 0


if __name__ == "__main__":
    sys.exit(_main())
