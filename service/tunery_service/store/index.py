"""Every result, in memory, following the database's revision counter.

Look-ups and listings read only this, so they go on while the database is down. A result's id is
its place in each list and column. One thread writes at a time and readers take no lock, so a
result's entries are written before the dictionaries that lead to them.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Integer, case, func, select

from tunery.primitives import parse_problem
from tunery.records import Result, Trial
from tunery.search.lookup import Sighting
from tunery_service.errors import StoreError
from tunery_service.store.database import Database
from tunery_service.store.fleet import load_sightings
from tunery_service.store.results import read_result
from tunery_service.store.tables import results, store
from tunery_workers.version import fingerprint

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
        # By device id. Hashes take a quarter of the room of texts; readers check the answer.
        self._by_text: dict[int, dict[int, int]] = defaultdict(dict)
        self._by_key: dict[int, dict[int, int]] = defaultdict(dict)
        self._points: dict[str, dict[str, dict[bytes, int]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._shelf_points: list[dict[bytes, int]] = []

    def refresh(self) -> None:
        """Take in what has been committed since the last call."""
        with self._writing, self._database.read() as connection:
            revision = connection.execute(select(store.c.revision)).scalar_one()
            self.devices = load_sightings(connection)
            if revision == self.revision:
                return
            self._make_room((connection.scalar(select(func.max(results.c.id))) or 0) + 1)
            state = case(
                (results.c.code != fingerprint(), UNCHECKED),
                (results.c.is_stale, STALE),
                else_=FRESH,
            )
            statement = select(
                *results.c[
                    "id",
                    "device_id",
                    "family",
                    "implementation",
                    "point",
                    "problem",
                    "key",
                    "answer",
                ],
                *results.c["tuned_at", "time_us", "default_time_us", "floor_us"],
                state.cast(Integer),
            ).where(results.c.device_id.in_(self.devices))  # one added just now waits its turn
            if self.revision >= 0:
                statement = statement.where(results.c.revision > self.revision)
            rows = connection.execute(statement.execution_options(yield_per=_BATCH))
            for batch in rows.partitions():
                self._take_in(*zip(*batch, strict=True))
            self.revision = revision

    def find_text(self, device_id: int, text: str) -> int:
        """The id of a result that was probably tuned with this very text, or 0."""
        texts = self._by_text.get(device_id)
        return texts.get(hash(text), 0) if texts else 0

    def find_key(self, device_id: int, key: str) -> int:
        keys = self._by_key.get(device_id)
        return keys.get(hash(key), 0) if keys else 0

    def result(self, result_id: int) -> Result | None:
        """As it was when it was tuned."""
        answer = self.answers[result_id] if 0 < result_id < len(self.answers) else b""
        return read_result(answer) if answer else None

    def ids(self, device: str, key: str) -> list[int]:
        """A problem's results on a device, one for each driver."""
        described = (number for number, each in self.devices.items() if each.device.name == device)
        found = dict.fromkeys(self.find_key(number, key) for number in described)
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
        return [Trial.from_dict(each) for each in json.loads(stored or "[]")]

    def families(self, device: str) -> Collection[str]:
        return list(self._points.get(device, ()))

    def points(self, device: str, family: str) -> Collection[bytes]:
        return list(self._points[device][family])

    def result_at(self, device: str, family: str, point: bytes) -> Result:
        return read_result(self.answers[self._points[device][family][point]])

    def _take_in(
        self,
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
        places = np.array(ids)
        values = shelves, states, tuned_at, time, gain, share, descriptors
        for column, value in zip(self.columns.values(), values, strict=True):
            column[places] = value
        exact_on = np.where(states == FRESH, device_ids, 0).tolist()
        rows = zip(ids, device_ids, shelves, points, texts, keys, answers, exact_on, strict=True)
        for number, device_id, shelf, point, text, key, answer, exact in rows:
            self.answers[number] = answer.encode()
            self.exact_on[number] = exact
            self._by_text[device_id][hash(text)] = number
            self._by_key[device_id][hash(key)] = number
            self._shelf_points[shelf][point] = number

    def _shelve(self, rows: Iterable[tuple[int, str, str]]) -> list[int]:
        listed = list(rows)
        shelves = dict(self.shelves)
        for shelf in map(Shelf._make, dict.fromkeys(listed)):
            if shelf not in shelves:
                shelves[shelf] = len(shelves)
                name = self.devices[shelf.device_id].device.name
                self._shelf_points.append(self._points[name][shelf.family])
        self.shelves = shelves
        return list(map(shelves.__getitem__, listed))  # type: ignore[arg-type]

    def _make_room(self, length: int) -> None:
        if (extra := length - len(self.answers)) > 0:
            extra += length // 32
            self.exact_on += [0] * extra
            self.answers += [b""] * extra
            self.columns = {
                name: np.concatenate([column, np.zeros(extra, column.dtype)])
                for name, column in self.columns.items()
            }
