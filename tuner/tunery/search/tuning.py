"""The tuning loop: one problem, on one device."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from typing import cast

from tunery.backends.base import Backend
from tunery.backends.compiler import Compiler
from tunery.errors import DeviceError
from tunery.measure.bench import Bench, trial_of
from tunery.measure.instruments import Instruments
from tunery.measure.statistics import pick_winner
from tunery.measure.verifier import precompile
from tunery.plan import Plan
from tunery.primitives import parse_problem
from tunery.records import Candidate, Config, Match, Result, Status, Trial
from tunery.search import Search
from tunery.search.choices import EVERYTHING, Choices, Ranked, Selection

DEFAULT_BUDGET_S = 5.0

_LEADERS = 4
_LEADER_FACTOR = 1.25
_SETUP_LIMIT_S = 600.0
_LEAST_LIMIT_S = 20.0
_LIMIT_FACTOR = 20  # times the setup, which runs the reference: slower than any useful candidate


@dataclass(frozen=True)
class Request:
    problem: str
    # For the search. The untuned choice and `first` are tried whatever they cost.
    budget_s: float = DEFAULT_BUDGET_S
    # Tried before the search starts: entries of a user's table, the leaders of a stale result.
    first: tuple[Candidate, ...] = ()
    # Stored trials of this problem, device, driver, compiler and timing method. One whose plan
    # is unchanged is not measured again.
    known: tuple[Trial, ...] = ()
    # Trials of similar problems or other devices, which guide the search.
    prior: tuple[Trial, ...] = ()
    selection: Selection = EVERYTHING
    seed: int = 0


@dataclass(frozen=True)
class Running:
    """What the device does next, and how long that may take.

    Whoever runs `tune` notes this before asking for the next event. If the process then dies,
    raises `DeviceError` or passes the limit, `trial` is the one at fault: store it as crashed or
    hung, and call `tune` in a new process with it among the known trials. None blames no candidate.
    """

    trial: Trial | None
    limit_s: float


def tune(
    request: Request, backend: Backend, compiler: Compiler
) -> Iterator[Running | Trial | Result]:
    """Yields each trial as it ends, then the leaders' confirmed trials, and last the result."""
    choices = Choices(parse_problem(request.problem), backend.device, request.selection)
    ranked = choices.ranked()
    default = choices.default(ranked)
    # Compiles would disturb timings on a CPU device, so there they don't run ahead. Elsewhere they
    # run just far enough ahead to fill the cores: the search learns nothing from what is waiting.
    depth = compiler.width + 2 if backend.device.is_gpu else 1
    queue = _Queue(request, choices, ranked, default, compiler, depth)

    yield Running(None, _SETUP_LIMIT_S)
    started = time.monotonic()
    precompile(Instruments(backend, compiler), choices.problem)  # ahead of the candidates
    queue.fill()
    bench = Bench(backend, compiler, choices.problem)
    floor_us = bench.floor_us()
    limit_s = max(_LEAST_LIMIT_S, _LIMIT_FACTOR * (time.monotonic() - started))

    deadline = time.monotonic() + request.budget_s
    while upcoming := queue.take(searching=time.monotonic() < deadline):
        yield Running(trial_of(*upcoming, Status.CRASHED), limit_s)
        trial = bench.measure(*upcoming, queue.best_us)
        queue.tell(trial)
        yield trial
        yield Running(None, _SETUP_LIMIT_S)

    default_digest = choices.plan(default).digest
    leaders = queue.leaders(also=default_digest)
    confirmed = bench.confirm([(trial, choices.plan(trial.candidate)) for trial in leaders])
    yield from confirmed
    if all(trial.time_us is None for trial in confirmed):
        raise DeviceError(f"no candidate gave a right result for {request.problem}")
    winner = pick_winner(confirmed)
    yield replace(
        choices.unmeasured(winner.candidate, Match.EXACT),
        time_us=winner.time_us,
        spread_us=winner.spread_us,
        default_time_us=next((t.time_us for t in confirmed if t.digest == default_digest), None),
        floor_us=floor_us,
    )


