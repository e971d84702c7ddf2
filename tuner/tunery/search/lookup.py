"""The answer to "what should run?", for the server and for a client with none."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, Protocol, cast, get_args

from tunery.backends import default_devices
from tunery.backends.recorded import recorded_device
from tunery.device import BackendName, Device
from tunery.errors import InputError
from tunery.formats.table import shipped_entries
from tunery.plan import Plan
from tunery.primitives import parse_problem, primitive
from tunery.records import TIMING_VERSION, Candidate, Match, Result, Trial
from tunery.search.choices import Choices, Selection
from tunery.search.nearest import neighbours

# A stored winner was verified on its device, so it is served even if it is experimental.
STORED = Selection(experimental=True)
# The model of the device that is answered for when none is named and the store knows none.
UNKNOWN = "unknown"

_SEEN_TOGETHER_S = 60.0
_UNKNOWN_MEMORY_BYTES = 2**39
_VOTERS, _FITTED = 7, 3
# An implementation's own first choice displaces its winners if it is expected this much faster.
_OPENER_HANDICAP = 1.2
# A config from further away than this is used only if the cost model has little against it.
_TRUSTED_OCTAVES = 4.0
_DOUBTED_FACTOR = 1.5


@dataclass(frozen=True)
class Query:
    problem: str
    # A description, a name, or None for the one device that jobs go to by default.
    device: Device | str | None = None
    driver: str | None = None
    max_scratch: int | None = None
    libraries: bool = True  # whether the plan may call a vendor library

    @property
    def has_limits(self) -> bool:
        return self.max_scratch is not None or not self.libraries

    def allows(self, plan: Plan) -> bool:
        fits = self.max_scratch is None or plan.scratch_bytes <= self.max_scratch
        return fits and (self.libraries or not plan.libraries)


class Sighting(NamedTuple):
    device: Device
    seen_at: float  # when a worker last had it; 0 if it is known only from an import


class _Winner(NamedTuple):
    candidate: Candidate
    octaves: float  # from its problem to the one that is asked for


class Catalog(Protocol):
    """What look-ups read of a store. Here `device` is a device's name."""

    def sightings(self) -> Sequence[Sighting]:
        """Each description of a device, the last to appear first."""

    def results(self, device: str, key: str) -> Sequence[Result]:
        """One for each driver, as it was when it was tuned."""

    def fallbacks(self, result: Result) -> Sequence[Trial]:
        """Slower trials that need less scratch or no library, fastest first."""

    def families(self, device: str) -> Collection[str]: ...

    def points(self, device: str, family: str) -> bytes:
        """The distinct ones, end to end."""

    def result_at(self, device: str, family: str, point: bytes) -> Result: ...


def look_up(query: Query, catalog: Catalog) -> Result:
    """The stored result, or else one adapted from a similar problem, or else the untuned choice."""
    problem = parse_problem(query.problem)
    device = resolve_device(catalog.sightings(), query.device, query.driver)
    if device.is_unknown:
        room = _UNKNOWN_MEMORY_BYTES
        problem.require_fit(replace(device, memory_bytes=room, max_buffer_bytes=room))
    else:
        problem.require_fit(device)
    results = catalog.results(device.name, problem.key)
    if results and (stored := _stored(query, results, Choices(problem, device, STORED), catalog)):
        return stored
    choices = Choices(problem, device)
    for match, candidate in _guesses(choices, catalog):
        if not query.has_limits or query.allows(choices.plan(candidate)):
            return choices.unmeasured(candidate, match)
    raise InputError("no implementation meets the limits on scratch and libraries", problem.text)


def resolve_device(
    sightings: Sequence[Sighting], wanted: Device | str | None, driver: str | None = None
) -> Device:
    """The description that a caller means: a worker's, a shipped one, or one that any GPU meets."""
    if isinstance(wanted, Device):
        return wanted
    if wanted is None:
        defaults = default_devices(latest_devices(sightings))
        if len(defaults) > 1:
            raise InputError(f"name a device: {', '.join(each.name for each in defaults)}")
        wanted = defaults[0].name if defaults else UNKNOWN
    named = [each for each in sightings if each.device.answers_to(wanted)]
    if not named and wanted != UNKNOWN:
        alike = [each for each in sightings if each.device.is_like(wanted)]
        meant = [each.model for each in default_devices(latest_devices(alike))]
        named = [each for each in alike if [each.device.model] == meant]
    matching = [each for each in named if each.device.driver == driver]
    device = next(iter(default_devices(latest_devices(matching or named))), None)
    device = device or recorded_device(wanted) or _portable(wanted)
    return replace(device, driver=driver) if driver and not matching else device


def is_current(result: Result, choices: Choices) -> bool:
    """Whether a stored result's plan, driver, compiler and timing method are all unchanged."""
    is_comparable = _is_comparable(result, choices.device)
    return is_comparable and choices.renders(result.candidate, result.digest)


