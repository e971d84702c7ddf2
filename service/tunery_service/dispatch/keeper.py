"""Keeps a dispatcher running whenever one is needed."""

import logging
import threading
import time
from collections.abc import Callable

from tunery.errors import InputError, TuneryError
from tunery_service.dispatch.process import Assignment, DispatcherProcess
from tunery_service.store import queue
from tunery_service.store.database import Database

_SETTLED_S = 60.0  # a dispatcher that has lasted this long had no fault in starting
_MOST_FAILED_STARTS = 3
_PAUSE_S = 2.0

_log = logging.getLogger(__name__)


class Keeper:
    def __init__(
        self, database: Database, assignment: Assignment, give_up: Callable[[TuneryError], None]
    ) -> None:
        """`give_up` is called if the cluster refuses this service the first time that it asks."""
        self.failure: TuneryError | None = None  # of the last dispatcher, until the next connects
        self._database, self._assignment, self._give_up = database, assignment, give_up
        self._process: DispatcherProcess | None = None
        self._changing = threading.Lock()
        self._failures = 0
        self._not_before = 0.0

    def tend(self) -> None:
        with self._changing:
            if self._process is None:
                if time.monotonic() >= self._not_before and self._is_needed():
                    self._process = DispatcherProcess(self._assignment)
            elif failure := self._process.failure():
                self._process = None
                self._note(failure)
            elif self._process.is_connected:
                self.failure = None
                if time.monotonic() > self._process.started_at + _SETTLED_S:
                    self._failures = 0

    def stop(self) -> None:
        with self._changing:
            self._not_before = float("inf")
            if self._process:
                self._process.stop()
                self._process = None

    def _is_needed(self) -> bool:
        """A cluster is watched from the start. A private Ray waits until there is work for it."""
        if self._assignment.ray_address:
            return True
        with self._database.read() as connection:
            return bool(queue.wanted_devices(connection, queue.ACTIVE, self._assignment.owner))

    def _note(self, failure: TuneryError) -> None:
        _log.error("the dispatcher stopped: %s", failure)
        if isinstance(failure, InputError) and not self._not_before:
            self._give_up(failure)
        self.failure, self._failures = failure, self._failures + 1
        self._not_before = time.monotonic() + _PAUSE_S
        if self._assignment.owner and self._failures >= _MOST_FAILED_STARTS:
            with self._database.write() as connection:  # its one caller must not wait for ever
                queue.fail_waiting(connection, self._assignment.owner, str(failure))
