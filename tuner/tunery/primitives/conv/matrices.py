"""A convolution as the matrix products that gemm_matrices.h makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import gcd, prod

from tunery.codegen import Constants, ceil_div
from tunery.dtypes import DataType
from tunery.layout import Layout
from tunery.primitives.conv import source
from tunery.primitives.conv.geometry import AXES
from tunery.primitives.conv.problem import Conv

_LONGEST_AXIS = 2**30
_MOST_PHASES = 4096
_MOST_WASTE = 256  # products for each one that counts, unless they are few anyway
_FEW_PRODUCTS = 2**28


@dataclass(frozen=True)
class Factor:
    """Matrix A or B."""

    operand: str
    dtype: DataType
    run: int  # so many elements lie side by side, at a multiple of that
    is_along_k: bool  # or else the run is across lines


@dataclass(frozen=True)
class Matrices:
    rows: int
    columns: int
    steps: float  # along k; the mean over phases
    count: int

    @staticmethod
    @lru_cache(maxsize=256)
    def of(problem: Conv) -> "Matrices":
        shape = problem.geometry
        if problem.is_forward:
            return Matrices(shape.output_points, shape.oc, shape.taps * shape.ic, shape.groups)
        if problem.is_backward_weights:
            return Matrices(shape.oc, shape.taps * shape.ic, shape.output_points, shape.groups)
        phases = prod(each.stride for each in shape.windows)
        rows = shape.minibatch * prod(ceil_div(each.input, each.stride) for each in shape.windows)
        return Matrices(rows, shape.ic, shape.taps * shape.oc / phases, shape.groups * phases)

    def tiles(self, tile_m: int, tile_n: int) -> int:
        return self.count * ceil_div(self.rows, tile_m) * ceil_div(self.columns, tile_n)


def refusal(problem: Conv) -> str | None:
    if problem.is_empty:
        return "the minibatch is empty"
    matrices = Matrices.of(problem)
    longest = max(matrices.rows, matrices.columns, problem.terms, matrices.tiles(32, 8))
    if longest > _LONGEST_AXIS or source.reach(problem) >= 2**31:
        return "an axis of its matrices is too long for 32-bit indices"
    if matrices.count > _MOST_PHASES * problem.geometry.groups:
        return f"the strides make more than {_MOST_PHASES} phases"
    products = matrices.count * matrices.rows * matrices.columns * matrices.steps
    if products > max(_FEW_PRODUCTS, _MOST_WASTE * problem.flops / 2):
        return "nearly all of its products would be with padding"
    return None


def planar_size(problem: Conv, operand: str) -> int:
    """The elements in one channel of an image whose channels come first, and else 0."""
    layout = problem.operands[operand].layout
    if operand == "weights" or problem.is_channels_last(operand):
        return 0
    return prod(layout.shape[2:]) * layout.same_memory(Layout.plain(layout.shape))


@lru_cache(maxsize=256)
def factors(problem: Conv) -> tuple[Factor, Factor]:
    """A planar image has runs only if the kernel is 1x1, with no stride or padding."""
    shape = problem.geometry

    def factor(operand: str, channels: int, *, has_channels_along_k: bool) -> Factor:
        plane, dtype = planar_size(problem, operand), problem.storages[operand].dtype
        return Factor(operand, dtype, plane or channels, has_channels_along_k != bool(plane))

    if problem.is_forward:
        weights = factor("weights", shape.taps * shape.ic, has_channels_along_k=True)
        return factor("src", shape.ic, has_channels_along_k=True), weights
    gradient = factor("dst", shape.oc, has_channels_along_k=problem.is_backward_data)
    ic = shape.ic
    if problem.is_backward_data:  # the weights may be padded where the result is not
        ic = problem.operands["weights"].layout.padded_shape[1 + shape.has_group_dim]
    return gradient, factor(problem.factors[0], ic, has_channels_along_k=False)


def constants(problem: Conv, vectors: Sequence[int]) -> Constants:
    """For a kernel that loads so many elements of A and of B at once."""
    matrices = Matrices.of(problem)
    found: dict[str, int | str] = {"ROWS": matrices.rows, "COLUMNS": matrices.columns}
    for image in ("src", "dst"):
        found[f"{image.upper()}_IS_PLANAR"] = bool(planar_size(problem, image))
    for name, each, vec in zip("AB", factors(problem), vectors, strict=True):
        found |= {f"{name}_TENSOR": each.operand, f"{name}_TYPE": each.dtype, f"{name}_VEC": vec}
        found |= {f"{name}_BYTES": vec * each.dtype.size, f"{name}_ALONG_K": each.is_along_k}
    for axis, window in zip(AXES.upper(), problem.geometry.dhw, strict=True):
        if problem.is_backward_data:
            is_whole = (window.kernel, window.padding) == (1, 0)
            clips = not is_whole or window.output < ceil_div(window.input, window.stride)
        else:
            clips = window.padding > 0 or window.end_padding > 0
        found[f"CLIPS_{axis}"] = clips
        found[f"TAP_GAP_{axis}"] = window.stride // gcd(window.stride, window.dilation)
    return found
