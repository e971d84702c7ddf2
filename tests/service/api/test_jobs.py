import json
from dataclasses import replace
from functools import partial

import pytest

from tests.service.harness import layer, serving, wait_for
from tests.service.simulation import H100, MI300, SimulatedCluster, SimulatedWorker, node
from tunery.client.jobs import JobRequest, JobState
from tunery.errors import DeviceError, InputError, TooLarge
from tunery.primitives import parse_problem
from tunery.records import Match
from tunery.search.lookup import Query
from tunery_service.store import fleet

SLOW = partial(SimulatedWorker, trial_s=60)
H100_OPENCL = replace(H100, backend="opencl")


def test_a_job_is_tuned_once_and_then_answered_from_the_store(served_by_each):
    served = served_by_each
    named = {"kind": "bnorm", "dt": "f16", "ic": 32, "ih": 7, "name": "<b>", "count": 3}
    reply = served.http.post("/v1/jobs", json={"problems": [layer(), layer() + "eps1e-5", named]})
    assert reply.status_code == 202 and reply.json()["state"] in ("queued", "running")
    job = served.source.wait(reply.json()["id"])
    assert job.state is JobState.DONE and [task.count for task in job.tasks] == [3, 2]
    assert job.tasks[0].names == ("<b>",)
    assert served.source.best([Query(layer())]) == [job.tasks[1].result]
    [again] = served.source.submit(JobRequest([layer() + "eps0.5"])).tasks
    assert again.already_tuned and again.result.problem.endswith("eps0.5")
    assert len(served.cluster.orders) == 2


@pytest.mark.parametrize(
    ("body", "token", "cause"),
    [
        ({"problems": ["bnorm --dt=f99 mb2ic8"]}, "f99", "f32"),
        ({"problems": ["bnorm mb2ic8xx3"]}, "xx", "unknown key"),
        ({"problems": [layer()], "devices": ["voodoo"]}, "voodoo", H100.name),
        ({"problems": [layer()], "budget_s": -1}, "-1", "greater than or equal"),
        ({"problems": [layer()], "budget": 1}, "budget", "no such field"),
        ({"problems": [layer()], "table": "dt=f32"}, "dt=f32", "no desc="),
        ({"problems": [layer()], "impl": ["blocked"]}, "mb8ic64", "can't serve"),
        ({"problems": ["bnorm --dt=s8 mb2ic8"]}, None, "s8 needs"),
        ({"problems": []}, None, "no problem"),
    ],
)
def test_bad_input_gets_422_with_its_token_and_cause(served, body, token, cause):
    reply = served.http.post("/v1/jobs", json=body)
    error = reply.json()["error"]
    assert reply.status_code == 422 and cause in error["cause"]
    assert token is None or token in error["token"]
    assert served.get("/v1/jobs") == []


def test_a_problem_too_large_for_the_device_is_refused_with_its_shape(served):
    with pytest.raises(TooLarge, match="1x512x65536x65536"):
        served.tune("bnorm mb1ic512ih65536")


def test_with_no_device_a_job_says_what_to_do(sqlite_url):
    with serving(sqlite_url, SimulatedCluster()) as served:
        with pytest.raises(DeviceError, match="tunery worker"):
            served.tune(layer())
        assert served.source.best([Query(layer())])[0].match is Match.DEFAULT


def test_files_are_previewed_and_tuned_but_reach_no_other_file(served, tmp_path):
    body = {
        "files": [{"name": "net", "text": 'mb2ic8ih4n"a*2"\nmb2ic16ih4\n--dt=s8 mb2ic4ih4\n'}],
        "options": {"tag": "nhwc", "mb": 2},
    }
    preview = served.http.post("/v1/preview", json=body).json()
    assert [each["count"] for each in preview["problems"]] == [2, 1] and len(
        preview["skipped"]
    ) == 1
    job = served.http.post("/v1/jobs", json=body | {"top": 1}).json()
    assert [each["problem"] for each in job["tasks"]] == [preview["problems"][0]["problem"]]
    (tmp_path / "other").write_text("mb2ic32ih4")
    assert (
        served.http.post("/v1/jobs", json={"problems": [f"--batch={tmp_path}/other"]}).status_code
        == 422
    )


def test_jobs_choose_devices_by_default_vendor_model_or_name(sqlite_url):
    with serving(
        sqlite_url, SimulatedCluster(node("a", H100, H100_OPENCL), node("b", MI300))
    ) as served:
        for names, devices in (
            ([], [H100, MI300]),
            (["amd"], [MI300]),
            (["H100"], [H100]),
            (["h100/opencl", "NVIDIA H100 80GB HBM3"], [H100, H100_OPENCL]),
        ):
            assert {task.device for task in served.tune(layer(), devices=names).tasks} == {
                each.name for each in devices
            }
        with pytest.raises(InputError, match="name a device"):
            served.source.best([Query(layer())])


def test_identical_gpus_share_a_job_and_it_can_be_cancelled(sqlite_url):
    with serving(
        sqlite_url, SimulatedCluster(node("a", H100), node("b", H100), make_worker=SLOW)
    ) as served:
        job = served.source.submit(JobRequest([layer(8), layer(16), layer(24)]))
        wait_for(lambda: served.source.job(job.id).counts[JobState.RUNNING] == 2)
        assert {task.worker for task in served.source.job(job.id, "running").tasks} == {
            "a/gpu0",
            "b/gpu0",
        }
        assert served.source.cancel(job.id).counts[JobState.CANCELLED] == 3
        for worker in served.cluster.workers:
            worker.trial_s = 0
        assert served.tune(layer(32)).state is JobState.DONE


