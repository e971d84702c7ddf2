"""Lets an implementation work on the layouts and types that it wants, by nested reorders."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Plan, Scratch
from tunery.primitives.conv.problem import Conv, channels_last
from tunery.primitives.conv.timing import streaming_us
from tunery.primitives.problem import Role, Tensor
from tunery.primitives.reorder.nested import nested_reorder
from tunery.primitives.storage import Storage


@dataclass(frozen=True)
class Staging:
    """Each operand that `problem` stores otherwise than `original` goes through a scratch buffer.
    Any channels that it adds are zeros."""

    original: Conv
    problem: Conv  # the one to plan for, with the wanted layouts and types
    device: Device

    @cached_property
    def expected_us(self) -> float:
        """Reorders run at about a copy's speed, and ranking their configs takes milliseconds."""
        return sum(
            streaming_us(self.device, outer.nbytes + inner.nbytes)
            * (1 + (outer.role is Role.UPDATED))
            for outer, inner in self._moved
        )

    def around(self, plan: Plan) -> Plan:
        """The plan for the original problem, from the plan for `self.problem`."""
        if not self._moved:
            return plan
        before, after = Plan(), Plan()
        for outer, inner in self._moved:
            before += Plan(scratch=(Scratch(inner.name, inner.nbytes),))
            if outer.role is not Role.OUTPUT:
                before += nested_reorder(self.device, outer, inner)
            if outer.role is not Role.INPUT:
                after += nested_reorder(self.device, inner, outer)
        names = {outer.name: inner.name for outer, inner in self._moved}
        return before + plan.nested("inner", names) + after

    @cached_property
    def _moved(self) -> list[tuple[Tensor, Tensor]]:
        pairs = []
        for operand, tensor in self.problem.operands.items():
            outer = self.original.operands[operand]
            if tensor.dtype is not outer.dtype or not tensor.layout.same_memory(outer.layout):
                layout = replace(tensor.layout, shape=outer.layout.shape)
                pairs.append((outer, replace(tensor, name=f"staged_{operand}", layout=layout)))
        return pairs


def stored_as(
    problem: Conv,
    *,
    src: str | None = "any",
    weights: str | None = "any",
    dst: str | None = "any",
    types: Mapping[str, DataType] | None = None,
) -> Conv:
    """The problem with other tags, and other `types` for the operands named there. `any` is
    channels-last, and None keeps the problem's layout."""
    shape, types = problem.geometry, types or {}
    storages = []
    for (name, storage), tag in zip(problem.storages.items(), (src, weights, dst), strict=True):
        dtype = types.get(name, storage.dtype)
        storages.append(
            Storage.of(dtype, tag, shape.shapes[name], channels_last(shape, name))
            if tag
            else replace(storage, dtype=dtype)
        )
    bias = problem.bias and types.get("bias", problem.bias)
    if storages == list(problem.storages.values()) and bias == problem.bias:
        return problem  # with all that it has worked out already
    return replace(problem, src=storages[0], weights=storages[1], dst=storages[2], bias=bias)


@lru_cache(maxsize=256)
def channels_last_staging(problem: Conv, device: Device) -> Staging:
    return Staging(problem, stored_as(problem), device)
