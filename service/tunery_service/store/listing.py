"""Filters, sorts and pages the index's results. Columns make each a few passes over an array."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tunery.errors import InputError
from tunery.primitives import kinds, parse_problem
from tunery.primitives.syntax import problem_text
from tunery.records import Match, Result
from tunery.search.lookup import latest_devices
from tunery.search.nearest import read_family
from tunery_service.store.index import ABSENT, FRESH, ResultIndex, Shelf

Sort = Literal["tuned_at", "time", "gain", "floor_share"]
_MOST_WORDS = 32
_FACETS = ("kind", "dir", "dt", "device", "driver", "implementation")


@dataclass(frozen=True)
class Filter:
    kind: str | None = None
    dir: str | None = None
    dt: str | None = None
    device: str | None = None
    driver: str | None = None
    implementation: str | None = None
    match: Literal["exact", "stale"] | None = None
    search: str | None = None  # words, each of which the problem or the winner's name must hold
    id: int | None = None


@dataclass(frozen=True)
class Listed(Result):
    """A stored result. It is stale if no worker has its driver, or unless its plan is known to be
    unchanged."""

    id: int = 0
    tuned_at: float = 0.0


@dataclass(frozen=True)
class Page:
    total: int
    results: list[Listed]


@dataclass(frozen=True)
class Coverage:
    device: str
    kind: str
    results: int
    stale: int


class Listing:
    """A view of the index as it is now."""

    def __init__(self, index: ResultIndex) -> None:
        self._index = index
        # Copied, and before the shelves are read, so that it names none that is added later.
        self._columns = dict(index.columns)
        self._columns["shelf"] = self._columns["shelf"].copy()
        self._shelves = list(index.shelves)
        self._facets = list(map(self._facets_of, self._shelves))
        sightings = index.sightings()
        current = {
            (device.name, device.driver, device.compiler)
            for name in {each.device.name for each in sightings}
            for device in latest_devices([each for each in sightings if each.device.name == name])
        }
        described = (index.devices[shelf.device_id].device for shelf in self._shelves)
        self._is_superseded = np.array(
            [(each.name, each.driver, each.compiler) not in current for each in described] + [False]
        )

    def select(self, wanted: Filter) -> Any:
        """The ids of the results that pass a filter, in order."""
        values = {name: value for name in _FACETS if (value := getattr(wanted, name))}
        passes = self._columns["state"] != ABSENT
        if values:
            shelves = [values.items() <= facets.items() for facets in self._facets]
            passes &= np.array([*shelves, False])[self._columns["shelf"]]
        if wanted.match:
            passes &= self._is_stale(slice(None)) == (wanted.match == "stale")
        ids = np.flatnonzero(passes)
        if wanted.id is not None:
            ids = ids[ids == wanted.id]
        for word in sorted(_search_words(wanted.search or ""), key=len, reverse=True)[:_MOST_WORDS]:
            ids = self._holding(word, ids)
        return ids

    def page(self, wanted: Filter, sort: Sort, descending: bool, offset: int, limit: int) -> Page:
        ids = self.select(wanted)
        # The bits of a float that is not negative sort as it does. The id settles ties.
        bits = self._columns[sort][ids].view(np.uint32).astype(np.uint64)
        keys = bits << np.uint64(32) | ids.view(np.uint64)
        keys = ~keys if descending else keys
        end = min(offset + limit, len(keys))
        if offset >= end:
            return Page(len(ids), [])
        keys.partition(end - 1)
        keys[:end].partition(offset)
        chosen = np.sort(keys[offset:end])
        numbers = (~chosen if descending else chosen) & np.uint64(2**32 - 1)
        return Page(len(ids), list(self.listed(numbers.tolist())))

    def listed(self, ids: Sequence[int]) -> Iterator[Listed]:
        for number in ids:
            if (result := self._index.result(number)) and number < len(self._columns["state"]):
                match = Match.STALE if self._is_stale(number) else Match.EXACT
                tuned_at = float(self._columns["tuned_at"][number])
                yield Listed(**vars(replace(result, match=match)), id=number, tuned_at=tuned_at)

    def coverage(self) -> list[Coverage]:
        totals: Counter[tuple[str, str]] = Counter()
        stale: Counter[tuple[str, str]] = Counter()
        for counter, counts in (
            (totals, self._count(Filter())),
            (stale, self._count(Filter(match="stale"))),
        ):
            for facets, count in counts:
                counter[facets["device"], facets["kind"]] += count
        return [Coverage(*key, totals[key], stale[key]) for key in sorted(totals)]

    def facet_values(self) -> dict[str, list[str]]:
        """The values that each filter can take."""
        used = [facets for facets, _ in self._count(Filter())]
        return {name: sorted({facets[name] for facets in used}) for name in _FACETS}

    def _count(self, wanted: Filter) -> list[tuple[dict[str, str], int]]:
        counts = np.bincount(self._columns["shelf"][self.select(wanted)]).tolist()
        return [
            (facets, count) for facets, count in zip(self._facets, counts, strict=False) if count
        ]

    def _is_stale(self, places: Any) -> Any:
        states, shelves = self._columns["state"][places], self._columns["shelf"][places]
        return (states != FRESH) | self._is_superseded[shelves]

    def _holding(self, word: str, ids: Any) -> Any:
        shelves = [word in _words(shelf) for shelf in self._shelves]
        holds = np.array([*shelves, False])[self._columns["shelf"][ids]]
        descriptors, text = self._columns["descriptor"], word.encode(errors="replace")
        if 2 * len(ids) < len(descriptors):
            return ids[holds | (np.strings.find(descriptors[ids], text) >= 0)]
        return ids[holds | (np.strings.find(descriptors, text) >= 0)[ids]]

    def _facets_of(self, shelf: Shelf) -> dict[str, str]:
        family, device = read_family(shelf.family), self._index.devices[shelf.device_id].device
        values = (
            family.kind,
            family.facets.get("dir", ""),
            family.facets.get("dt", ""),
            device.name,
            device.driver,
            shelf.implementation,
        )
        return dict(zip(_FACETS, values, strict=True))


def _search_words(search: str) -> set[str]:
    """A whole problem, with its kind, is sought by its key, however it is spelled."""
    words = search.split()
    if len(words) > 2 and words[0] in kinds() and words[1].startswith("--"):
        with suppress(InputError):
            return set(parse_problem(search).key.split())
    return set(words)


def _words(shelf: Shelf) -> str:
    """All that a search looks at in a result, but for its descriptor."""
    family = read_family(shelf.family)
    return problem_text(family.kind, family.facets, shelf.implementation)
