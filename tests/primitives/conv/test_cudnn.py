import json
from dataclasses import replace

import numpy as np
import pytest

from tests.primitives.conv.cases import assert_implementation, random_inputs
from tunery.backends.executor import Executable
from tunery.backends.libraries import loading_s
from tunery.backends.recorded import recorded_device
from tunery.errors import DeviceError
from tunery.plan import LibraryCall
from tunery.primitives import parse_problem
from tunery.primitives.attribute_checks import scalar_values
from tunery.primitives.conv import oracle
from tunery.primitives.conv.cudnn import Cudnn
from tunery.records import Candidate
from tunery.search.choices import Choices, Selection

H100 = recorded_device("nvidia-sm_90/cuda")
SHAPE = "mb4ic32oc64ih14kh3ph1"
FUSED = (
    "--attr-post-ops=sum:0.5+relu:0.1",
    "--attr-scales=src:common:2+wei:per_oc+dst:common:4 --attr-post-ops=clip:0:6",
    "--attr-post-ops=linear:2:1+swish:1+add:f16:per_tensor+max:f32:per_oc+tanh",
)
POINTWISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def default_plan(text, device=H100):
    choices = Choices(parse_problem(text), device, Selection(only=("cudnn",)))
    return choices.plan(choices.default())


def library_call(plan):
    [call] = (step for step in plan.steps if isinstance(step, LibraryCall))
    return call


def graph_of(text):
    return json.loads(library_call(default_plan(text)).request)["graph"]


@pytest.fixture
def cudnn_backend(backend):
    if "cudnn" not in backend.device.libraries:
        pytest.skip("this device has no cuDNN")
    return backend


@pytest.mark.parametrize("direction", ["FWD_D", "BWD_D", "BWD_W"])
def test_the_untuned_choice_for_a_dense_layer_is_cudnn_s_first(direction):
    problem = parse_problem(f"--dir={direction} --dt=bf16 mb32ic256oc256ih14kh3ph1")
    default = Choices(problem, H100).default()
    assert (default.implementation, default.config["rank"]) == ("cudnn", 0)


def test_the_untuned_choice_at_minibatch_1_splits_its_sums():
    default = Choices(parse_problem("--dir=FWD_D --dt=f16 mb1ic512oc512ih7kh3ph1"), H100).default()
    assert default.implementation == "warpgroup_gemm"
    assert default.config["cluster"] * default.config["splits"] > 1


def test_nchw_is_also_given_to_cudnn_as_it_lies():
    problem = parse_problem(f"--dir=BWD_D --dt=f16 --stag=abx --wtag=abx --dtag=abx {SHAPE}")
    [step] = Cudnn().plan(problem, H100, next(iter(Cudnn().openers(problem, H100)))).steps
    assert json.loads(step.request)["graph"]["output"]["strides"] == [32 * 196, 196, 14, 1]


def test_without_cudnn_something_else_serves():
    choices = Choices(parse_problem(f"--dt=bf16 {SHAPE}"), replace(H100, libraries={}))
    assert not choices.plan(choices.default()).libraries
    assert choices.default().implementation != "reference"


def test_the_workspace_is_the_plan_s_scratch():
    plan = default_plan(f"--dir=BWD_D --dt=f16 {SHAPE}")
    call = library_call(plan)
    assert call.args == ("diff_dst", "weights", "diff_src", plan.scratch[0].name)
    assert json.loads(call.request)["workspace_bytes"] == plan.scratch_bytes


def test_another_cudnn_release_makes_another_plan():
    newer = replace(H100, libraries={"cudnn": "9.99.0"})
    assert default_plan(SHAPE).digest != default_plan(SHAPE, newer).digest


def test_other_layouts_are_reordered_inside_the_plan():
    plan = default_plan(f"--dir=FWD_D --stag=aBx16b --dtag=aBx16b {SHAPE}")
    assert [isinstance(step, LibraryCall) for step in plan.steps] == [False, True, False]
    assert library_call(plan).args[:3] == ("staged_src", "weights", "staged_dst")


@pytest.mark.parametrize(
    ("options", "note", "is_excluded"),
    [
        ("--dt=f32", "TENSOR_CORE", True),
        ("--dt=f32 --attr-fpmath=tf32", "TENSOR_CORE", False),
        ("--dt=bf16", "TENSOR_CORE", False),
        ("--dt=bf16", "NONDETERMINISTIC", False),
        ("--dt=bf16 --attr-deterministic=true", "NONDETERMINISTIC", True),
    ],
)
def test_engines_keep_to_the_problem_s_precision(options, note, is_excluded):
    assert (note in graph_of(f"{options} {SHAPE}")["excluded_notes"]) == is_excluded


def test_plans_known_to_be_wrong_are_left_out():
    assert "eng58_k25=1" in graph_of("--dir=FWD_D --dt=f16 mb128ic672oc28ih1kh1")["excluded_names"]
    assert "eng20" in graph_of("--dir=BWD_W ic20oc31ih13oh12kh3ph0")["excluded_names"]
    assert "eng20" not in graph_of("--dir=BWD_W ic20oc31ih13kh3ph1")["excluded_names"]


