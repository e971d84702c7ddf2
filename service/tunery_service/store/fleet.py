"""Nodes, their workers, and the devices that those have or once had."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, Table, select

from tunery.client.jobs import JobState
from tunery.device import Device, LocalDevice
from tunery.search.lookup import Sighting
from tunery_service.errors import NotFound
from tunery_service.store.database import Now, storable, take_turn, upsert
from tunery_service.store.tables import devices, nodes, tasks, workers
from tunery_workers.survey import Survey

# A worker that nobody has vouched for in this long is offline.
SILENCE_S = 15.0
_FORGOTTEN_S = 7 * 86_400


class WorkerState(StrEnum):
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"  # finishing its last task
    DRAINED = "drained"
    UNHEALTHY = "unhealthy"
    OFFLINE = "offline"


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    node: str
    device: str
    device_id: int
    driver: str
    state: WorkerState
    fault: str | None
    problem: str | None  # what it is tuning

    @property
    def takes_work(self) -> bool:
        return self.state in (WorkerState.IDLE, WorkerState.BUSY)


@dataclass(frozen=True)
class NodeStatus:
    name: str
    release: str
    is_online: bool
    is_drained: bool
    fault: str | None  # why it is refused


def worker_name(node: str, local: LocalDevice) -> str:
    return f"{node}/{local.hardware_id}"


def is_online(table: Table = workers) -> ColumnElement[bool]:
    return table.c.seen_at > Now() - SILENCE_S


def device_id(connection: Connection, device: Device) -> int:
    """The row of a description, which is added if it is new."""
    description = json.dumps(asdict(device), sort_keys=True)
    row = {"name": device.name, "driver": device.driver, "description": description, "seen_at": 0}
    connection.execute(upsert(connection, devices).values(row).on_conflict_do_nothing())
    found = select(devices.c.id).where(devices.c.description == description)
    return int(connection.execute(found).scalar_one())


def load_sightings(connection: Connection) -> dict[int, Sighting]:
    """By id, the last to appear first."""
    rows = connection.execute(select(devices).order_by(devices.c.id.desc()))
    return {
        row.id: Sighting(Device.from_dict(json.loads(row.description)), row.seen_at) for row in rows
    }


def register(connection: Connection, survey: Survey) -> None:
    """A node has joined. Its devices get a fresh start, but a drained node stays so."""
    take_turn(connection)
    node = {"release": survey.release, "fault": survey.fault and storable(survey.fault)}
    insert = upsert(connection, nodes).values(name=survey.node, is_drained=False, seen_at=0, **node)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=node))
    for local in survey.devices:
        worker = {"device_id": device_id(connection, local.device), "fault": None}
        insert = upsert(connection, workers).values(
            name=worker_name(survey.node, local),
            device=local.device.name,
            node=survey.node,
            seen_at=0,
            **worker,
        )
        connection.execute(
            insert.on_conflict_do_update(index_elements=["name", "device"], set_=worker)
        )
    vouch(connection, [survey])
    connection.execute(workers.delete().where(workers.c.seen_at < Now() - _FORGOTTEN_S))


def vouch(connection: Connection, surveys: Collection[Survey]) -> None:
    """Say that these nodes are still there."""
    take_turn(connection)  # several services vouch for the same rows, in no fixed order
    names = [worker_name(each.node, local) for each in surveys for local in each.devices]
    models = {local.device.name for each in surveys for local in each.devices}
    present = workers.c.name.in_(names), workers.c.device.in_(models)
    connection.execute(
        nodes.update()
        .where(nodes.c.name.in_([each.node for each in surveys]))
        .values(seen_at=Now())
    )
    connection.execute(workers.update().where(*present).values(seen_at=Now()))
    in_use = devices.c.id.in_(select(workers.c.device_id).where(*present))
    connection.execute(devices.update().where(in_use).values(seen_at=Now()))


def set_aside(connection: Connection, worker: str, device: str, fault: str) -> None:
    chosen = workers.c.name == worker, workers.c.device == device
    connection.execute(workers.update().where(*chosen).values(fault=storable(fault)))


def set_drained(connection: Connection, node: str, is_drained: bool) -> None:
    """Taking a node back also gives its unhealthy devices another chance."""
    take_turn(connection)
    if not connection.execute(
        nodes.update().where(nodes.c.name == node).values(is_drained=is_drained)
    ).rowcount:
        raise NotFound("no such node", node)
    if not is_drained:
        connection.execute(workers.update().where(workers.c.node == node).values(fault=None))


def node_statuses(connection: Connection) -> list[NodeStatus]:
    columns = *nodes.c["name", "release"], is_online(nodes), *nodes.c["is_drained", "fault"]
    return [NodeStatus(*row) for row in connection.execute(select(*columns).order_by(nodes.c.name))]


def worker_statuses(connection: Connection) -> Sequence[WorkerStatus]:
    running = select(tasks.c.worker, tasks.c.problem).where(tasks.c.state == JobState.RUNNING)
    problems = {row.worker: row.problem for row in connection.execute(running)}
    rows = connection.execute(
        select(workers, devices.c.driver, nodes.c.is_drained, is_online().label("is_online"))
        .join_from(workers, devices)
        .join_from(workers, nodes)
        .order_by(workers.c.name, workers.c.device)
    )
    statuses = []
    for row in rows:
        problem = problems.get(row.name)
        if not row.is_online:
            state, problem = WorkerState.OFFLINE, None
        elif row.fault:
            state = WorkerState.UNHEALTHY
        elif row.is_drained:
            state = WorkerState.DRAINING if problem else WorkerState.DRAINED
        else:
            state = WorkerState.BUSY if problem else WorkerState.IDLE
        statuses.append(
            WorkerStatus(
                row.name, row.node, row.device, row.device_id, row.driver, state, row.fault, problem
            )
        )
    return statuses