def test_events_follow_a_job_to_its_end(sqlite_url):
    cluster = SimulatedCluster(node("a", H100), make_worker=partial(SimulatedWorker, trial_s=0.15))
    with serving(sqlite_url, cluster) as served:
        job = served.source.submit(JobRequest([layer()]))
        lines = served.http.get(f"/v1/jobs/{job.id}/events").text.split("\n\n")
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data")]
    assert events[0]["state"] != "done" and events[-1]["state"] == "done"


def test_a_job_says_why_it_waits_and_goes_on_when_it_can(served):
    served.http.put("/v1/nodes/node-1/drain").raise_for_status()
    job = served.source.submit(JobRequest([layer()]))
    assert job.state is JobState.QUEUED and "node-1/gpu0 is drained" in job.notices[-1]
    served.http.delete("/v1/nodes/node-1/drain").raise_for_status()
    assert served.source.wait(job.id).notices == ()
    assert served.http.put("/v1/nodes/other/drain").status_code == 404


def test_nodes_come_and_go_and_another_version_is_refused(served, monkeypatch):
    monkeypatch.setattr(fleet, "SILENCE_S", 3.0)
    served.cluster.surveys = {
        "b": node("b", MI300),
        "old": replace(node("old", H100), release="0.0.1"),
    }

    def states():
        return {
            each["name"]: each["state"]
            for device in served.get("/v1/devices")
            for each in device["workers"]
        }

    wait_for(lambda: states() == {"b/gpu0": "idle", "node-1/gpu0": "offline"})
    faults = {each["name"]: each["fault"] for each in served.get("/v1/nodes")}
    assert "it has Tunery 0.0.1" in faults["old"]
    assert (
        f"no node offers {H100.name}"
        in served.source.submit(JobRequest([layer()], ["h100"])).notices[0]
    )


def test_two_services_share_one_database(database_url):
    with serving(database_url) as one, serving(database_url, SimulatedCluster()) as other:
        job = other.tune(*map(layer, range(8, 48, 8)))
        assert job.counts[JobState.DONE] == len(one.cluster.orders) == 5
        assert one.source.job(job.id) == job
        assert one.source.best([Query(layer(8))]) == other.source.best([Query(layer(8))])


def test_a_narrowed_search_keeps_a_better_winner_and_does_not_pass_for_a_full_one(served):
    slow = served.tune(layer(), impl=["reference"]).tasks[0].result
    full = served.tune(layer()).tasks[0]
    assert not full.already_tuned and full.result.time_us < slow.time_us
    assert served.tune(layer(), impl=["reference"]).tasks[0].result == slow
    assert served.source.best([Query(layer())]) == [full.result]
    assert served.tune(layer()).tasks[0].already_tuned


def test_a_wider_search_is_given_the_stored_trials(served):
    trials = served.tune(layer(), budget_s=2).tasks[0].trials
    assert served.tune(layer(), budget_s=1).tasks[0].already_tuned
    assert served.tune(layer(), budget_s=3).tasks[0].trials == 0
    assert len(served.cluster.orders[-1].request.known) == trials


def test_a_table_is_tried_first_and_once(served):
    table = "hw=xe_hpc dt=bf16 tag=acdb flags=CH desc=mb8ic64ih14 icb=8 sspb=3\ndesc=mb2ic3 icb=1\n"
    served.tune(layer())
    job = served.tune(layer(), layer(8), table=table)
    assert job.notices == ("1 of the table's 2 entries matched, on 1 of 2 problems",)
    assert served.cluster.orders[1].request.first[0].config["sspb"] == 3
    assert served.tune(layer(), table=table).tasks[0].already_tuned


def test_a_table_entry_that_nothing_can_take_is_named(served):
    job = served.tune(layer(), table="dt=bf16 tag=acdb flags=CH desc=mb8ic64ih14 icbb=32")
    assert "1 of those gave no candidate" in job.notices[1] and "icbb=32" in job.notices[1]


def test_a_search_starts_from_similar_problems_and_other_devices(sqlite_url):
    with serving(sqlite_url, SimulatedCluster(node("a", H100, MI300))) as served:
        elsewhere = served.tune(layer(72), devices=["amd"]).tasks[0]
        similar = served.tune(layer(64), devices=["nvidia"]).tasks[0]
        served.tune(layer(72), devices=["nvidia"])
        [request] = [
            each.request
            for each in served.cluster.orders
            if each.local.device == H100 and "ic72" in each.request.problem
        ]
    assert len(request.prior) == elsewhere.trials + similar.trials
    assert min(trial.time_us for trial in request.prior) == 1
    assert request.borrowed == (similar.result.candidate,)


def test_a_total_budget_goes_where_most_is_to_gain(served):
    served.tune({"problem": layer(64), "count": 100}, layer(72), total_budget_s=100)
    budgets = {
        parse_problem(each.request.problem).channels: each.request.budget_s
        for each in served.cluster.orders
    }
    assert budgets[72] < 15 < 85 < budgets[64] <= 100
