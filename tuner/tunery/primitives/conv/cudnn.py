"""cuDNN, in all three directions.

A config is a rank in the list of engines and knob settings that cuDNN's heuristics offer, and the
workspace that those may use. Only cuDNN knows how long that list is, so a config may turn out to
have no plan when it is loaded.
"""

from collections.abc import Iterable
from functools import lru_cache
from math import prod

from tunery.backends.libraries.cudnn import NAME
from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Plan, Scratch
from tunery.primitives.conv import cudnn_graph, reductions
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import Staging, stage, stored_as
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_MIB = 2**20
_RANKS = 12


class Cudnn(Implementation[Conv]):
    name = "cudnn"

    def refusal(self, problem: Conv, device: Device) -> str | None:
        if NAME not in device.libraries:
            return "it needs the CUDA back end, with cuDNN 9 and its front end installed"
        if problem.is_empty:
            return "the minibatch is empty"
        if any(prod(shape) >= 2**31 for shape in problem.geometry.shapes.values()):
            return "a tensor has 2^31 elements or more"
        for window in problem.geometry.windows:
            if window.padding < 0 or cudnn_graph.post_padding(window) is None:
                return "cuDNN has no negative padding"
            if max(window.padding, window.end_padding) >= window.extent:
                return "some outputs read nothing but padding"
        if problem.is_integer:
            if problem.operand_types != {DataType.S8}:
                return "cuDNN multiplies no u8"
            if any(map(problem.attributes.quantizer, ("src_zero_point", "weights_zero_point"))):
                return "cuDNN's operands have no zero points"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        inner = _staging(problem, device).problem
        most_mib = 64 + ceil_div(3 * inner.bytes_moved, _MIB)
        for fused in _fusions(inner):
            for workspace_mib in (most_mib, 1):
                for rank in range(_RANKS):
                    yield {"fused": fused, "workspace_mib": workspace_mib, "rank": rank}

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        staging = _staging(problem, device)
        inner, shape = staging.problem, problem.geometry
        is_narrow = shape.groups > 1 or shape.ic <= 4
        time_us = reductions.LAUNCH_US + (4.0 if is_narrow else 1.7) * inner.floor_us(device)
        time_us *= 1 + 0.02 * int(config["rank"]) + 0.01 * (config["workspace_mib"] == 1)
        if not config["fused"]:
            time_us += 2 * reductions.combine_us(inner, device, 1)
        return time_us + staging.expected_us + reductions.bias_gradient(inner, device).expected_us

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging = _staging(problem, device)
        inner, fused = staging.problem, bool(config["fused"])
        workspace = Scratch("workspace", int(config["workspace_mib"]) * _MIB)
        graph, inputs = cudnn_graph.describe(inner, fused, workspace.nbytes)
        output = inner.operands[inner.result].name if fused else "sums"
        args = *inputs, output, workspace.name
        plan = Plan((graph.call(int(config["rank"]), device.libraries[NAME], args),), (workspace,))
        if not fused:
            plan += Plan(scratch=(Scratch(output, 4 * reductions.partial_layout(inner).span),))
            plan += reductions.combine(inner, device, output, 1).plan
        return staging.around(plan + reductions.bias_gradient(inner, device).plan)


@lru_cache(maxsize=256)
def _staging(problem: Conv, device: Device) -> Staging:
    """cuDNN's fast engines are channels-last, and its two factors have one type."""
    widened = problem.factors if len(problem.operand_types) > 1 else ()
    return stage(problem, stored_as(problem, types=dict.fromkeys(widened, DataType.F32)), device)


def _fusions(problem: Conv) -> list[int]:
    """1 where cuDNN stores the finished result, and 0 where a kernel of ours does."""
    has_epilogue = problem.is_forward and (problem.bias or problem.attributes.changes_values)
    if not has_epilogue and problem.operand_types == {problem.storages[problem.result].dtype}:
        return [1]
    return [1, 0] if cudnn_graph.can_fuse(problem) else [0]
