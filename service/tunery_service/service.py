"""One service process: its store, its view of results, and its background work."""

import gc
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection

from tunery.backends import NO_DEVICE
from tunery.client.jobs import Job, JobRequest
from tunery.errors import InputError, TuneryError
from tunery.formats import Workload, read_workload
from tunery.primitives import kinds, primitive
from tunery.search.lookup import Query
from tunery_service.chore import Chore
from tunery_service.dispatch.keeper import Keeper
from tunery_service.dispatch.process import Assignment
from tunery_service.dispatch.submission import Reach, plan_job
from tunery_service.errors import DiskFull
from tunery_service.lookups import Lookups
from tunery_service.settings import Settings
from tunery_service.store import fleet, jobs, misses, queue
from tunery_service.store.audit import Audit
from tunery_service.store.database import Database
from tunery_service.store.index import ResultIndex
from tunery_service.store.tokens import roles_by_digest
from tunery_workers.survey import Survey

_MISS_PRIORITY = -1000
_RAY_START_S = 12.0
_MOST_ANTICIPATED, _ANTICIPATING_S = 1000, 2.0
# With these, the audit takes about a tenth of the process's time.
_AUDIT_BATCH, _AUDIT_S = 50, 1.0

_log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings, database: Database, survey: Survey | None) -> None:
        """`survey` is of this machine, where the service has a private Ray."""
        self.settings, self.database = settings, database
        self.index = ResultIndex(database)
        self.lookups = Lookups(self.index)
        self.on_refusal: Callable[[TuneryError], None] = lambda error: None
        self._survey, self._owner = survey, uuid.uuid4().hex
        if settings.is_embedded:
            self._owner += f" {socket.gethostname()} {os.getpid()}"
        assignment = Assignment(
            database.url.render_as_string(hide_password=False),
            settings.ray_address,
            survey.to_json() if survey else None,
            self._owner if settings.is_embedded else None,
        )
        self.keeper = Keeper(database, assignment, lambda error: self.on_refusal(error))
        self.audit = Audit(database, self.index)
        self._following = Chore("following the store", self.follow, 0.25)
        self._housekeeping = Chore("housekeeping", self._keep_house, 2.0)
        self._tending = Chore("tending the dispatcher", self.keeper.tend, 0.5)
        self._chores = [self._following, self._housekeeping, self._tending]
        if not settings.is_embedded:
            self._chores.append(Chore("renewing guesses", self.lookups.renew_one, 0.1))
            self._chores.append(
                Chore("auditing", lambda: self.audit.check_some(_AUDIT_BATCH), _AUDIT_S)
            )
        if survey:
            with database.write() as connection:
                fleet.register(connection, survey)
        gc.disable()  # it would walk the index again and again as that grows
        try:
            self.follow()
        finally:
            gc.enable()

    @property
    def store_failure(self) -> Exception | None:
        """Why the database could not be used a moment ago."""
        return self._following.failure or self._housekeeping.failure

    def anticipate_misses(self) -> None:
        """After a restart, callers ask for what they asked before, and all at once. And the first
        problem of a kind would wait for that kind's modules to load."""
        for kind in kinds():
            primitive(kind)
        with self.database.read() as connection:
            missed = misses.most_asked(connection, _MOST_ANTICIPATED)
        queries = (Query(each.problem, each.device) for each in missed)
        self.lookups.anticipate(queries, _ANTICIPATING_S)

    def start(self) -> None:
        for chore in self._chores:
            chore.start()
        self._tending.wake()

    def stop(self) -> None:
        for chore in self._chores:
            chore.stop()
        self.keeper.stop()

    def follow(self) -> None:
        """Take in what any process has committed."""
        self.index.refresh()
        self.lookups.follow_devices()
        with self.database.read() as connection:
            self.roles = roles_by_digest(connection)

    def plan(self, request: JobRequest, workload: Workload) -> jobs.NewJob:
        with self.database.read() as connection:
            return plan_job(connection, request, workload, self.reach(connection))

    def submit(self, request: JobRequest, workload: Workload, owner: str | None = None) -> Job:
        planned = self.plan(request, workload)
        with self.database.write() as connection:
            job_id = jobs.create_job(connection, planned, owner or self._owner)
        self._tending.wake()
        _log.info("accepted a job", extra={"job": job_id, "tasks": len(planned.items)})
        return self.job(job_id)

    def job(self, job_id: str, detail: jobs.Detail = "all") -> Job:
        """A job, with a notice of anything that holds it up."""
        with self.database.read() as connection:
            job = jobs.load_job(connection, job_id, detail)
            obstacles = () if job.state.has_ended else tuple(self._obstacles(connection, job_id))
        self.index.refresh()  # whoever has seen a task end must find its result
        return replace(job, notices=job.notices + obstacles)

    def cancel(self, job_id: str) -> Job:
        with self.database.write() as connection:
            jobs.cancel_jobs(connection, [jobs.load_job(connection, job_id, "none").id])
        return self.job(job_id)

    def cancel_abandoned_jobs(self) -> None:
        """Those of this service, and of embedded ones that died. Nobody else would run them."""
        with self.database.write() as connection:
            unfinished = jobs.unfinished_jobs(connection).items()
            jobs.cancel_jobs(
                connection,
                [job for job, owner in unfinished if owner == self._owner or _has_died(owner)],
            )

    def await_own_jobs(self, is_stopping: Callable[[], bool]) -> None:
        while not is_stopping():
            with self.database.read() as connection:
                if not queue.wanted_devices(connection, queue.ACTIVE, self._owner):
                    return
            time.sleep(0.5)

    def reach(self, connection: Connection) -> Reach:
        if self._survey:
            return Reach(
                [local.device for local in self._survey.devices],
                [],
                self._survey.fault or NO_DEVICE,
                _RAY_START_S,
            )
        described = fleet.load_sightings(connection)
        statuses = fleet.worker_statuses(connection)
        online, offline = (
            [
                described[each.device_id].device
                for each in statuses
                if each.takes_work == takes_work and each.device_id in described
            ]
            for takes_work in (True, False)
        )
        return Reach(online, offline, "no node has a device yet: join one with `tunery worker`")

    def _obstacles(self, connection: Connection, job_id: str) -> Iterator[str]:
        if isinstance(full := self._housekeeping.failure, DiskFull):
            if self.settings.is_embedded:
                raise full
            yield f"waiting: {full}"
        if failure := self.keeper.failure:
            yield f"waiting: {failure}"
        statuses = fleet.worker_statuses(connection)
        for device in jobs.awaited_devices(connection, job_id):
            own = [each for each in statuses if each.device == device]
            if not any(each.takes_work for each in own):
                states = ", ".join(f"{each.name} is {each.state}" for each in own[:5])
                yield f"waiting: no node offers {device} now ({states or 'none is known'})"

    def _keep_house(self) -> None:
        missed = self.lookups.take_misses()
        with self.database.write() as connection:
            if self._survey:
                fleet.vouch(connection, [self._survey])
            if missed:
                misses.count_misses(connection, missed)
        if self.settings.tunes_misses:
            self._tune_misses()

    def _tune_misses(self) -> None:
        """Give each device that has nothing to do the problem that is most asked for."""
        with self.database.read() as connection:
            busy = queue.wanted_devices(connection, queue.ACTIVE)
            idle = {each.name for each in self.reach(connection).online} - set(busy)
        for device in idle:
            with self.database.write() as connection:
                key = misses.take_miss(connection, device)
            if key:
                request = JobRequest([key], [device], priority=_MISS_PRIORITY)
                try:
                    self.submit(request, read_workload([key]), misses.IDLE_OWNER)
                except InputError as error:
                    _log.info("a miss can't be tuned: %s", error)


def _has_died(owner: str) -> bool:
    match owner.split():
        case [_, host, pid]:
            return host == socket.gethostname() and not Path("/proc", pid).exists()
    return False
