"""A convolution, and what can be fused after it, as a cuDNN graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tunery.backends.libraries.cudnn import Graph, Operand, Pointwise
from tunery.dtypes import DataType
from tunery.layout import Layout
from tunery.primitives.conv.geometry import Window
from tunery.primitives.conv.problem import FLOATS, Conv
from tunery.primitives.post_ops import ELTWISE, PostOp

# How the result gets from the sums to memory.
PLAIN = "plain"  # as it is, by a precompiled engine
FUSED = "fused"  # through scales, bias and post-ops, in a kernel that cuDNN mostly generates
BIASED = "biased"  # through a bias alone, which precompiled engines can add too
NCHW = "nchw"  # like `plain`, on tensors that have their channels first
SEPARATE = "separate"  # into an f32 buffer, which a kernel of ours then finishes

_VECTOR_BYTES = 16
_OPERATIONS = {"dst": "conv_fprop", "src": "conv_dgrad", "weights": "conv_wgrad"}
_FUNCTIONS = {
    "abs": "abs",
    "gelu_erf": "gelu",
    "gelu_tanh": "gelu_approx_tanh",
    "logistic": "sigmoid",
    "tanh": "tanh",
}
_BINARY = ("add", "sub", "mul", "min", "max")
_COMPOSED = ("sum", "relu", "linear", "clip", "swish")


def post_padding(window: Window) -> int | None:
    """An end padding from which cuDNN deduces the right output size, or None if there is none.
    More engines take one that equals the front's."""
    usable = (each for each in (window.padding, window.end_padding, 0) if each >= 0)
    return next((each for each in usable if 0 <= each - window.end_padding < window.stride), None)


def is_strict_f32(problem: Conv) -> bool:
    """Such a problem can't use matrix units, which all the generated kernels do."""
    return problem.operand_types == {DataType.F32} and not problem.allows_tf32


def factor_type(problem: Conv) -> DataType:
    """Factors of two types are both staged as f32."""
    return DataType.F32 if len(problem.operand_types) > 1 else next(iter(problem.operand_types))


def has_whole_vectors(problem: Conv) -> bool:
    """Whether engines can load the input's channels as they lie. Only those widen a result."""
    shape = problem.geometry
    return shape.groups == 1 and shape.ic * factor_type(problem).size % _VECTOR_BYTES == 0


def is_aligned(problem: Conv) -> bool:
    oc_bytes = problem.geometry.oc * factor_type(problem).size
    return has_whole_vectors(problem) and oc_bytes % _VECTOR_BYTES == 0


def can_fuse(problem: Conv) -> bool:
    attributes, per_oc = problem.attributes, problem.geometry.dst_shape[1]
    others = (each for each in problem.tensors if each.name not in ("src", "weights"))
    vectors = (each for each in attributes.quantizers if each.mask)
    return (
        not (is_strict_f32(problem) and attributes.changes_values)
        and all(each.dtype in FLOATS for each in others)
        and all(each.kind == "scale" for each in attributes.quantizers)
        and all(each.argument == "weights" and prod(each.extents) == per_oc for each in vectors)
        and all(map(_is_fusable, attributes.post_ops))
    )


def _is_fusable(post_op: PostOp) -> bool:
    if post_op.kind == "sum":
        return post_op.dtype is None
    if post_op.kind in _BINARY:
        return not post_op.tag and post_op.mask in (0, 2, 2 ** len(post_op.shape) - 1)
    is_known = post_op.kind in _FUNCTIONS or post_op.kind in _COMPOSED
    return is_known and len(post_op.values) == ELTWISE[post_op.kind]


def describe(problem: Conv, route: str) -> tuple[Graph, tuple[str, ...]]:
    """The graph and the names of its inputs."""
    shape, operands, tag = problem.geometry, problem.operands, "abx" if route == NCHW else "axb"
    shapes, windows = shape.library_shapes, shape.library_windows
    builder = _Builder(2 + len(windows), tag)
    # The front end's backward for data takes the gradient first.
    for name in problem.factors[:: -1 if problem.is_backward_data else 1]:
        builder.tensor(operands[name].name, shapes[name], operands[name].dtype)
    if route in (FUSED, BIASED) and problem.is_forward:
        _fuse(builder, problem)
    if route in (FUSED, SEPARATE) and not builder.operations() and not is_strict_f32(problem):
        builder("identity", _Step(0))  # only a graph of several operations gets fusion engines
    output_type = DataType.F32 if route == SEPARATE else operands[problem.result].dtype
    graph = Graph(
        _OPERATIONS[problem.result],
        tuple(builder.inputs.values()),
        _operand(shapes[problem.result], output_type, tag),
        [each.padding for each in windows],
        [post_padding(each) or 0 for each in windows],
        [each.stride for each in windows],
        [each.dilation for each in windows],
        builder.operations(),
        _excluded_notes(problem),
        _excluded_names(problem),
    )
    return graph, tuple(builder.inputs)


