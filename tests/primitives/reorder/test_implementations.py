import random
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.contract import run_plan, sampled_plans
from tests.primitives.reorder.cases import assert_exact, random_problem, real_sample
from tunery.backends.arrays import run_on_arrays
from tunery.backends.executor import Executable
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.primitives import parse_problem
from tunery.primitives.reorder import PRIMITIVE
from tunery.primitives.reorder.nested import nested_reorder
from tunery.search.choices import Choices, Selection

EDGES = [
    "reorder --stag=aBx16b --dtag=aBx8b 1x17x9x5",
    "reorder --stag=aBx3b --dtag=aBx16b 2x47x4",
    "reorder --dtag=axb --attr-scales=src:per_dim_1+dst:per_dim_1 --attr-post-ops=sum:0.5 2x16x3x4",
    "reorder --sdt=s32 --ddt=s32 --attr-zero-points=src:common:1+dst:per_dim_0 --dtag=ba 33x40",
    "reorder --sdt=s32 --ddt=u8 --attr-zero-points=dst:common:1 4099",
    "reorder --sdt=bf16 --ddt=bf16 --dtag=nhwc 1x3x37x41",
    "reorder --sdt=bf16 --ddt=bf16 --stag=nhwc --dtag=acdB4b 2x3x32x32",
    "reorder --sdt=f16 --ddt=f16 --dtag=OIhw8i8o2i 24x40x3x3",
    "reorder --strides=0x1:1x50 --offsets=1:2 40x30",
    "reorder --dtag=lkjihgfedcba 2x2x2x3x2x2x1x2x2x2x2x3",
    "reorder --ddt=bf16 1",
]


def convert(backend, compiler, source, target, values):
    problem = parse_problem(f"reorder --sdt={source} --ddt={target} {len(values)}")
    choices = Choices(problem, backend.device)
    plan = choices.plan(choices.default())
    return run_plan(backend, compiler, problem, plan, {"src": values})["dst"]


@pytest.mark.parametrize("text", [*EDGES, *map(random_problem, range(32))])
def test_every_implementation_equals_numpy_bit_for_bit(backend, compiler, text):
    problem = parse_problem(text)
    plans = sampled_plans(problem, backend.device, 3 if backend.device.is_gpu else 1)
    assert_exact(backend, compiler, problem, plans)


@pytest.mark.parametrize("tags", ["--dtag=nhwc", "--stag=nhwc"])
def test_a_tile_of_3x3_kernels_can_take_a_thread_count_that_divides_it(backend, compiler, tags):
    problem = parse_problem(f"reorder --sdt=bf16 --ddt=bf16 {tags} 3x512x3x3")
    choices = Choices(problem, backend.device)
    candidate = next(c for c, _ in choices.ranked() if c.config.get("threads") == 96)
    assert_exact(backend, compiler, problem, [(candidate, choices.plan(candidate))])


@pytest.mark.parametrize(
    "text",
    [
        "--sdt=f16 --ddt=f16 --dtag=nhwc 2x67x23x23",
        "--sdt=s8 --ddt=s8 --dtag=ba --attr-post-ops=sum 301x259",
        "--sdt=bf16 --ddt=bf16 --dtag=Ab16a 150x333",
        "--sdt=u8 --ddt=u8 40001",
    ],
)
def test_inner_tiles_go_unchecked_and_those_at_the_edges_do_not(backend, compiler, text):
    problem = parse_problem(f"reorder {text}")
    choices = Choices(problem, backend.device)
    plans = ((candidate, choices.plan(candidate)) for candidate, _ in choices.ranked())
    forked = next(e for e in plans if re.search("_IS_INNER .*<", e[1].kernels[0].source))
    assert_exact(backend, compiler, problem, [forked])


@pytest.mark.parametrize(
    "text",
    [
        "--sdt=f16 --ddt=f16 --stag=nhwc 2x24x19x19",
        "--sdt=bf16 --ddt=bf16 --dtag=nhwc 2x131x7x9",
        "--sdt=s8 --ddt=s8 --stag=ABcd32a32b 3x37x25x25",
        "--sdt=s8 --stag=acb --attr-scales=dst:per_dim_1 --attr-post-ops=sum:0.5 3x3x101",
        "--ddt=u8 --stag=ba --strides=:320x1 --offsets=1:5 20x301",
    ],
)
def test_rows_that_start_inside_a_sector_are_written_whole_by_skewed_tiles(backend, compiler, text):
    problem = parse_problem(f"reorder {text}")
    choices = Choices(problem, backend.device, Selection(only=("skewed",)))
    ranked = [candidate for candidate, _ in choices.ranked()]
    sample = [ranked[0], *random.Random(0).sample(ranked, 8 if backend.device.is_gpu else 2)]
    assert_exact(backend, compiler, problem, [(each, choices.plan(each)) for each in sample])


def test_real_reorders_equal_numpy_bit_for_bit(backend, compiler, shared_data):
    for problem in real_sample(shared_data / "benchdnn" / "reorder", 12, 2**18):
        choices = Choices(problem, backend.device)
        assert_exact(backend, compiler, problem, [("untuned", choices.plan(choices.default()))])


@pytest.mark.parametrize("text", PRIMITIVE.examples)
def test_every_implementation_passes_verification(backend, compiler, text):
    problem = parse_problem(text)
    verifier = Verifier(Instruments(backend, compiler), problem)
    for candidate, plan in sampled_plans(problem, backend.device):
        assert verifier.fault(Executable(backend, compiler, plan)) is None, candidate


