"""Merges a snapshot into the store. Of two results for one problem and driver, the later wins."""

import math
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, select

from tunery.client.snapshot import open_snapshot
from tunery.device import Device
from tunery.errors import InputError
from tunery.primitives import parse_problem
from tunery.records import Match, Result, Trial
from tunery_service import limits
from tunery_service.store.database import Database, next_revision, storable
from tunery_service.store.fleet import device_id
from tunery_service.store.results import Record, add_records, batches, find_records, save_record
from tunery_service.store.tables import trials
from tunery_service.store.trials import save_trials, subject_of

_DEVICE, _RESULT = TypeAdapter(Device), TypeAdapter(Result)
_TRIAL, _TRIALS = TypeAdapter(Trial), TypeAdapter(list[Trial])
_WORD = re.compile(r'[!"$-~]{1,200}')  # what a lookup table can hold: no space, and no #
_LONGEST_TIME = 1e15  # the index keeps times as f32
# A commit rewrites most pages of the indexes, however few results it has. A batch's problems
# must stay in the parser's cache, though, and other writers wait for it.
_BATCH = 3000


@dataclass(frozen=True)
class Imported:
    added: int = 0
    replaced: int = 0
    kept: int = 0  # the store's own result was the same, or later
    skipped: int = 0  # of problems that this Tunery can't read


def import_snapshot(database: Database, path: Path) -> Imported:
    """Each batch is one transaction, so an import that fails can simply be run again."""
    counts: Counter[str] = Counter()
    try:
        with open_snapshot(path) as snapshot:
            if snapshot.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise InputError("the snapshot is damaged: SQLite finds its pages inconsistent")
            described = snapshot.execute("SELECT id, description FROM devices").fetchall()
            devices = {number: _device(text) for number, text in described}
            for batch in batches(_records(snapshot, devices, counts), _BATCH):
                with database.write() as connection:
                    for number in {each.device_id for each in batch}:
                        own = [each for each in batch if each.device_id == number]
                        counts += _merge(connection, snapshot, devices[number], own)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"the snapshot is damaged: {error.title} {first['loc']}: {first['msg']}"
        token = None
    except InputError as error:
        cause, token = error.cause, error.token  # its place is a temporary file
    else:
        return Imported(**counts)
    merged = counts["added"] + counts["replaced"]
    raise InputError(
        cause + f". The {merged:,} results before that were merged" * bool(merged), token
    )


def _device(text: str) -> Device:
    device = _DEVICE.validate_json(text)
    rates = device.bandwidth_gbs, device.f32_gflops, device.compute_units, device.max_threads
    if (
        not all(0 < each < math.inf for each in rates)
        or not re.fullmatch(r"cpu|sm_[0-9]{1,4}|(?!sm_)\w+", device.architecture)
        or storable(device.driver) != device.driver
        or len(text) > limits.KEY_CHARACTERS
    ):
        raise InputError("the snapshot has an impossible device", device.model)
    return device


def _records(
    snapshot: sqlite3.Connection, devices: Mapping[int, Device], counts: Counter[str]
) -> Iterator[Record]:
    """Their device ids are the snapshot's."""
    columns = "device_id, answer, fallbacks, CAST(searched_s AS REAL), CAST(tuned_at AS REAL)"
    names = {number: (each.name, each.driver) for number, each in devices.items()}
    for number, answer, listed, searched_s, tuned_at in snapshot.execute(
        f"SELECT {columns} FROM results"
    ):
        result, fallbacks = _RESULT.validate_json(answer), _TRIALS.validate_json(listed)
        optional = result.default_time_us, searched_s
        if not (
            (result.device, result.driver) == names.get(number)
            and _are_times(result.time_us, result.floor_us, tuned_at, *(t or 0 for t in optional))
            and _is_possible(result)
            and all(map(_is_possible, fallbacks))
        ):
            raise InputError("the snapshot has an impossible result", result.problem)
        try:
            text = parse_problem(result.problem).text
        except InputError:
            text = ""
        if not 0 < len(text) <= limits.KEY_CHARACTERS:
            counts["skipped"] += 1
            continue
        # No code is named, so each plan is rendered here before it is believed.
        if (result.problem, result.match) != (text, Match.EXACT):
            result = replace(result, problem=text, match=Match.EXACT)
        yield Record(result, number, "", searched_s, fallbacks, min(tuned_at, time.time()))


def _trials(snapshot: sqlite3.Connection, subject: str) -> list[Trial]:
    rows = snapshot.execute("SELECT trial FROM trials WHERE subject = ? ORDER BY id", [subject])
    found = [_TRIAL.validate_json(text) for (text,) in rows]
    if not all(map(_is_possible, found)):
        raise InputError("the snapshot has an impossible trial")
    return found


def _is_possible(timed: Result | Trial) -> bool:
    config = timed.candidate.config
    words = timed.candidate.implementation, *config, *map(str, config.values())
    return (
        _are_times(timed.time_us or 0, timed.spread_us or 0)
        and all(map(_WORD.fullmatch, words))
        and bool(_WORD.fullmatch(timed.digest or "none"))
    )


def _are_times(*values: float | None) -> bool:
    return all(each is not None and 0 <= each < _LONGEST_TIME for each in values)


def _merge(
    connection: Connection, snapshot: sqlite3.Connection, device: Device, batch: Sequence[Record]
) -> Counter[str]:
    revision, own_id = next_revision(connection), device_id(connection, device)
    by_key = {
        parse_problem(each.result.problem).key: replace(each, device_id=own_id) for each in batch
    }
    stored = find_records(connection, list(by_key), device.name, device.driver)
    has_trials = snapshot.execute("SELECT 1 FROM trials").fetchone()
    counts: Counter[str] = Counter()
    for key, record in by_key.items():
        own = stored.get(key)
        is_same = own is not None and own.result == record.result
        is_kept = own is not None and (is_same or (own.tuned_at or 0) >= (record.tuned_at or 0))
        counts["kept" if is_kept else "replaced" if own else "added"] += 1
        if own and not is_kept:
            save_record(connection, record, own, revision)
        if has_trials and (is_same or not is_kept):
            subject = subject_of(record.result, key)
            any_trial = select(trials.c.id).where(trials.c.subject == subject).limit(1)
            # The same result may have come before, in a snapshot without its trials.
            if not (is_same and connection.scalar(any_trial)):
                save_trials(connection, subject, _trials(snapshot, subject), None)
    add_records(connection, [each for key, each in by_key.items() if key not in stored], revision)
    return counts
