"""On a Hopper GPU these run the matrix instructions, and on a CPU device their emulation."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from tests.contract import run_plan
from tests.primitives.conv.cases import assert_implementation, random_inputs
from tests.vendors.compilers import compile_offline, missing_compiler
from tunery.backends.recorded import recorded_device
from tunery.primitives import parse_problem
from tunery.primitives.conv.warpgroup.gemm import WarpgroupGemm

H100 = recorded_device("nvidia-sm_90/cuda")
GEMM = WarpgroupGemm()


@pytest.fixture(scope="module")
def hopper(backend):
    device = backend.device
    emulates = not device.is_gpu and 32 in device.sub_group_sizes
    if not (emulates or (device.backend == "cuda" and device.compute_capability == 90)):
        pytest.skip("the device neither has Hopper's matrix instructions nor can emulate them")
    changed = copy(backend)
    changed.device = replace(device, matrix_instructions=True, compute_units=32)
    return changed


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("--dt=bf16 --attr-post-ops=sum:0.5+relu mb3ic72oc40ih7kh3ph1", {"stages": 4, "splits": 1}),
        ("--dir=BWD_D --dt=f16 g2mb2ic136oc36ih11kh3sh2ph1", {"align": 4, "stages": 2}),
        ("--dir=BWD_WB --dt=bf16 --stag=abx mb9ic19oc35iw60kw3pw1", {"align": 16, "splits": 2}),
        ("--dt=u8:s8:s32 --attr-zero-points=src:per_dim_1 mb2ic120oc20ih6kh3ph1", {"splits": 2}),
        ("--dir=BWD_W mb3ic7oc20ih7kh3ph1", {}),
        ("--dir=BWD_W --attr-fpmath=tf32 mb3ic7oc69ih7kh3ph1", {"tile_m": 64, "tile_n": 64}),
        ("--dir=BWD_D --attr-fpmath=tf32 mb2ic37oc19ih9kh3sh2ph1", {"warpgroups": 1}),
        ("--attr-fpmath=tf32 --stag=abx --dtag=abx mb5ic40oc24ih5kh1", {"warpgroups": 2}),
        ("--dir=BWD_D --dt=bf16 mb2ic21oc24ih6kh3ph1", {"align": 16}),
        ("--dt=f16 --stag=abx --dtag=abx --attr-post-ops=sum+add:f16:14 mb3ic72oc40ih6kh1", {}),
    ],
)
def test_the_kernel_equals_the_oracle(hopper, compiler, text, wanted):
    samples = 3 if hopper.device.is_gpu else 1
    assert_implementation(hopper, compiler, text, GEMM.name, samples=samples, **wanted)


def test_a_cluster_adds_up_its_parts(hopper, compiler):
    if not hopper.device.is_gpu:
        pytest.skip("clusters are not emulated")
    text = "--dt=f16 --attr-post-ops=sum+relu mb1ic256oc72ih7kh3ph1"
    assert_implementation(hopper, compiler, text, GEMM.name, samples=2, cluster=8)


def test_strict_f32_keeps_every_bit_and_infinity(hopper, compiler):
    problem = parse_problem("--dir=FWD_D mb1ic4oc4iw64kw1")
    inputs = random_inputs(problem)
    inputs["src"][0, 0, :2] = np.finfo(np.float32).max, -np.inf
    inputs["src"][0, 1:] = 0
    inputs["weights"][...] = np.reshape([1, -0.5, 2**-20, -1], (4, 1, 1))
    plan = GEMM.plan(problem, hopper.device, next(iter(GEMM.configs(problem, hopper.device))))
    outputs = run_plan(hopper, compiler, problem, plan, inputs)
    expected = inputs["src"][:, :1] * inputs["weights"][:, 0]
    np.testing.assert_array_equal(outputs["dst"], expected)


@pytest.mark.parametrize("text", ["--dt=f16 mb2ic19oc32iw13ow12kw3pw1", "mb2ic23oc64iw13kw1"])
def test_a_lone_short_tile_compiles(text):
    if reason := missing_compiler(H100):
        pytest.skip(reason)
    problem = parse_problem(f"--dir=BWD_D {text}")
    config = GEMM.adapt(problem, H100, {"align": 16, "cluster": 1, "splits": 1})
    for kernel in GEMM.plan(problem, H100, config).kernels:
        assert "error" not in compile_offline(H100, kernel)


def buffers_of(text):
    problem = parse_problem(text)
    plan = GEMM.plan(problem, H100, GEMM.adapt(problem, H100, {"splits": 1}))
    return {each.name for each in plan.scratch}


@pytest.mark.parametrize("direction", ["FWD_B", "BWD_D", "BWD_W"])
@pytest.mark.parametrize("types", ["--dt=f16", "--attr-fpmath=tf32"])
def test_a_1x1_layer_takes_nchw_as_it_lies(direction, types):
    assert not buffers_of(f"--dir={direction} {types} --stag=abx --dtag=abx ic64oc32ih8kh1")


def test_odd_channels_are_padded_only_where_a_copy_needs_it():
    assert not buffers_of("--dir=BWD_W --attr-fpmath=tf32 ic67oc35ih8kh3")
    assert buffers_of("--dir=BWD_D --dt=f16 ic67oc32ih8kh3") == {"staged_weights"}


@pytest.mark.parametrize(
    ("text", "device", "reason"),
    [
        ("--dt=bf16 ic64oc64ih8kh1", recorded_device("nvidia-sm_80/cuda"), "sm_90"),
        ("--dt=bf16 g2ic6oc6ih8kh1", H100, "whole vectors"),
        ("--dt=s8 --attr-zero-points=wei:common:1 ic64oc64ih8kh1", H100, "zero point"),
    ],
)
def test_what_the_kernel_lacks_is_refused(text, device, reason):
    assert reason in GEMM.refusal(parse_problem(text), device)
