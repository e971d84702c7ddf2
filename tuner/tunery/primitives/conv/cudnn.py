"""cuDNN, in all three directions.

A config is a route, which decides the graph, a rank in the list of engines and knob settings that
cuDNN's heuristics offer for it, and the workspace that those may use. Only cuDNN knows how long
that list is, so a config may turn out to have no plan when it is loaded.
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
from tunery.primitives.conv.cudnn_graph import FUSED, NCHW, PLAIN, SEPARATE
from tunery.primitives.conv.problem import FLOATS, Conv
from tunery.primitives.conv.staging import Staging, stored_as
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_MIB = 2**20
# PyTorch's benchmark mode times the first ten plans. A generated one takes cuDNN a third of a
# second to compile, and its heuristics rank those well.
_RANKS = {PLAIN: 10, NCHW: 10, FUSED: 4, SEPARATE: 2}
_OPENERS = {PLAIN: 10, NCHW: 10, FUSED: 1, SEPARATE: 0}
_FRUGAL_RANKS = 2  # that are also offered with hardly any workspace
_VECTOR_BYTES = 16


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
            if problem.has_zero_points:
                return "cuDNN's operands have no zero points"
        if not _routes(problem):
            return "cuDNN can neither fuse these attributes nor give these channels' sums as f32"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        for route in _routes(problem):
            for workspace_mib, ranks in (
                (_ample_mib(problem, route), _RANKS[route]),
                (1, _FRUGAL_RANKS),
            ):
                for rank in range(ranks):
                    yield {"route": route, "workspace_mib": workspace_mib, "rank": rank}

    def openers(self, problem: Conv, device: Device) -> Iterable[Config]:
        """Neighbouring ranks are unrelated engines, so one's time says little of the next's."""
        for route in _routes(problem):
            for rank in range(_OPENERS[route]):
                yield {"route": route, "workspace_mib": _ample_mib(problem, route), "rank": rank}

    def transferable(self, config: Config) -> Config:
        """Elsewhere the same rank is another engine, and with little workspace it can be one that
        takes thirty times as long."""
        return {name: value for name, value in config.items() if name == "route"}

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        staging = _staging(problem, device, str(config["route"]))
        inner = staging.problem
        time_us = _convolving_us(inner, device)
        # What follows is only an order: cuDNN's own first choice, then the others.
        is_later = config["route"] != _routes(problem)[0] or config["workspace_mib"] == 1
        time_us *= 1 + 0.02 * int(config["rank"]) + 0.01 * is_later
        if config["route"] == SEPARATE:
            time_us += 2 * reductions.Combining.of(inner, device).expected_us(1)
        if config["route"] == NCHW:  # most engines reorder the tensors themselves
            time_us += _staging(problem, device, PLAIN).expected_us
        return time_us + staging.expected_us + reductions.bias_gradient_us(inner, device)

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        route = str(config["route"])
        staging = _staging(problem, device, route)
        inner = staging.problem
        workspace = Scratch("workspace", int(config["workspace_mib"]) * _MIB)
        graph, inputs = cudnn_graph.describe(inner, route)
        output = "sums" if route == SEPARATE else inner.operands[inner.result].name
        call = graph.call(device.libraries[NAME], int(config["rank"]), workspace, [*inputs, output])
        plan = Plan((call,), (workspace,))
        if route == SEPARATE:
            plan += Plan(scratch=(Scratch(output, 4 * reductions.partial_layout(inner).span),))
            plan += reductions.combine(inner, device, output, 1)
        return staging.around(plan + reductions.bias_gradient(inner, device))


@lru_cache(maxsize=256)
def _staging(problem: Conv, device: Device, route: str) -> Staging:
    """cuDNN's tensors have one layout, and its two factors one type."""
    tag = "abx" if route == NCHW else "any"
    types = dict.fromkeys(problem.factors if len(problem.operand_types) > 1 else (), DataType.F32)
    return Staging(problem, stored_as(problem, src=tag, weights=tag, dst=tag, types=types), device)


def _convolving_us(problem: Conv, device: Device) -> float:
    """Roughly what the best engine takes on an H100."""
    shape, floor_us = problem.geometry, problem.floor_us(device)
    if shape.groups > 1 or shape.ic <= 4:
        scalar_us = 2 * problem.flops / device.f32_gflops / 1e3
        if shape.is_depthwise:
            return 4 + max(2.5 * floor_us, 2 * scalar_us)
        is_odd = shape.groups > 1 and (shape.ic % 4 != 0 or shape.oc % 4 != 0)
        return 30 + max(4 * floor_us, scalar_us) if is_odd else 4 + 4 * floor_us
    is_strict = cudnn_graph.is_strict_f32(problem)
    # Matrix units come near their peak only with many channels, and once the device has filled.
    peak_us, channels = problem.arithmetic_us(device), max(16, min(shape.ic, shape.oc))
    arithmetic_us = (2.3 if is_strict else 0.95 + 45 / channels) * peak_us + min(peak_us / 2, 4)
    # Few engines split the sum of an image's element, so a small problem waits for its length.
    length = problem.terms * _factor_type(problem).size * (not problem.is_backward_weights)
    time_us = 2.5 + max(1.1 * floor_us, arithmetic_us, length / (100 if is_strict else 1000))
    return time_us if _is_aligned(problem) or is_strict else 6 + 1.5 * time_us


def _factor_type(problem: Conv) -> DataType:
    return DataType.F32 if len(problem.operand_types) > 1 else next(iter(problem.operand_types))


def _is_dense(problem: Conv) -> bool:
    """Whether engines can load whole vectors of channels as they lie. Only those widen a result."""
    shape = problem.geometry
    return shape.groups == 1 and shape.ic * _factor_type(problem).size % _VECTOR_BYTES == 0


def _is_aligned(problem: Conv) -> bool:
    oc_bytes = problem.geometry.oc * _factor_type(problem).size
    return _is_dense(problem) and oc_bytes % _VECTOR_BYTES == 0


def _has_channels_first(problem: Conv) -> bool:
    first, last = stored_as(problem, src="abx", dst="abx"), stored_as(problem)
    return (problem.src, problem.dst) == (first.src, first.dst) != (last.src, last.dst)


@lru_cache(maxsize=256)
def _ample_mib(problem: Conv, route: str) -> int:
    """Room for a split sum's parts, and for copies of the tensors where an engine may have to
    pad or transpose them. That was enough for every first choice seen on an H100."""
    copies = not _is_aligned(problem) or route == NCHW or _factor_type(problem) is DataType.F32
    return 32 + copies * ceil_div(2 * problem.bytes_moved, _MIB)


@lru_cache(maxsize=256)
def _routes(problem: Conv) -> tuple[str, ...]:
    dtype, is_dense = _factor_type(problem), _is_dense(problem)
    inner = stored_as(problem, types=dict.fromkeys(problem.factors, dtype))
    if (
        not problem.has_epilogue
        and dtype in FLOATS
        and problem.storages[problem.result].dtype is dtype
    ):
        fused = (FUSED,) * (is_dense and not cudnn_graph.is_strict_f32(inner))
        return (NCHW,) * _has_channels_first(problem) + (PLAIN, *fused)
    return (FUSED,) * cudnn_graph.can_fuse(inner) + (SEPARATE,) * (
        is_dense or dtype is DataType.F32
    )
