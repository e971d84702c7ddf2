"""What all of batch norm's kernels are given: the problem's constants and parameters."""

from pathlib import Path

from tunery.codegen import Constants, Parameter, reads, takes, writes
from tunery.codegen.indexing import index_along, index_type, is_padding, offset_along
from tunery.plan import Fill, Plan
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.view import View, pads_points
from tunery.primitives.problem import Role

KERNELS = Path(__file__).with_name("kernels")
FORMULAS = (KERNELS / "mask.h", KERNELS / "formulas.h")

# Where a channel's centre is sampled, as shares of its values. Round shares would all fall on an
# image's corner, which padding makes unlike the rest.
_SAMPLES = (0.2113, 0.5237, 0.8591)


def constants(problem: BatchNorm, tensor: View, lanes: int, mask_bits: int) -> Constants:
    """`mask_bits` is how much of the ReLU's mask the kernel can store at once."""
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
        "LANES": lanes,
        "ADJACENT_LANES": adjacent_lanes(problem, tensor, lanes),
        "SPAN": problem.layout.span,
        "PLANAR": tensor.is_planar and not tensor.is_in_blocks,
        "FOLD": tensor.fold,
        "GRAIN": tensor.grain,
        "RUN": tensor.run,
        "RUN_VECTORS": tensor.grain and tensor.run_vectors,
        "SHARES_VECTORS": tensor.shares_vectors(lanes),
        "OVERHANGS": tensor.overhangs,
        "MASK_BANDS": problem.mask_bands,
        "MERGES_MASK": merges_mask(problem, tensor, lanes, mask_bits),
        "IS_PADDING(row)": _is_padding(problem),
        "CHANNEL_OFFSET(channel)": offset_along(tensor.channel_axes, "channel"),
        "ROW_OFFSET(row)": offset_along(tensor.row_axes, "row"),
        **samples,
    }


def parameters(problem: BatchNorm, loads_early: bool = False) -> list[Parameter]:
    """A kernel that `loads_early` starts loads before a barrier and uses them after it. With
    restricted pointers, NVIDIA's compiler would delay those, and expose their latency."""
    shared = {name for t in problem.tensors if t.overwrites for name in (t.name, t.overwrites)}
    if loads_early:
        shared.update(each.name for each in problem.tensors)
    pointers = [
        (reads if each.role is Role.INPUT else writes)(
            each.name, each.dtype, shared=each.name in shared
        )
        for each in problem.tensors
    ]
    return pointers + [takes(scalar.name) for scalar in problem.scalars]


def adjacent_lanes(problem: BatchNorm, tensor: View, lanes: int) -> int:
    """The columns that neighbouring work items take. A sub-group stays in one band of the mask."""
    is_banded = problem.has_workspace and problem.mask_bands > 1 and tensor.fold == 1
    return min(lanes, 64 // tensor.ch) if is_banded and not tensor.is_in_blocks else lanes


def merges_mask(problem: BatchNorm, tensor: View, lanes: int, mask_bits: int) -> bool:
    """Whether work items share bytes of the mask, and so merge their bits with atomics."""
    writes_mask = problem.is_forward and problem.has_workspace
    return writes_mask and (mask_bits < 8 or tensor.shares_vectors(lanes))


def clear_workspace(problem: BatchNorm, constants: Constants) -> Plan:
    """The zero fill that a kernel with these constants needs before it."""
    if constants["MERGES_MASK"]:
        return Plan((Fill("workspace", problem.tensor("workspace").nbytes),))
    return Plan()


def _is_padding(problem: BatchNorm) -> str:
    """Whether a row lies in the padding of a dimension other than the channels."""
    if not pads_points(problem):
        return "0"
    layout = problem.layout
    axes = [axis for axis in layout.moving_axes if axis.dim != 1]
    indices = [index_along(axes, "row", dim) for dim in range(len(layout.shape))]
    return is_padding(layout, indices)


def _sample(problem: BatchNorm, share: float) -> int:
    """The offset, in channel 0, of the point that lies a share of the way through."""
    point = int(share * problem.points)
    indices = [0] * len(problem.shape)
    for dim in (*range(len(indices) - 1, 1, -1), 0):
        point, indices[dim] = divmod(point, problem.shape[dim])
    return sum(indices[a.dim] // a.weight % a.size * a.stride for a in problem.layout.axes)
