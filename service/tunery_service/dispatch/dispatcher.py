"""Keeps a lane for each piece of hardware in a cluster, and wakes those that have work."""

import logging
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from tunery.client.jobs import JobState
from tunery_service.chore import Chore
from tunery_service.dispatch.lane import Lane
from tunery_service.store import fleet, queue
from tunery_service.store.database import Database
from tunery_workers.placement import Cluster, WorkerLost
from tunery_workers.survey import Survey
from tunery_workers.version import release

_WAKE_S = 0.2
_ROLL_CALL_S = 2.0
_SURVEY_AGAIN_S = 60.0  # a node that was refused
_STOP_S = 10.0
# Lanes report less often as there are more of them, so that the database's load stays level.
_REPORTS_A_SECOND = 32
_REPORT_RANGE_S = (0.4, queue.LEASE_S / 3)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Node:
    survey: Survey
    lanes: list[Lane]
    joined_at: float


class Dispatcher:
    def __init__(self, database: Database, cluster: Cluster, owner: str | None = None) -> None:
        """With an `owner`, only the jobs that it accepted are run."""
        self._database, self._cluster, self._owner = database, cluster, owner
        self._surveyors = ThreadPoolExecutor(16)
        self._surveys: dict[str, Future[Survey]] = {}
        self._nodes: dict[str, _Node] = {}
        self._changing = threading.Lock()
        self._roll_call = Chore("roll call", self._call_roll, _ROLL_CALL_S)
        self._waking = Chore("waking", self._wake_lanes, _WAKE_S)

    @property
    def lanes(self) -> list[Lane]:
        return [lane for node in list(self._nodes.values()) for lane in node.lanes]

    def start(self) -> None:
        for chore in (self._roll_call, self._waking):
            chore.start()
            chore.wake()

    def stop(self) -> None:
        """Running tasks go back to the queue, with their trials so far stored."""
        with self._changing:
            chores = [self._roll_call, self._waking, *(lane.chore for lane in self.lanes)]
            for chore in chores:
                chore.stop()
        deadline = time.monotonic() + _STOP_S
        for chore in chores[2:]:
            chore.stop(max(deadline - time.monotonic(), 0))
        self._surveyors.shutdown(wait=False, cancel_futures=True)

    def _call_roll(self) -> None:
        alive = set(self._cluster.nodes())
        for node_id, node in list(self._nodes.items()):
            is_due = node.survey.fault and time.monotonic() > node.joined_at + _SURVEY_AGAIN_S
            if node_id not in alive or is_due:
                for lane in self._nodes.pop(node_id).lanes:
                    lane.chore.stop()
                if not is_due:
                    _log.warning("a node left", extra={"node": node.survey.node})
        for node_id in alive - self._nodes.keys() - self._surveys.keys():
            self._surveys[node_id] = self._surveyors.submit(self._survey, node_id)
            self._surveys[node_id].add_done_callback(lambda _: self._roll_call.wake())
        for node_id, survey in list(self._surveys.items()):
            if survey.done():
                if node_id in alive:
                    self._admit(node_id, survey.result())
                del self._surveys[node_id]
        with self._database.write() as connection:
            fleet.vouch(connection, [node.survey for node in self._nodes.values()])
            queue.reap(connection)

    def _survey(self, node_id: str) -> Survey:
        try:
            survey = self._cluster.survey(node_id)
        except (WorkerLost, ValueError, KeyError) as error:
            return Survey(
                node_id[:12], "unknown", fault=f"Tunery {release()} can't run there: {error}"
            )
        if survey.release != release():
            fault = f"it has Tunery {survey.release}, and the service has {release()}"
            return Survey(survey.node, survey.release, fault=fault)
        return survey

    def _admit(self, node_id: str, survey: Survey) -> None:
        with self._database.write() as connection:
            fleet.register(connection, survey)
        hardware = defaultdict(list)
        for local in survey.devices:
            hardware[fleet.worker_name(survey.node, local)].append(local)
        lanes = [
            Lane(self._database, self._cluster, node_id, name, devices, self._owner)
            for name, devices in hardware.items()
        ]
        with self._changing:
            if self._roll_call.is_stopping:
                return
            self._nodes[node_id] = _Node(survey, lanes, time.monotonic())
            for lane in lanes:
                lane.chore.start()
        self._waking.wake()
        facts = {"node": survey.node, "workers": list(hardware), "fault": survey.fault}
        _log.info("a node was refused" if survey.fault else "a node joined", extra=facts)

    def _wake_lanes(self) -> None:
        with self._database.read() as connection:
            wanted = queue.wanted_devices(connection, [JobState.QUEUED], self._owner)
        lanes = self.lanes
        least_s, most_s = _REPORT_RANGE_S
        for lane in lanes:
            lane.report_s = min(max(len(lanes) / _REPORTS_A_SECOND, least_s), most_s)
            if not lane.devices.keys().isdisjoint(wanted):
                lane.chore.wake()
