import json
import os
import subprocess
import sys

import pytest

from tunery_service.cli import main

PROBLEM = "bnorm --tag=nhwc mb4ic16ih5"
PLANTED = """
from pathlib import Path

from tunery.codegen import launch, writes
from tunery.plan import Plan
from tunery.primitives.bnorm.reference import Reference


class Planted(Reference):
    def __init__(self, name):
        self.name = name

    def plan(self, problem, device, config):
        sources = [Path(__file__).with_name("kernels") / f"{self.name}.cl"]
        step = launch(device, sources, {}, [writes("dst", "f32")], groups=1, threads=1)
        return super().plan(problem, device, config) + Plan((step,))


wrong, crashes, hangs, broken = map(Planted, ["wrong", "crashes", "hangs", "broken"])
"""
KERNELS = {
    "wrong": "dst[7] += 1;",
    "crashes": "dst[(u64)1 << 46] = 1;",
    "hangs": "for (volatile GLOBAL float* at = dst; *at != 12345;) at[1] = 0;",
    "broken": "no such statement;",
}


def check(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["check", *arguments])
    return exit.value.code, *capsys.readouterr()


def test_planted_faults_are_each_named_and_the_rest_is_still_checked(tmp_path, backend):
    (tmp_path / "planted.py").write_text(PLANTED)
    (tmp_path / "kernels").mkdir()
    for name, body in KERNELS.items():
        (tmp_path / "kernels" / f"{name}.cl").write_text(f"KERNEL {{ {body} }}")
    record = tmp_path / "planted-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: planted\nVersion: 1\n")
    entries = "".join(f"{name} = planted:{name}\n" for name in KERNELS)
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
    assert "--impl wrong --samples 1 --seed 0" in done.stdout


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
        ([PROBLEM, "--impl", "absent"], "not named by --impl"),
        ([PROBLEM, "--device", "absent"], "no such device"),
    ],
)
def test_checking_nothing_is_an_error(capsys, arguments, cause):
    code, _, err = check(capsys, *arguments)
    assert code == 2
    assert cause in err
