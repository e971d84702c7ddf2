"""oneDNN's own convolution inputs. TUNERY_TEST_SAMPLES sets how many of each file are run."""

import os
import random

import pytest

from tests.contract import sampled_plans
from tunery.backends.executor import Executable
from tunery.backends.recorded import recorded_device
from tunery.formats import read_workload
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.primitives.conv import PRIMITIVE
from tunery.search.choices import Choices

EDGE_CASES = (
    *("shapes_1d", "shapes_3d", "shapes_basic", "shapes_dilated", "shapes_large_padding"),
    *("shapes_regression_padding", "shapes_tails"),
)
SAMPLES = int(os.environ.get("TUNERY_TEST_SAMPLES", "1"))
H100 = recorded_device("nvidia-sm_90/cuda")


def read(shared_data, name, **options):
    path = shared_data / "benchdnn" / "conv" / name
    return read_workload([path], options=options, kinds=["conv"])


def assert_sample_verifies(backend, compiler, workload, seed, count):
    most_flops = backend.device.f32_gflops * 1e6
    small = [
        entry.problem
        for entry in workload.entries
        if entry.problem.flops < most_flops and entry.problem.bytes_moved < most_flops / 20
    ]
    for problem in random.Random(seed).sample(small, min(count, len(small))):
        verifier = Verifier(Instruments(backend, compiler), problem)
        for candidate, plan in sampled_plans(problem, backend.device):
            if not plan.libraries:  # a library may have no plan for a config
                fault = verifier.fault(Executable(backend, compiler, plan))
                assert fault is None, f"{problem.text}: {candidate}"


@pytest.mark.parametrize("direction", ["FWD_B", "BWD_D", "BWD_WB"])
@pytest.mark.parametrize("name", EDGE_CASES)
def test_a_sample_of_the_edge_cases_verifies(backend, compiler, shared_data, name, direction):
    workload = read(shared_data, name, dir=direction, dt="f32,bf16,f16")
    assert workload.entries
    assert_sample_verifies(backend, compiler, workload, name + direction, SAMPLES)


@pytest.mark.parametrize("name", ["test_conv_gpu_ci", "option_set_fwks_key_gpu"])
def test_a_sample_of_types_and_attributes_verifies(backend, compiler, shared_data, name):
    assert_sample_verifies(backend, compiler, read(shared_data, name), name, 4 * SAMPLES)


def test_every_framework_layer_has_more_than_the_reference_on_an_h100(shared_data):
    workload = read(shared_data, "option_set_fwks_key_gpu")
    assert not workload.skipped
    assert len(workload.entries) > 2000
    faster = PRIMITIVE.implementations[-2::-1]
    for entry in workload.entries:
        assert any(each.refusal(entry.problem, H100) is None for each in faster), entry.problem


@pytest.mark.parametrize(
    "name", ["shapes_resnet_50_v1_5", "shapes_mobilenet", "shapes_resnext_101"]
)
def test_each_layer_of_a_network_has_an_untuned_plan_in_every_direction(shared_data, name):
    entries = read(shared_data, name, dir="FWD_B,BWD_D,BWD_WB", dt="bf16", mb="32").entries
    assert entries
    for entry in entries:
        choices = Choices(entry.problem, H100)
        default = choices.default()
        assert default.implementation != "reference"
        assert choices.plan(default).steps
