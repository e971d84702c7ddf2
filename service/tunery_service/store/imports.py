"""Merges a snapshot into the store. Of two results for one problem and driver, the later wins."""

import math
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from tunery.client.snapshot import open_snapshot
from tunery.device import Device
from tunery.errors import InputError
from tunery.primitives import parse_problem
from tunery.records import Match, Result, Trial
from tunery_service import limits
from tunery_service.store.database import Database, next_revision
from tunery_service.store.fleet import device_id
from tunery_service.store.results import Record, batches, find_records, row_of, save_record
from tunery_service.store.tables import results
from tunery_service.store.trials import save_trials, subject_of

_DEVICE, _RESULT = TypeAdapter(Device), TypeAdapter(Result)
_TRIAL, _TRIALS = TypeAdapter(Trial), TypeAdapter(list[Trial])
_WORD = re.compile(r"[^\s\0#]+")  # what a lookup table can hold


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
            described = snapshot.execute("SELECT id, description FROM devices").fetchall()
            for number, device in [(number, _device(text)) for number, text in described]:
                for batch in batches(_records(snapshot, number, device, counts)):
                    with database.write() as connection:
                        counts += _merge(connection, snapshot, device, batch)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"the snapshot is damaged: {error.title} {first['loc']}: {first['msg']}"
        ) from None
    except InputError as error:
        raise InputError(error.cause, error.token) from None  # the path is a temporary one
    return Imported(**counts)


def _device(text: str) -> Device:
    device = _DEVICE.validate_json(text)
    rates = device.bandwidth_gbs, device.f32_gflops, device.compute_units, device.max_threads
    if (
        not all(0 < each < math.inf for each in rates)
        or "\0" in device.driver
        or len(text) > limits.KEY_CHARACTERS
    ):
        raise InputError("the snapshot has an impossible device", device.model)
    return device


def _records(
    snapshot: sqlite3.Connection, number: int, device: Device, counts: Counter[str]
) -> Iterator[Record]:
    columns = "answer, fallbacks, CAST(searched_s AS REAL), CAST(tuned_at AS REAL)"
    for answer, fallbacks, searched_s, tuned_at in snapshot.execute(
        f"SELECT {columns} FROM results WHERE device_id = ?", [number]
    ):
        result = _RESULT.validate_json(answer)
        times = (
            result.time_us,
            result.default_time_us or 0,
            result.spread_us or 0,
            result.floor_us,
            tuned_at,
        )
        words = result.implementation, *result.config, *map(str, result.config.values())
        if not (
            (result.device, result.driver) == (device.name, device.driver)
            and all(each is not None and 0 <= each < math.inf for each in times)
            and all(map(_WORD.fullmatch, words))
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
        result = replace(result, problem=text, match=Match.EXACT)
        yield Record(
            result, 0, "", searched_s, _TRIALS.validate_json(fallbacks), min(tuned_at, time.time())
        )


def _merge(
    connection: Connection, snapshot: sqlite3.Connection, device: Device, batch: Sequence[Record]
) -> Counter[str]:
    revision, own_id = next_revision(connection), device_id(connection, device)
    by_key = {
        parse_problem(each.result.problem).key: replace(each, device_id=own_id) for each in batch
    }
    stored = find_records(connection, list(by_key), device.name, device.driver)
    counts: Counter[str] = Counter()
    for key, record in by_key.items():
        own = stored.get(key)
        if own and (own.result == record.result or (own.tuned_at or 0) >= (record.tuned_at or 0)):
            counts["kept"] += 1
            continue
        counts["replaced" if own else "added"] += 1
        if own:
            save_record(connection, record, own, revision)
        subject = subject_of(record.result)
        tried = snapshot.execute(
            "SELECT trial FROM trials WHERE subject = ? ORDER BY id", [subject]
        )
        save_trials(connection, subject, [_TRIAL.validate_json(text) for (text,) in tried], None)
    if new := [row_of(record, revision) for key, record in by_key.items() if key not in stored]:
        connection.execute(results.insert(), new)
    return counts
