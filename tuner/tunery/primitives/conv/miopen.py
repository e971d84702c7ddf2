"""MIOpen, in all three directions.

A config is a rank in the list of solutions that MIOpen offers, the workspace that those may use,
and the layout that it is given. Only MIOpen knows how long that list is, so a config may turn out
to have no solution when it is loaded.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from math import prod

from tunery.backends.libraries import miopen
from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.layout import Layout
from tunery.plan import Plan, Scratch
from tunery.primitives.conv import reductions, timing
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import Staging, stored_as
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_MIB = 2**20
_RANKS = 6
_TAGS = {"nhwc": "axb", "nchw": "abx"}
# By the result: the direction's name, and the order in which its functions take the factors.
_DIRECTIONS = {
    "dst": ("Forward", ("weights", "src")),
    "src": ("BackwardData", ("dst", "weights")),
    "weights": ("BackwardWeights", ("dst", "src")),
}


class Miopen(Implementation[Conv]):
    name = "miopen"

    def refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if miopen.NAME not in device.libraries:
            return miopen.MISSING
        if problem.is_empty:
            return "the minibatch is empty"
        if any(prod(each) >= 2**31 for each in shape.shapes.values()):
            return "a tensor has 2^31 elements or more"
        for window in shape.windows:
            if window.padding < 0 or not 0 <= window.padding - window.end_padding < window.stride:
                return "MIOpen pads both ends of an axis alike, and never negatively"
            if shape.groups > 1 and window.dilation > 1:
                return "MIOpen dilates no grouped convolution"
        if problem.is_integer:
            if problem.operand_types != {DataType.S8}:
                return "MIOpen multiplies no u8"
            if problem.has_zero_points:
                return "MIOpen's operands have no zero points"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        # The solutions that call a matrix product unfold one image's windows into the workspace.
        shape = problem.geometry
        unfolded = 4 * shape.groups * shape.ic * shape.taps * prod(shape.dst_shape[2:])
        most_mib = 16 + ceil_div(min(unfolded, 2**30) + 3 * problem.bytes_moved, _MIB)
        layouts = list(_TAGS) if _stores_result(problem) else ["nhwc"]
        for layout, workspace_mib, rank in product(layouts, (most_mib, 1), range(_RANKS)):
            yield {"layout": layout, "workspace_mib": workspace_mib, "rank": rank}

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        """A guess, until it is timed: about twice the floor, and more with few channels."""
        staging = _staging(problem, device, str(config["layout"]))
        inner, shape = staging.problem, problem.geometry
        is_narrow = shape.groups > 1 or shape.ic <= 4
        time_us = timing.LAUNCH_US + (6.0 if is_narrow else 2.0) * inner.floor_us(device)
        time_us *= 1 + 0.1 * int(config["rank"]) + 0.05 * (config["workspace_mib"] == 1)
        if not _stores_result(problem):
            time_us += 2 * reductions.Combining.of(inner, device).expected_us(1)
        return time_us + staging.expected_us + reductions.bias_gradient_us(inner, device)

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging = _staging(problem, device, str(config["layout"]))
        inner, shape = staging.problem, problem.geometry
        direction, factors = _DIRECTIONS[inner.result]
        tensors = [inner.operands[name] for name in (*factors, inner.result)]
        names, types = [each.name for each in tensors], [each.dtype for each in tensors]
        finish = Plan()
        if not _stores_result(problem):
            names[2], types[2] = "sums", DataType.S32 if inner.is_integer else DataType.F32
            finish = Plan(scratch=(Scratch("sums", 4 * reductions.partial_layout(inner).span),))
            finish += reductions.combine(inner, device, "sums", 1, types[2])
        workspace = Scratch("workspace", int(config["workspace_mib"]) * _MIB)
        windows = shape.library_windows
        request = miopen.Convolution(
            direction,
            [
                _operand(inner, name, dtype, _TAGS[str(config["layout"])])
                for name, dtype in zip((*factors, inner.result), types, strict=True)
            ],
            shape.groups,
            [each.padding for each in windows],
            [each.stride for each in windows],
            [each.dilation for each in windows],
            problem.is_deterministic,
            problem.allows_tf32,
            ["implicit_gemm", "gemm", "direct", *["winograd"] * (problem.algorithm != "direct")],
            workspace.nbytes,
            int(config["rank"]),
        )
        step = miopen.call(request, device.libraries[miopen.NAME], [*names, workspace.name])
        plan = Plan((step,), (workspace,)) + finish
        return staging.around(plan + reductions.bias_gradient(inner, device))


def _stores_result(problem: Conv) -> bool:
    """Whether MIOpen writes the finished result. It has one type for all three tensors."""
    has_one_type = problem.operand_types == {problem.storages[problem.result].dtype}
    return has_one_type and not (problem.has_epilogue or problem.is_integer)


@lru_cache(maxsize=256)
def _staging(problem: Conv, device: Device, layout: str) -> Staging:
    """Where a kernel of ours finishes the sums, they must reach it unrounded, and MIOpen gives
    f32 only from f32 factors."""
    widened = () if _stores_result(problem) or problem.is_integer else problem.factors
    tag = "any" if layout == "nhwc" else _TAGS[layout]
    types = dict.fromkeys(widened, DataType.F32)
    return Staging(problem, stored_as(problem, src=tag, weights=tag, dst=tag, types=types), device)


def _operand(problem: Conv, name: str, dtype: DataType, tag: str) -> miopen.Operand:
    sizes = problem.geometry.library_shapes[name]
    return miopen.Operand(dtype.value, sizes, Layout.from_tag(tag, sizes).strides or ())