class _Queue:
    """Decides what is tried next, keeps compiles running ahead of it, and holds the outcomes."""

    def __init__(
        self,
        request: Request,
        choices: Choices,
        ranked: Sequence[Ranked],
        default: Candidate,
        compiler: Compiler,
        depth: int,
    ) -> None:
        self._choices, self._compiler, self._depth = choices, compiler, depth
        self._search = Search(
            [_point(each.candidate) for each in ranked],
            seed=request.seed,
            prior=[(_point(trial.candidate), trial.time_us) for trial in request.prior],
            estimates=[each.expected_us for each in ranked],
        )
        # Every implementation gets its best guess tried, unless the model is sure that it loses.
        guesses = {each.candidate.implementation: each for each in reversed(ranked)}
        close = [e.candidate for e in guesses.values() if e.expected_us < 3 * ranked[0].expected_us]
        close += [each for guess in close for each in choices.openers(guess.implementation)]
        favourites = [each.candidate for each in ranked[: depth // 3]]
        self._required = [default, *filter(None, map(choices.adapt, request.first))]
        self._first = deque(dict.fromkeys([*self._required, *favourites, *close]))
        self._last_resort = ranked[-1].candidate
        self._compiling: dict[str, tuple[Candidate, Plan]] = {}
        self._trials: dict[str, Trial] = {}
        self.best_us = math.inf
        listed = {each.candidate for each in ranked}
        for trial in request.known:
            is_valid = (
                trial.candidate in listed or choices.adapt(trial.candidate) == trial.candidate
            )
            if is_valid and choices.plan(trial.candidate).digest == trial.digest:
                self.tell(trial)

    def fill(self, searching: bool = True) -> None:
        while len(self._compiling) < self._depth and (candidate := self._propose(searching)):
            self._start(candidate)

    def take(self, searching: bool) -> tuple[Candidate, Plan] | None:
        """The next candidate whose kernels are compiled. Once `searching` ends, only those that
        must be tried are left, and the reference if nothing else has worked."""
        if not searching:
            for digest, (candidate, _) in list(self._compiling.items()):
                if candidate not in self._required:
                    self._cancel(self._compiling.pop(digest)[1])
        self.fill(searching)
        if not self._compiling and self.best_us == math.inf:
            self._start(self._last_resort)
        while self._compiling:
            unfinished = []
            for digest, (_, plan) in self._compiling.items():
                futures = [
                    each for each in map(self._compiler.submit, plan.kernels) if not each.done()
                ]
                if not futures:
                    return self._compiling.pop(digest)
                unfinished += futures
            wait(unfinished, return_when=FIRST_COMPLETED)
        return None

    def tell(self, trial: Trial) -> None:
        self._trials[trial.digest] = trial
        self._search.tell(_point(trial.candidate), trial.time_us)
        if trial.time_us is not None:
            self.best_us = min(self.best_us, trial.time_us)

    def leaders(self, also: str) -> list[Trial]:
        timed = [trial for trial in self._trials.values() if trial.time_us is not None]
        timed.sort(key=lambda trial: trial.time_us or 0)
        cutoff = self.best_us * _LEADER_FACTOR
        return [
            trial
            for place, trial in enumerate(timed)
            if trial.digest == also or (place < _LEADERS and (trial.time_us or 0) <= cutoff)
        ]

    def _propose(self, searching: bool) -> Candidate | None:
        while self._first:
            candidate = self._first.popleft()
            if searching or candidate in self._required:
                return candidate
        if not searching or self._search.converged or (point := self._search.ask()) is None:
            return None
        config = {name: value for name, value in point.items() if name != "implementation"}
        return Candidate(str(point["implementation"]), cast(Config, config))

    def _start(self, candidate: Candidate) -> None:
        plan = self._choices.plan(candidate)
        if plan.digest in self._trials:  # another config with the same plan
            self._search.tell(_point(candidate), self._trials[plan.digest].time_us)
        elif plan.digest not in self._compiling:
            self._compiling[plan.digest] = candidate, plan
            for kernel in plan.kernels:
                self._compiler.submit(kernel)

    def _cancel(self, plan: Plan) -> None:
        for kernel in plan.kernels:
            self._compiler.submit(kernel).cancel()


def _point(candidate: Candidate) -> Config:
    """All implementations share one search space."""
    return {"implementation": candidate.implementation, **candidate.config}