def test_verification_catches_a_plan_for_another_layout(backend, compiler):
    problem, other = (
        parse_problem(f"reorder --ddt=s8 --dtag={tag} 8x8x8") for tag in ("acb", "cab")
    )
    verifier = Verifier(Instruments(backend, compiler), problem)
    _, plan = next(sampled_plans(other, backend.device))
    assert "dst are wrong" in verifier.fault(Executable(backend, compiler, plan))


@pytest.mark.parametrize("small", [DataType.F8_E5M2, DataType.F8_E4M3])
def test_8_bit_floats_convert_as_ml_dtypes_does_but_saturate(backend, compiler, small):
    every = np.arange(256, dtype=np.uint8).view(small.numpy)
    np.testing.assert_array_equal(
        convert(backend, compiler, small, "f32", every), every.astype(np.float32)
    )
    # Every bf16 value holds all the ties, and its neighbours in f32 lie on both sides of them.
    bits = (np.arange(2**16, dtype=np.uint32) << 16)[:, None] + np.uint32([0, 1, 2**16 - 1])
    values = bits.ravel().view(np.float32)
    values = values[~np.isnan(values)]
    largest = {DataType.F8_E5M2: 57344, DataType.F8_E4M3: 448}[small]
    want = values.clip(-largest, largest).astype(small.numpy)
    got = convert(backend, compiler, "f32", small, values)
    np.testing.assert_array_equal(got.view(np.uint8), want.view(np.uint8))
    np.testing.assert_array_equal(small.convert(values).view(np.uint8), want.view(np.uint8))


def test_integers_round_to_even_and_saturate(backend, compiler):
    values = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -128.5, 1e10, -np.inf, np.nan])
    got = convert(backend, compiler, "f32", "s8", values)
    assert got.tolist() == [0, 2, 2, 0, -2, 127, -128, 127, -128, 0]


@pytest.mark.parametrize("dtype", [DataType.S32, DataType.F32])
def test_a_reorder_within_one_type_keeps_every_bit(backend, compiler, dtype):
    bits = np.uint32([2**24 + 1, 2**31 - 1, 2**31 + 1, 0x7F800001, 1, 0xFFC12345])
    got = convert(backend, compiler, dtype, dtype, bits.view(dtype.numpy))
    assert got.view(np.uint32).tolist() == bits.tolist()


def test_integers_are_divided_exactly_by_a_scale_of_any_size(backend, compiler):
    problem = parse_problem("reorder --sdt=s32 --attr-scales=dst:common:2 4096")
    _, plan = next(sampled_plans(problem, backend.device))
    executable, rng = Executable(backend, compiler, plan), np.random.default_rng(0)
    src = np.int32([*range(-128, 128), *rng.integers(-(2**31), 2**31, 3840)])
    for scale in np.float32([3, -7, 2 - 2**-23, *2 ** rng.uniform(-140, 125, 60)]):
        got = run_on_arrays(backend, executable, problem, {"src": src}, {"dst_scale": scale})["dst"]
        with np.errstate(over="ignore"):
            assert got.tobytes() == (src.astype(np.float32) / scale).tobytes(), scale


def test_zero_points_on_s32_lose_no_bits(backend, compiler):
    problem = parse_problem("reorder --sdt=s32 --ddt=s32 --attr-zero-points=src:common:-2 3")
    _, plan = next(sampled_plans(problem, backend.device))
    inputs = {"src": np.int32([2**24 + 1, 2**31 - 2, -(2**31)])}
    got = run_plan(backend, compiler, problem, plan, inputs)["dst"]
    assert got.tolist() == [2**24 + 3, 2**31 - 1, 2 - 2**31]


def test_a_tensor_with_no_elements_takes_no_step():
    choices = Choices(parse_problem("reorder --dtag=aBx16b 0x3x4"), Device("any"))
    assert choices.plan(choices.default()).steps == ()


def test_offsets_past_32_bits_are_right(backend, compiler):
    problem = parse_problem("reorder --sdt=u8 --ddt=u8 --dtag=ba 4194305x512")
    plans = list(sampled_plans(problem, backend.device))
    assert all("#define INDEX u64" in plan.kernels[0].source for _, plan in plans)
    if backend.device.is_gpu:  # a CPU would take a minute
        verifier = Verifier(Instruments(backend, compiler), problem)
        for candidate, plan in plans:
            assert verifier.fault(Executable(backend, compiler, plan)) is None, candidate


def test_a_nested_reorder_uses_the_names_of_its_tensors(backend, compiler):
    problem = parse_problem("reorder --ddt=bf16 --dtag=acdB8b 2x3x9x9")
    src, dst = (replace(each, name=f"outer_{each.name}") for each in problem.tensors)
    plan = nested_reorder(backend.device, src, dst)
    assert ([step.args for step in plan.steps], plan.scratch) == ([("outer_src", "outer_dst")], ())
    back = plan.nested("back", {"outer_src": "src", "outer_dst": "dst"})
    assert_exact(backend, compiler, problem, [("nested", back)])


@pytest.mark.parametrize("shape", ["32x3x224x224", "32x2048x7x7", "512x512x3x3", "32x256x56x56"])
@pytest.mark.parametrize("tags", ["--stag=nchw --dtag=nhwc", "--stag=nhwc --dtag=nchw"])
def test_the_untuned_choice_moves_16_bytes_at_once_on_both_sides(shape, tags):
    problem = parse_problem(f"reorder --sdt=bf16 --ddt=bf16 {tags} {shape}")
    choices = Choices(problem, Device("any"))
    source = choices.plan(choices.default()).kernels[0].source
    assert "#define SRC_BYTES 16\n" in source
    assert "#define DST_BYTES 16\n" in source
