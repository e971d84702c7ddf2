"""A real service in a thread, on a simulated cluster."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx
import uvicorn

from tests.service.simulation import H100, SimulatedCluster, node
from tunery.client.jobs import JobRequest
from tunery.client.server import ServerSource
from tunery_service.api.app import create_app
from tunery_service.dispatch.dispatcher import Dispatcher
from tunery_service.service import Service
from tunery_service.settings import Settings
from tunery_service.store.database import Database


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
