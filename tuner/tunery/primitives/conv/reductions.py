"""The passes that finish what a main kernel or a library leaves: partial sums, and the bias
gradient."""

from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from tunery.codegen import Constants, Parameter, ceil_div, launch, power_of_two, reads, writes
from tunery.codegen.indexing import index_along, index_type, offset_of
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.layout import Axis, Layout
from tunery.plan import Launch, Plan, Scratch
from tunery.primitives.conv import source
from tunery.primitives.conv.problem import Conv, channels_last
from tunery.primitives.conv.timing import PASS_US, streaming_us
from tunery.primitives.problem import Role, Tensor

_ITEMS_A_UNIT = 1024  # that keep a GPU's memory busy
_ROWS_AN_ITEM = 8
_FEW_ROWS = 4096  # one work-group sums so many sooner than a second kernel could start
_MOST_PARTIAL_BYTES = 2**28


class Parts(NamedTuple):
    """Where a GEMM's kernel stores its sums, `vec` at a time: in the result, or, if there are
    several splits, in the buffer `partials`."""

    problem: Conv
    splits: int
    vec: int

    @property
    def dtype(self) -> DataType:
        return DataType.S32 if self.problem.is_integer else DataType.F32

    @property
    def constants(self) -> Constants:
        return {
            **source.result_walk(self.problem, self.vec),
            "SPLITS": self.splits,
            "PARTIAL_TYPE": self.dtype,
            "PARTIAL_BYTES": 4 * self.vec,
            "PARTIAL_ELEMENTS": partial_layout(self.problem).span,
        }

    @property
    def parameters(self) -> list[Parameter]:
        return [writes("partials", self.dtype)] * (self.splits > 1)

    def finish(self, device: Device) -> Plan:
        if self.splits == 1:
            return Plan()
        scratch = Scratch("partials", 4 * self.splits * partial_layout(self.problem).span)
        adding = combine(self.problem, device, scratch.name, self.splits, self.dtype)
        return Plan(scratch=(scratch,)) + adding


def most_splits(problem: Conv) -> int:
    return _MOST_PARTIAL_BYTES // (4 * prod(problem.geometry.shapes[problem.result]))


def partial_layout(problem: Conv) -> Layout:
    """How one split of the partial sums is stored: as the result, dense and channels-last."""
    shape = problem.geometry
    return Layout.from_tag(channels_last(shape, problem.result), shape.shapes[problem.result])


class Combining(NamedTuple):
    """The expected time of `combine`."""

    fixed_us: float
    split_us: float

    @staticmethod
    def of(problem: Conv, device: Device) -> "Combining":
        result = problem.operands[problem.result]
        fixed_us = streaming_us(device, result.nbytes * (1 + problem.attributes.has_sum))
        return Combining(fixed_us, device.copying_us(4 * prod(result.layout.shape)))

    def expected_us(self, splits: int) -> float:
        return self.fixed_us + splits * self.split_us


