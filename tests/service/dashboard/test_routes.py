"""What the service does for the pages, with no browser."""

import shlex
from dataclasses import replace

import pytest

import tunery
from tests.service.harness import layer
from tests.service.simulation import H100
from tunery.client.jobs import Job, JobState, Task
from tunery.records import Match, Result
from tunery_service.dashboard.breakdown import MOST_LISTED, Times, break_down
from tunery_service.dashboard.snippets import snippets_for


def result(problem, device=H100.name, time_us=4.0, default_time_us=6.0, **fields):
    return Result(
        problem, device, Match.EXACT, "", {}, time_us, default_time_us, 3.0, 0, "", **fields
    )


def done(count=1, **fields):
    found = result(layer(), **fields)
    return Task(
        1, layer(), (), count, H100.name, JobState.DONE, False, None, 0, None, (), None, found, 1
    )


def broken_down(*tasks):
    job = Job("job", JobState.DONE, 0.0, 0, {}, 0.0, (), tasks)
    return break_down(job, lambda name, driver: replace(H100, driver=driver))


def test_pages_may_load_only_the_services_own_files(served):
    for path in ("/", "/static/app.js"):
        policy = served.http.get(path).raise_for_status().headers["Content-Security-Policy"]
        sources = {
            word for rule in policy.split("; ") if "-src" in rule for word in rule.split()[1:]
        }
        assert policy.startswith("default-src 'none'")
        assert sources == {"'none'", "'self'"}
    assert served.http.get("/static/%2e%2e/routes.py").status_code == 404


def test_times_are_weighted_and_claim_no_gain_or_slack_that_was_not_measured():
    [target] = broken_down(done(count=10), done(time_us=2.0, default_time_us=None)).targets
    assert target.times == Times(untuned_us=62.0, tuned_us=42.0, floor_us=33.0, lost_us=10.0)


def test_a_workload_is_summed_apart_for_each_driver():
    targets = broken_down(done(driver="1"), done(driver="2", time_us=5.0)).targets
    assert [(each.driver, each.times.tuned_us) for each in targets] == [("1", 4.0), ("2", 5.0)]


def test_a_large_job_lists_its_heaviest_layers_and_sums_them_all():
    counts = range(1, MOST_LISTED + 51)
    [target] = broken_down(*map(done, counts)).targets
    assert [each.task.count for each in target.layers] == list(counts[::-1][:MOST_LISTED])
    assert target.times.tuned_us == 4.0 * sum(counts)


@pytest.mark.parametrize(
    ("problem", "output"),
    [
        ("bnorm --dir=BWD_DW --dt=bf16 --tag=nhwc --flags=CHR mb2ic8ih4eps*", "diff_src"),
        (
            "reorder --sdt=f32 --ddt=s8 --stag=abx --dtag=axb --attr-scales=dst:per_dim_1 2x8x4",
            "dst",
        ),
    ],
)
def test_the_python_snippet_runs(served, backend, problem, output, capsys):
    python, *_ = snippets_for(result(problem, backend.device.name), served.url)
    names = {}
    exec(python.code, names)
    assert isinstance(names["client"], tunery.Client)
    names["client"].close()
    assert f"'{output}': (2, 8, 4" in capsys.readouterr().out


def test_a_shell_takes_each_value_of_a_snippet_as_one_word():
    odd = result(layer(), "a 'device'; $(reboot)", driver="`id`")
    _, command, curl = (shlex.split(each.code) for each in snippets_for(odd, "http://host"))
    assert command[-2:] == [odd.device, odd.problem]
    assert {f"device={odd.device}", "driver=`id`"} < set(curl)
