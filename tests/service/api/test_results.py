import csv
import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.service.harness import layer, serving
from tests.service.simulation import H100, MI300, SimulatedCluster, node
from tests.service.stores import fill_store
from tunery.client.sources import open_source
from tunery.formats.table import read_table
from tunery.records import Match
from tunery.search.lookup import Query


@pytest.fixture
def filled(served):
    fill_store(served.service.database, 360)
    served.service.follow()
    return served


@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("sort", ["time", "gain", "floor_share", "tuned_at"])
def test_pages_hold_every_result_once_and_in_order(filled, sort, order):
    pages = [
        filled.get("/v1/results", sort=sort, order=order, offset=at, limit=70)
        for at in range(0, 500, 70)
    ]
    listed = [each for page in pages for each in page["results"]]
    assert {page["total"] for page in pages} == {360}
    assert sorted(each["id"] for each in listed) == list(range(1, 361))
    value = {
        "time": lambda each: each["time_us"],
        "gain": lambda each: each["default_time_us"] / each["time_us"],
        "floor_share": lambda each: each["floor_us"] / each["time_us"],
        "tuned_at": lambda each: each["tuned_at"],
    }[sort]
    values = list(map(value, listed))
    assert values == pytest.approx(sorted(values, reverse=order == "desc"), rel=1e-6)


def test_filters_and_search_words_all_apply(filled):
    everything = filled.get("/v1/results", limit=500)["results"]
    wanted = [
        each
        for each in everything
        if all(word in each["problem"] for word in ("FWD_I", "=bf16", "acdb", "mb32"))
    ]
    found = filled.get("/v1/results", kind="bnorm", dir="FWD_I", dt="bf16", search="mb32 tag=acdb")
    assert wanted and found["results"] == wanted
    assert filled.get("/v1/results", device="another/cuda")["total"] == 0
    assert filled.get("/v1/results", device="h100")["total"] == 360
    assert filled.get("/v1/results", search=wanted[0]["problem"])["results"] == wanted[:1]
    assert filled.get("/v1/results", id=wanted[0]["id"])["results"] == wanted[:1]
    overview = filled.get("/v1/overview")
    assert overview["coverage"] == [
        {"device": H100.name, "kind": "bnorm", "results": 360, "stale": 0}
    ]
    assert overview["filters"]["dt"] == ["bf16", "f16", "f32"]


def test_a_result_has_its_trials_its_history_and_its_kin_on_other_devices(database_url):
    with serving(database_url, SimulatedCluster(node("a", H100, MI300))) as served:
        task = served.tune(layer()).tasks[0]
        served.tune(layer(), force=True)
        path = f"/v1/results/{task.result_id}"
        detailed = served.get(path)
        assert {detailed["device"], *(each["device"] for each in detailed["others"])} == {
            H100.name,
            MI300.name,
        }
        assert detailed["tensors"][0]["shape"] == [8, 64, 14, 14]
        trials = served.get(f"{path}/trials")
        assert min(each["time_us"] for each in trials) == detailed["time_us"]
        assert [each["is_replaced"] for each in served.get(f"{path}/history")] == [False, True]
        assert served.http.get("/v1/results/99999999999999999999").status_code == 404


def test_a_snapshot_answers_as_the_server_does(served_by_each, tmp_path):
    served_by_each.tune(layer(), layer(128))
    path = tmp_path / "a snapshot?.db"
    path.write_bytes(served_by_each.http.get("/v1/export").content)
    queries = [
        Query(layer()),
        Query(layer(96)),
        Query(layer(), max_scratch=0),
        Query(layer(), "other"),
    ]
    answers = open_source(path).best(queries)
    assert answers == served_by_each.source.best(queries)
    assert [each.match for each in answers[:2]] == [Match.EXACT, Match.NEAREST]


def test_importing_twice_is_as_importing_once(served, database_url):
    result = served.tune(layer(), layer(128)).tasks[0].result
    snapshot = served.http.get("/v1/export", params={"trials": True}).content
    with serving(database_url.replace("store.db", "other.db"), SimulatedCluster()) as other:
        counts = [other.http.post("/v1/import", content=snapshot).json() for _ in range(2)]
        assert [(each["added"], each["replaced"], each["kept"]) for each in counts] == [
            (2, 0, 0),
            (0, 0, 2),
        ]
        assert other.source.best([Query(layer())]) == [result]
        assert other.get("/v1/results/1/trials") == served.get("/v1/results/1/trials")
        assert len(other.get("/v1/results/1/history")) == 1


def test_trials_can_follow_results_that_were_imported_without_them(served, tmp_path):
    served.tune(layer())
    with serving(f"sqlite:///{tmp_path}/other.db", SimulatedCluster()) as other:
        for trials in (False, True):
            snapshot = served.http.get("/v1/export", params={"trials": trials}).content
            other.http.post("/v1/import", content=snapshot).raise_for_status()
        assert other.get("/v1/results/1/trials") == served.get("/v1/results/1/trials")


