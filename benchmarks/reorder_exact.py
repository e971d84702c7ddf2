"""Compares a sample of real reorders with NumPy, bit for bit.

python -m benchmarks.reorder_exact BENCHDNN_INPUTS [--device NAME] [--processes N]
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tests.contract import sampled_plans
from tests.primitives.reorder.cases import assert_exact, real_sample
from tunery.backends import find_local, open_backend
from tunery.backends.compiler import Compiler
from tunery.primitives import parse_problem
from tunery.search.choices import Choices

COUNT = 200
MOST_ELEMENTS = 2**22


@cache
def opened(device):
    backend = open_backend(find_local(device))
    return backend, Compiler(backend)


def compare(device, text):
    """How many plans ran: the untuned choice and one of each implementation. Then any fault."""
    (backend, compiler), problem = opened(device), parse_problem(text)
    choices = Choices(problem, backend.device)
    default = choices.default()
    plans = {default: choices.plan(default), **dict(sampled_plans(problem, backend.device))}
    try:
        assert_exact(backend, compiler, problem, plans.items())
    except AssertionError as error:
        return len(plans), str(error)
    return len(plans), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, help="oneDNN's tests/benchdnn/inputs folder")
    parser.add_argument("--device")
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    texts = map(str, real_sample(arguments.inputs / "reorder", COUNT, MOST_ELEMENTS))
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        counts, faults = zip(*pool.map(partial(compare, arguments.device), texts), strict=True)
    wrong = [fault for fault in faults if fault]
    name = find_local(arguments.device).device.name
    print(
        *wrong, f"{name}: {COUNT - len(wrong)} of {COUNT} exact, in {sum(counts)} plans", sep="\n"
    )
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
