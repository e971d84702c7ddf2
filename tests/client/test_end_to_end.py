"""Tune, restart, fetch and run: through the real service, from Python and from C."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.client.arrays import CASES, KINDS, PROBLEMS, Arrays
from tunery import Client, InputError, Match, parse_problem
from tunery.formats.workload import Entry
from tunery.home import home

RUN_PLAN = Path(__file__).parents[2] / "examples" / "c" / "run_plan.c"


@pytest.fixture(scope="module")
def tuned(backend, tmp_path_factory):
    """What the embedded service found, in a home that shares only the suite's binaries."""
    folder = tmp_path_factory.mktemp("home")
    (binaries := home() / "cache" / "binaries").mkdir(parents=True, exist_ok=True)
    (folder / "cache").mkdir()
    (folder / "cache" / "binaries").symlink_to(binaries)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNERY_HOME", str(folder))
        with Client(device=backend.device.name) as client:
            assert client.best(PROBLEMS[0]).match is Match.DEFAULT
            forms = (
                PROBLEMS[0],
                parse_problem(PROBLEMS[1]),
                Entry(parse_problem(PROBLEMS[2]), 3, ("a",)),
            )
            results = {each.problem: each for each in client.tune(forms, budget=0.2)}
            assert client.best(PROBLEMS[0]).match is Match.EXACT
        yield results


@pytest.fixture(scope="module")
def url(tuned):
    command = [sys.executable, "-m", "tunery_service.cli", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(json.loads(line)["url"] for line in server.stderr if '"url"' in line)
        finally:
            server.terminate()
            server.communicate()


@pytest.mark.parametrize("kind", KINDS)
def test_what_was_tuned_before_a_restart_runs_right(tuned, url, backend, kind):
    arrays = Arrays(kind, backend)
    with Client(url, device=backend.device.name, timeout=60) as client:
        for primitive in client.warm(PROBLEMS):
            assert primitive.result.match is Match.EXACT
            assert primitive.plan.digest == tuned[primitive.problem.text].digest
            arrays.assert_right(primitive)


def test_a_snapshot_serves_with_no_network_and_refuses_to_tune(tuned, url, backend, tmp_path):
    path = tmp_path / "snapshot.db"
    path.write_bytes(httpx.get(f"{url}/v1/export?format=snapshot").raise_for_status().content)
    client = Client(path, device=backend.device.name)
    assert client.best_many(list(tuned)) == list(tuned.values())
    Arrays("numpy", backend).assert_right(client.primitive(PROBLEMS[0]))
    with pytest.raises(InputError, match="read-only"):
        client.tune(PROBLEMS)


def test_ranks_that_optimize_at_once_tune_each_problem_once(url, backend):
    torch = pytest.importorskip("torch")
    from concurrent.futures import ThreadPoolExecutor

    import tunery.torch

    def rank(_):
        model, example = torch.nn.BatchNorm1d(16).eval(), torch.ones(40, 16)
        with Client(url, device=backend.device.name, timeout=60) as client:
            tunery.torch.optimize(model, example, client=client, budget=0.1)
            return [client.best(text).match for text in tunery.torch.problems(model, example)]

    before = httpx.get(f"{url}/v1/jobs").json()
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(rank, range(3))) == [[Match.EXACT]] * 3
    assert len(httpx.get(f"{url}/v1/jobs").json()) == len(before) + 1


def test_the_c_example_runs_fetched_plans(url, backend, tmp_path):
    if backend.device.backend != "opencl":
        pytest.skip("the example runs OpenCL plans")
    program, libraries = tmp_path / "run_plan", Path(sys.prefix, "lib")  # of the `cpu` extra
    flags = (
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-L{libraries}",
        f"-Wl,--disable-new-dtags,-rpath,{libraries}",
    )
    subprocess.run(["cc", RUN_PLAN, "-o", program, *flags, "-lcjson", "-lOpenCL"], check=True)
    device = subprocess.check_output([program], text=True).strip()

    for text in PROBLEMS:
        problem = parse_problem(text)
        query = {"problem": text.replace("eps1e-3", "eps*"), "device": device, "libraries": "none"}
        reply = httpx.get(f"{url}/v1/plan", params=query, timeout=60).raise_for_status()
        (tmp_path / "plan.json").write_bytes(reply.content)
        inputs = CASES[problem.kind].random_inputs(problem)
        for name, array in inputs.items():
            problem.tensor(name).layout.pack(array).tofile(tmp_path / f"{name}.bin")
        command = [program, tmp_path / "plan.json", tmp_path, "eps=1e-3"]
        assert "(exact)" in subprocess.check_output(command, text=True)
        outputs = {
            each.name: each.layout.unpack(
                np.fromfile(tmp_path / f"{each.name}.bin", each.dtype.numpy)
            )
            for each in problem.outputs
        }
        CASES[problem.kind].assert_right(problem, inputs, outputs)
