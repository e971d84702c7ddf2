import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.vendors.simulate import MARK
from tunery.primitives import kinds

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")


def simulate(*arguments, options=()):
    """How many plans ran, and everything that was reported. The exit status says nothing of it."""
    command = ["oclgrind", "--data-races", "--max-errors", "8", *options]
    # Inlining and optimizing leave intrinsics and integer types that Oclgrind can't interpret.
    command += ["--build-options", "-w -cl-opt-disable -Dalways_inline=noinline -Drestrict="]
    command += [sys.executable, "-m", "tests.vendors.simulate", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stderr.splitlines() if not line.endswith(" generated.")]
    plans = sum(line.startswith(MARK) for line in lines)
    return plans, done.stderr if len(lines) > plans else ""


@pytest.mark.parametrize("kind", kinds())
def test_the_first_and_last_groups_of_every_kernel_have_no_race_and_stay_in_bounds(kind):
    plans, report = simulate(kind, options=["--quick"])
    assert plans and not report, report


def test_a_race_and_a_write_out_of_bounds_would_be_reported():
    _, report = simulate("faulty")
    assert "data race" in report and "Invalid write" in report
