"""What all of convolution's kernels are given: the problem's constants, parameters and epilogue."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import gcd
from pathlib import Path

from tunery.codegen import Constants, Parameter, post_ops, reads, writes
from tunery.codegen.indexing import index_along, index_type, is_padding, offset_along, offset_of
from tunery.layout import merge_axes
from tunery.primitives.conv.geometry import AXES
from tunery.primitives.conv.problem import Conv
from tunery.primitives.problem import Role

KERNELS = Path(__file__).with_name("kernels")

_DATA = ("n", "c", "d", "h", "w")
_WEIGHTS = ("g", "oc", "ic", "d", "h", "w")


def headers(problem: Conv) -> list[Path | str]:
    """The sources that go before a kernel's own. conv.h says what they offer."""
    epilogue = post_ops.epilogue(problem.attributes, problem.dst.dtype, problem.geometry.dst_shape)
    return [epilogue, KERNELS / "conv.h"]


def parameters(problem: Conv, without: Collection[str] = ()) -> list[Parameter]:
    """`src`, `weights`, `dst` and `bias`, so named in every direction, then the attributes'."""
    pointers = [
        (reads if tensor.role is Role.INPUT else writes)(name, tensor.dtype, tensor.name)
        for name, tensor in problem.operands.items()
        if name not in without
    ]
    return pointers + post_ops.parameters(problem.attributes)


@lru_cache(maxsize=256)
def constants(problem: Conv) -> Constants:
    shape, operands, attributes = problem.geometry, problem.operands, problem.attributes
    sizes: dict[str, int] = {}
    for axis, each in zip(AXES.upper(), shape.dhw, strict=True):
        numbers = each.input, each.output, each.kernel, each.stride, each.padding, each.dilation
        sizes |= {f"{key}{axis}": number for key, number in zip("IOKSPD", numbers, strict=True)}
    data, weights = _present(problem, "dst", _DATA), _present(problem, "weights", _WEIGHTS)
    wide_data, wide_weights = ([f"(INDEX)({each})" for each in names] for names in (data, weights))
    channel = _present(problem, "weights", ("(c) / OC", "(c) % OC", "0", "0", "0", "0"))
    scales = (post_ops.quantizer_at(attributes, n, channel) for n in ("src_scale", "weights_scale"))
    return {
        "FORWARD": problem.is_forward,
        "BACKWARD_DATA": problem.is_backward_data,
        "BACKWARD_WEIGHTS": problem.is_backward_weights,
        "SRC_TYPE": problem.src.dtype,
        "WEIGHTS_TYPE": problem.weights.dtype,
        "WEIGHTS_SIZE": problem.weights.dtype.size,
        "DST_TYPE": problem.dst.dtype,
        "BIAS_TYPE": problem.bias or "f32",
        "HAS_BIAS": bool(problem.bias),
        "HAS_SUM": attributes.has_sum,
        "IS_INTEGER": problem.is_integer,
        "INDEX": index_type(*(each.layout.span for each in problem.tensors), reach(problem)),
        "COORDINATE": "s32" if reach(problem) < 2**31 else "s64",
        "MB": shape.minibatch,
        "GROUPS": shape.groups,
        "IC": shape.ic,
        "OC": shape.oc,
        **sizes,
        "SRC_AT(n, c, d, h, w)": offset_of(operands["src"].layout, wide_data),
        "DST_AT(n, c, d, h, w)": offset_of(operands["dst"].layout, wide_data),
        "WEIGHTS_AT(g, oc, ic, d, h, w)": offset_of(operands["weights"].layout, wide_weights),
        "DST_INDICES(n, c, d, h, w)": ", ".join(data),
        "SUM_SCALE(c)": f"({' * '.join(filter(None, scales)) or '1.0f'})",
        "SRC_ZERO_POINT(c)": (
            post_ops.quantizer_at(attributes, "src_zero_point", ["0", "c", *"000"]) or 0
        ),
        "WEIGHTS_ZERO_POINT": post_ops.quantizer_at(attributes, "weights_zero_point", ()) or 0,
    }


def reach(problem: Conv) -> int:
    """More than any position on an axis, in its padding or in a tile that overhangs it."""
    windows = problem.geometry.windows
    return max(2 * (e.input + e.output * e.stride + e.extent + abs(e.padding)) for e in windows)


def result_vector(problem: Conv, widest: int) -> int:
    """How many elements, up to `widest`, result.h can store at once."""
    if not problem.is_channels_last(problem.result):
        return 1
    layout = problem.operands[problem.result].layout
    return gcd(widest, layout.shape[1] if problem.is_forward else layout.span)


def result_walk(problem: Conv, vec: int = 1) -> Constants:
    """result.h's constants: a walk over the result's elements in memory order, with any padding.

    They give an element's offset and its indices as RESULT_N, _C, _D, _H and _W, or for weights
    RESULT_G, _OC, _IC, _D, _H and _W.
    """
    layout, dtype = problem.operands[problem.result].layout, problem.storages[problem.result].dtype
    names = _WEIGHTS if problem.is_backward_weights else _DATA
    axes = layout.moving_axes
    indices = [index_along(axes, "at", dim) for dim in range(len(layout.shape))]
    present = dict(zip(_present(problem, problem.result, names), indices, strict=True))
    return {
        "RESULT": problem.result,
        "RESULT_TYPE": dtype,
        "RESULT_VEC": vec,
        "RESULT_BYTES": vec * dtype.size,
        "RESULT_OFFSET(at)": offset_along(merge_axes(axes), "at"),
        "RESULT_IS_PADDING(at)": is_padding(layout, indices),
        **{f"RESULT_{name.upper()}(at)": present.get(name, 0) for name in names},
    }


def _present(problem: Conv, operand: str, indices: Sequence[str]) -> list[str]:
    """Of an operand's indices in the full, grouped 3D form, those that the problem has."""
    shape = problem.geometry
    first = int(operand == "weights" and not shape.has_group_dim)
    return [*indices[first:-3], *indices[-len(shape.windows) :]]
