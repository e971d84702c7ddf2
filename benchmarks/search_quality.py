"""Counts the trials that the search needs on spaces that were timed in full. It needs no GPU.

    python benchmarks/search_quality.py FOLDER

FOLDER holds Kernel Tuner caches named KERNEL-DEVICE.json.gz. If Kernel Tuner is installed, its
strategy runs on the same spaces in its simulation mode.
"""

import argparse
import gzip
import importlib.util
import itertools
import json
import math
import random
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from tunery.search import Search
from tunery.search.encoding import Point

TOLERANCE = 1.05
MOST_TRIALS = 1000  # a run that has not come close by then counts as this many
AHEAD = 16
PRIOR_TRIALS = 100
COST_HEADS = ["CPU ms a proposal", "CPU ms of set-up"]
HEADLINE_PAIRS = [
    ("convolution-RTX_2080_Ti", "convolution-RTX_3090"),
    ("convolution_milo-A100", "convolution_milo-MI250X"),
    ("convolution_milo-MI250X", "convolution_milo-W7800"),
    ("dedispersion_milo-MI250X", "dedispersion_milo-W6600"),
]

Trial = tuple[Point, float | None]


class Space:
    def __init__(self, path: Path) -> None:
        self.name = path.name.removesuffix(".json.gz")
        self.kernel = self.name.partition("-")[0]
        self.text = gzip.decompress(path.read_bytes())
        self.header: dict[str, Any] = json.loads(self.text)
        self.keys: list[str] = self.header["tune_params_keys"]
        self.times = {
            self.values(entry): None if isinstance(entry["time"], str) else entry["time"]
            for entry in self.header.pop("cache").values()
        }
        self.configs = [dict(zip(self.keys, values, strict=True)) for values in self.times]
        self.optimum: float = min(filter(None, self.times.values()))

    def values(self, config: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(config[key] for key in self.keys)

    def trial(self, config: Point) -> Trial:
        return config, self.times[self.values(config)]

    def trials_to_come_close(self, trials: Iterable[Trial]) -> int:
        for count, (_, taken) in enumerate(itertools.islice(trials, MOST_TRIALS), 1):
            if taken is not None and taken <= TOLERANCE * self.optimum:
                return count
        return MOST_TRIALS


@dataclass
class Cost:
    """The CPU time of whole searches, and the part of it up to the end of their first asks."""

    seconds: float = 0.0
    set_up_seconds: float = 0.0
    searches: int = 0
    proposals: int = 0

    def milliseconds(self) -> list[float]:
        """For a proposal, with the set-up shared among them, and for a set-up."""
        set_up = self.set_up_seconds / self.searches
        return [round(1e3 * self.seconds / self.proposals, 1), round(1e3 * set_up)]


def searched(
    space: Space, search: Search, ahead: int = 1, until_converged: bool = False
) -> Iterator[Trial]:
    """The trials of a search that keeps `ahead` asks outstanding."""
    asked: deque[Point] = deque()
    while True:
        while len(asked) < ahead and not (until_converged and search.converged):
            if (config := search.ask()) is None:
                break
            asked.append(config)
        if not asked:
            return
        trial = space.trial(asked.popleft())
        search.tell(*trial)
        yield trial


def ours(space: Space, seed: int, cost: Cost, prior: Sequence[Trial] = ()) -> int:
    """The trials to come close. The search then runs until it converges, to show its cost."""
    started = time.process_time()
    search = Search(space.configs, seed, prior)
    trials = searched(space, search)
    first = next(trials)
    cost.set_up_seconds += time.process_time() - started
    count = space.trials_to_come_close(itertools.chain([first], trials))
    cost.proposals += count + len(list(searched(space, search, until_converged=True)))
    cost.seconds += time.process_time() - started
    cost.searches += 1
    return count


def ours_ahead(space: Space, seed: int) -> int:
    return space.trials_to_come_close(searched(space, Search(space.configs, seed), AHEAD))


def at_random(space: Space, seed: int) -> int:
    shuffled = random.Random(seed).sample(space.configs, len(space.configs))
    return space.trials_to_come_close(map(space.trial, shuffled))


def kernel_tuner(space: Space, seed: int, strategy: str) -> int:
    from kernel_tuner import tune_kernel  # type: ignore[import-untyped, unused-ignore]

    def is_in_space(config: Point) -> bool:
        return space.values(config) in space.times

    random.seed(seed)
    np.random.seed(seed)
    name = space.header["kernel_name"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        cache = Path(folder, "cache.json")
        cache.write_bytes(space.text)
        results, _ = tune_kernel(
            name,
            f"__global__ void {name}() {{}}",
            space.header["problem_size"],
            [],
            {key: space.header["tune_params"][key] for key in space.keys},
            restrictions=is_in_space,
            strategy=strategy,
            strategy_options={"max_fevals": MOST_TRIALS},
            cache=str(cache),
            simulation_mode=True,
            quiet=True,
        )
    distinct = {space.values(result): result for result in results}
    return space.trials_to_come_close(map(space.trial, distinct.values()))


def print_table(title: str, heads: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    if not rows:
        return
    means = [geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    print(f"\n{title}\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name, row in {**rows, "Geometric mean": means}.items():
        print(f"| {name} | {' | '.join(f'{value:.4g}' for value in row)} |", flush=True)


def report_cold(spaces: Sequence[Space], seeds: range, strategy: str | None) -> None:
    rows = {}
    for space in spaces:
        cost = Cost()
        rows[space.name] = [
            median(at_random(space, seed) for seed in seeds),
            *([median(kernel_tuner(space, seed, strategy) for seed in seeds)] if strategy else []),
            median(ours(space, seed, cost) for seed in seeds),
            median(ours_ahead(space, seed) for seed in seeds),
            *cost.milliseconds(),
        ]
    peer = [f"Kernel Tuner {strategy}"] if strategy else []
    heads = ["Space", "Random", *peer, "Tunery", f"Tunery, {AHEAD} ahead", *COST_HEADS]
    print_table("Median trials to come within 5% of the optimum", heads, rows)


def report_transfer(title: str, pairs: Sequence[tuple[Space, Space]], seeds: range) -> None:
    rows = {}
    for source, target in pairs:
        cost = Cost()
        everything = [source.trial(config) for config in source.configs]
        counts = []
        for seed in seeds:
            earlier = searched(source, Search(source.configs, seed + len(seeds)))
            priors = [
                list(itertools.islice(earlier, PRIOR_TRIALS)),
                random.Random(seed).sample(everything, min(PRIOR_TRIALS, len(everything))),
                everything,
            ]
            counts.append([ours(target, seed, cost, prior) for prior in priors])
        medians = map(median, zip(*counts, strict=True))
        rows[f"{source.name} to {target.name}"] = [*medians, *cost.milliseconds()]
    heads = ["Pair", f"{PRIOR_TRIALS} searched", f"{PRIOR_TRIALS} random", "All", *COST_HEADS]
    print_table(title, heads, rows)


def report_stopping(spaces: Sequence[Space], seeds: range) -> None:
    rows = {}
    for space in spaces:
        searches = (Search(space.configs, seed) for seed in seeds)
        runs = [list(searched(space, search, until_converged=True)) for search in searches]
        slowdowns = [min(taken or math.inf for _, taken in run) / space.optimum for run in runs]
        rows[space.name] = [median(map(len, runs)), median(slowdowns), geometric_mean(slowdowns)]
    heads = ["Space", "Median trials", "Median time / optimum", "Mean time / optimum"]
    print_table("Stopping when converged", heads, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Counts the trials that the search needs.")
    parser.add_argument("folder", type=Path, help="holds KERNEL-DEVICE.json.gz caches")
    parser.add_argument("--seeds", type=int, default=31)
    parser.add_argument("--strategy", default="adaptive_tabu_greywolf", help="Kernel Tuner's")
    parser.add_argument("--no-peer", action="store_true", help="leave Kernel Tuner out")
    arguments = parser.parse_args()
    spaces = [Space(path) for path in sorted(arguments.folder.glob("*.json.gz"))]
    if not spaces:
        parser.error(f"{arguments.folder} holds no .json.gz files")
    has_peer = not arguments.no_peer and importlib.util.find_spec("kernel_tuner") is not None
    seeds = range(arguments.seeds)

    # A process imports the libraries once, so that is kept out of the cost of a proposal.
    started = time.process_time()
    for module in ("tunery.search.guide", "sklearn.ensemble"):
        importlib.import_module(module)
    print(f"{len(seeds)} seeds. Imports took {time.process_time() - started:.1f} CPU s.")

    report_cold(spaces, seeds, arguments.strategy if has_peer else None)
    pairs = [(a, b) for a, b in itertools.permutations(spaces, 2) if a.kernel == b.kernel]
    headline = [(a, b) for a, b in pairs if (a.name, b.name) in HEADLINE_PAIRS]
    report_transfer("The same, given another GPU's trials", headline, seeds)
    report_transfer("The other pairs", [pair for pair in pairs if pair not in headline], seeds)
    report_stopping(spaces, seeds)


if __name__ == "__main__":
    main()
