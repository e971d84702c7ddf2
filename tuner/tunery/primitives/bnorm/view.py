"""A tensor as rows and columns of aligned vectors. strip.h is the kernels' side of it."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import gcd, prod

from tunery.codegen import ceil_div
from tunery.layout import Axis, merge_axes
from tunery.primitives.bnorm.problem import BatchNorm

MOST_ROWS = 4096  # for one work item: a longer sum in f32 loses digits
SMALL_TENSOR = 2**20  # elements: up to so many, a GPU's time is mostly one work item's latency


@dataclass(frozen=True)
class View:
    """A column always holds the same channels."""

    vec: int  # elements in a vector
    ch: int  # channels in a vector: `vec` or 1
    rows: int
    columns: int
    run: int  # contiguous elements at the innermost end of the layout
    channel_axes: tuple[Axis, ...]
    point_axes: tuple[Axis, ...]
    fold: int = 1  # points in a row, which then holds every channel as many times
    grain: int = 0  # if planes are ragged, the aligned pieces that cover them, in elements
    overhangs: bool = False  # whether the last row passes the tensor's end

    is_in_blocks = False  # whether a sub-group's vectors interleave, as blocks.h describes

    @cached_property
    def is_planar(self) -> bool:
        """Whether columns lie apart in memory, and it is rows that are neighbours."""
        return not (self.channel_axes and self.channel_axes[-1].stride == 1)

    @cached_property
    def run_vectors(self) -> int:
        """How many vectors cover a ragged plane, wherever it starts."""
        latest_start = self.grain - gcd(self.grain, self.run)
        return ceil_div(latest_start + self.run, self.grain) * self.grain // self.vec

    @cached_property
    def row_axes(self) -> tuple[Axis, ...]:
        """The axes along which rows lie, or if planes are ragged, along which those do."""
        points = self.vec // self.ch
        if points == 1:
            return self.point_axes
        *outer, last = self.point_axes
        inner = replace(last, size=last.size // points, stride=last.stride * points)
        return tuple(outer) if self.grain else (*outer, inner)

    def strips(self, lanes: int) -> int:
        return ceil_div(self.columns, lanes)

    def shares_vectors(self, lanes: int) -> bool:
        """Whether ragged planes leave a piece partly in one strip and partly in another."""
        return bool(self.grain) and gcd(lanes, self.columns) * self.run % self.grain != 0

    def suits_planes(self, lanes: int, few_vectors: int) -> bool:
        """Planes go side by side if they are small, or so that strips share no vector."""
        unshared = self.grain // gcd(self.grain, self.run) if self.grain else 1
        return lanes in (1, unshared) or lanes * self.rows <= few_vectors

    def lane_counts(self, most: int) -> list[int]:
        """The powers of two that make sense as a strip's width in columns."""
        across = self.columns if self.is_planar else self.run // self.vec
        return [2**power for power in range(min(most, 2 * across - 1).bit_length())]


@lru_cache(maxsize=256)
def exact_view(problem: BatchNorm, widest: int) -> View:
    """The view with the widest vectors that divide the layout's innermost run."""
    axes = problem.layout.moving_axes
    channel_axes = sorted((axis for axis in axes if axis.dim == 1), key=lambda axis: -axis.weight)
    point_axes = merge_axes(axis for axis in axes if axis.dim != 1)
    spans_channels = not axes or axes[-1].dim == 1
    run = 1 if not axes else (axes if spans_channels else point_axes)[-1].size
    # A vector of points is taken for padding, or not, as a whole.
    vec = 1 if pads_points(problem) and not spans_channels else gcd(widest, run)
    ch = vec if spans_channels else 1
    rows = prod(axis.size for axis in point_axes) * ch // vec
    columns = problem.layout.padded_shape[1] // ch
    return View(vec, ch, rows, columns, run, tuple(channel_axes), point_axes)


@lru_cache(maxsize=256)
def wide_view(problem: BatchNorm, vec: int, alignment: int) -> View:
    """A view with vectors of `vec`, whether or not they divide the innermost run, if the layout
    is plain and large enough; or else the exact one. `alignment` is a multiple of `vec`: the
    elements that a folded row is a multiple of, or that cover a ragged plane a piece at a time."""
    exact, span = exact_view(problem, vec), problem.layout.span
    if exact.run % alignment == 0 or not problem.tag.islower():
        return exact
    if exact.is_planar:
        are_adjacent = all(axis.stride == exact.run for axis in exact.channel_axes)
        if exact.run < alignment or not are_adjacent:
            return exact
        ragged = replace(exact, vec=vec, grain=alignment, overhangs=span % alignment != 0)
        return replace(ragged, rows=problem.points // exact.run * ragged.run_vectors)
    fold = alignment // gcd(alignment, exact.run)
    if problem.points < fold:
        return exact
    rows, width = ceil_div(problem.points, fold), fold * exact.run
    axes = (Axis(1, width, 1),), (Axis(0, rows, width),)
    return View(vec, vec, rows, width // vec, width, *axes, fold, overhangs=span % width != 0)


def pads_points(problem: BatchNorm) -> bool:
    padded = problem.layout.padded_shape
    return padded[0] * prod(padded[2:]) != problem.points
