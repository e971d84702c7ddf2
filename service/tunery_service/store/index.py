"""Every result, in memory, following the database's revision counter.

Look-ups and listings read only this, so they go on while the database is down. A result's id is
its place in each list and column. One thread writes at a time and readers take no lock, so a
result's entries are written before the mappings that lead to them.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Integer, Select, case, func, select

from tunery.fingerprint import fingerprint
from tunery.primitives import parse_problem
from tunery.records import Result, Trial
from tunery.search.lookup import Sighting
from tunery_service.errors import StoreError
from tunery_service.store.database import Database
from tunery_service.store.fleet import load_sightings
from tunery_service.store.results import read_result, read_trials
from tunery_service.store.sorted_ids import Pairs, SortedIds
from tunery_service.store.tables import results, store

# What is known of a result's plan under the code that is running.
ABSENT, UNCHECKED, FRESH, STALE = range(4)

_BATCH = 2000
_WIDEST = 128  # of a descriptor, as far as searches see it
_COLUMNS = {
    "shelf": np.int32,
    "state": np.int8,
    "tuned_at": np.uint32,
    "time": np.float32,
    "gain": np.float32,
    "floor_share": np.float32,
    "descriptor": "S1",  # it widens as needed
}


class Shelf(NamedTuple):
    """What many results have in common, and listings filter by."""

    device_id: int
    family: str
    implementation: str


@dataclass
class _Arrivals:
    """What one refresh adds to the mappings. They are copied when they grow, so they grow once."""

    hashes: list[Pairs] = field(default_factory=list)
    points: dict[tuple[str, str], list[Pairs]] = field(default_factory=lambda: defaultdict(list))


class ResultIndex:
    """A `Catalog`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._writing = threading.Lock()
        self.revision = -1
        self.devices: dict[int, Sighting] = {}
        self.answers: list[bytes] = []
        # The device on which an answer can be served as it is, or 0.
        self.exact_on: list[int] = []
        self.columns: dict[str, Any] = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self.shelves: dict[Shelf, int] = {}
        # By a hash of the device and the problem's text or key. Readers check the answer.
        self._by_hash = SortedIds.empty(np.int64)
        self._by_point: dict[str, dict[str, SortedIds]] = {}  # for each device and family

    def refresh(self) -> None:
        """Take in what has been committed since the last call."""
        with self._writing, self._database.read() as connection:
            revision = connection.execute(select(store.c.revision)).scalar_one()
            self.devices = load_sightings(connection)
            if revision == self.revision:
                return
            self._make_room((connection.scalar(select(func.max(results.c.id))) or 0) + 1)
            arrivals = _Arrivals()
            for batch in connection.execute(self._changed_rows()).partitions():
                self._take_in(arrivals, *zip(*batch, strict=True))
            self._link(arrivals)
            self.revision = revision

    def find(self, device_id: int, text: str) -> int:
        """The id of a result that probably has this key, or was tuned with this text, or 0."""
        return self._by_hash.find(hash(text) ^ device_id)

    def result(self, result_id: int) -> Result | None:
        """As it was when it was tuned."""
        answer = self.answers[result_id] if 0 < result_id < len(self.answers) else b""
        return read_result(answer) if answer else None

    def ids(self, device: str, key: str) -> list[int]:
        """A problem's results on a device, one for each driver."""
        described = (number for number, each in self.devices.items() if each.device.name == device)
        found = dict.fromkeys(self.find(number, key) for number in described)
        return [
            each
            for each in found
            if (r := self.result(each)) and parse_problem(r.problem).key == key
        ]

    def sightings(self) -> Sequence[Sighting]:
        return list(self.devices.values())

    def results(self, device: str, key: str) -> Sequence[Result]:
        return [read_result(self.answers[each]) for each in self.ids(device, key)]

    def fallbacks(self, result: Result) -> Sequence[Trial]:
        """These stay in the database. Without it, a look-up goes on to its guesses."""
        key = parse_problem(result.problem).key
        slot = (
            results.c.key == key,
            results.c.device == result.device,
            results.c.driver == result.driver,
        )
        try:
            with self._database.read() as connection:
                stored = connection.scalar(select(results.c.fallbacks).where(*slot))
        except StoreError:
            return []
        return read_trials(stored or "[]")

    def families(self, device: str) -> Collection[str]:
        return list(self._by_point.get(device, ()))

    def points(self, device: str, family: str) -> bytes:
        return self._by_point[device][family].keys.tobytes()

    def result_at(self, device: str, family: str, point: bytes) -> Result:
        points = self._by_point[device][family]
        return read_result(self.answers[points.ids[points.keys.searchsorted(np.void(point))]])

    def _changed_rows(self) -> Select[Any]:
        """With the columns that `_take_in` takes."""
        state = case(
            (results.c.code != fingerprint(), UNCHECKED), (results.c.is_stale, STALE), else_=FRESH
        )
        statement = select(
            *results.c["id", "device_id", "family", "implementation"],
            *results.c["point", "problem", "key", "answer"],
            *results.c["tuned_at", "time_us", "default_time_us", "floor_us"],
            state.cast(Integer),
        ).where(results.c.device_id.in_(self.devices))  # one added just now waits its turn
        if self.revision >= 0:
            statement = statement.where(results.c.revision > self.revision)
        return statement.execution_options(yield_per=_BATCH)

    def _take_in(
        self,
        arrivals: _Arrivals,
        ids: Sequence[int],
        device_ids: Sequence[int],
        families: Sequence[str],
        implementations: Sequence[str],
        points: Sequence[bytes],
        texts: Sequence[str],
        keys: Sequence[str],
        answers: Sequence[str],
        *numbers: Sequence[float | None],
    ) -> None:
        self._make_room(max(ids) + 1)
        shelves = self._shelve(zip(device_ids, families, implementations, strict=True))
        tuned_at, time, default, floor, states = (np.array(each, np.float64) for each in numbers)
        with np.errstate(all="ignore"):
            gain, share = (np.nan_to_num(each / time, nan=1, posinf=1) for each in (default, floor))
        descriptors = np.array([key.rpartition(" ")[2].encode()[:_WIDEST] for key in keys])
        if descriptors.itemsize > self.columns["descriptor"].itemsize:
            wider = self.columns["descriptor"].astype(descriptors.dtype)
            self.columns = self.columns | {"descriptor": wider}
        places = np.array(ids, np.int32)
        values = shelves, states, tuned_at, time, gain, share, descriptors
        for column, value in zip(self.columns.values(), values, strict=True):
            column[places] = value
        exact_on = np.where(states == FRESH, device_ids, 0).tolist()
        for number, answer, exact in zip(ids, answers, exact_on, strict=True):
            self.answers[number] = answer.encode()
            self.exact_on[number] = exact
        by_key, by_text = (_hashes(each) ^ device_ids for each in (keys, texts))
        differs = by_key != by_text
        arrivals.hashes += (by_key, places), (by_text[differs], places[differs])
        listed, all_points = list(self.shelves), np.array(points, object)
        for number in np.unique(shelves):
            device_id, family, _ = listed[number]
            own = all_points[is_own := shelves == number]
            packed = np.frombuffer(b"".join(own), f"V{len(own[0])}")
            name = self.devices[device_id].device.name
            arrivals.points[name, family].append((packed, places[is_own]))

    def _link(self, arrivals: _Arrivals) -> None:
        if arrivals.hashes:
            self._by_hash = self._by_hash.with_new(arrivals.hashes)
        for (device, family), batches in arrivals.points.items():
            families = self._by_point.setdefault(device, {})
            known = families.get(family) or SortedIds.empty(batches[0][0].dtype)
            families[family] = known.with_new(batches)

    def _shelve(self, rows: Iterable[tuple[int, str, str]]) -> NDArray[np.int32]:
        listed = list(rows)
        shelves = dict(self.shelves)
        for shelf in map(Shelf._make, dict.fromkeys(listed)):
            shelves.setdefault(shelf, len(shelves))
        self.shelves = shelves
        return np.fromiter(map(shelves.__getitem__, listed), np.int32)  # type: ignore[arg-type]

    def _make_room(self, length: int) -> None:
        if (extra := length - len(self.answers)) > 0:
            extra += length // 32
            self.exact_on += [0] * extra
            self.answers += [b""] * extra
            self.columns = {
                name: np.concatenate([column, np.zeros(extra, column.dtype)])
                for name, column in self.columns.items()
            }


def _hashes(texts: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, texts), np.int64, len(texts))
