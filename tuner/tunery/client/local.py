"""Turns answers into plans that are known to be right on one of this machine's devices."""

import threading
import warnings
from collections.abc import Iterator
from functools import cache, partial

from tunery.backends import open_backend
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.client.compiled import CompiledPrimitive
from tunery.client.rendering import render
from tunery.device import LocalDevice
from tunery.disk_cache import DiskCache
from tunery.errors import CompileError, DeviceError, TooLarge
from tunery.home import home
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.plan import Plan
from tunery.primitives import primitive
from tunery.primitives.problem import Problem
from tunery.records import Match, Result
from tunery.search.choices import Choices

# A check holds several copies of a problem's tensors, and spends most of its time compiling.
_CHECKS_AT_ONCE = 4


class LocalRuntime:
    def __init__(self, local: LocalDevice) -> None:
        self.local = local
        self.backend = open_backend(local)
        self._compiler = Compiler(self.backend)
        self._faults = DiskCache(home() / "cache" / "checks")  # empty for a plan that passed
        self._checking = threading.Semaphore(_CHECKS_AT_ONCE)

    def prepare(self, problem: Problem, answer: Result) -> CompiledPrimitive:
        """The answer's plan if it is right here, or else the next one down the list that is."""
        problem.require_fit(self.local.device)
        reference = primitive(problem.kind).reference.name
        verifier = cache(partial(self._verifier, problem))
        fault = None
        for result, plan in self._in_turn(problem, answer):
            try:
                executable = Executable(self.backend, self._compiler, plan)
                if result.match is Match.EXACT or result.implementation == reference:
                    fault = None
                elif (fault := self._known_fault(problem, plan)) is None:
                    with self._checking:
                        fault = verifier().fault(executable)
                    self._faults.put(self._key(problem, plan), (fault or "").encode())
            except (CompileError, DeviceError, TooLarge) as error:
                self.backend.synchronize()  # raises again if the device is lost to this process
                fault = str(error)
            if not fault:
                parts = self.local, self.backend, self._compiler, executable
                return CompiledPrimitive(problem, result, *parts)
            passed_over = f"Tunery passes over {result.candidate} for {problem}: {fault}"
            warnings.warn(passed_over, RuntimeWarning, stacklevel=1)
        raise DeviceError(f"nothing can run {problem} on {self.local.device.name}: {fault}")

    def release_memory(self) -> None:
        """CuPy's pool would keep what the checks used from the caller's own allocator."""
        if self.local.device.backend != "opencl":
            import cupy

            with cupy.cuda.Device(self.local.ordinal):
                cupy.get_default_memory_pool().free_all_blocks(self.backend.stream)

    def _in_turn(self, problem: Problem, answer: Result) -> Iterator[tuple[Result, Plan]]:
        """The answer, the untuned choice, then each implementation's best guess in list order."""
        first, plan = render(problem, self.local.device, answer)
        yield first, plan
        untuned = Choices(problem, self.local.device)
        guesses = (offer.ranked[0].candidate for offer in untuned.offers() if offer.ranked)
        for candidate in dict.fromkeys([untuned.default(), *guesses]):
            if candidate != first.candidate:
                yield untuned.unmeasured(candidate), untuned.plan(candidate)

    def _verifier(self, problem: Problem) -> Verifier:
        return Verifier(Instruments(self.backend, self._compiler), problem)

    def _known_fault(self, problem: Problem, plan: Plan) -> str | None:
        stored = self._faults.get(self._key(problem, plan))
        return None if stored is None else stored.decode()

    def _key(self, problem: Problem, plan: Plan) -> str:
        device = self.local.device
        return repr((device.name, device.driver, device.compiler, problem.key, plan.digest))
