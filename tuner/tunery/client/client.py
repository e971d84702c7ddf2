"""`tunery.Client`: looks results up, has problems tuned, and compiles what won."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from numbers import Real
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from tunery.backends import NO_DEVICE, find_local, local_devices
from tunery.client.fallback import GuardedServer
from tunery.client.jobs import Job, JobRequest
from tunery.client.server import ServerSource, ServiceError
from tunery.client.sources import open_source
from tunery.device import Device, LocalDevice, meant_by
from tunery.errors import DeviceError, InputError
from tunery.primitives import parse_problem
from tunery.primitives.problem import Problem
from tunery.records import Match, Result
from tunery.search.lookup import Query

if TYPE_CHECKING:
    from tunery.client.compiled import CompiledPrimitive
    from tunery.client.local import LocalRuntime
    from tunery.formats.workload import Entry

# A problem's text, its named fields as in JSON, the parsed problem, or a workload's entry.
ProblemLike: TypeAlias = "str | Mapping[str, Any] | Problem | Entry"

# How long an answer is given from memory. One that isn't exact may be tuned at any moment.
_EXACT_LIFE_S, _OTHER_LIFE_S = 600.0, 10.0
_ANSWERS_IN_MEMORY = 2**16


class Client:
    """Safe to share between threads."""

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        device: str | None = None,
        token: str | None = None,
        timeout: float = 2.0,
    ) -> None:
        """`source` is a server's URL or a snapshot's path. By default it is TUNERY_SERVER, or
        else the embedded store. `device` is this machine's first unless named. A look-up waits
        `timeout` seconds for a server before it falls back."""
        if not timeout > 0:
            raise InputError("the timeout is a positive number of seconds", str(timeout))
        if not isinstance(device, str | None):
            raise InputError("a device goes by its model's name, such as h100/cuda", str(device))
        self._source = open_source(source, token)
        self._look_up = self._source.best
        if type(self._source) is ServerSource:
            self._look_up = GuardedServer(self._source, timeout).best
        self._device = device
        self._answers: dict[Hashable, tuple[Result, float]] = {}
        self._primitives: dict[Hashable, CompiledPrimitive] = {}
        self._runtimes: dict[LocalDevice, LocalRuntime] = {}
        self._opening = threading.Lock()

    def best(
        self,
        problem: ProblemLike,
        device: str | None = None,
        *,
        max_scratch: int | None = None,
        libraries: bool = True,
    ) -> Result:
        """The best known way to run a problem. Nothing is tuned, and there is always an answer."""
        try:
            result, expires = self._answers[problem, device, max_scratch, libraries]
            if monotonic() < expires:
                return result
        except (KeyError, TypeError):  # named fields can't be hashed
            pass
        return self.best_many([problem], device, max_scratch=max_scratch, libraries=libraries)[0]

    def best_many(
        self,
        problems: Iterable[ProblemLike],
        device: str | None = None,
        *,
        max_scratch: int | None = None,
        libraries: bool = True,
    ) -> list[Result]:
        """`best` for each problem, with one request for all that are not in memory."""
        if not isinstance(libraries, bool):  # the REST API's "none" would be true
            raise InputError("`libraries` is True or False", str(libraries))
        asked = [_hashable(each) for each in _listed(problems)]
        narrowing, now = (device, max_scratch, libraries), monotonic()
        held = ((each, self._answers.get((each, *narrowing))) for each in asked)
        found = {each: answer[0] for each, answer in held if answer and now < answer[1]}
        if missing := [each for each in dict.fromkeys(asked) if each not in found]:
            target = self._describe(device or self._device)
            parsed = [_parse(each) for each in missing]
            if isinstance(target, Device):
                for problem in parsed:
                    problem.require_fit(target)
            queries = [Query(each.text, target, None, max_scratch, libraries) for each in parsed]
            if len(self._answers) > _ANSWERS_IN_MEMORY:
                self._answers.clear()
            for each, result in zip(missing, self._look_up(queries), strict=True):
                life_s = _EXACT_LIFE_S if result.match is Match.EXACT else _OTHER_LIFE_S
                self._answers[each, *narrowing] = result, monotonic() + life_s
                found[each] = result
        return [found[each] for each in asked]

    def primitive(self, problem: ProblemLike, device: str | None = None) -> CompiledPrimitive:
        """The best known plan, compiled for a device of this machine and checked there unless it
        was tuned there. Of several GPUs of one model, it goes to the current one."""
        return self.warm([problem], device)[0]

    def warm(
        self, problems: Iterable[ProblemLike], device: str | None = None
    ) -> list[CompiledPrimitive]:
        """`primitive` for each problem, prepared in parallel."""
        local = self.local_device(device)
        parsed = [_parse(each) for each in _listed(problems)]
        answers = self.best_many([each.text for each in parsed], local.device.name)
        keys = [(local, each.problem, each.digest, each.match) for each in answers]
        missing = {
            key: (problem, answer)
            for key, problem, answer in zip(keys, parsed, answers, strict=True)
            if key not in self._primitives
        }
        if missing:
            runtime = self._runtime(local)
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
                prepared = threads.map(lambda pair: runtime.prepare(*pair), missing.values())
                for key, each in zip(missing, prepared, strict=True):
                    self._primitives.setdefault(key, each)
            runtime.release_memory()
        return [self._primitives[key] for key in keys]

    def local_device(self, name: str | None = None) -> LocalDevice:
        """The device that `primitive` compiles for."""
        name = name or self._device
        if not self._locals:
            raise DeviceError(NO_DEVICE)
        named = self._named(name) or [find_local(name)]  # which says what the machine has
        if named[0].device.backend == "opencl":
            return named[0]
        import cupy

        current = cupy.cuda.runtime.getDevice()
        same_backend = (each for each in named if each.device.backend == named[0].device.backend)
        return next((each for each in same_backend if each.ordinal == current), named[0])

    def submit(
        self,
        problems: Iterable[ProblemLike],
        devices: Sequence[str] = (),
        *,
        budget: float | None = None,
        total_budget: float | None = None,
        force: bool = False,
    ) -> Job:
        """Start tuning, for `budget` seconds a problem or `total_budget` for all. A job on the
        embedded store ends with this client."""
        named = [_as_sent(each) for each in _listed(problems)]
        devices = [devices] if isinstance(devices, str) else list(devices)
        devices = devices or ([self._device] if self._device else [])
        return self._source.submit(JobRequest(named, devices, budget, total_budget, force=force))

    def wait(self, job: Job | str, on_progress: Callable[[Job], None] | None = None) -> Job:
        """The job once it has ended, with each task's result or error."""
        try:
            return self._source.wait(job if isinstance(job, str) else job.id, on_progress)
        finally:
            self._answers.clear()

    def cancel(self, job: Job | str) -> Job:
        return self._source.cancel(job if isinstance(job, str) else job.id)

    def tune(
        self,
        problems: Iterable[ProblemLike],
        devices: Sequence[str] = (),
        *,
        budget: float | None = None,
        total_budget: float | None = None,
        force: bool = False,
    ) -> list[Result]:
        """Submit a job and wait: a result for each distinct problem and device."""
        job = self.submit(problems, devices, budget=budget, total_budget=total_budget, force=force)
        results = []
        for task in self.wait(job).tasks:
            if task.result is None:
                raise ServiceError(f"{task.problem} on {task.device}: {task.error or task.state}")
            results.append(task.result)
        return results

    def close(self) -> None:
        """Drop connections and stop the embedded service. Primitives stay usable, and a later
        request connects again."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _locals(self) -> list[LocalDevice]:
        return local_devices()

    def _named(self, name: str | None) -> list[LocalDevice]:
        meant = meant_by(name, [each.device for each in self._locals])
        return [each for each in self._locals if each.device in meant]

    def _describe(self, name: str | None) -> Device | str | None:
        """A device that is here is asked about by its description, driver and all."""
        return self.local_device(name).device if self._named(name) else name

    def _runtime(self, local: LocalDevice) -> LocalRuntime:
        from tunery.client.local import LocalRuntime

        with self._opening:
            if local not in self._runtimes:
                self._runtimes[local] = LocalRuntime(local)
            return self._runtimes[local]


def _as_sent(problem: ProblemLike) -> str | Mapping[str, Any]:
    from tunery.formats.workload import Entry

    if isinstance(problem, Entry):
        return problem.fields
    if isinstance(problem, Mapping):  # NumPy's numbers are not JSON
        sent: Mapping[str, Any] = json.loads(json.dumps(dict(problem), default=_plain))
        return sent
    return problem if isinstance(problem, str) else _parse(problem).text


def _plain(value: object) -> float | str:
    return float(value) if isinstance(value, Real) else str(value)


def _listed(problems: Any) -> Iterable[ProblemLike]:
    """A lone problem is not taken apart into its letters or keys."""
    is_lone = isinstance(problems, str | Mapping) or not isinstance(problems, Iterable)
    return [problems] if is_lone else problems


def _hashable(problem: ProblemLike) -> str | Problem:
    return problem if isinstance(problem, str) else _parse(problem)


def _parse(problem: ProblemLike) -> Problem:
    if isinstance(problem, Problem):
        return problem
    if isinstance(problem, str):
        return parse_problem(problem)
    from tunery.formats import Entry, read_workload

    if isinstance(problem, Entry):
        return problem.problem
    if not isinstance(problem, Mapping):
        cause = (
            f"a problem is its text or a mapping of its fields, not a {type(problem).__name__}; "
            "a file's problems are `tunery.formats.read_workload([path]).entries`"
        )
        raise InputError(cause)
    workload = read_workload([problem])
    if len(workload.entries) != 1:
        causes = [each.reason for each in workload.skipped] or ["one problem was expected"]
        raise InputError(causes[0], repr(problem))
    return workload.entries[0].problem
