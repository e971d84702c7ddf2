"""The implementation that serves every reorder, and that the others are verified against."""

from math import prod

from tunery.codegen import Constants, ceil_div
from tunery.codegen.indexing import index_along, offset_of
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.implementation import ReferenceImplementation
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.source import one_launch
from tunery.records import Config

_ITEMS = 4


class Reference(ReferenceImplementation[Reorder]):
    def expected_us(self, problem: Reorder, device: Device, config: Config) -> float:
        return 0 if 0 in problem.shape else 20 + 6 * problem.floor_us(device)

    def plan(self, problem: Reorder, device: Device, config: Config) -> Plan:
        if 0 in problem.shape:
            return Plan()
        dims = range(len(problem.shape))
        indices = [index_along(problem.dst.moving_axes, "at", dim) for dim in dims]
        elements, threads = prod(problem.dst.padded_shape), min(256, device.max_threads)
        constants: Constants = {
            "ITEMS": _ITEMS,
            "ELEMENTS": elements,
            "INDICES_AT(at)": ", ".join(f"i{dim} = {indices[dim]}" for dim in dims),
            "SRC_OFFSET": offset_of(problem.src, [f"i{dim}" for dim in dims]),
            "DST_OFFSET": offset_of(problem.dst, [f"i{dim}" for dim in dims]),
        }
        groups = ceil_div(elements, threads * _ITEMS)
        return one_launch(problem, device, ["reference.cl"], constants, groups, threads)