def _is_comparable(result: Result, device: Device) -> bool:
    timed_under = result.driver, result.compiler, result.timing_version
    return timed_under == (device.driver, device.compiler, TIMING_VERSION)


def _stored(
    query: Query, results: Sequence[Result], choices: Choices, catalog: Catalog
) -> Result | None:
    problem, device = choices.problem, choices.device
    for result in sorted(results, key=lambda each: each.driver != device.driver):
        for timed in _winner_then_fallbacks(result, catalog):
            candidate = choices.adapt(timed.candidate)
            if candidate and query.allows(plan := choices.plan(candidate)):
                is_same = (candidate, plan.digest) == (timed.candidate, timed.digest)
                is_exact = is_same and (
                    _is_comparable(result, device)
                    if timed is result
                    else is_current(result, choices)
                )
                return replace(
                    result,
                    problem=problem.text,
                    match=Match.EXACT if is_exact else Match.STALE,
                    implementation=candidate.implementation,
                    config=candidate.config,
                    time_us=timed.time_us,
                    spread_us=timed.spread_us,
                    scratch_bytes=plan.scratch_bytes,
                    digest=plan.digest,
                )
    return None


def _winner_then_fallbacks(result: Result, catalog: Catalog) -> Iterator[Result | Trial]:
    yield result
    # The reference may be among them, and any guess at a real kernel is better than that.
    reference = primitive(parse_problem(result.problem).kind).reference.name
    fallbacks = catalog.fallbacks(result)
    yield from (each for each in fallbacks if each.candidate.implementation != reference)


def _guesses(choices: Choices, catalog: Catalog) -> Iterator[tuple[Match, Candidate]]:
    """Valid candidates, the most promising first."""
    problem, device = choices.problem, choices.device
    for candidate in choices.from_table(shipped_entries(problem, device)):
        yield Match.DEFAULT, candidate
    for name in _devices_like(device, catalog):
        for candidate in _from_neighbours(choices, catalog, name):
            yield Match.NEAREST, candidate
    for ranked in choices.ranked():
        yield Match.DEFAULT, ranked.candidate


def _devices_like(own: Device, catalog: Catalog) -> list[str]:
    """This device first, then those most like it. A processor's results say nothing of a GPU,
    nor a GPU's of a processor."""
    alike = sorted(
        (each.device for each in catalog.sightings() if each.device.is_gpu == own.is_gpu),
        key=lambda each: (
            each.name != own.name,
            each.architecture != own.architecture,
            each.vendor != own.vendor,
        ),
    )
    return list(dict.fromkeys(each.name for each in alike))


def _from_neighbours(choices: Choices, catalog: Catalog, device: str) -> Iterator[Candidate]:
    """The winners of the most similar problems, fitted to this one. They vote on the
    implementation, because cost models err most against one another. Its own model then orders its
    configs, because it sees when a size here spoils one that was good there."""
    reference = primitive(choices.problem.kind).reference.name
    points = partial(catalog.points, device)
    winners: dict[str, list[_Winner]] = {}
    for near in neighbours(choices.problem, catalog.families(device), points, _VOTERS):
        winner = catalog.result_at(device, near.family, near.point).candidate
        if winner.implementation != reference:
            winners.setdefault(winner.implementation, []).append(_Winner(winner, near.octaves))
    for alike in sorted(winners.values(), key=_votes, reverse=True):
        yield from _fitted(choices, alike[:_FITTED])


def _votes(winners: Sequence[_Winner]) -> float:
    return sum(2**-each.octaves for each in winners)


def _fitted(choices: Choices, winners: Sequence[_Winner]) -> Iterator[Candidate]:
    transfer = cache(choices.transfer)  # neighbours often share a winner
    octaves: dict[Candidate, float] = {}
    for winner in winners:
        if adapted := transfer(winner.candidate):
            octaves.setdefault(adapted, winner.octaves)
    times = {each: choices.expected_us(each) for each in octaves}
    if times and winners[0].octaves <= _TRUSTED_OCTAVES:
        for opener in choices.openers(winners[0].candidate.implementation)[:1]:
            times.setdefault(opener, _OPENER_HANDICAP * choices.expected_us(opener))
    for candidate in sorted(times, key=times.__getitem__):
        if octaves.get(candidate, 0) <= _TRUSTED_OCTAVES or _is_plausible(candidate, choices):
            yield candidate


def _is_plausible(candidate: Candidate, choices: Choices) -> bool:
    return choices.expected_us(candidate) <= _DOUBTED_FACTOR * choices.ranked()[0].expected_us


def latest_devices(sightings: Sequence[Sighting]) -> list[Device]:
    """Those that workers had when any was last seen."""
    last = max((each.seen_at for each in sightings), default=0.0)
    return [each.device for each in sightings if each.seen_at >= last - _SEEN_TOGETHER_S]


def _portable(name: str) -> Device:
    model, _, backend = name.rpartition("/")
    if backend in get_args(BackendName):
        return Device(model or UNKNOWN, cast(BackendName, backend))
    return Device(name)
