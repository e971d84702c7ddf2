"""Sub-group block reads and writes, which Intel's CPU runtime has too."""

import pytest

from tests.contract import run_plan
from tests.primitives.bnorm import cases as bnorm
from tunery.backends.recorded import recorded_device
from tunery.codegen.intel import block_io_refusal
from tunery.primitives import parse_problem
from tunery.records import Candidate
from tunery.search.choices import Choices


@pytest.fixture
def intel(backend):
    if reason := block_io_refusal(backend.device):
        pytest.skip(reason)
    return backend


def refusals(text, device):
    offers = Choices(parse_problem(text), recorded_device(device)).offers()
    return [each.refusal for each in offers if "block_io" in each.implementation]


@pytest.mark.parametrize(
    ("text", "mv", "fuse"),
    [
        ("--dir=FWD_D --dt=bf16 --tag=nhwc --flags=CHA mb2ic256ih3", 8, 0),
        ("--dir=FWD_D --dt=f32 --tag=nhwc --flags=CHR --inplace=true mb3ic48ih3", 1, 1),
        ("--dir=FWD_D --dt=f16 --tag=nChw16c --flags=CHR mb3ic17ih2iw6", 4, 1),
        ("--dir=BWD_DW --dt=f32 --tag=nChw16c --flags=CHA mb3ic40ih4", 8, 0),
        ("--dir=BWD_D --dt=bf16 --tag=nChw32c --flags=CHR mb2ic40ih3", 2, 1),
        ("--dir=FWD_I --dt=s8 --tag=nhwc --flags=GCH mb2ic64ih3", 4, 0),
    ],
)
def test_batch_norm_in_blocks_equals_the_oracle(intel, compiler, text, mv, fuse):
    problem = parse_problem(f"bnorm {text}")
    choices, inputs = Choices(problem, intel.device), bnorm.random_inputs(problem)
    candidate = choices.adapt(Candidate("block_io", {"mv": 8, "wg": 64, "uspu": 2, "fuse": fuse}))
    assert (candidate.config["mv"], candidate.config["fuse"]) == (mv, fuse)
    outputs = run_plan(intel, compiler, problem, choices.plan(candidate), inputs)
    bnorm.assert_right(problem, inputs, outputs)


def test_batch_norm_in_blocks_is_offered_only_where_blocks_are_aligned():
    assert refusals("bnorm --tag=nhwc mb2ic64ih7", "intel-dg2") == [None]
    assert "multiple of 16" in refusals("bnorm --tag=nhwc mb2ic72ih7", "intel-dg2")[0]
    assert "Intel's OpenCL" in refusals("bnorm --tag=nhwc mb2ic64ih7", "amd-gfx942/opencl")[0]
