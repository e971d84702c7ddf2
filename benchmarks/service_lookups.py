"""How fast `tunery serve` answers, beside a FastAPI route that returns a constant.

python -m benchmarks.service_lookups rate    100,000 results under wrk, and `nearest`
python -m benchmarks.service_lookups scale   1,000,000 results: start-up, memory, pages

A second argument names a folder in which the stores are kept between runs.
"""

import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import httpx
from fastapi import FastAPI, Query
from pydantic import BaseModel
from sqlalchemy import select

from tests.service.harness import fill_store, layer, wait_for
from tests.service.simulation import H100, ReplayingWorker, SimulatedCluster, node
from tunery.formats import Entry
from tunery.primitives import parse_problem
from tunery_service.dispatch.dispatcher import Dispatcher
from tunery_service.store.database import Database
from tunery_service.store.jobs import Item, NewJob, create_job
from tunery_service.store.queue import Terms
from tunery_service.store.tables import results

SECONDS, ROUNDS = 5, 3
DISTINCT_MISSES = 100
WRK_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do requests[#requests + 1] = wrk.format("GET", line) end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local e = summary.errors
  print(string.format("=%f %f %d", summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1e3, e.status + e.timeout + e.read + e.write + e.connect))
end
"""

peer = FastAPI()


class Asked(BaseModel):
    problem: str
    device: str | None = None


@peer.get("/v1/best")
async def constant(asked: Annotated[Asked, Query()]):
    return {"answer": "x" * 300}


def store_of(folder: Path, count: int) -> str:
    url = f"sqlite:///{folder}/{count}.db"
    if not (folder / f"{count}.db").exists():
        with closing(Database(url)) as database:
            fill_store(database, count)
    return url


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(http: httpx.Client, path: str) -> bool:
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False


@contextmanager
def running(command: list[str], path: str, **options) -> Iterator[tuple[httpx.Client, int, float]]:
    """A client of the server, its process id, and the seconds until it first answered."""
    port = free_port()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
        started = time.monotonic()
        with subprocess.Popen(
            [*command, "--port", str(port)], stderr=subprocess.DEVNULL, **options
        ) as server:
            try:
                wait_for(lambda: answers(http, path), 300)
                yield http, server.pid, time.monotonic() - started
            finally:
                server.terminate()


def serving(url: str):
    command = [sys.executable, "-m", "tunery_service.cli", "serve", "--db", url, "--no-tune-misses"]
    return running(command, path_of("bnorm mb2ic8"))


def path_of(problem: str) -> str:
    return "/v1/best?" + urlencode({"problem": problem, "device": H100.name})


def missing(number: int) -> str:
    side, step = divmod(number, 200)
    return f"bnorm --dt=bf16 --tag=nhwc --flags=CH mb24ic{8 + 8 * step}ih{14 + side}"


def write_paths(problems: list[str], file: Path, seed: int) -> Path:
    luck = random.Random(seed)
    drawn = (
        missing(luck.randrange(DISTINCT_MISSES)) if luck.random() < 0.1 else luck.choice(problems)
        for _ in range(200_000)
    )
    file.write_text("\n".join(map(path_of, drawn)))
    return file


def wrk(http: httpx.Client, paths: Path) -> tuple[float, float]:
    """Requests a second, and the 99th percentile of latency in milliseconds."""
    script = paths.with_name("random.lua")
    script.write_text(WRK_SCRIPT)
    command = ["wrk", "-t1", "-c32", f"-d{SECONDS}s", "-s", script, str(http.base_url), "--", paths]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate, p99_ms, errors = map(float, re.search(r"^=(.*)", printed, re.MULTILINE)[1].split())
    assert not errors, printed
    return rate, p99_ms


@contextmanager
def job_writing(url: str, http: httpx.Client) -> Iterator[None]:
    """Four simulated GPUs, each storing 50 trials and one result a second."""
    cluster = SimulatedCluster(
        node("simulated", *[H100] * 4), make_worker=lambda: ReplayingWorker(0.02)
    )
    with closing(Database(url)) as database:
        dispatcher = Dispatcher(database, cluster)
        dispatcher.start()
        options = f"--tag=nhwc --mb={random.randrange(100, 1000)}"  # new to a store that is kept
        items = [
            Item(Entry(parse_problem(layer(8 + each, 7, options))), H100, Terms())
            for each in range(200)
        ]
        with database.write() as connection:
            job_id = create_job(connection, NewJob(items), "benchmark")
        wait_for(lambda: cluster.orders)
        try:
            yield
        finally:
            counts = http.delete(f"/v1/jobs/{job_id}").json()["counts"]
            dispatcher.stop()
    print(f"  the job stored {counts['done']} results meanwhile")


def timed_ms(http: httpx.Client, path: str) -> tuple[float, dict]:
    started = time.perf_counter()
    reply = http.get(path).raise_for_status()
    return (time.perf_counter() - started) * 1e3, reply.json()


def rate(folder: Path) -> None:
    url = store_of(folder, 100_000)
    with closing(Database(url)) as database, database.read() as connection:
        problems = connection.scalars(select(results.c.problem)).all()
    # As a person would write them, so that each must be parsed when it is first seen.
    respelled = [each.replace("acdb", "nhwc").replace("abcd", "nchw") for each in problems]
    uvicorn = [sys.executable, "-m", "uvicorn", f"{__spec__.name}:peer", "--no-access-log"]
    with running(uvicorn, path_of("any")) as (peer_http, _, _), serving(url) as (http, _, _):

        def compare(name: str, texts: list[str], rounds: int) -> None:
            for _ in range(rounds):
                paths = write_paths(texts, folder / "paths.txt", seed=next(seeds))
                (ours, p99_ms), (theirs, their_p99_ms) = wrk(http, paths), wrk(peer_http, paths)
                print(
                    f"{name}: {ours:,.0f}/s, p99 {p99_ms:.1f} ms; "
                    f"FastAPI {theirs:,.0f}/s, p99 {their_p99_ms:.1f} ms; {ours / theirs:.2f}x"
                )

        seeds = iter(range(100))
        compare("idle", problems, ROUNDS)
        with job_writing(url, http):
            compare("while a job writes", problems, 2)
        compare("spelled another way", respelled, 2)
        guesses = [timed_ms(http, path_of(missing(200 + each))) for each in range(300)]
        assert {answer["match"] for _, answer in guesses} == {"nearest"}
        times = sorted(each for each, _ in guesses)
        print(
            f"nearest, never asked before, over HTTP: "
            f"median {statistics.median(times):.1f} ms, p99 {times[-3]:.1f} ms"
        )


def scale(folder: Path) -> None:
    with serving(store_of(folder, 1_000_000)) as (http, pid, start_s):
        print(f"start-up: {start_s:.1f} s to the first answer, with every result in memory")
        for query in (
            "",
            "offset=999950",
            "sort=time&order=asc&offset=500000&limit=500",
            "sort=gain&dt=bf16&dir=FWD_D",
            "sort=floor_share&match=exact&offset=250000",
            "match=stale",
            "search=ic512",
            "search=acdb+mb32+ih28&sort=time",
            "search=nothing",
        ):
            timed = [timed_ms(http, f"/v1/results?{query}") for _ in range(5)]
            print(
                f"{statistics.median(each for each, _ in timed):6.1f} ms  "
                f"{timed[0][1]['total']:>9,} results  ?{query}"
            )
        print(f"{timed_ms(http, '/v1/overview')[0]:6.1f} ms  /v1/overview")
        peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        print(f"peak memory: {int(peak_kib) * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"rate": rate, "scale": scale}[sys.argv[1]](Path((sys.argv[2:] or [temporary])[0]))