@pytest.mark.parametrize(
    ("axis", "padding"),
    [("iw224ow112kw7sw2pw3", (3, 3)), ("iw56ow28kw1sw2", (0, 0)), ("iw112ow56kw3sw2", (0, 1))],
)
def test_padding_is_even_where_that_gives_the_same_outputs(axis, padding):
    graph = graph_of(f"ic8oc8{axis}")
    assert (graph["pre_padding"][-1], graph["post_padding"][-1]) == padding


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("ic8ih10oc8oh4kh3", "negative padding"),
        (f"--dt=u8:s8:u8 {SHAPE}", "u8"),
        (f"--dt=s8 --attr-zero-points=src:common:1 {SHAPE}", "zero points"),
    ],
)
def test_what_cudnn_lacks_is_refused(text, reason):
    assert reason in Cudnn().refusal(parse_problem(text), H100)


@pytest.mark.parametrize("options", FUSED)
def test_the_fused_operations_compute_the_epilogue(options):
    problem = parse_problem(f"--dt=f16 {options} {SHAPE}")
    inputs, scalars = random_inputs(problem), scalar_values(problem.attributes)
    config = {"route": "fused", "workspace_mib": 1, "rank": 0}
    call = library_call(Cudnn().plan(problem, H100, config))
    graph = json.loads(call.request)["graph"]
    values = [
        np.reshape((inputs | scalars)[name], operand["shape"]).astype(np.float64)
        for name, operand in zip(call.args, graph["inputs"], strict=False)
    ]
    values.append(oracle.compute(parse_problem(f"--dir=FWD_D {SHAPE}"), inputs, {})["dst"])
    for step in graph["fused"]:
        values.append(POINTWISE[step["operation"]](*(values[each] for each in step["inputs"])))
    np.testing.assert_allclose(
        values[-1], oracle.compute(problem, inputs, scalars)["dst"], 0, 1e-12
    )


@pytest.mark.parametrize(
    "options",
    [
        *(f"--dir={d} --dt={t}" for d in ("FWD_B", "BWD_D", "BWD_WB") for t in ("f32", "bf16")),
        *(f"--dt=f16 {each}" for each in FUSED),
        "--dir=BWD_WB --dt=bf16:f32:bf16 --stag=abx",
        "--dir=BWD_D --dt=f16 --stag=abx --wtag=abx --dtag=abx",
    ],
)
def test_cudnn_equals_the_oracle(cudnn_backend, compiler, options):
    text = f"{options} {SHAPE}"
    default = Choices(parse_problem(text), cudnn_backend.device, Selection(("cudnn",))).default()
    assert_implementation(cudnn_backend, compiler, text, "cudnn", **default.config)


def test_a_rank_that_cudnn_lacks_is_a_device_error(cudnn_backend, compiler):
    config = {"route": "plain", "workspace_mib": 1, "rank": 999}
    plan = Cudnn().plan(parse_problem(f"--dir=FWD_D {SHAPE}"), cudnn_backend.device, config)
    with pytest.raises(DeviceError, match="no plan of rank 999"):
        Executable(cudnn_backend, compiler, plan)


def test_a_dense_problem_opens_with_cudnn_s_first_ten_plans():
    problem = parse_problem(f"--dir=BWD_W --dt=bf16 {SHAPE}")
    openers, configs = list(Cudnn().openers(problem, H100)), list(Cudnn().configs(problem, H100))
    assert all(each in configs for each in openers)
    assert {each["rank"] for each in openers if each["route"] == "plain"} == set(range(10))


def test_a_bias_is_also_given_to_the_engines_that_need_no_compiling():
    problem = parse_problem(f"--dir=FWD_D --dt=f16 --bia-dt=f16 {SHAPE}")
    plans = [Cudnn().plan(problem, H100, each) for each in Cudnn().openers(problem, H100)]
    ready = [library_call(each) for each in plans if not loading_s(each)]
    assert len(ready) > 1
    assert all(call.args[:4] == ("src", "weights", "bias", "dst") for call in ready)


def test_those_engines_get_no_bias_of_another_type():
    configs = Cudnn().configs(parse_problem(f"--dir=FWD_B --dt=f16 {SHAPE}"), H100)
    assert {each["route"] for each in configs} == {"fused", "separate"}


def test_a_similar_problem_takes_over_a_winners_route_but_not_its_rank_or_workspace():
    choices = Choices(parse_problem(f"conv --dir=BWD_W --dt=bf16 {SHAPE}"), H100)
    winner = Candidate("cudnn", {"route": "fused", "workspace_mib": 1, "rank": 1})
    assert choices.adapt(winner) == winner
    assert choices.transfer(winner).config == {"route": "fused", "workspace_mib": 32, "rank": 0}
