"""The process that touches a device. A candidate that crashes or hangs costs one of these.

It takes orders from its worker over a socket, and sends back each event of the tuning loop
before it goes on. So the worker always knows which candidate is running.
"""

import logging
import os
import queue
import resource
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from multiprocessing.connection import Connection
from typing import cast

from tunery.backends import open_backend
from tunery.backends.base import Backend
from tunery.backends.compiler import Compiler
from tunery.device import LocalDevice
from tunery.errors import CompileError, DeviceError, TuneryError
from tunery.measure.health import require_healthy
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import precompile
from tunery.plan import Kernel
from tunery.primitives import parse_problem
from tunery.records import Result, Trial
from tunery.search.choices import Choices
from tunery.search.tuning import Running, tune
from tunery_workers.device_lock import device_lock
from tunery_workers.messages import Blame, Built, Failure, Order, Tuned
from tunery_workers.quiet import QuietBackend, watch
from tunery_workers.version import fingerprint

_HEALTH_LIMIT_S = 120.0


class Session:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._builds: dict[str, Future[bytes]] = {}
        self._local: LocalDevice
        self._width: int | None  # of the worker's compiles, or None to compile on threads here
        self._local, self._width = connection.recv()

    def serve(self) -> None:
        """Returns after a failure, which may have left the driver in any state."""
        threading.Thread(target=self._listen, daemon=True).start()
        code, is_checked = fingerprint(), False
        while True:
            order = self._orders.get()
            # This takes seconds, which would otherwise come out of the first search's budget.
            importing = threading.Thread(target=_import_search, args=(order.request.budget_s,))
            importing.start()
            with device_lock(self._local.hardware_id):
                try:
                    if not is_checked:
                        self._send(Running(None, _HEALTH_LIMIT_S))
                        require_healthy(self._backend, self._compiler)
                        self._disturbance, is_checked = watch(self._local), True
                    importing.join()
                    result = self._tune(order)
                except Exception as error:
                    logging.exception("tuning %s failed", order.request.problem)
                    self._send(_failure(error, is_checked))
                    return
            self._send(Tuned(result, code))

    def _tune(self, order: Order) -> Result:
        backend = cast(Backend, QuietBackend(self._backend, self._disturbance))
        # On a processor, compiles would disturb the timings.
        upcoming, has_begun = order.upcoming if backend.device.is_gpu else None, False
        for event in tune(order.request, backend, self._compiler):
            if isinstance(event, Result):
                return event
            self._send(event)
            if upcoming and has_begun and isinstance(event, Running):
                compile_ahead(upcoming, backend, self._compiler)
                upcoming = None
            has_begun = isinstance(event, Trial)
        raise AssertionError("the tuning loop ends with a result")

    @cached_property
    def _backend(self) -> Backend:
        return open_backend(self._local)

    @cached_property
    def _compiler(self) -> Compiler:
        if self._width is None:
            return Compiler(self._backend)
        # Builds queue here and not in Ray, so that the tuning loop can still cancel them.
        threads = ThreadPoolExecutor(self._width)
        return Compiler(self._backend, lambda each: threads.submit(self._build, each), self._width)

    def _build(self, kernel: Kernel) -> bytes:
        future = self._builds[kernel.digest] = Future()
        self._send(kernel)
        return future.result()

    def _listen(self) -> None:
        try:
            while True:
                match self._connection.recv():
                    case Built(digest, bytes(binary)):
                        self._builds.pop(digest).set_result(binary)
                    case Built(digest, complaint):
                        self._builds.pop(digest).set_exception(CompileError(complaint))
                    case order:
                        self._orders.put(order)
        finally:  # the worker is gone, and the main thread may be stuck in a kernel
            os._exit(0)

    def _send(self, message: object) -> None:
        with self._sending:
            self._connection.send(message)


def compile_ahead(problem: str, backend: Backend, compiler: Compiler) -> None:
    """Start the compiles that the device would wait for at the start of a problem's search."""
    with suppress(Exception):  # that problem's own task will report it
        choices = Choices(parse_problem(problem), backend.device)
        precompile(Instruments(backend, compiler), choices.problem)
        for kernel in choices.plan(choices.default()).kernels:
            compiler.submit(kernel)


def _import_search(budget_s: float) -> None:
    for module in ("tunery.search.guide", "sklearn.ensemble") if budget_s else ():
        import_module(module)


def _failure(error: Exception, is_checked: bool) -> Failure:
    cause = str(error) if isinstance(error, TuneryError) else f"{type(error).__name__}: {error}"
    if not is_checked:
        return Failure(cause, Blame.DEVICE)
    return Failure(cause, Blame.ATTEMPT if isinstance(error, DeviceError) else Blame.PROBLEM)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected, and tensors are large
    Session(Connection(int(sys.argv[1]))).serve()
    os._exit(1)
