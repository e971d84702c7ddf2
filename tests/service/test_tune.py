"""The command, the embedded service, a private Ray and this machine's device, end to end."""

import ipaddress
import json
import os
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.service import planted
from tests.service.harness import wait_for
from tests.service.processes import Commands
from tunery.client.sources import open_source
from tunery.records import Match
from tunery.search.lookup import Query

FIRST, SECOND, THIRD = (f"bnorm --tag=nhwc --flags=CH mb2ic{each}ih5" for each in (8, 16, 24))


@pytest.fixture
def commands(tmp_path):
    cache = Path(os.environ["TUNERY_HOME"], "cache")
    cache.mkdir(parents=True, exist_ok=True)
    with closing(Commands(tmp_path / "home")) as commands:
        (commands.home / "cache").symlink_to(cache)
        yield commands


def logged(commands, message):
    log = commands.home / "service.log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [line for line in lines if f'"message": "{message}"' in line]


def addresses(pids):
    """Where these processes' TCP sockets are bound and connected, from the kernel's tables."""
    sockets = set()
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        with suppress(OSError):
            sockets.add(str(link.readlink()))
    for table in filter(Path.exists, map(Path, ("/proc/net/tcp", "/proc/net/tcp6"))):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{fields[9]}]" in sockets:
                for end in fields[1:2] if fields[3] == "0A" else fields[1:3]:  # 0A: listening
                    raw = bytes.fromhex(end.partition(":")[0])
                    words = (
                        int.from_bytes(raw[at : at + 4], sys.byteorder)
                        for at in range(0, len(raw), 4)
                    )
                    address = ipaddress.ip_address(b"".join(word.to_bytes(4) for word in words))
                    yield getattr(address, "ipv4_mapped", None) or address


def test_planted_faults_are_named_and_lose_and_a_second_run_needs_no_ray(
    commands, tmp_path, backend
):
    if backend.device.is_gpu:
        pytest.skip("the planted kernels are for a processor, where killing one disturbs nobody")
    commands.environment["PYTHONPATH"] = planted.install(tmp_path / "plug-in")
    printed, notices = commands.run("tune", FIRST, "--budget", 3, "--json")
    [result] = map(json.loads, printed.splitlines())
    assert (result["match"], result["implementation"]) == ("exact", "channels_last")
    for words in ("wrong: wrong", "crashing: crashed: the process died", "hanging: hung"):
        assert f"planted_{words}" in notices
    assert not commands.processes()

    assert commands.json("tune", FIRST) == commands.json("best", FIRST) == [result]
    assert len(logged(commands, "a node joined")) == 1


def test_ray_stays_on_loopback_and_ctrl_c_keeps_results_and_leaves_no_process(commands):
    with commands.start("tune", FIRST, SECOND, THIRD, "--budget", 1) as tuning:
        wait_for(lambda: logged(commands, "tuned"), 120)
        used = set(addresses(commands.processes()))
        os.killpg(tuning.pid, signal.SIGINT)
        printed, notices = tuning.communicate()
    assert tuning.returncode == 130 and "interrupted" in notices and "ic8" in printed
    assert not commands.processes()
    assert used and all(address.is_loopback for address in used)
    matches = [
        each.match
        for each in open_source(commands.home / "tunery.db").best([Query(FIRST), Query(THIRD)])
    ]
    assert matches == [Match.EXACT, Match.NEAREST]


@pytest.mark.parametrize("victim", ["tunery_service.cli", "tunery_service.embedded"])
def test_sigkill_leaves_no_process(commands, victim):
    with commands.start("tune", FIRST, "--budget", 600) as tuning:
        wait_for(lambda: commands.find("tunery_workers.session"), 120)
        [pid] = commands.find(victim)
        os.kill(pid, signal.SIGKILL)
        tuning.communicate()
    assert tuning.returncode != 0
    commands.await_none_left()
    assert [job["state"] for job in commands.json("jobs")] == ["cancelled"]


def test_two_commands_at_once_share_the_store_and_one_may_detach(commands):
    with commands.start("tune", FIRST, SECOND, "--budget", 0, "--json") as tuning:
        [detached] = commands.json("tune", SECOND, THIRD, "--budget", 0, "--detach")
        printed, notices = tuning.communicate()
    assert tuning.returncode == 0 and len(printed.splitlines()) == 2, notices
    assert len(commands.json("jobs", detached["id"], "--wait")) == 2
    commands.await_none_left()
    assert len(logged(commands, "tuned")) == 3


def test_with_no_device_tuning_says_what_to_install_and_looking_up_works(commands, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import tunery.backends\ntunery.backends._MODULES.clear()"
    )
    commands.environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    assert "[cpu]" in commands.run("tune", FIRST, status=1)[1]
    assert commands.json("best", FIRST)[0]["match"] == "default"


def test_a_damaged_store_is_named_and_is_a_miss_to_a_look_up(commands):
    (commands.home / "tunery.db").write_bytes(b"cut short" * 1000)
    assert "tunery.db can't be used" in commands.run("tune", FIRST, status=1)[1]
    assert commands.json("best", FIRST, "--device", "any")[0]["match"] == "default"
    assert not commands.processes()
