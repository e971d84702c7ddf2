import numpy as np
import pytest

from tests.primitives.conv.cases import random_inputs
from tunery.primitives import parse_problem
from tunery.primitives.conv import oracle

torch = pytest.importorskip("torch")
functional = torch.nn.functional

SHAPES = (
    "ic4iw20oc6kw3dw1pw2",
    "ic3ih12oc8oh6kh7sh2ph3",
    "ic4ih10oc4oh4kh3",
    "g2mb3ic6oc10id4ih6iw7kd2kh3kw2sd1sh2sw3pd1ph2pw0dh1",
    "g5ic5ih8oc5oh4kh3sh2",
    "ic2oc3iw1kw3ow40pw30",
)


def pytorch_forward(problem, src, weights, bias):
    windows = problem.geometry.windows
    padding = [size for each in reversed(windows) for size in (each.padding, each.end_padding)]
    return getattr(functional, f"conv{len(windows)}d")(
        functional.pad(src, padding),
        weights.reshape(-1, *weights.shape[-len(windows) - 1 :]),
        bias,
        stride=[each.stride for each in windows],
        dilation=[each.dilation for each in windows],
        groups=problem.geometry.groups,
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_all_three_directions_equal_pytorch(shape):
    problems = [
        parse_problem(f"conv --dir={each} {shape}") for each in ("FWD_B", "BWD_D", "BWD_WB")
    ]
    arrays = random_inputs(problems[1]) | random_inputs(problems[0])
    tensors = {
        k: torch.tensor(v, dtype=torch.float64, requires_grad=True) for k, v in arrays.items()
    }
    dst = pytorch_forward(problems[0], tensors["src"], tensors["weights"], tensors["bias"])
    dst.backward(tensors["diff_dst"].detach())
    expected = {"dst": dst.detach()} | {f"diff_{k}": v.grad for k, v in tensors.items()}
    for problem in problems:
        for name, actual in oracle.compute(problem, arrays, {}).items():
            np.testing.assert_allclose(actual, expected[name], 1e-12, 1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("post_op", "function"),
    [
        ("relu:0.1", lambda x: functional.leaky_relu(x, 0.1)),
        ("elu:0.5", lambda x: functional.elu(x, 0.5)),
        ("clip:0:0.6", lambda x: x.clamp(0, 0.6)),
        ("swish:1", functional.silu),
        ("soft_relu:2", lambda x: functional.softplus(x, 2)),
        ("mish", functional.mish),
        (f"hardswish:{1 / 6}:0.5", functional.hardswish),
        (f"hardsigmoid:{1 / 6}:0.5", functional.hardsigmoid),
        ("gelu_erf", functional.gelu),
        ("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
    ],
)
def test_activations_equal_pytorch(post_op, function):
    problem = parse_problem(f"conv --attr-post-ops={post_op} ic4oc6iw30kw3")
    arrays = random_inputs(problem)
    dst = pytorch_forward(problem, *(torch.tensor(v, dtype=torch.float64) for v in arrays.values()))
    actual = oracle.compute(problem, arrays, {each.name: each.value for each in problem.scalars})
    np.testing.assert_allclose(actual["dst"], function(dst), 1e-7, 1e-9)


def test_quantization_applies_in_onednn_s_order():
    problem = parse_problem(
        "conv --dt=u8:s8:f32 --attr-scales=src:common:*+wei:common:*+dst:common:*"
        " --attr-zero-points=src:common:*+dst:common:* --attr-post-ops=relu mb1ic1oc1iw1kw3pw1"
    )
    inputs = {"src": np.array([[[7]]]), "weights": np.array([[[9, 3, 9]]]), "bias": np.array([2])}
    scalars = {"src_scale": 0.5, "weights_scale": 4, "dst_scale": 8, "post_op_0_alpha": 0}
    scalars |= {"src_zero_point": 2, "dst_zero_point": 1}
    assert oracle.compute(problem, inputs, scalars)["dst"] == ((7 - 2) * 3 * 0.5 * 4 + 2) / 8 + 1
