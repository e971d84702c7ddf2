"""The tuning loop: several problems at once on one device, so that it never waits for a compile."""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from tunery.backends.base import Backend
from tunery.backends.compiler import Compiler
from tunery.errors import DeviceError
from tunery.measure.bench import Bench, room_needed, trial_of
from tunery.measure.instruments import Instruments
from tunery.measure.statistics import pick_winner
from tunery.measure.verifier import precompile
from tunery.plan import Launch, Plan
from tunery.primitives import parse_problem
from tunery.records import Candidate, Match, Result, Status, Trial
from tunery.search.agenda import Agenda
from tunery.search.choices import Choices
from tunery.search.request import SETUP_LIMIT_S, Request, Running, Update, hang_limit_s

# Of one search. It learns nothing from these, and each compile takes up to 100 MB.
_MOST_PENDING = 8
_MOST_WAITING = 2  # compiled candidates of one search
_COMPILE_S = 0.8  # typically
_LEAST_WAIT_S = 0.02
# Of a pooled budget, all is taken this far above the floor, and in proportion less below that.
_WIDE_GAP, _LEAST_TAKEN = 0.3, 0.3
_MEMORY_SHARE = 0.5  # that overlapping problems may take

Event = Running | Trial | Result


class Tuner:
    """Takes turns among searches. One's candidates compile while another's are timed."""

    def __init__(
        self,
        backend: Backend,
        compiler: Compiler,
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """A `turn` is held during all work on the device. No budget pays for the wait."""
        self._backend, self._compiler, self._turn = backend, compiler, turn
        self.requests: dict[int, Request] = {}  # of the searches that have not ended
        self._searches: dict[int, _Search] = {}  # those that have begun
        self._stirred = threading.Event()
        self._charged_at = 0.0

    def add(self, key: int, request: Request) -> None:
        self.requests[key] = request

    def drop(self, key: int) -> None:
        self.requests.pop(key, None)
        self._searches.pop(key, None)

    def wake(self, _: object = None) -> None:
        """End a step that is waiting. Any thread may call this."""
        self._stirred.set()

    def step(self) -> Iterator[Update]:
        """Keep the cores busy, and do one piece of work on the device or wait for a compile."""
        self._charged_at = time.monotonic()
        # One a step, so that the device works while the others wait to be ranked.
        key = next((each for each in self.requests if each not in self._searches), None)
        try:
            if key is not None and self._fits(self.requests[key]):
                request = self.requests[key]
                self._searches[key] = _Search(request, self._backend, self._compiler, self.wake)
                self.wake()
            while (key := self._hungriest()) is not None:
                self._searches[key].extend()
            self._give_up_waiting()
            ready = (each for each, search in self._searches.items() if search.is_ready)
            key = min(ready, key=lambda each: self._searches[each].served_at, default=None)
            if key is None:
                self._wait()
            else:
                yield from self._work(key)
        except Exception as error:
            if key is None:
                raise
            yield self._update(key, error)
            self.drop(key)

    def _fits(self, request: Request) -> bool:
        if not self._searches:
            return True
        device = self._backend.device
        requests = [request, *(self.requests[key] for key in self._searches)]
        needed = sum(room_needed(parse_problem(each.problem), device) for each in requests)
        return device.is_gpu and needed < _MEMORY_SHARE * device.memory_bytes

    def _hungriest(self) -> int | None:
        """The search to propose the next candidate. Compiles run just far enough ahead to fill the
        cores, because a search learns nothing from what is waiting. On a processor they would
        disturb the timings, and don't run ahead at all."""
        # Some wait for a core, which would otherwise idle while this thread serves the device.
        queued = 2 + len(self._searches) // 2
        depth = self._compiler.width + queued if self._backend.device.is_gpu else 1
        able = {key: each.agenda for key, each in self._searches.items() if each.may_extend}
        for key, agenda in sorted(able.items(), key=lambda pair: pair[1].pending):
            has_core = self._compiler.backlog < depth and agenda.pending < min(depth, _MOST_PENDING)
            if not agenda.pending or (has_core and agenda.compiled < _MOST_WAITING):
                return key
        return None

    def _give_up_waiting(self) -> None:
        """Compiles that have begun are worth waiting for only while there is other work."""
        searches = self._searches.values()
        if not any(each.has_time or each.agenda.awaits_required for each in searches):
            for search in searches:
                search.give_up_waiting()

    def _wait(self) -> None:
        left_s = [each.left_s for each in self._searches.values() if each.has_time]
        shares = self._shares()
        self._stirred.wait(max(min(left_s), _LEAST_WAIT_S) if left_s else None)
        self._stirred.clear()
        self._charge(shares)

    def _work(self, key: int) -> Iterator[Update]:
        search = self._searches[key]
        shares = self._shares()
        shares[search] += self._compiler.width  # the device counts for as much as all the cores
        self._charge(shares)
        with self._turn():
            search.served_at = self._charged_at = time.monotonic()
            events = search.work()
            yield self._update(key, next(events))  # what is about to run
            outcomes = list(events)
        self._charge(shares)
        updates = [self._update(key, each) for each in outcomes]
        if outcomes and isinstance(outcomes[-1], Result):
            self.drop(key)
        yield from updates

    def _shares(self) -> "dict[_Search, float]":
        """About how many cores each search is using."""
        searches = self._searches.values()
        return {each: max(each.agenda.pending - each.agenda.compiled, 0.1) for each in searches}

    def _charge(self, shares: "dict[_Search, float]") -> None:
        now, whole = time.monotonic(), sum(shares.values())
        for search, share in shares.items():
            search.spent_s += (now - self._charged_at) * share / whole
        self._charged_at = now

    def _update(self, key: int, event: Event | Exception) -> Update:
        search = self._searches.get(key)
        return Update(key, event, *((search.spent_s, search.searched_s) if search else (0, 0)))


class _Search:
    """One problem: its set-up, its trials, and the timing again of its leaders."""

    def __init__(
        self,
        request: Request,
        backend: Backend,
        compiler: Compiler,
        on_built: Callable[[object], None],
    ) -> None:
        self.spent_s = self.served_at = self._floor_us = 0.0
        self._limit_s = hang_limit_s()
        self._request, self._compiler, self._on_built = request, compiler, on_built
        self._choices = Choices(parse_problem(request.problem), backend.device, request.selection)
        self._backend = backend
        self._setup = self._watch(precompile(Instruments(backend, compiler), self._choices.problem))
        self.agenda = Agenda(request, self._choices, self._build)
        self._bench: Bench | None = None
        self._measured: dict[str, Trial] = {}
        self._setup_s: float | None = None
        self.may_extend = True  # as far as is known: each trial may change that

    @property
    def searched_s(self) -> float:
        """A share of a total covers everything. A budget of its own runs from the first trial."""
        if self._request.is_pooled:
            return self.spent_s
        return 0.0 if self._setup_s is None else self.spent_s - self._setup_s

    @property
    def left_s(self) -> float:
        taken = 1.0
        if self._request.is_pooled and self._floor_us:
            gap = self.agenda.best_us / self._floor_us - 1
            taken = min(max(gap / _WIDE_GAP, _LEAST_TAKEN), 1)
        return taken * self._request.budget_s - self.searched_s

    @property
    def has_time(self) -> bool:
        return self.left_s > 0

    @property
    def is_ready(self) -> bool:
        """Whether it has work for the device."""
        if self._bench is None:
            return all(each.done() for each in self._setup)
        return self.agenda.compiled > 0 or not (self.agenda.pending or self.may_extend)

    def extend(self) -> None:
        # Compiles are charged as they run, by when a short share would be overdrawn many times.
        compiling = self.agenda.pending - self.agenda.compiled
        owed_s = self._request.is_pooled * compiling * _COMPILE_S / self._compiler.width
        self.may_extend = self.agenda.extend(self.left_s - owed_s)

    def give_up_waiting(self) -> None:
        if self.agenda.best_us < math.inf:
            self.agenda.give_up_waiting()

    def work(self) -> Iterator[Event]:
        """One piece of work, which is announced first."""
        if self._bench is None:
            yield Running(None, SETUP_LIMIT_S)
            started = time.monotonic()
            self._bench = Bench(self._backend, self._compiler, self._choices.problem)
            self._floor_us = self._bench.floor_us()
            self._limit_s = hang_limit_s(time.monotonic() - started)
            return
        if self._setup_s is None:
            self._setup_s = self.spent_s
        if self.agenda.compiled:
            upcoming = self.agenda.take()
            yield Running(trial_of(*upcoming, Status.CRASHED), self._limit_s)
            trial = self._measure(self._bench, *upcoming)
            self.agenda.tell(trial)
            self.may_extend = True
            yield trial
        else:
            yield Running(None, SETUP_LIMIT_S)
            yield from self._conclude(self._bench)

    def _measure(self, bench: Bench, candidate: Candidate, plan: Plan) -> Trial:
        """Plans whose sources differ and whose binaries don't are measured once."""

        def built(step: Launch) -> Launch:
            build = self._compiler.submit(step.kernel)
            if build.exception():
                return step
            source = hashlib.sha256(build.result()).hexdigest()
            return replace(step, kernel=replace(step.kernel, source=source))

        steps = (built(step) if isinstance(step, Launch) else step for step in plan.steps)
        key = replace(plan, steps=tuple(steps)).digest
        if key not in self._measured:
            self._measured[key] = bench.measure(candidate, plan, self.agenda.best_us)
        return replace(self._measured[key], candidate=candidate, digest=plan.digest)

    def _conclude(self, bench: Bench) -> Iterator[Trial | Result]:
        choices = self._choices
        default = choices.plan(self.agenda.default).digest
        leaders = self.agenda.leaders(also=default)
        confirmed = bench.confirm([(trial, choices.plan(trial.candidate)) for trial in leaders])
        if all(trial.time_us is None for trial in confirmed):
            raise DeviceError(f"no candidate gave a right result for {self._request.problem}")
        yield from confirmed
        winner = pick_winner(confirmed)
        yield replace(
            choices.unmeasured(winner.candidate, Match.EXACT),
            time_us=winner.time_us,
            spread_us=winner.spread_us,
            default_time_us=next((t.time_us for t in confirmed if t.digest == default), None),
            floor_us=self._floor_us,
        )

    def _build(self, plan: Plan) -> list[Future[bytes]]:
        return self._watch([self._compiler.submit(kernel) for kernel in plan.kernels])

    def _watch(self, builds: list[Future[bytes]]) -> list[Future[bytes]]:
        for each in builds:
            each.add_done_callback(self._on_built)
        return builds
