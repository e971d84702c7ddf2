"""What all of batch norm's kernels are given: the problem's constants and parameters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import gcd, prod
from pathlib import Path

from tunery.codegen import Constants, Parameter, ceil_div, reads, takes, writes
from tunery.codegen.indexing import index_type, offset_along
from tunery.layout import Axis, merge_axes
from tunery.plan import Fill, Plan
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.problem import Role

KERNELS = Path(__file__).with_name("kernels")

# Where a channel's centre is sampled, as shares of its values. Round shares would all fall on an
# image's corner, which padding makes unlike the rest.
_SAMPLES = (0.2113, 0.5237, 0.8591)


@dataclass(frozen=True)
class View:
    """A tensor as rows and columns of vectors, where a column always holds the same channels."""

    vec: int  # elements in a vector
    ch: int  # channels in a vector: `vec` or 1
    rows: int
    columns: int
    run: int  # contiguous elements at the innermost end of the layout
    channel_axes: tuple[Axis, ...]
    point_axes: tuple[Axis, ...]

    is_in_blocks = False  # whether a sub-group's vectors interleave, as blocks.h describes

    def strips(self, lanes: int) -> int:
        return ceil_div(self.columns, lanes)

    def lane_counts(self, most: int) -> list[int]:
        """The powers of two that make sense as a strip's width in columns."""
        if self.channel_axes and self.channel_axes[-1].stride == 1:
            most = min(most, 2 * self.run // self.vec - 1)
            return [2**power for power in range(most.bit_length())]
        return [1]


@lru_cache(maxsize=256)
def view(problem: BatchNorm, widest: int) -> View:
    """The view with the widest vectors that divide the layout's innermost run."""
    axes = problem.layout.moving_axes
    channel_axes = sorted((axis for axis in axes if axis.dim == 1), key=lambda axis: -axis.weight)
    point_axes = merge_axes(axis for axis in axes if axis.dim != 1)
    spans_channels = not axes or axes[-1].dim == 1
    run = 1 if not axes else (axes if spans_channels else point_axes)[-1].size
    vec = gcd(widest, run)
    ch = vec if spans_channels else 1
    rows = prod(axis.size for axis in point_axes) * ch // vec
    columns = problem.layout.padded_shape[1] // ch
    return View(vec, ch, rows, columns, run, tuple(channel_axes), point_axes)


def view_refusal(problem: BatchNorm) -> str | None:
    """Why the rows of a view would not be exactly the problem's points."""
    if 0 in problem.shape:
        return "the tensor is empty"
    padded = problem.layout.padded_shape
    if padded[0] * prod(padded[2:]) != problem.points:
        return "the layout pads a dimension other than the channels"
    return None


def constants(problem: BatchNorm, tensor: View) -> Constants:
    names = {each.name for each in problem.tensors}
    samples = {f"SAMPLE_{number}": _sample(problem, share) for number, share in enumerate(_SAMPLES)}
    return {
        "TYPE": problem.dtype,
        "TYPE_NAME": f'"{problem.dtype}"',
        "INDEX": index_type(problem.layout.span),
        "CHANNELS": problem.channels,
        "POINTS": float(problem.points),
        "FORWARD": problem.is_forward,
        "GIVEN": "G" in problem.flags,
        "REDUCES": problem.reduces,
        "SAVES_STATISTICS": problem.direction == "FWD_D" and "G" not in problem.flags,
        "IN_PLACE": any(each.overwrites for each in problem.tensors),
        "HAS_RELU": problem.has_relu,
        "HAS_ADD": "A" in problem.flags,
        "HAS_MASK": problem.has_workspace,
        "HAS_LIMIT": problem.has("relu_limit"),
        "HAS_SLOPE": problem.has("relu_slope"),
        "HAS_MOMENTUM": problem.has("momentum"),
        **{f"HAS_{n.upper()}": n in names for n in ("scale", "shift", "diff_scale", "diff_shift")},
        "VEC": tensor.vec,
        "VEC_BYTES": tensor.vec * problem.dtype.size,
        "TYPE_BYTES": problem.dtype.size,
        "BLOCK_IO": tensor.is_in_blocks,
        "CH": tensor.ch,
        "ROWS": tensor.rows,
        "COLUMNS": tensor.columns,
        "CHANNEL_OFFSET(channel)": offset_along(tensor.channel_axes, "channel"),
        "ROW_OFFSET(row)": offset_along(tensor.point_axes, f"(row) * {tensor.vec // tensor.ch}"),
        **samples,
    }


def parameters(problem: BatchNorm, unrestricted: Iterable[str] = ()) -> list[Parameter]:
    shared = {name for t in problem.tensors if t.overwrites for name in (t.name, t.overwrites)}
    shared.update(unrestricted)
    pointers = [
        (reads if each.role is Role.INPUT else writes)(
            each.name, each.dtype, shared=each.name in shared
        )
        for each in problem.tensors
    ]
    return pointers + [takes(scalar.name) for scalar in problem.scalars]


def clear_workspace(problem: BatchNorm, mask_bits: int) -> Plan:
    """The zero fill that a kernel needs unless it stores every byte of the mask whole."""
    writes_mask = problem.is_forward and problem.has_workspace
    if writes_mask and (mask_bits < 8 or problem.layout.span % 32):
        return Plan((Fill("workspace", problem.tensor("workspace").nbytes),))
    return Plan()


def _sample(problem: BatchNorm, share: float) -> int:
    """The offset, in channel 0, of the point that lies a share of the way through."""
    point = int(share * problem.points)
    indices = [0] * len(problem.shape)
    for dim in (*range(len(indices) - 1, 1, -1), 0):
        point, indices[dim] = divmod(point, problem.shape[dim])
    return sum(indices[a.dim] // a.weight % a.size * a.stride for a in problem.layout.axes)
