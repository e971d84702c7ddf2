"""How good an answer an untuned problem gets, on an NVIDIA GPU.

python -m benchmarks.untuned STORE

STORE is an embedded store or a snapshot that was tuned on this GPU. Each of its problems is left
out in turn, and the answer from the others and the cost model's are timed beside the winner.
"""

import argparse
import json
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.harness import Gpu, report
from tunery.client.snapshot import SqliteCatalog, open_snapshot
from tunery.device import Device
from tunery.formats.table import shipped_entries
from tunery.primitives import parse_problem
from tunery.records import Result
from tunery.search.choices import Choices
from tunery.search.lookup import Query, look_up


class Answers(NamedTuple):
    tuned: Result
    nearest: Result
    model: Result


class Row(NamedTuple):
    """Speeds as shares of the winner's."""

    tuned: Result
    nearest: float
    model: float


def leave_each_out(store: Path, device: Device) -> Iterator[Answers]:
    """Problems that a shipped table holds are passed over: it would give the answer away."""
    with open_snapshot(store) as stored, closing(sqlite3.connect(":memory:")) as copy:
        stored.backup(copy)
        for key, answer in copy.execute("SELECT key, answer FROM results").fetchall():
            tuned = Result.from_dict(json.loads(answer))
            problem = parse_problem(tuned.problem)
            if tuned.device == device.name and not shipped_entries(problem, device):
                copy.execute("DELETE FROM results WHERE key = ?", (key,))
                nearest = look_up(Query(tuned.problem, device), SqliteCatalog(copy))
                copy.rollback()
                choices = Choices(problem, device)
                yield Answers(tuned, nearest, choices.unmeasured(choices.ranked()[0].candidate))


def time_answers(gpu: Gpu, answers: Answers) -> Row:
    tuned, nearest, model = gpu.time_in_turn(answers, rounds=1)
    row = Row(answers.tuned, tuned / nearest, tuned / model)
    print(f"{row.nearest:4.0%} {row.model:4.0%} {answers.tuned.problem}", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    store, gpu = parser.parse_args().store, Gpu()
    cases = []
    for answers in leave_each_out(store, gpu.device):
        choices = Choices(parse_problem(answers.tuned.problem), gpu.device)
        for each in answers:
            for kernel in choices.plan(each.candidate).kernels:
                gpu.compiler.submit(kernel)
        cases.append(answers)
    rows = [time_answers(gpu, answers) for answers in cases]

    print("| Winner | Problems | Nearest | Its worst | Cost model | Its worst |")
    for name in sorted({row.tuned.implementation for row in rows}):
        _, *columns = zip(*(row for row in rows if row.tuned.implementation == name), strict=True)
        cells = (f"{geometric_mean(each):.1%} | {min(each):.0%}" for each in columns)
        print(f"| `{name}` | {len(columns[0])} | {' | '.join(cells)} |")
    targets = {
        f"nearest, of {len(rows)} problems": ([row.nearest for row in rows], 0.92),
        "cost model": ([row.model for row in rows], 0.80),
    }
    sys.exit(not report(targets))


if __name__ == "__main__":
    main()
