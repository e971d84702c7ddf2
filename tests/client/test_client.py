"""Look-ups, against a stand-in server that can misbehave."""

import json
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from tunery import Client, InputError, Match, parse_problem
from tunery.client.server import ServerSource
from tunery.errors import TooLarge
from tunery.formats import read_workload
from tunery.search.choices import Choices
from tunery.search.lookup import Query

TUNED, OTHER, THIRD = (f"bnorm --tag=nhwc mb{size}ic32ih8" for size in (4, 5, 6))


@pytest.fixture
def server(backend, tmp_path, monkeypatch):
    """Calls each problem's second-ranked config exact, unless `reply` is replaced."""
    monkeypatch.setenv("TUNERY_HOME", str(tmp_path))

    def exact(query):
        choices = Choices(parse_problem(query["problem"]), backend.device)
        return asdict(choices.unmeasured(choices.ranked()[1].candidate, Match.EXACT))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            queries = json.loads(self.rfile.read(int(self.headers["content-length"])))["queries"]
            server.requests.append(queries)
            status, body = server.reply([exact(each) for each in queries])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.reply = lambda results: (200, {"results": results})
        server.client = lambda timeout=60: Client(
            server.url, device=backend.device.name, timeout=timeout
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_batch_is_one_request_and_a_repeat_is_none(server):
    client = server.client()
    first = client.best(TUNED)
    answers = client.best_many([OTHER, TUNED, THIRD, OTHER])
    assert [each.problem for each in answers] == [
        parse_problem(text).text for text in (OTHER, TUNED, THIRD, OTHER)
    ]
    assert client.best(TUNED) is first is answers[1]
    assert [len(queries) for queries in server.requests] == [1, 2]


def test_an_answer_in_memory_expires(server, monkeypatch):
    client = server.client()
    client.best(TUNED)
    monkeypatch.setattr("tunery.client.client.monotonic", lambda: float("inf"))
    client.best(TUNED)
    assert len(server.requests) == 2


def test_with_the_server_down_come_the_cache_then_the_untuned_choice_and_one_warning(server):
    tuned = server.client().best(TUNED)
    server.shutdown()
    server.server_close()
    client = server.client()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert client.best(TUNED) == tuned
        assert client.best(OTHER).match is Match.DEFAULT
    assert ["can't be reached" in str(each.message) for each in caught] == [True]


def test_a_slow_server_is_not_waited_for_or_asked_again_at_once(server):
    asked, released = threading.Event(), threading.Event()
    server.reply = lambda results: (asked.set(), released.wait(), (503, {}))[-1]
    client = server.client(timeout=0.2)
    try:
        with pytest.warns(RuntimeWarning, match="too slow"):
            assert [client.best(text).match for text in (TUNED, OTHER)] == [Match.DEFAULT] * 2
        assert asked.wait(60)
        assert len(server.requests) == 1
    finally:
        released.set()


def test_a_cut_off_cache_file_is_a_miss(server, tmp_path):
    server.client().best(TUNED)
    (path,) = (tmp_path / "cache" / "answers").iterdir()
    path.write_bytes(path.read_bytes()[:100])
    server.reply = lambda results: (500, {})
    with pytest.warns(RuntimeWarning, match="500"):
        assert server.client().best(TUNED).match is Match.DEFAULT


REFUSAL = {"code": "bad_input", "message": "", "cause": "new", "token": "--x", "place": None}


@pytest.mark.parametrize(
    "reply",
    [
        lambda results: (422, {"error": REFUSAL}),
        lambda results: (200, {"results": [{**results[0], "match": "unheard_of"}]}),
        lambda results: (200, {"results": [{**results[0], "config": 7}]}),
        lambda results: (200, {"results": []}),
        lambda results: (200, ["another", "service"]),
    ],
)
def test_a_server_that_cannot_be_understood_gives_the_untuned_choice(server, reply):
    server.reply = reply
    with pytest.warns(RuntimeWarning, match="untuned"):
        assert server.client().best(TUNED).match is Match.DEFAULT


def test_another_versions_plan_is_stale_and_its_new_fields_are_ignored(server):
    server.reply = lambda results: (200, {"results": [{**results[0], "digest": "x", "new": 1}]})
    assert server.client().best(TUNED).match is Match.STALE


def test_bad_input_is_refused_without_asking(server):
    with pytest.raises(InputError, match="unknown key"):
        server.client().best("bnorm mb2ic8xx3")
    with pytest.raises(InputError, match="starts with http://"):
        Client(server.url.removeprefix("http://"))
    with pytest.raises(TooLarge):
        server.client().primitive("bnorm mb1ic512ih65536")
    with pytest.raises(InputError, match="no such device"):
        server.client().primitive(TUNED, "absent")
    assert not server.requests


def test_a_problem_may_be_text_fields_or_parsed(client):
    fields = {"kind": "bnorm", "tag": "nhwc", "mb": 4, "ic": 32, "ih": 8}
    assert client.best(fields) == client.best(parse_problem(TUNED)) == client.best(TUNED)


def test_sizes_may_be_numpys_or_a_tuple_and_a_problem_a_workloads_entry(client):
    assert client.best({"dims": (np.int64(4), 8)}) == client.best("reorder 4x8")
    assert client.best_many(read_workload([TUNED]).entries) == [client.best(TUNED)]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda client: Client(device=0), "its model's name"),
        (lambda client: client.best(TUNED, libraries="none"), "True or False"),
        (lambda client: client.warm(Path("layers.txt")), "read_workload"),
        (lambda client: client.primitive(TUNED)(np.ones(1)), "go by name.* takes src"),
    ],
)
def test_a_usual_mistake_is_told_its_cure(client, mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake(client)


def test_words_of_a_models_name_mean_the_device_that_is_here(client):
    model, backend = client.local_device().device.name.split("/")
    words = f"{model.partition('-')[2]}/{backend}"
    assert client.best(TUNED, words) == client.best(TUNED, client.local_device(words).device.name)


def test_a_device_that_is_elsewhere_gets_an_answer(client):
    assert client.best(TUNED, "some-gpu/cuda").device == "some-gpu/cuda"


def test_warming_prepares_what_primitive_then_returns(client):
    texts = [TUNED, OTHER, TUNED]
    assert client.warm(texts) == [client.primitive(text) for text in texts]


def test_threads_that_first_need_a_service_together_connect_once(server, monkeypatch):
    source, connections, connect = ServerSource(server.url), [], ServerSource._connect

    def slowly(self):
        connections.append(time.sleep(0.05))
        return connect(self)

    monkeypatch.setattr(ServerSource, "_connect", slowly)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(source.best, [[Query(TUNED)]] * 3))
    assert len(connections) == 1


def test_making_a_client_loads_no_large_library():
    code = "import sys, tunery; tunery.Client(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "httpx", "pyopencl", "cupy", "torch", "sklearn"} & set(loaded)
