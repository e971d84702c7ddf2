"""The owner of one piece of hardware. It runs orders in a session process, and outlives it."""

import math
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Protocol

from tunery.device import Device, LocalDevice
from tunery.plan import Kernel
from tunery.records import Status, Trial
from tunery.search.tuning import Running
from tunery_workers.messages import Blame, Built, Failure, Order, Report, Tuned

_IDLE_S = 30.0  # after which the session ends, and gives the device's memory back
_MOST_LOSSES = 10  # of processes to one problem's search
_CHECK_S = 0.1
_DYING_S = 45.0


class Compiles(Protocol):
    """Compiles kernels outside the session, `width` at a time."""

    width: int

    def serves(self, device: Device) -> bool: ...

    def build(self, device: Device, kernel: Kernel) -> Future[bytes]: ...

    def warm_up(self) -> None: ...


@dataclass
class _Run:
    """One order, from `start` to its ending."""

    order: Order
    trials: list[Trial] = field(default_factory=list)
    reported: int = 0
    searched_s: float = 0.0
    ending: Tuned | Failure | None = None
    is_stopped: bool = False
    has_ended: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class _Loss:
    """A session that ended while a candidate ran."""

    trial: Trial
    was_killed: bool = False


class Worker:
    def __init__(self, compiles: Compiles | None = None) -> None:
        self._compiles = compiles
        self._session: _Session | None = None
        self._runs: queue.SimpleQueue[_Run] = queue.SimpleQueue()
        self._run: _Run | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def start(self, order: Order) -> None:
        self.stop()
        self._run = _Run(order)
        self._runs.put(self._run)

    def report(self, wait_s: float) -> Report:
        """Returns when the order ends, or after `wait_s`."""
        if not (run := self._run):
            return Report()
        run.has_ended.wait(wait_s)
        ending, trials = run.ending, tuple(run.trials[run.reported :])
        run.reported += len(trials)
        return Report(trials, ending)

    def stop(self) -> Report:
        """Abandon the order, if it has not ended. No candidate is blamed."""
        if self._run:
            self._run.is_stopped = True
            self._run.has_ended.wait()
        report, self._run = self.report(0), None
        return report

    def _serve(self) -> None:
        while True:
            try:
                run = self._runs.get(timeout=_IDLE_S)
            except queue.Empty:
                self._close()
                continue
            try:
                run.ending = self._carry_out(run)
            except Exception as error:  # the service must hear of it, or it would wait for ever
                run.ending = Failure(f"the worker failed: {error!r}", Blame.ATTEMPT)
            if not isinstance(run.ending, Tuned):
                self._close()
            run.has_ended.set()

    def _carry_out(self, run: _Run) -> Tuned | Failure | None:
        request, local = run.order.request, run.order.local
        excused: set[str] = set()
        losses = 0
        while True:
            if self._session is None or not self._session.serves(local):
                self._close()
                is_served = self._compiles and self._compiles.serves(local.device)
                self._session = _Session(local, self._compiles if is_served else None)
            left_s = request.budget_s - run.searched_s if losses < _MOST_LOSSES else 0
            known = (*request.known, *run.trials)
            rest = replace(request, budget_s=max(left_s, 0), known=known)
            self._session.send(replace(run.order, request=rest))
            outcome = self._follow(run, self._session)
            if not isinstance(outcome, _Loss):
                return outcome
            if not self._close():
                run.trials.append(outcome.trial)
                return Failure("a killed process is stuck in the driver", Blame.DEVICE)
            losses += 1
            # SIGKILL comes from an operator or from a lack of memory, so it takes two to convict.
            if outcome.was_killed and outcome.trial.digest not in excused:
                excused.add(outcome.trial.digest)
            else:
                run.trials.append(outcome.trial)

    def _follow(self, run: _Run, session: "_Session") -> Tuned | Failure | _Loss | None:
        running = Running(None, math.inf)  # it may wait for another process to free the device
        since, is_searching = time.monotonic(), False
        while not run.is_stopped:
            try:
                message = session.receive()
            except (EOFError, OSError):
                cause, was_killed = session.cause_of_death()
                return _lost(running, Status.CRASHED, cause, was_killed)
            match message:
                case Running():
                    run.searched_s += (time.monotonic() - since) * is_searching
                    running, since = message, time.monotonic()
                    is_searching = is_searching or running.trial is not None
                case Trial():
                    run.trials.append(message)
                case Failure() if running.trial:
                    return _lost(running, Status.CRASHED, message.cause)
                case Tuned() | Failure():
                    return message
                case _ if time.monotonic() - since > running.limit_s:
                    return _lost(running, Status.HUNG, f"no answer in {running.limit_s:.0f} s")
        return None

    def _close(self) -> bool:
        """Whether the session's process is gone, and with it its hold on the device."""
        session, self._session = self._session, None
        return session is None or session.close()


def _lost(
    running: Running, status: Status, cause: str, was_killed: bool = False
) -> Failure | _Loss:
    if running.trial is None:
        return Failure(f"{cause}, while no candidate was running", Blame.ATTEMPT)
    return _Loss(replace(running.trial, status=status, reason=cause), was_killed)


class _Session:
    """This end of a session process."""

    def __init__(self, local: LocalDevice, compiles: Compiles | None) -> None:
        self._local, self._compiles = local, compiles
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the process)
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunery_workers.session", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
            )
        self._connection = Connection(ours.detach())
        self._sending = threading.Lock()
        self.send((local, compiles and compiles.width))
        if compiles:
            compiles.warm_up()

    def serves(self, local: LocalDevice) -> bool:
        return local == self._local and self._process.poll() is None

    def send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # `receive` reports a session that has ended
            self._connection.send(message)

    def receive(self) -> Any:
        """The next event, or None if there is none just now."""
        message = self._connection.recv() if self._connection.poll(_CHECK_S) else None
        if isinstance(message, Kernel) and self._compiles:
            build = self._compiles.build(self._local.device, message)
            build.add_done_callback(partial(self._send_built, message.digest))
        return message

    def cause_of_death(self) -> tuple[str, bool]:
        """What ended the process, and whether it was SIGKILL."""
        status = self._process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._output.seek(max(self._output.seek(0, 2) - 300, 0))
        last_line = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"the process died ({how})" + f": {last_line}" * bool(last_line)
        return cause, status == -signal.SIGKILL

    def close(self) -> bool:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_S)
        with self._sending:
            self._connection.close()
        self._output.close()
        return self._process.returncode is not None

    def _send_built(self, digest: str, future: Future[bytes]) -> None:
        error = future.exception()
        self.send(Built(digest, str(getattr(error, "cause", error)) if error else future.result()))
