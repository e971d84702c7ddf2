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
from tunery.primitives.conv.cudnn_cost import convolving_us
from tunery.primitives.conv.cudnn_graph import BIASED, FUSED, NCHW, PLAIN, SEPARATE
from tunery.primitives.conv.problem import FLOATS, Conv
from tunery.primitives.conv.staging import Staging, stored_as
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_MIB = 2**20
# PyTorch's benchmark mode times the first ten plans. A generated one takes cuDNN a third of a
# second to compile, and its heuristics rank those well.
_RANKS = {PLAIN: 10, NCHW: 10, BIASED: 10, FUSED: 4, SEPARATE: 2}
_OPENERS = {PLAIN: 10, NCHW: 10, BIASED: 10, FUSED: 1, SEPARATE: 0}
_FRUGAL_RANKS = 2  # that are also offered with hardly any workspace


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
        time_us = convolving_us(inner, device)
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
        version, rank, args = device.libraries[NAME], int(config["rank"]), [*inputs, output]
        call = graph.call(version, rank, workspace, args, may_compile=route != BIASED)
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


def _has_channels_first(problem: Conv) -> bool:
    first, last = stored_as(problem, src="abx", dst="abx"), stored_as(problem)
    return (problem.src, problem.dst) == (first.src, first.dst) != (last.src, last.dst)


@lru_cache(maxsize=256)
def _ample_mib(problem: Conv, route: str) -> int:
    """Room for a split sum's parts, and for copies of the tensors where an engine may have to
    pad or transpose them. That was enough for every first choice seen on an H100."""
    is_single = cudnn_graph.factor_type(problem) is DataType.F32
    copies = route == NCHW or is_single or not cudnn_graph.is_aligned(problem)
    return 32 + copies * ceil_div(2 * problem.bytes_moved, _MIB)


@lru_cache(maxsize=256)
def _routes(problem: Conv) -> tuple[str, ...]:
    """Those that serve the problem, with the untuned choice first."""
    dtype, is_dense = cudnn_graph.factor_type(problem), cudnn_graph.has_whole_vectors(problem)
    inner = stored_as(problem, types=dict.fromkeys(problem.factors, dtype))
    is_strict, keeps_type = (
        cudnn_graph.is_strict_f32(inner),
        inner.operands[inner.result].dtype is dtype,
    )
    if dtype in FLOATS and keeps_type and not problem.has_epilogue:
        routes = {
            NCHW: _has_channels_first(problem),
            PLAIN: True,
            FUSED: is_dense and not is_strict,
        }
    else:
        can_fuse = cudnn_graph.can_fuse(inner)
        # Precompiled engines have one type for the factors, the bias and the result.
        is_biased = problem.is_forward and keeps_type and problem.bias is dtype
        is_biased &= can_fuse and not problem.attributes.changes_values
        is_biased &= is_strict or cudnn_graph.is_aligned(problem)
        routes = {
            FUSED: can_fuse and not (is_biased and is_strict),
            BIASED: is_biased,
            SEPARATE: is_dense or dtype is DataType.F32,
        }
    return tuple(route for route, serves in routes.items() if serves)
