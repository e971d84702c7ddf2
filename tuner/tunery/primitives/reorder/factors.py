"""Two layouts of one tensor, cut into the sub-axes that they have in common."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import pairwise
from math import inf, prod

from tunery.codegen import ceil_div
from tunery.layout import Layout
from tunery.primitives.reorder.problem import Reorder


class Side(IntEnum):
    SRC = 0
    DST = 1


@dataclass(frozen=True)
class Factor:
    """An axis along which both offsets grow evenly."""

    size: int
    strides: tuple[int, int]  # by side
    # Where a kernel needs the logical index: the dimension, and what one step adds to it.
    dim: int | None
    weight: int


@dataclass(frozen=True)
class Factored:
    """Factors that cover the destination with its padding. Where blocks differ, they cover more."""

    problem: Reorder
    factors: tuple[Factor, ...]

    def layout(self, side: Side) -> Layout:
        return self.problem.dst if side else self.problem.src

    def item_bytes(self, side: Side) -> int:
        return (self.problem.dst_type if side else self.problem.src_type).size

    def order(self, side: Side) -> list[int]:
        """The factors' numbers, innermost first. A broadcast one is the outermost."""
        return self._orders[side]

    @cached_property
    def elements(self) -> int:
        return prod(factor.size for factor in self.factors)

    def held(self, side: Side, factor: Factor) -> int:
        """How much of a factor a side has: a plain source lacks the destination's padding."""
        if factor.dim is None:
            return factor.size
        return min(factor.size, ceil_div(self.layout(side).padded_shape[factor.dim], factor.weight))

    @cached_property
    def _orders(self) -> list[list[int]]:
        strides = ([factor.strides[side] or inf for factor in self.factors] for side in Side)
        return [sorted(range(len(each)), key=each.__getitem__) for each in strides]


@lru_cache(maxsize=256)
def factored(problem: Reorder) -> Factored | None:
    """None if the blocks of a dimension don't nest, as 3 and 16 don't."""
    layouts = problem.src, problem.dst
    masks = [each.mask for each in problem.attributes.quantizers]
    factors = []
    for dim, extent in enumerate(problem.dst.padded_shape):
        weights = {axis.weight for each in layouts for axis in each.moving_axes if axis.dim == dim}
        cuts = sorted(weight for weight in weights | {1} if weight < extent)
        if not cuts:
            continue
        if any(outer % inner for inner, outer in pairwise(cuts)):
            return None
        covered = ceil_div(extent, cuts[-1]) * cuts[-1]
        is_indexed = covered != problem.shape[dim] or any(mask >> dim & 1 for mask in masks)
        for weight, end in pairwise([*cuts, covered]):
            strides = _stride(problem.src, dim, weight), _stride(problem.dst, dim, weight)
            factors.append(Factor(end // weight, strides, dim if is_indexed else None, weight))
    return Factored(problem, _merged(factors))


def factoring_refusal(problem: Reorder) -> str | None:
    if 0 in problem.shape:
        return "the tensor is empty"
    return (
        None if factored(problem) else "the blocks of one layout don't nest in those of the other"
    )


def _stride(layout: Layout, dim: int, weight: int) -> int:
    axes = [axis for axis in layout.moving_axes if axis.dim == dim and axis.weight <= weight]
    if not axes:
        return 0
    axis = max(axes, key=lambda each: each.weight)
    return axis.stride * weight // axis.weight


def _merged(factors: list[Factor]) -> tuple[Factor, ...]:
    """Join factors that follow each other on both sides, such as height and width."""
    merged: list[Factor] = []
    for factor in sorted(factors, key=lambda each: each.strides[Side.DST]):
        if merged and _continues(merged[-1], factor):
            merged[-1] = replace(merged[-1], size=merged[-1].size * factor.size)
        else:
            merged.append(factor)
    return tuple(merged)


def _continues(inner: Factor, outer: Factor) -> bool:
    follows = outer.strides == tuple(stride * inner.size for stride in inner.strides)
    counts_on = inner.dim is None or outer.weight == inner.weight * inner.size
    return follows and inner.dim == outer.dim and counts_on