@dataclass(frozen=True)
class _Step:
    """The result of an operation, where 0 is the convolution's."""

    number: int


_Value = _Step | str


class _Builder:
    def __init__(self, rank: int, tag: str) -> None:
        self.inputs: dict[str, Operand] = {}
        self._rank, self._tag = rank, tag
        self._steps: list[tuple[str, tuple[_Value, ...]]] = []

    def tensor(self, name: str, shape: Sequence[int], dtype: DataType) -> str:
        """A post-op's operand in 1D gains a height, as the images have."""
        shape = (*shape[:2], *[1] * (self._rank - len(shape)), *shape[2:])
        self.inputs[name] = _operand(shape, dtype, self._tag)
        return name

    def vector(self, name: str, size: int, dtype: DataType) -> str:
        return self.tensor(name, (1, size, *[1] * (self._rank - 2)), dtype)

    def scalar(self, name: str) -> str:
        self.inputs[name] = _operand([1] * self._rank, DataType.F32, self._tag, by_value=True)
        return name

    def __call__(self, operation: str, *inputs: _Value) -> _Step:
        self._steps.append((operation, inputs))
        return _Step(len(self._steps))

    def operations(self) -> list[Pointwise]:
        names = list(self.inputs)

        def place(value: _Value) -> int:
            return names.index(value) if isinstance(value, str) else len(names) + value.number

        return [Pointwise(name, list(map(place, inputs))) for name, inputs in self._steps]


def _fuse(apply: _Builder, problem: Conv) -> None:
    attributes, dst_shape = problem.attributes, problem.geometry.dst_shape
    value = _Step(0)
    for each in filter(None, map(attributes.quantizer, ("src_scale", "weights_scale"))):
        size = dst_shape[1]
        scale = apply.vector(each.name, size, each.dtype) if each.mask else apply.scalar(each.name)
        value = apply("mul", value, scale)
    if problem.bias:
        value = apply("add", value, apply.vector("bias", dst_shape[1], problem.bias))
    for post_op in attributes.post_ops:
        value = _fuse_post_op(apply, problem, post_op, value)
    if attributes.quantizer("dst_scale"):
        apply("div", value, apply.scalar("dst_scale"))


def _fuse_post_op(apply: _Builder, problem: Conv, post_op: PostOp, value: _Step) -> _Step:
    """cuDNN's own activations fix their constants when a plan is built, and ours come with each
    call. So those with constants are composed of simpler operations."""
    constants = [apply.scalar(each.name) for each in post_op.scalars]
    match post_op.kind:
        case "sum":
            old = apply.tensor("dst", problem.geometry.dst_shape, problem.dst.dtype)
            return apply("add", value, apply("mul", apply("sub", old, constants[1]), constants[0]))
        case "relu":
            below = apply("relu", apply("neg", value))
            return apply("sub", apply("relu", value), apply("mul", below, constants[0]))
        case "linear":
            return apply("add", apply("mul", value, constants[0]), constants[1])
        case "clip":
            return apply("min", apply("max", value, constants[0]), constants[1])
        case "swish":
            return apply("mul", value, apply("sigmoid", apply("mul", value, constants[0])))
        case kind if kind in _BINARY:
            [operand] = post_op.tensors
            return apply(
                kind, value, apply.tensor(operand.name, operand.layout.shape, operand.dtype)
            )
        case kind:
            return apply(_FUNCTIONS[kind], value)


def _operand(shape: Sequence[int], dtype: DataType, tag: str, by_value: bool = False) -> Operand:
    return Operand(tuple(shape), Layout.from_tag(tag, shape).strides or (), dtype.value, by_value)


def _excluded_notes(problem: Conv) -> list[str]:
    is_single = problem.operand_types == {DataType.F32}
    notes = ["REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD_TILE_13x13"]
    if problem.algorithm == "direct" or not is_single:
        notes += ["WINOGRAD", "WINOGRAD_TILE_4x4", "WINOGRAD_TILE_6x6"]
    notes += ["DOWN_CONVERT_INPUTS"] * (not is_single or not problem.allows_tf32)
    notes += ["TENSOR_CORE"] * is_strict_f32(problem)
    return notes + ["NONDETERMINISTIC"] * problem.is_deterministic


def _excluded_names(problem: Conv) -> list[str]:
    """Plans that cuDNN 9.19 offers with no warning note, and that verification finds wrong."""
    is_half = problem.storages[problem.result].dtype.size == 2
    # Given a workspace by their only knob, the 1x1 engines may round a sum's parts to 16 bits.
    names = [f"eng{engine}_k25={knob}" for engine in (39, 58, 62, 63) for knob in (1, 2)] * is_half
    if problem.is_backward_weights:
        is_uneven = any(post_padding(each) != each.padding for each in problem.geometry.windows)
        names += ["eng47"] * is_half  # rounds its parts likewise
        names += ["eng1", "eng20"] * is_uneven  # ignore the end padding
        names += ["eng17"] * (problem.algorithm == "direct")  # not exact on small integers
    return names
