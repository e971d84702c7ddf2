"""The command line, REST and the client, on a small input, a usual one and ten times that.

    python -m benchmarks.service_sizes

The service is the real one, in this process, with a simulated H100 that takes no task.
"""

import argparse
import itertools
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import tunery
from benchmarks.served import Stores, stores_for, url_of
from tests.service.harness import Served, serving
from tests.service.processes import TUNERY
from tests.service.simulation import H100
from tests.service.stores import fill_store, store_as_tuned
from tunery_service.store.database import Database

SIZES = {1: 0, 100: 10_000, 1000: 100_000}  # problems in the input: other results in the store
FORMS = (
    "bnorm --dt=bf16 --tag=nhwc --flags=CHR mb{mb}ic{c}ih{side}eps1e-5",
    "conv --dir=FWD_D --dt=bf16 mb{mb}ic{c}oc{c}ih{side}kh3ph1",
    "conv --dir=BWD_W --dt=bf16 mb{mb}g{c}ic{c}oc{c}ih{side}kh3ph1",
    "reorder --sdt=bf16 --ddt=bf16 --stag=nchw --dtag=nhwc {mb}x{c}x{side}x{side}",
)
QUICK_S = 0.6  # a command that is quicker than this is run three times


def layers(count: int, minibatch: int) -> list[str]:
    shapes = list(itertools.product(range(32, 1056, 16), (7, 14, 28, 56)))
    random.Random(0).shuffle(shapes)
    texts = (form.format(mb=minibatch, c=c, side=side) for c, side in shapes for form in FORMS)
    return list(itertools.islice(texts, count))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(home: Path, *arguments: object) -> Callable[[], object]:
    words, environment = [*TUNERY, *map(str, arguments)], os.environ | {"TUNERY_HOME": str(home)}
    return partial(subprocess.run, words, env=environment, capture_output=True, check=True)


def command_s(home: Path, *arguments: object) -> float:
    run = command(home, *arguments)
    first = seconds(run)
    return first if first > QUICK_S else median([first, seconds(run), seconds(run)])


def first_look_up_s(home: Path) -> float:
    """It asks this machine's drivers, and ranks every config of a convolution."""
    homes = (home / f"empty-{each}" for each in range(3))
    return median(seconds(command(each, "best", layers(2, 40)[-1])) for each in homes)


def commands(home: Path, served: Served, count: int) -> Iterator[tuple[str, float]]:
    tuned, untuned = home / "tuned.txt", home / "untuned.txt"
    tuned.write_text("\n".join(layers(count, 48)))
    untuned.write_text("\n".join(layers(count, 40)))
    run, here = partial(command_s, home), f"--device={H100.name}"
    yield "`tunery --help`", run("--help")
    yield "`tunery best PROBLEM`, tuned", run("best", layers(1, 48)[0], here)
    yield "`tunery best PROBLEM`, not tuned", run("best", layers(2, 40)[-1], here)
    yield "`tunery best PROBLEM`, the first on a new store", first_look_up_s(home)
    yield "`tunery problems FILE`", run("problems", tuned)
    yield "`tunery best FILE`, tuned", run("best", tuned, here)
    yield "`tunery best FILE`, not tuned", run("best", untuned, here)
    yield "`tunery tune FILE --server URL`, tuned", run("tune", tuned, "--server", served.url)
    yield "`tunery export`", run("export", home / "export.db")
    yield "`tunery import`, into a new store", command_s(home / "new", "import", home / "export.db")


def requests(served: Served, count: int) -> Iterator[tuple[str, float]]:
    def post_s(path: str, **body: object) -> float:
        return seconds(lambda: served.http.post(path, json=body).raise_for_status())

    tuned, untuned = layers(count, 48), layers(count, 40)
    yield "`POST /v1/preview`", post_s("/v1/preview", problems=tuned)
    for name, problems in (("tuned", tuned), ("not tuned", untuned)):
        queries = [{"problem": each, "device": H100.name} for each in problems]
        yield f"`POST /v1/best`, {name}", post_s("/v1/best", queries=queries)
        yield f"`POST /v1/jobs`, {name}", post_s("/v1/jobs", problems=problems)


def clients(store: Path, served: Served, count: int) -> Iterator[tuple[str, float]]:
    for name, source in (("a server", served.url), ("a snapshot", store.with_name("export.db"))):
        with tunery.Client(source, device=H100.name) as client:
            client.best(layers(1, 1)[0])  # which asks this machine's drivers what it has
            asking = partial(client.best_many, layers(count, 48))
            yield f"`Client.best_many`, tuned, from {name}", seconds(asking)


def measure(stores: Stores, count: int, others: int) -> dict[str, float]:
    def fill(database: Database) -> None:
        store_as_tuned(database, layers(count, 48))
        for kind in ("bnorm", "conv") if others else ():
            fill_store(database, others // 2, kind)

    store = stores.copy(stores.made(f"sizes-{count}", fill))
    with serving(url_of(store)) as served, patch.dict(os.environ, TUNERY_HOME=str(store.parent)):
        served.http.put("/v1/nodes/node-1/drain").raise_for_status()
        rows = commands(store.parent, served, count), requests(served, count)
        return dict(itertools.chain(*rows, clients(store, served, count)))


def main() -> None:
    with stores_for(argparse.ArgumentParser(description=__doc__)) as (stores, _):
        columns = [measure(stores, *each) for each in SIZES.items()]
    print("| Milliseconds |", " | ".join(f"{each:,}" for each in SIZES), "|")
    print("|---|" + "--:|" * len(SIZES))
    for name in sorted(columns[0], key=lambda name: -columns[-1][name]):
        print(f"| {name} |", " | ".join(f"{each[name] * 1e3:,.0f}" for each in columns), "|")


if __name__ == "__main__":
    main()
