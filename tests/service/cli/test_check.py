import json
import os
import subprocess
import sys

import pytest

from tests.service.cli.running import outcome
from tunery.client.checkup import Checkup, Finding
from tunery.records import Status

PROBLEM = "bnorm --tag=nhwc mb4ic16ih5"
PLANTED = """
from pathlib import Path

from tunery.codegen import launch, writes
from tunery.plan import LibraryCall, Plan
from tunery.primitives.bnorm.reference import Reference


class Planted(Reference):
    def __init__(self, name):
        self.name = name

    def plan(self, problem, device, config):
        sources = [Path(__file__).with_name("kernels") / f"{self.name}.cl"]
        step = launch(device, sources, {}, [writes("dst", "f32")], groups=1, threads=1)
        return super().plan(problem, device, config) + Plan((step,))


class Unloadable(Reference):
    name = "unloadable"

    def plan(self, problem, device, config):
        return Plan((LibraryCall("absent", "1", "", ()),))


wrong, crashes, hangs, broken = map(Planted, ["wrong", "crashes", "hangs", "broken"])
unloadable = Unloadable()
"""
KERNELS = {
    "wrong": "dst[7] += 1;",
    "crashes": "dst[(u64)1 << 46] = 1;",
    "hangs": "for (volatile GLOBAL float* at = dst; *at != 12345;) at[1] = 0;",
    "broken": "no such statement;",
}


def check(capsys, *arguments):
    status, printed = outcome(capsys, "check", *arguments)
    return status, *printed


def test_planted_faults_are_each_named_and_the_rest_is_still_checked(tmp_path, backend):
    (tmp_path / "planted.py").write_text(PLANTED)
    (tmp_path / "kernels").mkdir()
    for name, body in KERNELS.items():
        (tmp_path / "kernels" / f"{name}.cl").write_text(f"KERNEL {{ {body} }}")
    record = tmp_path / "planted-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: planted\nVersion: 1\n")
    entries = "".join(f"{name} = planted:{name}\n" for name in [*KERNELS, "unloadable"])
    (record / "entry_points.txt").write_text(f"[tunery.implementations.bnorm]\n{entries}")

    options = "--device", backend.device.name, "--samples", "1", "--timeout", "4"
    done = subprocess.run(
        [sys.executable, "-m", "tunery_service.cli", "check", PROBLEM, *options],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    rows = {
        row[1]: row[2:] for row in map(str.split, done.stdout.splitlines()) if row[:1] == ["bnorm"]
    }
    outcomes = {name: " ".join(rows[name]) for name in [*KERNELS, "channels_last", "reference"]}
    assert outcomes == {
        "wrong": "1 wrong",
        "crashes": "1 crashed",
        "hangs": "1 hung",
        "broken": "1 compile_error",
        "channels_last": "1 ok",
        "reference": "1 ok",
    }
    assert "at offset 7" in done.stdout
    assert f"driver {backend.device.driver}" in done.stdout
    assert "--impl wrong --samples 1 --seed 0 --timeout 4" in done.stdout
    # What a dying process says belongs in the report, not on the terminal.
    assert "No module named 'tunery.backends.libraries.absent'" in done.stdout
    assert done.stdout.endswith("; 5 FAILED.\n")


@pytest.fixture
def finds(monkeypatch):
    """Makes the check find these (status, reason) pairs, or raise what is given."""

    def plant(*outcomes):
        def run(self, local, problems):
            for planted in outcomes:
                if isinstance(planted, BaseException):
                    raise planted
                name = "ran" if planted[0] else "refuses"
                yield Finding(PROBLEM, local.device.name, name, {}, *planted)

        monkeypatch.setattr(Checkup, "run", run)

    return plant


def test_an_implementation_that_never_ran_gives_each_of_its_reasons_once(capsys, finds):
    finds((None, "too wide"), (Status.OK, None), (None, "too deep"), (None, "too wide"))
    code, out, _ = check(capsys)
    assert code == 0
    assert "not run: too wide; too deep\n" in out


def test_a_long_cause_is_shortened_and_given_once_before_refused_launches(capsys, finds):
    log = "\n".join(f"line {number}." for number in range(100))
    finds((Status.LAUNCH_ERROR, "no room"), *[(Status.COMPILE_ERROR, log)] * 2)
    code, out, _ = check(capsys)
    assert code == 1
    assert [out.count(f"line {number}.") for number in (0, 50, 99)] == [1, 0, 1]
    assert out.index("as in failure 1") < out.index("failure 3, launch_error")


def test_an_interrupted_check_still_reports_what_it_found(capsys, finds):
    finds((Status.WRONG, "dst differs"), KeyboardInterrupt())
    code, out, _ = check(capsys)
    assert code == 130
    assert "dst differs" in out and "incomplete" in out


def test_the_examples_can_be_narrowed_to_a_kind(capsys, monkeypatch):
    asked = []
    monkeypatch.setattr(Checkup, "run", lambda self, local, problems: asked.extend(problems) or ())
    check(capsys, "--kind", "reorder")
    assert {each.kind for each in asked} == {"reorder"}


def test_with_no_input_the_examples_are_checked(capsys):
    code, out, _ = check(capsys, "--impl", "channels_first", "--samples", "1", "--json")
    lines = list(map(json.loads, out.splitlines()))
    assert code == 0
    assert {each["problem"].split()[0] for each in lines} >= {"bnorm", "conv", "reorder"}
    assert {each["status"] for each in lines} == {"ok", "not_run"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bnorm mb1ic512ih65536"], "too large"),
        ([PROBLEM, "--impl", "winograd"], "not named by --impl"),
        ([PROBLEM, "--device", "absent"], "no such device"),
    ],
)
def test_checking_nothing_is_an_error(capsys, arguments, cause):
    code, _, err = check(capsys, *arguments)
    assert code == 2
    assert cause in err
