import pytest

from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.primitives.attributes import Attributes

SHAPES = {"src": (2, 4, 6, 8), "weights": (3, 4, 1, 1), "dst": (2, 3, 6, 8)}


def parse(option, value):
    return Attributes.parse({f"attr-{option}": value}, SHAPES, DataType.S8)


@pytest.mark.parametrize(
    ("option", "written", "canonical", "key"),
    [
        ("scales", "dst:host_scalar:2+src0:common:.5", "src:common:0.5+dst:common:2", None),
        (
            "scales",
            "src0:0:f32+wei:1:f32",
            "src:common:*+wei:per_dim_0",
            "src:common:*+wei:per_dim_0",
        ),
        ("scales", "src:per_tensor:f16:2x4", "src:15:f16:2x4", "src:15:f16:2x4"),
        ("zero-points", "wei:host_scalar:-2:s8", "wei:common:-2", "wei:common:*"),
        ("post-ops", "sum:1:0:s8+eltwise_relu:0", "sum+relu", "sum:*:*+relu:*"),
        ("post-ops", "sum:0.5:0:u8", "sum:0.5:0:u8", "sum:*:*:u8"),
        ("post-ops", "linear:1e+2+tanh:3:4", "linear:100+tanh", "linear:*:*+tanh"),
        ("post-ops", "eltwise_round_half_to_even+clip_v2:0:6:1", "round+clip:0:6", None),
        ("post-ops", "bounded_relu:6+relu:0:0:2", "clip:0:6+relu:0:0:2", "clip:*:*+relu:*:*:*"),
        (
            "post-ops",
            "binary_add:f32:2:abx+mul:f16:15:nchw",
            "add:f32:per_dim_1+mul:f16:15:abcd",
            None,
        ),
        ("post-ops", "prelu:per_oc+max:s8:0", "prelu:per_dim_1+max:s8", None),
        ("fpmath", "TF32:true", "tf32", "tf32"),
    ],
)
def test_canonical_text_reads_back(option, written, canonical, key):
    attributes = parse(option, written)
    assert attributes.options[f"attr-{option}"] == canonical
    assert parse(option, canonical) == attributes
    keyed = attributes.without_values().options[f"attr-{option}"]
    assert keyed == (key or keyed)
    assert parse(option, keyed).without_values() == attributes.without_values()


def test_single_values_are_scalars_and_the_rest_are_tensors():
    attributes = Attributes.parse(
        {"attr-scales": "src:common:0.5+wei:per_oc+dst:0", "attr-post-ops": "relu+add:f16:14"},
        SHAPES,
        DataType.F32,
    )
    scalars = {each.name: each.value for each in attributes.scalars}
    assert scalars == {"src_scale": 0.5, "dst_scale": None, "post_op_0_alpha": 0}
    shapes = {each.name: each.layout.shape for each in attributes.tensors}
    assert shapes == {"weights_scale": (3,), "post_op_1": (1, 3, 6, 8)}


@pytest.mark.parametrize(
    ("option", "value", "error", "cause"),
    [
        ("scales", "bias:common:1", InputError, "ARG is one of"),
        ("scales", "src", InputError, "ARG:POLICY"),
        ("scales", "src:each", InputError, "a policy is"),
        ("scales", "dst:common:0", InputError, "can't be 0"),
        ("scales", "src:common:1e99", InputError, "finite"),
        ("scales", "src:15:f32:4x4", InputError, "must divide"),
        ("zero-points", "src:common:0.5", InputError, "32-bit integer"),
        ("zero-points", "src:2:f32", InputError, "integer one"),
        ("post-ops", "relu+", InputError, "unknown post-op"),
        ("post-ops", "add", InputError, "operand's type"),
        ("post-ops", "sum:1:0:f32", InputError, "as wide as"),
        ("post-ops", "+".join(["relu"] * 33), InputError, "stops at 32"),
        ("post-ops", "dw:k3s1p1", UnsupportedProblem, "depthwise"),
        ("fpmath", "fast", InputError, "use one of"),
    ],
)
def test_bad_attributes_name_their_cause(option, value, error, cause):
    with pytest.raises(error, match=cause):
        parse(option, value)
