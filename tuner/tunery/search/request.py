"""What a search is asked for, and what it tells whoever runs it. Importing this needs no NumPy."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from tunery.device import Device
from tunery.primitives import parse_problem, primitive
from tunery.records import Candidate, Result, Trial
from tunery.search.choices import EVERYTHING, Selection

DEFAULT_BUDGET_S = 5.0
GUIDES = 3  # other searches whose trials make a prior
SETUP_LIMIT_S = 600.0  # for anything but a candidate: a compile, the reference, the last timings
_LEAST_LIMIT_S, _LIMIT_FACTOR = 20.0, 20

# Searches overlap until their budgets add up to a few compiles' time. More would only put off
# the first results, from which the later searches start.
_OVERLAP_S = 5.0
_LEAST_OVERLAP, _MOST_OVERLAP = 3, 16


@dataclass(frozen=True)
class Request:
    problem: str
    # For the search. The untuned choice, `first` and `borrowed` are tried whatever they cost.
    # Searches that overlap share the time that passes, by their use of the device and the cores.
    budget_s: float = DEFAULT_BUDGET_S
    _: KW_ONLY
    # Tried before the search starts: entries of a user's table, the leaders of a stale result.
    first: tuple[Candidate, ...] = ()
    # Winners of similar problems. What they suggest here is tried next.
    borrowed: tuple[Candidate, ...] = ()
    # Stored trials of this problem, device, driver, compiler and timing method. One whose plan
    # is unchanged is not measured again.
    known: tuple[Trial, ...] = ()
    # Trials of similar problems or other devices, which guide the search.
    prior: tuple[Trial, ...] = ()
    selection: Selection = EVERYTHING
    seed: int = 0
    # Whether other problems get what this one leaves. It then takes less, the nearer its floor.
    is_pooled: bool = False

    def guided_by(
        self,
        similar: Sequence[Result],
        searches: Iterable[tuple[Result, Iterable[Trial]]],
        leaders: Iterable[Candidate] = (),
    ) -> "Request":
        """With what other searches found: the results of similar problems, nearest first, trials
        for a prior, and this problem's earlier leaders."""
        reference = primitive(parse_problem(self.problem).kind).reference.name
        quick = (each for each in leaders if each.implementation != reference)
        borrowed = (each.candidate for each in similar[:1] if each.implementation != reference)
        # Times become multiples of their winner's, so that problems of any size weigh alike.
        prior = (
            replace(trial, time_us=trial.time_us and trial.time_us / result.time_us)
            for result, trials in searches
            if result.time_us
            for trial in trials
        )
        first = tuple(dict.fromkeys([*self.first, *quick]))
        return replace(self, first=first, borrowed=tuple(borrowed), prior=tuple(prior))


@dataclass(frozen=True)
class Running:
    """What the device does next, and how long that may take.

    Whoever runs a search notes this before asking for the next event. If the process then dies,
    meets an error or passes the limit, `trial` is the one at fault: store it as crashed or hung,
    and search again in a new process with it among the known trials. None blames no candidate.
    """

    trial: Trial | None
    limit_s: float


@dataclass(frozen=True)
class Update:
    """An event of one search. A result or an error is its last."""

    key: int
    event: Running | Trial | Result | Exception
    spent_s: float  # its share of the time so far, set-up included
    searched_s: float  # the part of that which counts against its budget


def hang_limit_s(setup_s: float = 0.0) -> float:
    """How long a candidate may take, given how long its problem's set-up took. That runs the
    reference, which is slower than any useful candidate."""
    return max(_LEAST_LIMIT_S, _LIMIT_FACTOR * setup_s)


def has_room(device: Device, budgets_s: Collection[float]) -> bool:
    """Whether another search should start beside those with these budgets. On a processor, its
    compiles would disturb their timings."""
    if not device.is_gpu:
        return not budgets_s
    is_short = len(budgets_s) < _MOST_OVERLAP and sum(budgets_s) < _OVERLAP_S
    return is_short or len(budgets_s) < _LEAST_OVERLAP
