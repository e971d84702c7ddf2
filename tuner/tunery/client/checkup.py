"""Verifies sampled configs of every implementation, in a process that they are free to ruin."""

import multiprocessing
import os
import random
import signal
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

from tunery.backends import open_backend
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.device import LocalDevice
from tunery.errors import CompileError, DeviceError, TooLarge
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.plan import Plan
from tunery.primitives import parse_problem, primitive
from tunery.primitives.problem import Problem
from tunery.records import Candidate, Config, Status
from tunery.search.choices import EVERYTHING, Choices, Offer, Selection
from tunery.search.request import SETUP_LIMIT_S, hang_limit_s

_LAST_WORDS_BYTES = 4000

_Outcome = tuple[Status | None, str | None]


@dataclass(frozen=True)
class Finding:
    """One candidate's outcome. With no status it was not run, and `reason` says why."""

    problem: str
    device: str
    implementation: str
    config: Config | None
    status: Status | None
    reason: str | None

    @property
    def is_defect(self) -> bool:
        """A launch that the driver refuses gives no wrong answer, and only loses in tuning."""
        return self.status not in (None, Status.OK, Status.LAUNCH_ERROR)


@dataclass(frozen=True)
class Checkup:
    selection: Selection = EVERYTHING
    samples: int = 3  # of each implementation: the cost model's best, then random ones
    seed: int = 0
    limit_s: float | None = None  # for one candidate's runs; by default, by the reference's time

    def run(self, local: LocalDevice, problems: Iterable[Problem]) -> Iterator[Finding]:
        with tempfile.NamedTemporaryFile() as log, closing(_Child(local, Path(log.name))) as child:
            for problem in problems:
                yield from self._check(child, problem)

    def _check(self, child: "_Child", problem: Problem) -> Iterator[Finding]:
        device = child.local.device
        place = problem.text, device.name
        reference = primitive(problem.kind).reference.name
        try:
            problem.require_fit(device)
        except TooLarge as error:
            yield Finding(*place, reference, None, None, error.cause)
            return
        choices = Choices(problem, device, self.selection)
        for offer in choices.offers():
            if offer.refusal:
                yield Finding(*place, offer.implementation, None, None, offer.refusal)
            for candidate in self._sample(problem, offer):
                status, reason = child.set_up(problem)
                if status is not Status.OK:
                    yield Finding(*place, reference, None, status, reason)
                    return
                try:
                    plan = choices.plan(candidate)
                except Exception as error:  # another package's defect must not end the report
                    status, reason = Status.COMPILE_ERROR, f"it made no plan: {error!r}"
                else:
                    status, reason = child.verify(plan, self.limit_s)
                yield Finding(*place, offer.implementation, candidate.config, status, reason)

    def _sample(self, problem: Problem, offer: Offer) -> list[Candidate]:
        candidates = [each.candidate for each in offer.ranked]
        chance = random.Random(f"{self.seed} {problem.key} {offer.implementation}")
        others = candidates[1:]
        return candidates[:1] + chance.sample(others, min(len(others), self.samples - 1))


class _Child:
    """The process that holds the device. It is started again after a crash or a hang."""

    def __init__(self, local: LocalDevice, log: Path) -> None:
        """`log` takes its standard error, where a driver says why it aborts."""
        self.local, self._log = local, log
        self._running: tuple[multiprocessing.process.BaseProcess, Connection] | None = None
        self._problem: Problem | None = None
        self._setup_s = 0.0

    def set_up(self, problem: Problem) -> _Outcome:
        if problem == self._problem:
            return Status.OK, None
        started = time.monotonic()
        outcome = self._ask(problem.text, SETUP_LIMIT_S)
        self._problem = problem if outcome[0] is Status.OK else None
        self._setup_s = time.monotonic() - started
        return outcome

    def verify(self, plan: Plan, limit_s: float | None) -> _Outcome:
        loaded = self._ask(plan, SETUP_LIMIT_S)
        if loaded[0] is not Status.OK:
            return loaded
        return self._ask(None, limit_s or hang_limit_s(self._setup_s))

    def close(self) -> None:
        if self._running:
            process, connection = self._running
            process.kill()
            process.join()
            connection.close()
        self._running = self._problem = None

    def _ask(self, request: str | Plan | None, limit_s: float) -> _Outcome:
        self._log.write_bytes(b"")
        if self._running is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            args = self.local, theirs, self._log
            started = context.Process(target=_serve, args=args, daemon=True)
            started.start()
            theirs.close()
            self._running = started, ours
        process, connection = self._running
        outcome: _Outcome = Status.HUNG, f"it did not finish in {limit_s:.3g} s"
        try:
            connection.send(request)
            if connection.poll(limit_s):
                outcome = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            code = process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            outcome = Status.CRASHED, f"its process ended: {cause}"
        # A plan that was wrong may have written anywhere, and the next would be blamed.
        if outcome[0] in (Status.WRONG, Status.CRASHED, Status.HUNG):
            self.close()
        status, reason = outcome
        if status is not Status.OK and (words := self._log.read_bytes()[-_LAST_WORDS_BYTES:]):
            reason = f"{reason}\n{words.decode(errors='replace').strip()}"
        return status, reason


def _serve(local: LocalDevice, connection: Connection, log: Path) -> None:
    """Answers each request: a problem to set up, a plan to load, or None to verify that plan."""
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    backend = open_backend(local)
    compiler = Compiler(backend)
    verifier = executable = None
    while True:
        request = connection.recv()
        outcome: _Outcome = Status.OK, None
        try:
            if isinstance(request, str):
                verifier = None  # frees the last problem's tensors first
                verifier = Verifier(Instruments(backend, compiler), parse_problem(request))
            elif isinstance(request, Plan):
                executable = Executable(backend, compiler, request)
            elif verifier and executable and (fault := verifier.fault(executable)):
                outcome = Status.WRONG, fault
        except TooLarge as error:
            outcome = None, error.cause
        except CompileError as error:
            outcome = Status.COMPILE_ERROR, str(error)
        except DeviceError as error:
            outcome = Status.LAUNCH_ERROR, str(error)
            try:
                backend.synchronize()
            except DeviceError:
                outcome = Status.CRASHED, str(error)
        connection.send(outcome)


def _end_with_parent() -> None:
    """A hung kernel would outlive a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
