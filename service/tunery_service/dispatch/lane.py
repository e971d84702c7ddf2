"""Carries tasks to one worker, one at a time, and its reports to the database."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from tunery.device import LocalDevice
from tunery_service.chore import Chore
from tunery_service.dispatch.outcomes import Attempt, commit
from tunery_service.dispatch.requests import request_for
from tunery_service.errors import StoreError
from tunery_service.store import queue
from tunery_service.store.database import Database
from tunery_workers.messages import Failure, Order, Report
from tunery_workers.placement import Cluster, WorkerHandle, WorkerLost

_PAUSE_S = 1.0

_log = logging.getLogger(__name__)


class Lane:
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        node: str,
        name: str,
        devices: Sequence[LocalDevice],
        owner: str | None,
    ) -> None:
        """`devices` is one piece of hardware, through each back end that reaches it."""
        self.devices = {local.device.name: local for local in devices}
        self.report_s = _PAUSE_S  # how often trials are stored, and the lease renewed
        self.failed_starts = 0  # in a row
        self.chore = Chore(name, self._work_through_queue, period_s=None)
        self._database, self._cluster, self._node = database, cluster, node
        self._name, self._owner = name, owner
        self._worker: WorkerHandle | None = None

    def _work_through_queue(self) -> None:
        try:
            if self._worker is None:
                self.failed_starts += 1
                self._worker = self._cluster.open_worker(self._node)
                self.failed_starts = 0
            while not self.chore.is_stopping and self._run_next(self._worker):
                pass
        except WorkerLost:
            if self._worker:
                self._worker.close()
            self._worker = None
            time.sleep(_PAUSE_S)
            raise

    def _run_next(self, worker: WorkerHandle) -> bool:
        with self._database.write() as connection:
            held = queue.lease(connection, self._name, self._owner)
        if held is None:
            return False
        local = self.devices[held.device]
        try:
            with self._database.read() as connection:
                request = request_for(connection, held, local.device)
            if held.pool:
                with self._database.write() as connection:
                    queue.grant(connection, held, request.budget_s)
            worker.start(Order(local, request, held.upcoming))
            self._follow(worker, Attempt(held, self._name, local.device, request.budget_s))
        except Exception as error:
            with suppress(StoreError), self._database.write() as connection:  # or the lease expires
                queue.retry(connection, held, f"{self._name}: {error}")
            raise
        return True

    def _follow(self, worker: WorkerHandle, attempt: Attempt) -> None:
        """Until the task ends or is taken away. While the database is down, reports wait here."""
        pending = Report()
        while not self.chore.is_stopping:
            if pending.ending is None:
                pending = _joined(pending, worker.report(self.report_s))
            try:
                with self._database.write() as connection:
                    is_held = commit(connection, attempt, pending)
            except StoreError:
                time.sleep(_PAUSE_S)
                continue
            if ending := pending.ending:
                cause = {"cause": ending.cause} if isinstance(ending, Failure) else {}
                facts = {
                    "task": attempt.held.task_id,
                    "problem": attempt.held.problem,
                    "worker": self._name,
                }
                _log.info("attempt failed" if cause else "tuned", extra=facts | cause)
                return
            pending = Report()
            if not is_held:
                break
        pending = _joined(pending, worker.stop())
        with self._database.write() as connection:
            commit(connection, attempt, pending)
            queue.release(connection, attempt.held)


def _joined(earlier: Report, later: Report) -> Report:
    return Report(earlier.trials + later.trials, earlier.ending or later.ending)
