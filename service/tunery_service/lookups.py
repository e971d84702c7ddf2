"""Answers look-ups from the index, and remembers the answers by the queries' own bytes."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tunery.device import Device
from tunery.primitives import parse_problem
from tunery.records import Match
from tunery.search.lookup import Query, Sighting, look_up, resolve_device
from tunery_service import limits
from tunery_service.store.database import to_json
from tunery_service.store.index import ResultIndex
from tunery_service.store.misses import MOST_KEPT

T = TypeVar("T")

_MOST_HITS = 150_000
_MOST_GUESSES = 20_000
_MOST_NAMES = 1000
_LONGEST_REMEMBERED = 1024
# While results keep coming, a guess is worked out again this often.
_GUESS_LASTS_S = 10.0


class Hit(NamedTuple):
    """It holds while the index has the same answer, still exact on the same device."""

    body: bytes
    result_id: int
    stored: bytes
    device_id: int


class Guess(NamedTuple):
    """Any answer that took rendering. It holds while the store has not changed, and after that
    until its problem is tuned or, if it had no neighbour, a new kind of result appears."""

    body: bytes
    match: Match
    query: Query
    key: str
    device: str
    device_id: int
    revision: int
    shelves: int
    made_at: float


class Lookups:
    def __init__(self, index: ResultIndex) -> None:
        self.counts: Counter[Match] = Counter()
        self._index = index
        self._hits: dict[bytes, Hit] = {}
        self._guesses: dict[bytes, Guess] = {}
        self._aged: OrderedDict[bytes, Query] = OrderedDict()
        self._devices: dict[tuple[str | None, str | None], tuple[Device, int]] = {}
        self._misses: Counter[tuple[str, str]] = Counter()
        self._sightings: Sequence[Sighting] = ()
        self._counting = threading.Lock()

    def recall(self, request: bytes) -> bytes | None:
        """The answer that a request got before, if it is still right. Never blocks."""
        index = self._index
        if hit := self._hits.get(request):
            body, number, stored, device_id = hit
            if index.answers[number] is stored and index.exact_on[number] == device_id:
                self.counts[Match.EXACT] += 1
                return body
        elif guess := self._guesses.get(request):
            if guess.revision != index.revision:
                may_have_kin = guess.match is Match.DEFAULT and guess.shelves != len(index.shelves)
                if may_have_kin or index.find_key(guess.device_id, guess.key):
                    return None
                if (
                    time.monotonic() > guess.made_at + _GUESS_LASTS_S
                    and len(self._aged) < _MOST_GUESSES
                ):
                    self._aged[request] = guess.query
            self._count(guess)
            return guess.body
        return None

    def exact(
        self, problem: str, device: str | None, driver: str | None, request: bytes = b""
    ) -> bytes | None:
        """The answer, if a stored one can be served with no rendering. Never blocks."""
        index, device_id = self._index, self.device(device, driver)[1]
        number = index.find_text(device_id, problem)
        stored = body = index.answers[number] if number else b""
        if not stored.startswith(b'{"problem":"%b",' % problem.encode(errors="replace")):
            parsed = parse_problem(problem)
            number = index.find_key(device_id, parsed.key)
            stored = body = index.answers[number] if number else b""
            head = b'{"problem":%b,' % to_json(parsed.text).encode()
            if number and not stored.startswith(head):  # it was tuned with other run-time values
                result = index.result(number)
                if not result or parse_problem(result.problem).key != parsed.key:
                    return None
                body = head + stored[stored.index(b'"device":') :]
        if not number or index.exact_on[number] != device_id:
            return None
        _remember(self._hits, request, Hit(body, number, stored, device_id), _MOST_HITS)
        self.counts[Match.EXACT] += 1
        return body

    def answer(self, query: Query, request: bytes = b"") -> bytes:
        """A result as JSON. This may take milliseconds, and may read the database."""
        assert not isinstance(query.device, Device)
        request = request or ascii(query).encode()
        if body := self.recall(request):
            return body
        if not query.has_limits and (
            body := self.exact(query.problem, query.device, query.driver, request)
        ):
            return body
        guess = self._guess(query, request)
        self._count(guess)
        return guess.body

    def renew_one(self) -> None:
        """Work an old guess out again, as a nearer problem may have been tuned. One at a time,
        they hold up no look-up for long."""
        if self._aged:
            request, query = self._aged.popitem(last=False)
            self._guess(query, request)
            self._aged.pop(request, None)

    def device(self, name: str | None, driver: str | None) -> tuple[Device, int]:
        """The description that a caller means, and its id, which is -1 if the store lacks it."""
        devices = self._devices
        if (found := devices.get((name, driver))) is None:
            known = self._index.devices
            device = resolve_device(list(known.values()), name, driver)
            found = (
                device,
                next((number for number, each in known.items() if each.device == device), -1),
            )
            if len(devices) >= _MOST_NAMES:
                self.forget()
            devices[name, driver] = found
        return found

    def follow_devices(self) -> None:
        """Forget all answers if some name has come to mean another device."""
        sightings, earlier = self._index.sightings(), self._sightings
        self._sightings = sightings
        if sightings == earlier:
            return
        for (name, driver), (device, number) in list(self._devices.items()):
            try:
                is_same = resolve_device(sightings, name, driver) == device
            except ValueError:  # there are now several devices to choose from
                is_same = False
            if not is_same or (number < 0 and any(each.device == device for each in sightings)):
                self.forget()
                return

    def forget(self) -> None:
        self._devices, self._hits, self._guesses = {}, {}, {}

    def take_misses(self) -> Counter[tuple[str, str]]:
        """How often each key and device has gone without an exact answer since the last call."""
        with self._counting:
            taken, self._misses = self._misses, Counter()
        return taken

    def _guess(self, query: Query, request: bytes) -> Guess:
        assert not isinstance(query.device, Device)
        seen = self._index.revision, len(self._index.shelves), time.monotonic()
        device, device_id = self.device(query.device, query.driver)
        result, key = look_up(query, self._index), parse_problem(query.problem).key
        guess = Guess(
            to_json(result).encode(), result.match, query, key, device.name, device_id, *seen
        )
        self._hits.pop(request, None)
        _remember(self._guesses, request, guess, _MOST_GUESSES)
        return guess

    def _count(self, guess: Guess) -> None:
        self.counts[guess.match] += 1
        if (
            guess.match is not Match.EXACT
            and guess.device_id > 0
            and len(guess.key) <= limits.KEY_CHARACTERS
        ):
            with self._counting:
                if len(self._misses) < MOST_KEPT or (guess.key, guess.device) in self._misses:
                    self._misses[guess.key, guess.device] += 1


def _remember(memory: dict[bytes, T], request: bytes, value: T, most: int) -> None:
    if 0 < len(request) <= _LONGEST_REMEMBERED:
        if len(memory) >= most:
            memory.clear()
        memory[request] = value
