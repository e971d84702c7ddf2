"""Training passes with no graph of the caller's, where the host sets the pace.

    python -m benchmarks.models_host [MODEL...]

The passes are those of `benchmarks.models`, on whatever is tuned already. A host's speed drifts,
so the sides take turns in one process. Models are prepared at once and timed one after another.
"""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import torch

import tunery.torch
from benchmarks import models

SIDES = ("eager", "graphs=False", "default")


def prepare(name: str) -> None:
    models.compile_kernels(models.find_problems(name))
    models.warm_up(name, "eager")


def optimize(name: str) -> None:
    for kind in SIDES[1:]:
        options = {"client": models.own_client(), "budget": 0, "graphs": kind == "default"}
        with models.autocast():
            tunery.torch.optimize(models.side(name, kind), models.batch()[0], **options)


def time_in_turn(name: str) -> str:
    data = models.batch()

    def pass_ms(kind: str) -> float:
        started = time.perf_counter()
        for _ in range(models.PASSES_A_ROUND):
            models.train_pass(models.side(name, kind), data)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) * 1e3 / models.PASSES_A_ROUND

    rounds = [list(map(pass_ms, SIDES)) for _ in range(1 + models.ROUNDS)][1:]  # one warms up
    times = [statistics.median(each) for each in zip(*rounds, strict=True)]
    pairs = zip(SIDES, times, strict=True)
    return f"{name}: " + ", ".join(f"{k} {ms:.2f} ms ({times[0] / ms:.2f}x)" for k, ms in pairs)


def main() -> None:
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        names = sys.argv[1:] or models.TARGETS
        own = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for future in [process.submit(prepare, name) for name, process in own.items()]:
            future.result()
        for name, process in own.items():
            process.submit(optimize, name).result()
            print(process.submit(time_in_turn, name).result())


if __name__ == "__main__":
    main()
