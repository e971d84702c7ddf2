"""PostgreSQL and a two-node Ray cluster. benchmarks/service_chaos.py inflicts every fault."""

import os
import sys
from pathlib import Path

import pytest

from tests.service.fleet import HEAD, URL, can_make_namespaces, run_through, running_fleet
from tests.service.harness import wait_for
from tunery.client.jobs import JobRequest
from tunery_workers.version import release


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres):
    if not can_make_namespaces():
        pytest.skip("network namespaces need root, iproute2 and util-linux")
    with running_fleet(tmp_path_factory.mktemp("fleet"), postgres) as running:
        yield running


def test_two_nodes_share_a_job_that_outlives_a_worker_and_the_database(fleet):
    job, _ = run_through(fleet, 20, ["worker", "database"])
    assert {task.worker.partition("/")[0] for task in job.tasks} == {"a", "b"}


def test_no_part_looks_for_a_route_to_the_outside(fleet):
    folders = [folder for machine in fleet.machines.values() for folder in machine.ray_folders()]
    logs = [
        *map(fleet.log, fleet.machines),
        *(log for each in folders for log in Path(each).glob("session_latest/logs/*.*")),
    ]
    assert len(folders) == 4 and not [
        log for log in logs if b"external connectivity" in log.read_bytes()
    ]


@pytest.mark.parametrize(
    "command", [("worker", "--address", HEAD), ("serve", "--port", 0, "--ray", HEAD)]
)
def test_a_wrong_ray_token_fails_with_the_reason(fleet, command):
    _, notices = fleet.machines["a"].run(
        *command, environment={"RAY_AUTH_TOKEN": "0" * 64}, status=2
    )
    assert "refused RAY_AUTH_TOKEN" in notices


def test_a_job_outlives_an_upgrade_and_old_nodes_are_refused_meanwhile(fleet, tmp_path):
    details = tmp_path / "tunery-99.dist-info"
    details.mkdir()
    (details / "METADATA").write_text("Metadata-Version: 2.1\nName: tunery\nVersion: 99\n")

    def upgrade(name):
        fleet.running[name].terminate()
        assert fleet.running[name].wait() == 0
        fleet.machines[name].environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
        fleet.start(name)

    def faults():
        return fleet.states() and [each["fault"] for each in fleet.source.call("GET", "/v1/nodes")]

    for node in "ab":
        fleet.machines["service"].run(
            "devices", "--drain", node, "--server", URL, environment={"TUNERY_TOKEN": fleet.token}
        )
    job = fleet.source.submit(
        JobRequest(["bnorm --dir=FWD_I --tag=nhwc --flags=G mb1ic3ih2"], budget_s=0)
    )
    upgrade("service")
    wait_for(lambda: faults() == [f"it has Tunery {release()}, and the service has 99"] * 2, 240)
    upgrade("b")
    with fleet.source.stream("DELETE", "/v1/nodes/b/drain"):
        [task] = fleet.source.wait(job.id).tasks
    assert (task.state, task.worker) == ("done", "b/cpu")


def test_sigterm_stops_each_part_cleanly_and_no_log_holds_a_token(fleet):
    for names in (("service",), ("a", "b", "head")):
        for name in names:
            fleet.running[name].terminate()
        for name in names:
            assert fleet.running[name].wait() == 0
            fleet.machines[name].await_none_left()
            log = fleet.log(name).read_text()
            assert (
                fleet.token not in log
                and fleet.machines[name].environment["RAY_AUTH_TOKEN"] not in log
            )
