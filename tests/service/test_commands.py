"""Commands against a server with simulated devices."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.cli.running import outcome
from tests.service.harness import layer, serving
from tests.service.processes import TUNERY
from tests.service.simulation import H100
from tunery_workers.messages import Blame, Failure
from tunery_workers.version import release


@pytest.fixture
def tunery(capsys):
    def run(*arguments, status=0):
        ended_with, printed = outcome(capsys, *arguments)
        assert ended_with == status, printed.err
        return printed

    return run


@pytest.fixture
def server(served, monkeypatch):
    monkeypatch.setenv("TUNERY_SERVER", served.url)
    return served


def test_tune_says_what_it_will_do_and_prints_the_winners(tunery, server, tmp_path):
    (tmp_path / "net").write_text('mb8ic64ih14n"a*3"\nmb8ic72ih14n"b*2"\nmb8ic80ih14\n')
    printed = tunery("tune", tmp_path / "net", "--tag", "nhwc", "--top", 2, "--budget", 3)
    assert "2 to tune, 0 tuned already\nexpect about 6 s" in printed.err
    device, headings, *rows = printed.out.splitlines()
    assert (
        H100.name in device
        and "gain" in headings
        and ["ic64" in row for row in rows] == [True, False]
    )
    assert "1 to tune, 2 tuned already" in tunery("tune", tmp_path / "net", "--tag", "nhwc").err


def test_a_failed_task_exits_with_1_and_its_cause(tunery, server):
    tunery("tune", layer())
    server.cluster.workers[0].failure = Failure("no candidate was right", Blame.PROBLEM)
    printed = tunery("tune", layer(), layer(8), "--json", status=1)
    assert len(printed.out.splitlines()) == 1 and "no candidate was right" in printed.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("tune", "bnorm mb2ic8xx3"), "'xx': unknown key"),
        (("tune", "bnorm mb1ic512ih65536"), "1x512x65536x65536"),
        (("tune", layer(), "--device", "voodoo"), "'voodoo': no node has such a device"),
        (("tune", layer(), "--table", "absent.txt"), "No such file"),
        (("tune", layer(), "--budget", "nan"), "--budget"),
        (("jobs", "nothing"), "no such job"),
        (("best", layer(), "--snapshot", __file__), "not a readable Tunery snapshot"),
        (("best", layer(), "--server", "localhost:8000"), "starts with http"),
        (("import", __file__), "not a readable Tunery snapshot"),
        (("best", layer(), "--snapshot", "absent.db"), "absent.db: no such file"),
        (("best", layer(), "--server", "http://"), "and a host"),
        (("jobs", "abc", "--prune", 0), "takes no id"),
        (("tune", layer(), "--skip-impl", "cudn9"), "there are single_launch, channels_last"),
        (("tune", layer(), "--impl", "cudnn"), "none is left of single_launch, channels_last"),
        (("jobs", ".."), "no such job"),
        (("export", "a.db", "--device", "h1000"), f"no such device; there are {H100.name}"),
        (("export", "a.db", "-o", "b.db"), "name one file"),
        (("token", "list", "--db", "sqlite:///a.db?timeout=soon"), "a parameter"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(tunery, server, arguments, words):
    assert words in tunery(*arguments, status=2).err


def test_onednns_table_loads_and_says_how_much_matched(tunery, server, shared_data):
    table = shared_data / "bnorm-lookup-table.txt"
    problem = "bnorm --dt=f32 --tag=nhwc --flags=CH mb16ic64ih56"
    assert "entries matched, on 1 of 1 problems" in tunery("tune", problem, "--table", table).err
    assert server.cluster.orders[0].request.first


def test_results_travel_through_files(tunery, server, tmp_path):
    winner = tunery("tune", layer(), "--json").out
    for name in ("a.db", "a.txt", "a.csv", "a.json"):
        assert "exported 1 result" in tunery("export", tmp_path / name, "--device", "h100").err
    assert tunery("best", layer(), "--snapshot", tmp_path / "a.db", "--json").out == winner
    assert "1 kept" in tunery("import", tmp_path / "a.db").out
    assert (
        "1 of the table's 1 entries matched"
        in tunery("tune", layer(), "--table", tmp_path / "a.txt").err
    )
    assert (tmp_path / "a.csv").read_text().startswith("problem,device")
    assert json.loads((tmp_path / "a.json").read_text())["schema_version"] == "1.0.0"


def test_an_export_replaces_an_earlier_one_but_no_input_and_no_store(tunery, server, tmp_path):
    tunery("tune", layer())
    shapes, store = tmp_path / "shapes.txt", tmp_path / "store.db"
    shapes.write_text(layer())
    shapes.chmod(0o600)
    for file in (shapes, store):
        assert "use --output" in tunery("export", file, status=2).err
    assert shapes.read_text() == layer() and not list(tmp_path.glob("*.partial"))
    tunery("export", "--output", shapes)
    tunery("tune", layer(8))
    tunery("export", shapes)
    assert shapes.read_text().count("desc=") == 2 and shapes.stat().st_mode & 0o777 == 0o600
    assert "left as it is" in tunery("export", shapes, "--kind", "conv", status=1).err


def test_a_store_in_use_is_imported_with_its_latest_results(tunery, server, tmp_path):
    with serving(f"sqlite:///{tmp_path}/other.db") as other:
        other.tune(layer())
        assert "1 added" in tunery("import", tmp_path / "other.db").out


def test_answers_that_are_all_guesses_are_called_so(tunery, server):
    assert tunery("best", layer(), layer(8)).out.startswith(f"On {H100.name}, all default:")


def test_a_misspelt_device_gets_an_answer_and_a_notice(tunery, server):
    assert "h1000/opencl is not a known device" in tunery("best", layer(), "--device", "h1000").err
    assert "not a known" not in tunery("best", layer(), "--device", "h100").err


def test_no_error_repeats_a_secret(tunery, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{unheard.getsockname()[1]}"
        errors = [tunery("jobs", "--server", url, status=1).err]
        errors += [tunery("jobs", "--server", url.removeprefix("http://"), status=2).err]
        monkeypatch.setenv("TUNERY_TOKEN", "secret\né")
        errors += [tunery("jobs", "--server", url, status=2).err]
    assert "can't be reached" in errors[0] and "secret" not in "".join(errors)


def test_output_that_cannot_be_written_is_one_line_of_error():
    with Path("/dev/full").open("w") as full:
        command = [*TUNERY, "problems", "mb2ic8"]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1 and run.stderr.endswith("No space left on device\n")


def test_a_new_store_asks_the_drivers_once(tunery, monkeypatch, tmp_path):
    monkeypatch.setenv("TUNERY_HOME", str(tmp_path))
    first = tunery("best", layer()).out
    monkeypatch.delattr("tunery.backends.local_devices")
    assert tunery("best", layer()).out == first and "unknown" not in first
    own = json.loads(tunery("best", layer(), "--json").out)["device"]
    assert tunery("best", layer(), "--device", own) == tunery("best", layer())


def test_the_version_is_printed(tunery):
    assert tunery("--version").out == f"tunery {release()}\n"


def test_a_detached_job_can_be_listed_and_cancelled(tunery, server):
    assert "drained" in tunery("devices", "--drain", "node-1").out
    job_id = tunery("tune", layer(), "--detach").out.strip()
    assert job_id in tunery("jobs").out
    assert json.loads(tunery("jobs", job_id, "--cancel", "--json").out)["state"] == "cancelled"


def test_serving_beyond_loopback_needs_a_token(tunery, sqlite_url):
    assert (
        "tunery token create"
        in tunery("serve", "--host", "0.0.0.0", "--db", sqlite_url, status=2).err
    )
    assert tunery("token", "create", "ci", "--role", "tune", "--db", sqlite_url).out.startswith(
        "tunery_"
    )
    assert json.loads(tunery("token", "list", "--db", sqlite_url, "--json").out)["role"] == "tune"
    tunery("token", "revoke", "ci", "--db", sqlite_url)
    tunery("token", "revoke", "ci", "--db", sqlite_url, status=2)


def test_a_cluster_needs_rays_token(tunery, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert "RAY_AUTH_TOKEN" in tunery("serve", "--ray", address, status=2).err


def test_a_look_up_imports_nothing_heavy(served, tmp_path):
    served.tune(layer(72))
    (tmp_path / "a.db").write_bytes(served.http.get("/v1/export").content)
    command = [
        sys.executable,
        "-X",
        "importtime",
        *TUNERY[1:],
        "best",
        layer(),
        "--snapshot",
        "a.db",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "nearest" in run.stdout and "click" in imported
    assert not {"numpy", "ray", "sqlalchemy", "fastapi", "httpx", "rich", "pydantic"} & imported
