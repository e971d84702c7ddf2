"""A real service in a thread, on a simulated cluster, and large stores to point it at."""

import itertools
import math
import random
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import httpx
import uvicorn

from tests.service.simulation import H100, SimulatedCluster, node, search
from tunery.client.jobs import JobRequest
from tunery.client.server import ServerSource
from tunery.device import LocalDevice
from tunery.primitives import parse_problem
from tunery.search.nearest import point_of
from tunery.search.tuning import Request
from tunery_service.api.app import create_app
from tunery_service.dispatch.dispatcher import Dispatcher
from tunery_service.service import Service
from tunery_service.settings import Settings
from tunery_service.store import fleet, tables
from tunery_service.store.database import Database, next_revision
from tunery_service.store.results import Record, row_of
from tunery_workers.messages import Order
from tunery_workers.version import fingerprint


def layer(channels=64, side=14, options="--dt=bf16 --tag=nhwc --flags=CH"):
    return f"bnorm {options} mb8ic{channels}ih{side}"


def wait_for(condition, limit_s=60):
    """What `condition` gives, once that is true."""
    deadline = time.monotonic() + limit_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@dataclass
class Served:
    url: str
    http: httpx.Client
    source: ServerSource
    service: Service
    cluster: SimulatedCluster

    def get(self, path, **parameters):
        return self.http.get(path, params=parameters).raise_for_status().json()

    def tune(self, *problems, **fields):
        return self.source.wait(self.source.submit(JobRequest(problems, **fields)).id)


@contextmanager
def serving(database_url, cluster=None, **settings):
    """By default the cluster is one simulated H100."""
    cluster = cluster or SimulatedCluster(node("node-1", H100))
    with ExitStack() as stack:
        database = Database(database_url)
        stack.callback(database.close)
        service = Service(Settings(**settings), database, survey=None)
        service.keeper.stop()  # the dispatcher runs here, with no Ray
        dispatcher = Dispatcher(database, cluster)
        dispatcher.start()
        stack.callback(dispatcher.stop)
        usable = [each for each in cluster.surveys.values() if each.release == node("").release]
        wait_for(lambda: len(dispatcher.lanes) == sum(len(each.devices) for each in usable))
        service.follow()
        service.start()
        stack.callback(service.stop)

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        config = uvicorn.Config(create_app(service), log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        source = ServerSource(url)
        stack.callback(source.close)
        http = stack.enter_context(httpx.Client(base_url=url, timeout=60, verify=False))
        yield Served(url, http, source, service, cluster)


def fill_store(database, count, device=H100):
    """Store `count` batch norm results, and give their problems.

    Each is a copy of its family's one real result, with other sizes and times.
    """
    options = itertools.product(
        ("FWD_D", "FWD_I", "BWD_DW"), ("bf16", "f16", "f32"), ("nhwc", "nchw")
    )
    with database.write() as connection:
        device_id, revision = fleet.device_id(connection, device), next_revision(connection)
        patterns = [_pattern(device, device_id, revision, *each) for each in options]
        shapes = itertools.product(range(8, 2048, 8), (2, 4, 8, 16, 32, 64), range(7, 57))
        shapes = random.Random(0).sample(list(shapes), math.ceil(count / len(patterns)))
        rows = itertools.islice(
            (row for shape in shapes for row in _copies(patterns, *shape)), count
        )
        problems = []
        while batch := list(itertools.islice(rows, 10_000)):
            connection.execute(tables.results.insert(), batch)
            problems += (row["problem"] for row in batch)
    return problems


_PATTERN_SHAPE = "mb8ic64ih14iw14"
_PATTERN_TIMES = {"time_us": 111.111, "default_time_us": 222.222, "floor_us": 33.3333}


def _pattern(device, device_id, revision, direction, dtype, tag):
    problem = f"bnorm --dir={direction} --dt={dtype} --tag={tag} --flags=CH {_PATTERN_SHAPE}"
    _, result = search(Order(LocalDevice(device, 0, "gpu0"), Request(problem)), 4)
    record = Record(replace(result, **_PATTERN_TIMES), device_id, fingerprint(), 5.0)
    return row_of(record, revision) | {"tuned_at": time.time()}


def _copies(patterns, channels, batch, side):
    shape = f"mb{batch}ic{channels}ih{side}iw{side}"
    point = point_of(parse_problem(f"bnorm {shape}"))
    luck = random.Random(shape)
    for pattern in patterns:
        floor_us = 2 + batch * channels * side * side / 7e5
        time_us = floor_us * luck.uniform(1, 2)
        times = time_us, time_us * luck.uniform(1, 1.6), floor_us
        row = pattern | dict(zip(_PATTERN_TIMES, times, strict=True)) | {"point": point}
        for name in ("key", "problem", "answer"):
            row[name] = row[name].replace(_PATTERN_SHAPE, shape)
        for name, old in _PATTERN_TIMES.items():
            row["answer"] = row["answer"].replace(f":{old},", f":{row[name]},")
        yield row
