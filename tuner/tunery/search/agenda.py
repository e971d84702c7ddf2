"""What one search tries next, and how its trials came out."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from itertools import chain, cycle, islice, zip_longest
from typing import NamedTuple, cast

from tunery.backends.libraries import loading_s
from tunery.plan import Plan
from tunery.records import Candidate, Config, Trial
from tunery.search.choices import Choices, Ranked
from tunery.search.request import Request
from tunery.search.strategy import Search

_LEADERS = 4
_LEADER_FACTOR, _LEADER_MARGIN_US = 1.15, 0.5
_PROVEN_FACTOR = 1.25  # of the best time in a prior
_CLOSE, _CLOSE_WITH_PRIOR = 1.3, 1.15  # times the best estimate
_FAVOURITES = 3
_LOADING_SHARE = 0.3  # of the time left, that a library may take to compile one candidate


class _Pending(NamedTuple):
    candidate: Candidate
    plan: Plan
    builds: list[Future[bytes]]


class Agenda:
    def __init__(
        self, request: Request, choices: Choices, build: Callable[[Plan], list[Future[bytes]]]
    ) -> None:
        """`build` starts a plan's compiles."""
        self._choices, self._build = choices, build
        ranked = choices.ranked()
        self.default = choices.default(ranked)
        self._search = Search(
            [_point(each.candidate) for each in ranked],
            seed=request.seed,
            prior=[(_point(trial.candidate), trial.time_us) for trial in request.prior],
            estimates=[each.expected_us for each in ranked],
        )
        guesses = {each.candidate.implementation: each for each in reversed(ranked)}.values()
        self._opening = _opening(choices, guesses, request.prior)
        if not request.prior:
            self._opening += (each.candidate for each in ranked[:_FAVOURITES])
        # A prior says more than the cost model, so the search that knows it gets every other turn.
        self._turns = cycle((True, not request.prior))
        given = [*map(choices.adapt, request.first), *map(choices.transfer, request.borrowed)]
        required = [self.default, *filter(None, given)]
        self._required = set(required)
        self._unstarted = deque(required)
        if request.budget_s or request.is_pooled:  # any budget covers these, which gain the most
            own = (each for each in self._opening if not choices.plan(each).libraries)
            self._unstarted += [*islice(own, 1), *_ready_made(choices, guesses)]
        self._last_resort = ranked[-1].candidate
        self._pending: dict[str, _Pending] = {}
        self._trials: dict[str, Trial] = {}
        self.best_us = math.inf
        for trial in request.known:
            if choices.renders(trial.candidate, trial.digest):
                self.tell(trial)

    @property
    def pending(self) -> int:
        """How many candidates are compiling, or waiting for the device."""
        return len(self._pending)

    @property
    def compiled(self) -> int:
        """How many of those are waiting for the device."""
        return sum(_are_done(each.builds) for each in self._pending.values())

    def extend(self, left_s: float) -> bool:
        """Start on one more candidate, if there is one. With no time left, there are only those
        that must be tried, and the reference if nothing else has worked."""
        while candidate := self._propose(searching=left_s > 0):
            is_needed = candidate in self._required or (self._trials and self.best_us == math.inf)
            if self._start(candidate, math.inf if is_needed else _LOADING_SHARE * max(left_s, 0)):
                return True
        return not self._pending and self.best_us == math.inf and self._start(self._last_resort)

    def take(self) -> tuple[Candidate, Plan]:
        """A candidate that is compiled."""
        digest = next(digest for digest, each in self._pending.items() if _are_done(each.builds))
        candidate, plan, _ = self._pending.pop(digest)
        return candidate, plan

    def give_up_waiting(self) -> None:
        """Forget the candidates that are still compiling and need not be tried."""
        for digest, (candidate, _, builds) in list(self._pending.items()):
            if candidate not in self._required and not _are_done(builds):
                del self._pending[digest]

    @property
    def awaits_required(self) -> bool:
        return any(each.candidate in self._required for each in self._pending.values())

    def tell(self, trial: Trial) -> None:
        self._trials[trial.digest] = trial
        self._search.tell(_point(trial.candidate), trial.time_us)
        if trial.time_us is not None:
            self.best_us = min(self.best_us, trial.time_us)

    def leaders(self, also: str) -> list[Trial]:
        timed = [trial for trial in self._trials.values() if trial.time_us is not None]
        timed.sort(key=lambda trial: trial.time_us or 0)
        cutoff = self.best_us * _LEADER_FACTOR + _LEADER_MARGIN_US
        return [
            trial
            for place, trial in enumerate(timed)
            if trial.digest == also or (place < _LEADERS and (trial.time_us or 0) <= cutoff)
        ]

    def _propose(self, searching: bool) -> Candidate | None:
        if self._unstarted:
            return self._unstarted.popleft()
        if not searching:
            return None
        is_opening = bool(self._opening) and next(self._turns)
        if is_opening or self._search.converged or (point := self._search.ask()) is None:
            return self._opening.popleft() if self._opening else None
        config = {name: value for name, value in point.items() if name != "implementation"}
        return Candidate(str(point["implementation"]), cast(Config, config))

    def _start(self, candidate: Candidate, most_loading_s: float = math.inf) -> bool:
        plan = self._choices.plan(candidate)
        if plan.digest in self._trials:  # another config with the same plan
            self._search.tell(_point(candidate), self._trials[plan.digest].time_us)
        elif plan.digest not in self._pending and loading_s(plan) <= most_loading_s:
            self._search.expect(_point(candidate))
            self._pending[plan.digest] = _Pending(candidate, plan, self._build(plan))
            return True
        return False


def _ready_made(choices: Choices, guesses: Iterable[Ranked]) -> list[Candidate]:
    """The openers of libraries that need no compiling. They cost milliseconds, and trying them all
    keeps a hopeful cost model from losing to what the library's other users get."""
    calling = (each.candidate for each in guesses if choices.plan(each.candidate).libraries)
    openers = (each for guess in calling for each in choices.openers(guess.implementation))
    return [each for each in openers if not loading_s(choices.plan(each))]


def _opening(
    choices: Choices, guesses: Iterable[Ranked], prior: Sequence[Trial]
) -> deque[Candidate]:
    """The best guess and the openers of each implementation that has a fair chance, in turn."""
    timed = [each for each in prior if each.time_us]
    limit = _PROVEN_FACTOR * min((each.time_us or 0 for each in timed), default=0)
    proven = {each.candidate.implementation for each in timed if (each.time_us or 0) <= limit}
    ordered = sorted(guesses, key=lambda each: each.expected_us)
    limit_us = ordered[0].expected_us * (_CLOSE_WITH_PRIOR if prior else _CLOSE)
    lists = [
        [candidate, *choices.openers(candidate.implementation)]
        for candidate, expected_us in ordered
        if expected_us <= limit_us or candidate.implementation in proven
    ]
    return deque(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*lists)))))


def _are_done(builds: list[Future[bytes]]) -> bool:
    return all(each.done() for each in builds)


def _point(candidate: Candidate) -> Config:
    """All implementations share one search space."""
    return {"implementation": candidate.implementation, **candidate.config}
