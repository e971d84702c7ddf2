"""The fleet, and the state of the service."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tunery.backends import default_devices
from tunery.client.jobs import JobState
from tunery.device import Device
from tunery.records import Match
from tunery_service.api.context import TheService
from tunery_service.errors import StoreError
from tunery_service.service import Service
from tunery_service.store import fleet, queue
from tunery_service.store.database import storable
from tunery_service.store.fleet import NodeStatus, WorkerState, WorkerStatus
from tunery_service.store.listing import Coverage, Listing
from tunery_service.store.misses import Miss, most_asked
from tunery_workers.version import release

router = APIRouter(tags=["fleet"])

_MISSES_SHOWN = 20


@dataclass(frozen=True)
class FleetDevice:
    name: str
    is_default: bool  # whether a job that names no device goes to it
    description: Device  # the latest; each worker has its own driver
    workers: list[WorkerStatus]


@dataclass(frozen=True)
class Overview:
    release: str
    devices: list[FleetDevice]
    nodes: list[NodeStatus]
    queued: int
    running: int
    coverage: list[Coverage]
    filters: dict[str, list[str]]  # the values that each filter of /v1/results can take
    misses: list[Miss]


@dataclass(frozen=True)
class Health:
    # Look-ups are answered in either state.
    status: Literal["ok", "degraded"]
    database: bool
    dispatcher: bool
    release: str


@router.get("/v1/devices")
def devices(service: TheService) -> list[FleetDevice]:
    """Every device that a worker has, or that results are stored for."""
    with service.database.read() as connection:
        statuses = fleet.worker_statuses(connection)
        defaults = {each.name for each in default_devices(service.reach(connection).online)}
    service.index.refresh()
    names = dict.fromkeys(each.device.name for each in service.index.sightings())
    found = (
        FleetDevice(
            name,
            name in defaults,
            service.lookups.device(name, None)[0],
            [each for each in statuses if each.device == name],
        )
        for name in names
    )
    return sorted(found, key=lambda each: (not each.is_default, not each.workers, each.name))


@router.get("/v1/nodes")
def nodes(service: TheService) -> list[NodeStatus]:
    """Every node that has joined, with the reason if it was refused."""
    with service.database.read() as connection:
        return fleet.node_statuses(connection)


@router.put("/v1/nodes/{name}/drain", status_code=204)
def drain(service: TheService, name: str) -> None:
    """The node finishes its running tasks and takes no more, even after a restart."""
    with service.database.write() as connection:
        fleet.set_drained(connection, storable(name), True)


@router.delete("/v1/nodes/{name}/drain", status_code=204)
def resume(service: TheService, name: str) -> None:
    """The node takes tasks again, also on devices that were set aside as unhealthy."""
    with service.database.write() as connection:
        fleet.set_drained(connection, storable(name), False)


@router.get("/v1/overview")
def overview(service: TheService) -> Overview:
    """Devices, the queue, what is tuned and what is stale, and the most-asked misses."""
    known, listing = devices(service), Listing(service.index)
    with service.database.read() as connection:
        lengths = queue.lengths(connection)
        return Overview(
            release(),
            known,
            fleet.node_statuses(connection),
            lengths[JobState.QUEUED],
            lengths[JobState.RUNNING],
            listing.coverage(),
            listing.facet_values(),
            most_asked(connection, _MISSES_SHOWN),
        )


@router.get("/healthz")
async def health(service: TheService) -> Health:
    """200 while look-ups are answered, so that an outage elsewhere takes no replica away."""
    has_store, has_ray = service.store_failure is None, service.keeper.failure is None
    return Health("ok" if has_store and has_ray else "degraded", has_store, has_ray, release())


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: TheService) -> Response:
    registry = CollectorRegistry()
    registry.register(_Metrics(service))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        lookups = CounterMetricFamily("tunery_lookups", "Look-ups answered.", labels=["match"])
        for match in Match:
            lookups.add_metric([match], service.lookups.counts[match])
        results = GaugeMetricFamily(
            "tunery_results", "Stored results.", labels=["device", "kind", "match"]
        )
        for each in Listing(service.index).coverage():
            results.add_metric([each.device, each.kind, Match.EXACT], each.results - each.stale)
            results.add_metric([each.device, each.kind, Match.STALE], each.stale)
        yield from (lookups, results)
        yield GaugeMetricFamily(
            "tunery_dispatcher_up",
            "0 after the dispatcher has failed.",
            service.keeper.failure is None,
        )
        try:
            stored = self._from_store()
        except StoreError:
            stored = []
        yield GaugeMetricFamily("tunery_database_up", "Whether the database answers.", bool(stored))
        yield from stored

    def _from_store(self) -> list[Metric]:
        tasks = GaugeMetricFamily("tunery_tasks", "Tasks that have not ended.", labels=["state"])
        workers = GaugeMetricFamily("tunery_workers", "Workers.", labels=["device", "state"])
        with self._service.database.read() as connection:
            for state, count in queue.lengths(connection).items():
                tasks.add_metric([state], count)
            statuses = [(each.device, each.state) for each in fleet.worker_statuses(connection)]
        for device in dict(statuses):
            for each in WorkerState:
                workers.add_metric([device, each], statuses.count((device, each)))
        return [tasks, workers]
