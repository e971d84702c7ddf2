"""The dispatcher's process, and the service's hold on it.

Ray ends its driver when it loses the cluster's head, and look-ups must outlive that. So the
dispatcher has a process of its own, which shares nothing with the API but the database.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import import_module

from tunery.errors import InputError, TuneryError
from tunery_service.logs import log_as_json
from tunery_workers.ray_environment import ray_environment
from tunery_workers.survey import Survey

_BAD_INPUT = 2
_CONNECTED = b"\n"  # the first that a dispatcher says, unless that is why it failed
_MOST_FAILED_STARTS = 3  # of a private Ray's worker
_STOP_S = 20.0


@dataclass(frozen=True)
class Assignment:
    database: str
    ray_address: str | None
    survey: str | None  # of this machine, for a private Ray
    owner: str | None


class DispatcherProcess:
    """It stops when its input closes, and so never outlives the service."""

    def __init__(self, assignment: Assignment) -> None:
        self.started_at = time.monotonic()
        self._said = b""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # a terminal's Ctrl-C would kill Ray under a running task
        )
        assert self._process.stdin and self._process.stdout
        os.set_blocking(self._process.stdout.fileno(), False)
        # Not as arguments, which any user can read: the URL may hold a password.
        self._process.stdin.write(json.dumps(asdict(assignment)).encode() + b"\n")
        self._process.stdin.flush()

    @property
    def is_connected(self) -> bool:
        """Whether it has reached its cluster."""
        assert self._process.stdout
        if not self._said:
            with suppress(BlockingIOError):
                self._said = os.read(self._process.stdout.fileno(), 1)
        return self._said == _CONNECTED

    def failure(self) -> TuneryError | None:
        """Why it ended, or None while it runs."""
        if (status := self._process.poll()) is None:
            return None
        cause = self.stop() or f"the dispatcher lost its Ray cluster (exit status {status})"
        return InputError(cause) if status == _BAD_INPUT else TuneryError(cause)

    def stop(self) -> str:
        """Gives its last words."""
        words = b""
        with suppress(subprocess.TimeoutExpired):
            words = self._process.communicate(timeout=_STOP_S)[0]
        # Whatever Ray left behind is in the group that the dispatcher led.
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        return (self._said + words).decode(errors="replace").strip()


def _dispatch(assignment: Assignment, stopping: threading.Event, service: int) -> None:
    with ray_environment(is_private=assignment.ray_address is None) as folder:
        from tunery_workers.cluster import joined_cluster, private_cluster

        if assignment.ray_address:
            connecting = joined_cluster(folder, assignment.ray_address)
        else:
            connecting = private_cluster(folder, Survey.from_json(assignment.survey or ""))
        # Starting Ray is mostly waiting.
        importing = threading.Thread(target=import_module, args=(f"{__package__}.dispatcher",))
        importing.start()
        with connecting as cluster:
            importing.join()
            from tunery_service.dispatch.dispatcher import Dispatcher
            from tunery_service.store.database import Database

            signal.signal(signal.SIGTERM, lambda *_: stopping.set())  # Ray has set its own
            dispatcher = Dispatcher(Database(assignment.database), cluster, assignment.owner)
            dispatcher.start()
            os.write(service, _CONNECTED)
            try:
                while not stopping.wait(1):
                    for lane in dispatcher.lanes if assignment.survey else ():
                        if lane.failed_starts > _MOST_FAILED_STARTS:
                            raise TuneryError(f"Ray can't start a worker: {lane.chore.failure}")
            finally:
                dispatcher.stop()


def _main() -> int:
    # Ray's processes inherit these descriptors, and must not hold the service's pipes open.
    orders, last_words = os.fdopen(os.dup(0), "rb", buffering=0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    log_as_json()
    assignment, stopping = Assignment(**json.loads(orders.readline())), threading.Event()

    def await_close() -> None:
        orders.read()
        stopping.set()
        time.sleep(_STOP_S)  # Ray may be waiting for a cluster that is gone
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=await_close, daemon=True).start()
    try:
        _dispatch(assignment, stopping, last_words)
    except Exception as error:
        if not isinstance(error, TuneryError):
            logging.exception("the dispatcher failed")
        os.write(last_words, str(error)[:2000].encode(errors="replace"))
        return _BAD_INPUT if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    os._exit(_main())  # threads may be waiting on a cluster that is gone