@lru_cache(maxsize=256)
def combine(
    problem: Conv, device: Device, partials: str, splits: int, dtype: DataType = DataType.F32
) -> Plan:
    """Sums the splits of a buffer, f32 or s32, and stores the result in the problem's layout and
    type. Forward, that includes scales, bias and post-ops."""
    result, dense = problem.operands[problem.result], partial_layout(problem)
    layout, elements = result.layout, prod(result.layout.padded_shape)
    is_dense = layout.same_memory(dense)
    vec = source.result_vector(problem, 8 if splits == 1 and result.dtype.size < 4 else 4)
    threads = _threads(device)
    busy = _ITEMS_A_UNIT * device.compute_units * vec // elements if device.is_gpu else 1
    lanes = power_of_two(min(busy, splits // 4, threads // 8))
    indices = [index_along(layout.moving_axes, "at", dim) for dim in range(len(layout.shape))]
    constants = {
        **source.constants(problem),
        **source.result_walk(problem, vec),
        "ELEMENTS": elements,
        "SPLITS": splits,
        "LANES": lanes,
        "PARTIAL_TYPE": dtype,
        "PARTIAL_BYTES": 4 * vec,
        "PARTIAL_ELEMENTS": dense.span,
        "PARTIAL_OFFSET(at)": "(at)" if is_dense else offset_of(dense, indices),
    }
    unused = [*problem.factors, *["bias"] * problem.is_backward_weights]
    kernel = launch(
        device,
        [*source.headers(problem), source.KERNELS / "result.h", source.KERNELS / "combine.cl"],
        constants,
        [reads("partials", dtype, partials), *source.parameters(problem, without=unused)],
        groups=ceil_div(elements // vec, threads // lanes),
        threads=threads,
    )
    return Plan((kernel,))


@lru_cache(maxsize=256)
def bias_gradient(problem: Conv, device: Device) -> Plan:
    """Writes `diff_bias`, if the problem has one, with the same bits on every run."""
    if not (chunks := _bias_chunks(problem, device)):
        return Plan()
    gradient, bias = problem.operands["dst"], problem.operands["bias"]
    if chunks == 1:
        return Plan((column_sums(device, gradient, bias, 1),))
    sums = Tensor("bias_sums", Role.OUTPUT, DataType.F32, Layout.plain([chunks, bias.layout.span]))
    steps = column_sums(device, gradient, sums, chunks), column_sums(device, sums, bias, 1)
    return Plan(steps, (Scratch(sums.name, sums.nbytes),))


def bias_gradient_us(problem: Conv, device: Device) -> float:
    if not (chunks := _bias_chunks(problem, device)):
        return 0.0
    return streaming_us(device, problem.operands["dst"].nbytes) + PASS_US * (chunks > 1)


def _bias_chunks(problem: Conv, device: Device) -> int:
    """The runs of rows that are summed apart, or 0 if there is no bias gradient."""
    if not (problem.is_backward_weights and problem.bias):
        return 0
    rows, columns = problem.geometry.output_points, problem.geometry.dst_shape[1]
    if device.is_gpu and rows <= _FEW_ROWS:
        return 1
    return min(4 * device.compute_units, ceil_div(rows * columns, 2**15), ceil_div(rows, 16))


def column_sums(device: Device, matrix: Tensor, target: Tensor, chunks: int) -> Launch:
    """Dimension 1 of `matrix` holds the columns, and all the others the rows."""
    layout, columns = matrix.layout, matrix.layout.shape[1]
    rows, threads = prod(layout.shape) // columns, _threads(device)
    if layout.same_memory(Layout.from_tag("axb", layout.shape)):
        vec, offset = gcd(16 // matrix.dtype.size, columns), f"((row) * {columns} + (column))"
    else:
        walk = [Axis(dim, size, 0) for dim, size in enumerate(layout.shape) if dim != 1]
        indices = [index_along(walk, "row", dim) for dim in range(len(layout.shape))]
        vec, offset = 1, offset_of(layout, [indices[0], "column", *indices[2:]])
    widest = threads * _ROWS_AN_ITEM * chunks // rows if chunks == 1 else 32
    width = power_of_two(min(2 * columns // vec - 1, max(widest, 2), threads))
    constants: Constants = {
        "INDEX": index_type(layout.span, target.layout.span),
        "SOURCE_TYPE": matrix.dtype,
        "TARGET_TYPE": target.dtype,
        "SOURCE_AT(row, column)": offset,
        "ROWS": rows,
        "COLUMNS": columns,
        "CHUNKS": chunks,
        "WIDTH": width,
        "VEC": vec,
        "VEC_BYTES": vec * matrix.dtype.size,
    }
    return launch(
        device,
        [source.KERNELS / "column_sums.cl"],
        constants,
        [reads("source", matrix.dtype, matrix.name), writes("target", target.dtype, target.name)],
        groups=chunks * ceil_div(columns // vec, width),
        threads=threads,
    )


def _threads(device: Device) -> int:
    return min(256 if device.is_gpu else 16, device.max_threads)