def test_an_imported_result_is_called_exact_only_once_its_plan_is_rendered(served, tmp_path):
    served.tune(layer(), layer(128))
    path = tmp_path / "snapshot.db"
    path.write_bytes(served.http.get("/v1/export").content)
    with closing(sqlite3.connect(path)) as snapshot, snapshot:
        snapshot.execute("UPDATE results SET answer = json_set(answer, '$.digest', 'a') WHERE id=2")
    with serving(f"sqlite:///{tmp_path}/other.db", SimulatedCluster(), is_embedded=True) as other:
        other.http.post("/v1/import", content=path.read_bytes()).raise_for_status()
        assert other.get("/v1/results", match="exact")["total"] == 0
        rows = csv.DictReader(io.StringIO(other.http.get("/v1/export?format=csv").text))
        assert [row["match"] for row in rows] == ["exact", "stale"]


def test_an_import_replaces_only_earlier_results(served):
    served.tune(layer(), impl=["reference"])
    earlier = served.http.get("/v1/export").content
    winner = served.tune(layer()).tasks[0].result
    assert served.http.post("/v1/import", content=earlier).json()["kept"] == 1
    assert served.source.best([Query(layer())]) == [winner]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE store SET results_format = 99", "format 99"),
        ("UPDATE results SET answer = '{}'", "damaged"),
        ("UPDATE results SET answer = json_set(answer, '$.time_us', -1)", "impossible result"),
        ("UPDATE results SET searched_s = 1e999", "impossible result"),
        ("UPDATE results SET device_id = 7", "impossible result"),
        ("UPDATE trials SET trial = json_set(trial, '$.time_us', 1e300)", "impossible trial"),
        ("UPDATE devices SET description = replace(description, 'sm_90', 'sm_')", "impossible dev"),
        ("DROP TABLE devices", "not a readable Tunery snapshot"),
    ],
)
def test_a_damaged_snapshot_is_refused(served, tmp_path, damage, cause):
    served.tune(layer())
    path = tmp_path / "snapshot.db"
    path.write_bytes(served.http.get("/v1/export?trials=1").content)
    with closing(sqlite3.connect(path)) as snapshot, snapshot:
        snapshot.execute("UPDATE results SET answer = json_set(answer, '$.time_us', 1)")
        snapshot.execute("UPDATE results SET tuned_at = tuned_at + 1")
        snapshot.execute(damage)
    reply = served.http.post("/v1/import", content=path.read_bytes())
    assert reply.status_code == 422 and cause in reply.json()["error"]["message"]


def test_results_of_an_uninstalled_primitive_still_leave_in_a_snapshot(served, tmp_path):
    task = served.tune(layer()).tasks[0]
    with served.service.database.write() as connection:
        connection.exec_driver_sql("UPDATE results SET answer = replace(answer, 'bnorm', 'gone')")
    (tmp_path / "all.db").write_bytes(served.http.get("/v1/export?trials=1").content)
    with closing(sqlite3.connect(tmp_path / "all.db")) as snapshot:
        assert snapshot.execute("SELECT count(*) FROM trials").fetchone() == (task.trials,)


def test_an_exported_table_reads_back(served):
    result = served.tune(layer()).tasks[0].result
    [entry] = read_table(served.http.get("/v1/export?format=table").text, "export")
    assert (entry.hardware, entry.implementation, entry.config) == (
        "sm_90",
        result.implementation,
        result.config,
    )


def test_text_stays_text_in_csv(sqlite_url):
    with serving(
        sqlite_url, SimulatedCluster(node("a", replace(H100, driver='=1+1,"x"')))
    ) as served:
        result = served.tune(layer()).tasks[0].result
        [row] = csv.DictReader(io.StringIO(served.http.get("/v1/export?format=csv").text))
    assert (row["driver"], float(row["time_us"])) == ('\'=1+1,"x"', result.time_us)


def test_t4_has_every_trial_in_milliseconds(served):
    task = served.tune(layer()).tasks[0]
    listed = json.loads(served.http.get("/v1/export?format=t4").text)["results"]
    assert len(listed) == task.trials
    assert all(
        each.keys() >= {"configuration", "times", "invalidity", "correctness"} for each in listed
    )
    assert min(each["measurements"][0]["value"] for each in listed) == task.result.time_us / 1e3


def test_pruning_takes_old_jobs_and_superseded_trials_only(database_url):
    with serving(database_url) as served:
        served.tune(layer())
    with serving(
        database_url, SimulatedCluster(node("node-1", replace(H100, compiler="14")))
    ) as served:
        task = served.tune(layer()).tasks[0]
        assert served.http.post("/v1/prune?days=1").json() == {"jobs": 0, "trials": 0}
        assert served.http.post("/v1/prune?days=0").json()["jobs"] == 2
        assert served.get("/v1/jobs") == []
        assert len(served.get(f"/v1/results/{task.result_id}/trials")) == task.trials
        with served.service.database.read() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM trials").scalar() == task.trials
