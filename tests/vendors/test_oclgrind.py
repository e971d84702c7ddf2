import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.vendors.samples import COUNT, samples
from tests.vendors.simulate import MARK
from tunery.device import Device
from tunery.primitives import kinds

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")

# Small enough to interpret whole, with ragged edges and several work-groups.
TINY = {
    "bnorm": [
        "bnorm --dt=bf16 --tag=nhwc --flags=CHR --momentum=0.1 mb3ic12ih9",
        "bnorm --dir=BWD_DW --dt=f16 --tag=nhwc --flags=CHA mb2ic24ih7",
        "bnorm --tag=nchw --flags=CHA --inplace=true mb3ic3ih13",
        "bnorm --dir=BWD_DW --tag=nChw8c --flags=CHR --inplace=true mb2ic11ih7",
    ],
    "conv": [
        "conv --dir=FWD_B --alg=wino --attr-post-ops=sum mb1ic8oc9ih5kh3ph1",
        "conv --dir=BWD_D --dt=bf16 mb2ic4oc6ih7kh3sh2ph1",
        "conv --dir=BWD_WB --stag=nchw mb2ic4oc5ih6kh3ph1",
        "conv --dir=FWD_B --dt=bf16 g8mb2ic8oc8ih7kh3sh2ph1",
        "conv --dir=BWD_D --dt=f16 g6mb1ic6oc6ih7kh3sh2ph1",
        "conv --dir=BWD_WB g4mb2ic4oc4ih6kh3ph1",
    ],
    "reorder": [
        "reorder --sdt=bf16 --ddt=bf16 --dtag=nhwc 2x40x7x7",
        "reorder --sdt=f16 --ddt=f16 --stag=nhwc 1x12x11x11",
        "reorder --ddt=f8_e4m3 --stag=aBx16b --dtag=aBx8b 2x17x9x5",
        "reorder --sdt=f16 --ddt=s8 --stag=nhwc --dtag=nChw8c --attr-post-ops=sum:0.5 2x3x15x13",
    ],
}


def simulate(*arguments, options=()):
    """The implementations that ran, and all that was reported, of which the exit status says
    nothing."""
    command = ["oclgrind", "--data-races", "--max-errors", "8", *options]
    # Inlining and optimizing leave intrinsics and integer types that Oclgrind can't interpret.
    command += ["--build-options", "-w -cl-opt-disable -Dalways_inline=noinline -Drestrict="]
    command += [sys.executable, "-m", "tests.vendors.simulate", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stderr.splitlines() if not line.endswith(" generated.")]
    ran = [line.split()[1] for line in lines if line.startswith(MARK)]
    return set(ran), done.stderr if len(lines) > len(ran) else ""


@pytest.mark.parametrize("kind", kinds())
def test_no_portable_kernel_has_a_race_or_goes_out_of_bounds(kind):
    ran, report = simulate(kind, *TINY.get(kind, ()))
    assert not report, report
    assert ran >= {each.candidate.implementation for each in samples(Device("any"), kind)}


@pytest.mark.skipif(COUNT == 1, reason="it is slow; set TUNERY_TEST_SAMPLES")
@pytest.mark.parametrize("kind", kinds())
def test_nor_do_the_first_and_last_work_groups_on_the_examples(kind):
    ran, report = simulate(kind, options=["--quick"])
    assert ran and not report, report


def test_a_race_and_a_write_out_of_bounds_would_be_reported():
    _, report = simulate("faulty")
    assert "data race" in report and "Invalid write" in report
