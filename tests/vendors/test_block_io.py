"""Sub-group block reads and writes, which Intel's CPU runtime has too."""

import random

import pytest

from tests.contract import run_plan
from tests.primitives.bnorm import cases as bnorm
from tests.primitives.reorder.cases import assert_exact
from tests.vendors.samples import COUNT
from tunery.backends.recorded import recorded_device
from tunery.codegen.intel import block_io_refusal
from tunery.primitives import parse_problem
from tunery.records import Candidate
from tunery.search.choices import Choices, Selection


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


@pytest.mark.parametrize(
    "text",
    [
        "--sdt=bf16 --ddt=bf16 --stag=nchw --dtag=nhwc 2x48x4x12",
        "--sdt=f32 --ddt=s8 --dtag=nChw16c --attr-scales=src:per_dim_1 2x19x8x10",
        "--sdt=u8 --ddt=f16 --stag=nChw32c --dtag=nChw16c --attr-post-ops=sum:0.5 3x70x3x5",
        "--sdt=f16 --ddt=f32 --strides=80x1:64x1 --offsets=16:32 7x48",
    ],
)
def test_reorders_in_blocks_equal_numpy_s(intel, compiler, text):
    problem = parse_problem(f"reorder {text}")
    choices = Choices(problem, intel.device, Selection(only=("block_io",)))
    ranked = choices.ranked()
    chosen = [each.candidate for each in random.Random(0).sample(ranked, min(COUNT, len(ranked)))]
    assert_exact(intel, compiler, problem, [(each, choices.plan(each)) for each in chosen])


@pytest.mark.parametrize(
    "text", ["--dtag=nhwc 2x17x7x7", "--offsets=0:4 64x64", "--strides=65x1: 64x64", "0x16"]
)
def test_a_reorder_whose_blocks_would_not_be_aligned_is_refused(text):
    assert "aligned runs of 16" in refusals(f"reorder {text}", "intel-pvc")[0]
