"""What can run a problem on a device, and in which order to try it before anything is timed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tunery.device import Device
from tunery.errors import ConfigError, InputError
from tunery.formats.table import TableEntry, shipped_entries
from tunery.plan import Plan
from tunery.primitives import kinds, primitive
from tunery.primitives.implementation import Implementation, listed
from tunery.primitives.problem import Problem
from tunery.records import Candidate, Match, Result


@dataclass(frozen=True)
class Selection:
    """Narrows the implementation list by parts of names."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    experimental: bool = False

    def refusal(self, implementation: Implementation[Any]) -> str | None:
        name = implementation.name
        if implementation.experimental and not self.experimental:
            return "experimental, and --experimental was not given"
        if self.only and not any(part in name for part in self.only):
            return "not named by --impl"
        if any(part in name for part in self.skip):
            return "named by --skip-impl"
        return None

    def require_known(self) -> None:
        """A misspelt name would narrow nothing, or everything."""
        for part in (*self.only, *self.skip):
            if not any(part in name for name in _implementation_names()):
                known = ", ".join(dict.fromkeys(_implementation_names()))
                raise InputError(f"no implementation's name holds this; there are {known}", part)


def _implementation_names() -> Iterator[str]:
    return (each.name for kind in kinds() for each in primitive(kind).implementations)


EVERYTHING = Selection()


class Ranked(NamedTuple):
    candidate: Candidate
    expected_us: float


@dataclass(frozen=True)
class Offer:
    """What one implementation says of a problem: its refusal, or its configs, best first."""

    implementation: str
    refusal: str | None
    ranked: Sequence[Ranked] = ()


class Choices:
    """An implementation is asked nothing until its answer is needed: a look-up needs few."""

    def __init__(self, problem: Problem, device: Device, selection: Selection = EVERYTHING) -> None:
        self.problem = problem
        self.device = device
        self._selection = selection
        self._listed = {each.name: each for each in primitive(problem.kind).implementations}
        self._refusals: dict[str, str | None] = {}
        self._offers: list[Offer] = []

    def require_any(self) -> None:
        self._selection.require_known()
        if not any(map(self._serves, self._listed)):
            chosen = (n for n, each in self._listed.items() if not self._selection.refusal(each))
            reasons = "; ".join(f"{name}: {self._refusal(name)}" for name in chosen)
            reasons = reasons or f"none is left of {', '.join(self._listed)}"
            cause = f"the chosen implementations can't serve it ({reasons})"
            raise InputError(cause, self.problem.text)

    def offers(self) -> list[Offer]:
        """The whole implementation list, in its order."""
        self._offers = self._offers or [
            Offer(name, self._refusal(name), self._rank(name) if self._serves(name) else ())
            for name in self._listed
        ]
        return list(self._offers)

    def ranked(self) -> list[Ranked]:
        """Every candidate: experimental ones first, the reference last, else by expected time."""
        self.require_any()
        ranked = [each for offer in self.offers() for each in offer.ranked]
        reference = next(reversed(self._listed))

        def order(each: Ranked) -> tuple[bool, bool, float]:
            name = each.candidate.implementation
            return not self._listed[name].experimental, name == reference, each.expected_us

        return sorted(ranked, key=order)

    def default(self, ranked: Sequence[Ranked] = ()) -> Candidate:
        """The untuned choice: from the shipped lookup table, or else from the cost model."""
        wants_experimental = any(
            each.experimental and self._serves(name) for name, each in self._listed.items()
        )
        entries = () if wants_experimental else shipped_entries(self.problem, self.device)
        return next(iter(self.from_table(entries)), None) or (ranked or self.ranked())[0].candidate

    def openers(self, name: str) -> list[Candidate]:
        configs = self._listed[name].openers(self.problem, self.device)
        return [Candidate(name, config) for config in configs]

    def from_table(self, entries: Iterable[TableEntry]) -> list[Candidate]:
        """Candidates for the entries that match the problem. An entry that names an
        implementation that Tunery lacks goes to the first that has its parameters."""
        found = []
        for entry in entries:
            if entry.matches(self.problem):
                names = (
                    [entry.implementation] if entry.implementation in self._listed else self._listed
                )
                adapted = (self.adapt(Candidate(name, entry.config), whole=True) for name in names)
                found.append(next(filter(None, adapted), None))
        return list(dict.fromkeys(filter(None, found)))

    def adapt(self, candidate: Candidate, *, whole: bool = False) -> Candidate | None:
        """The nearest candidate that is valid here, or None if its implementation can't serve.
        With `whole`, also None unless the implementation has every one of the parameters."""
        name = candidate.implementation
        if self._serves(name):
            with suppress(ConfigError):
                config = self._listed[name].adapt(self.problem, self.device, candidate.config)
                if not whole or candidate.config.keys() <= config.keys():
                    return Candidate(name, config)
        return None

    def transfer(self, winner: Candidate) -> Candidate | None:
        """What a similar problem's winner suggests here, if its implementation can serve."""
        if implementation := self._listed.get(winner.implementation):
            return self.adapt(replace(winner, config=implementation.transferable(winner.config)))
        return None

    def plan(self, candidate: Candidate) -> Plan:
        """The plan of a candidate that this object gave or adapted."""
        implementation = self._listed[candidate.implementation]
        return implementation.plan(self.problem, self.device, candidate.config)

    def renders(self, candidate: Candidate, digest: str) -> bool:
        """Whether a stored candidate is still valid, and still has the plan that was timed."""
        return self.adapt(candidate) == candidate and self.plan(candidate).digest == digest

    def expected_us(self, candidate: Candidate) -> float:
        """The cost model's time for a candidate that this object gave or adapted."""
        implementation = self._listed[candidate.implementation]
        return implementation.expected_us(self.problem, self.device, candidate.config)

    def unmeasured(self, candidate: Candidate, match: Match = Match.DEFAULT) -> Result:
        """A result with no times."""
        plan, device = self.plan(candidate), self.device
        return Result(
            problem=self.problem.text,
            device=device.name,
            match=match,
            implementation=candidate.implementation,
            config=candidate.config,
            time_us=None,
            default_time_us=None,
            floor_us=self.problem.floor_us(device),
            scratch_bytes=plan.scratch_bytes,
            digest=plan.digest,
            driver=device.driver,
            compiler=device.compiler,
        )

    def _serves(self, name: str) -> bool:
        return name in self._listed and self._refusal(name) is None

    def _refusal(self, name: str) -> str | None:
        if name not in self._refusals:
            each = self._listed[name]
            refusal = self._selection.refusal(each) or each.refusal(self.problem, self.device)
            self._refusals[name] = refusal
        return self._refusals[name]

    def _rank(self, name: str) -> list[Ranked]:
        implementation, problem, device = self._listed[name], self.problem, self.device
        ranked = [
            Ranked(Candidate(name, config), implementation.expected_us(problem, device, config))
            for config in listed(implementation, problem, device)
        ]
        return sorted(ranked, key=lambda each: each.expected_us)
