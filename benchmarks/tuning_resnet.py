"""Tunes every conv and bnorm of ResNet-50 training from cold, then for ten times as long.

python -m benchmarks.tuning_resnet [--total-budget SECONDS] [--keep FOLDER] [--cold-only]

Both runs are `tunery tune --total-budget`, timed from start to exit. The long one goes on from the
cold one's store, with a budget of nine times the cold run's time on the clock. The two sets of
winners are then timed again, in turn, by the harness's method.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tunery.formats.table import shipped_entries
from tunery.primitives import parse_problem
from tunery.records import Result

LIMIT_S, WITHIN, LONGER = 60, 1.03, 10
MINIBATCH = 64
STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # width, blocks, stride
ROUNDS = 3


def layers() -> Counter[str]:
    """Each problem of one training step of ResNet-50 v1.5, and how often it runs."""
    found: Counter[str] = Counter()

    def layer(ic: int, oc: int, size: int, kernel: int, stride: int, flags: str) -> None:
        conv = f"mb{MINIBATCH}ic{ic}oc{oc}ih{size}kh{kernel}sh{stride}ph{kernel // 2}"
        directions = ("FWD_D", "BWD_W") if ic == 3 else ("FWD_D", "BWD_D", "BWD_W")
        found.update(f"conv --dir={each} --dt=bf16 {conv}" for each in directions)
        bnorm = f"--dt=bf16 --tag=nhwc --flags={flags} mb{MINIBATCH}ic{oc}ih{size // stride}eps1e-5"
        found.update(f"bnorm --dir={each} {bnorm}" for each in ("FWD_D", "BWD_DW"))

    layer(3, 64, 224, 7, 2, "CHR")
    channels, size = 64, 56
    for width, blocks, first_stride in STAGES:
        layer(channels, 4 * width, size, 1, first_stride, "CH")  # the shortcut
        for stride in (first_stride, *[1] * (blocks - 1)):
            layer(channels, width, size, 1, 1, "CHR")
            layer(width, width, size, 3, stride, "CHR")
            channels, size = 4 * width, size // stride
            layer(width, channels, size, 1, 1, "CHA")
    return found


def tune(*options: str) -> tuple[float, dict[str, Result]]:
    """The command's seconds, and its results by problem."""
    named = [f'{text}n"layer*{count}"' for text, count in layers().items()]
    command = [sys.executable, "-m", "tunery_service.cli", "tune", "--json", *options, *named]
    started = time.monotonic()
    printed = subprocess.check_output(command, text=True)
    taken_s = time.monotonic() - started
    results = (Result.from_dict(json.loads(line)) for line in printed.splitlines())
    return taken_s, {parse_problem(each.problem).key: each for each in results}


def describe(name: str, taken_s: float, results: dict[str, Result], home: Path) -> None:
    with closing(sqlite3.connect(home / "tunery.db")) as store:
        [trials] = store.execute("SELECT count(*) FROM trials").fetchone()
    tuned = total_us({key: each.time_us for key, each in results.items()})
    untuned = total_us({key: each.default_time_us or each.time_us for key, each in results.items()})
    print(
        f"{name}: {taken_s:.1f} s, {len(results)} problems, {trials:,} trials stored; "
        f"a step takes {tuned:.0f} µs by stored times, and {untuned:.0f} untuned",
        flush=True,
    )


def total_us(times: dict[str, float], kind: str = "") -> float:
    counts = ((parse_problem(text).key, count) for text, count in layers().items())
    return sum(count * times[key] for key, count in counts if key.startswith(kind))


def compare(cold: dict[str, Result], long: dict[str, Result]) -> float:
    from benchmarks.harness import Gpu  # PyTorch is slow to import, and would hold the GPU

    gpu, cold_us, long_us = Gpu(), {}, {}
    problems = [parse_problem(text) for text in layers()]
    held = sum(any(e.matches(p) for e in shipped_entries(p, gpu.device)) for p in problems)
    print(f"{gpu.device.model}; the shipped tables hold {held} of the {len(problems)} problems")
    for key in cold:
        rounds = 1 if cold[key].digest == long[key].digest else ROUNDS
        cold_us[key], long_us[key] = gpu.time_in_turn([cold[key], long[key]], rounds)
        if cold_us[key] > WITHIN * long_us[key]:
            print(f"{cold_us[key]:7.1f} {long_us[key]:7.1f} µs  {key}", flush=True)
    for kind in ("conv", "bnorm", ""):
        one, other = total_us(cold_us, kind), total_us(long_us, kind)
        print(f"{kind or 'all'}: {one:.0f} µs cold, {other:.0f} long, {one / other - 1:+.1%}")
    return one / other


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--total-budget", type=float, default=21, help="of the cold run")
    parser.add_argument("--keep", type=Path, help="a new folder, for the store and the binaries")
    parser.add_argument("--cold-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = arguments.keep or Path(folder, "home")
        home.mkdir()
        os.environ.update(TUNERY_HOME=str(home), CUDA_CACHE_PATH=str(home / "driver-cache"))
        cold_s, cold = tune(f"--total-budget={arguments.total_budget}")
        describe("cold", cold_s, cold, home)
        if arguments.cold_only:
            return cold_s > LIMIT_S
        long_s, long = tune("--force", f"--total-budget={(LONGER - 1) * cold_s:.0f}")
        describe("long, with the cold run", cold_s + long_s, long, home)
        holds = compare(cold, long) <= WITHIN and cold_s <= LIMIT_S
    print(f"within {WITHIN - 1:.0%} in {LIMIT_S} s: {'holds' if holds else 'FALLS SHORT'}")
    return not holds


if __name__ == "__main__":
    sys.exit(main())
