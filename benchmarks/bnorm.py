"""Batch-norm winners beside PyTorch eager, torch.compile and a copy, on an NVIDIA GPU.

python -m benchmarks.bnorm [--groups NAME...] [--budget SECONDS] [--peers fused] [--table FILE]
"""

import argparse
import sys
from pathlib import Path

import torch

from benchmarks.harness import Gpu, is_behind, report, time_copy
from benchmarks.peers.timing import Comparison, compare, peer_pool
from tunery.formats.table import write_table
from tunery.primitives import parse_problem
from tunery.search.request import Request

SHAPES = [
    *("mb32ic64ih112", "mb32ic64ih56", "mb32ic256ih56", "mb32ic128ih28", "mb32ic512ih28"),
    *("mb32ic256ih14", "mb32ic1024ih14", "mb32ic512ih7", "mb32ic2048ih7", "mb256ic256ih56"),
]
FUSED = "fused"
GROUPS = {FUSED: "--dir=FWD_D --dt=bf16 --flags=CHR"} | {
    f"{name}-{dtype}": f"--dir={direction} --dt={dtype} --flags=CH"
    for name, direction in (("forward", "FWD_D"), ("backward", "BWD_DW"))
    for dtype in ("bf16", "f16", "f32")
}
EPS = 1e-5


def problem_text(options, shape):
    return f"bnorm {options} --tag=nhwc {shape}eps{EPS}"


def tuned(gpu, options, budget_s):
    """A result for each shape."""
    results = dict.fromkeys(problem_text(options, shape) for shape in SHAPES)
    for request, result, _ in gpu.tune_all([Request(text, budget_s) for text in results]):
        if isinstance(result, Exception):
            raise result
        results[request.problem] = result
    return list(results.values())


def without_peers(gpu, result):
    floor = min(result.floor_us, time_copy(parse_problem(result.problem)))
    return Comparison(gpu.time_winner(result), floor, None)


def holds(fused, plain):
    targets = {}
    if fused:
        eager, compiled = ([row.peers[side] / row.ours for row in fused] for side in (0, 1))
        targets["bf16 forward + ReLU, against eager"] = eager, 4.0
        targets["bf16 forward + ReLU, against compiled"] = compiled, 2.0
    if plain:
        ratios = [row.peers.fastest / row.ours for row in plain]
        targets["without the ReLU, against the fastest peer"] = ratios, 1.5
    behind = [row for row in fused + plain if is_behind(row.ours, row.peers.fastest)]
    print(f"behind a peer: {behind or 'none'}")
    return report(targets) and not behind


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--budget", type=float, default=1.0, help="seconds of search a problem")
    parser.add_argument(
        "--peers", choices=("all", "fused"), default="all", help="the cases to time peers on"
    )
    parser.add_argument("--table", type=Path, help="write the winners here, as a lookup table")
    arguments = parser.parse_args()

    results, fused, plain = [], [], []
    with peer_pool(len(SHAPES)) as pool:
        for _ in SHAPES:
            pool.submit(int)  # starts a process, whose imports then overlap the first searches
        gpu = Gpu()
        versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
        print(f"{gpu.device.model}, {versions}")
        print(f"{'µs':50} {'stored':>8} {'Tunery':>8} {'copy':>8} {'eager':>8} {'compiled':>8}")
        for group in arguments.groups:
            options = GROUPS[group]
            winners = tuned(gpu, options, arguments.budget)
            if group == FUSED or arguments.peers == "all":
                rows = list(pool.map(compare, winners))
                (fused if group == FUSED else plain).extend(rows)
            else:
                rows = [without_peers(gpu, result) for result in winners]
            for shape, result, row in zip(SHAPES, winners, rows, strict=True):
                times = result.time_us, row.ours, row.floor, *(row.peers or ())[:2]
                columns = " ".join(f"{time:8.2f}" for time in times)
                print(f"{options:35} {shape:14} {columns:44}  {result.candidate}", flush=True)
            results += winners
    if arguments.table:
        arguments.table.write_text(write_table(results, {gpu.device.name: gpu.device.architecture}))
    return 0 if holds(fused, plain) else 1


if __name__ == "__main__":
    sys.exit(main())
