"""Tiles: the boxes of factors that one work-group moves, and the walks through them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from tunery.codegen import ceil_div
from tunery.layout import Axis
from tunery.primitives.reorder.factors import Factored, Side

VECTOR_BYTES = 16
SECTOR_BYTES = 32
LINE_BYTES = 128


@dataclass(frozen=True)
class Skew:
    """Along the destination's innermost factor, each row of a tile is written from the sector
    boundary before it. So the tile starts a sector early, and overlaps the one before."""

    factor: int
    sector: int  # in elements
    width: int  # of the destination's vectors


@dataclass(frozen=True)
class Tile:
    whole: Factored
    extents: tuple[int, ...]  # by factor
    skew: Skew | None = None

    @property
    def elements(self) -> int:
        return prod(self.extents)

    def overlap(self, number: int) -> int:
        """Of neighbouring tiles along a factor."""
        return self.skew.sector if self.skew and self.skew.factor == number else 0

    @cached_property
    def pitches(self) -> tuple[int, ...]:
        """How far apart tiles start along each factor."""
        return tuple(extent - self.overlap(number) for number, extent in enumerate(self.extents))

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """How many tiles lie along each factor."""
        pairs = enumerate(zip(self.whole.factors, self.pitches, strict=True))
        return tuple(
            ceil_div(factor.size + max(self.overlap(number) - 1, 0), pitch)
            for number, (factor, pitch) in pairs
        )

    @property
    def groups(self) -> int:
        return prod(self.counts)

    @cached_property
    def orders(self) -> list[Side]:
        """The sides whose order gives the tiles a different sequence."""
        src, dst = ([f for f in self.whole.order(side) if self.counts[f] > 1] for side in Side)
        return [Side.DST] if src == dst else [Side.DST, Side.SRC]


def reach(whole: Factored, side: Side, run: int) -> tuple[int, ...]:
    """The extents at which a tile holds about `run` neighbouring elements of one side."""
    extents = [1] * len(whole.factors)
    length = 1
    for number in whole.order(side):
        size = whole.factors[number].size
        if length >= run:
            break
        sector = SECTOR_BYTES // whole.item_bytes(side)
        wanted = 1 << (ceil_div(run, length) - 1).bit_length()
        extents[number] = extent_near(size, wanted, sector // gcd(sector, length))
        length *= extents[number]
        if extents[number] < size:
            break
    return tuple(extents)


def extent_near(size: int, wanted: int, step: int) -> int:
    """Near `wanted`, and leaving little of the last tile empty."""
    if size <= 1.5 * wanted:
        return size
    if wanted <= step or ceil_div(size, wanted) * wanted <= 1.05 * size:
        return wanted
    return ceil_div(size, ceil_div(size, wanted) * step) * step


@dataclass(frozen=True)
class Walk:
    """A tile's elements in the order of one side, as addressed on the same side or the other."""

    tile: Tile
    order: Side
    side: Side

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Innermost first. An axis's `dim` is its factor's number."""
        whole, axes = self.tile.whole, []
        for number in whole.order(self.order):
            factor = whole.factors[number]
            extents = self.tile.pitches if self.order is Side.DST else self.tile.extents
            size = min(extents[number], whole.held(self.order, factor) + self.tile.overlap(number))
            if size > 1:
                axes.append(Axis(number, size, factor.strides[self.side]))
        return tuple(axes)

    @cached_property
    def across(self) -> "Walk":
        """The same walk, as addressed on the other side."""
        return Walk(self.tile, self.order, Side(1 - self.side))

    @property
    def in_own_order(self) -> "Walk":
        return self if self.order is self.side else Walk(self.tile, self.side, self.side)

    @cached_property
    def elements(self) -> int:
        return prod(axis.size for axis in self.axes)

    @property
    def skew(self) -> Skew | None:
        """The tile's, if it is this walk's rows that are moved."""
        return self.tile.skew if self.order is Side.DST else None

    @cached_property
    def item_bytes(self) -> int:
        return self.tile.whole.item_bytes(self.side)

    @cached_property
    def run_bytes(self) -> int:
        """How much lies in one place."""
        length = 1
        for axis in self.axes:
            if axis.stride > length:
                break
            length += (axis.size - 1) * axis.stride
        return length * self.item_bytes

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """The offset of every tile is a sum of multiples of these."""
        tile = self.tile
        along = enumerate(zip(tile.whole.factors, tile.pitches, tile.counts, strict=True))
        steps = (
            factor.strides[self.side] * gcd(pitch, tile.overlap(number))
            for number, (factor, pitch, count) in along
            if count > 1
        )
        return tile.whole.layout(self.side).offset, *steps

    @cached_property
    def alignment(self) -> int:
        """What the start and the length of every run are a multiple of, in bytes, up to a line."""
        if self.skew:
            return SECTOR_BYTES
        offsets = (axis.stride * self.item_bytes for axis in self.axes)
        starts = [each for each in offsets if each >= self.run_bytes]
        return gcd(LINE_BYTES, self.run_bytes, *starts, gcd(*self.steps) * self.item_bytes)

    @cached_property
    def width(self) -> int:
        """The most elements that move as one aligned access."""
        if self.skew:
            return self.skew.width
        return widest(self.axes, VECTOR_BYTES // self.item_bytes, self.steps)

    def is_regular(self, width: int) -> bool:
        """Whether every vector spans the same box of coordinates."""
        return split(self.axes, width) is not None

    def has_tails(self, width: int) -> bool:
        """Whether an edge of the tensor may cut through a vector."""
        whole, length = self.tile.whole, 1
        for axis in self.axes:
            if length % width == 0:
                break
            if self.tile.overlap(axis.dim):
                return True
            factor = whole.factors[axis.dim]
            edges = [factor.size]
            if factor.dim is not None:
                padded = whole.layout(self.side).padded_shape[factor.dim]
                edges.append(padded // factor.weight % factor.size)
            is_last = length * axis.size % width == 0
            for edge in edges:
                inside = edge % self.tile.extents[axis.dim] % axis.size
                if inside and (inside * length % width or not is_last):
                    return True
            length *= axis.size
        return False


def widest(axes: Sequence[Axis], most: int, steps: Iterable[int] = ()) -> int:
    """The largest power of two, up to `most`, such that each group of so many elements of a
    walk is contiguous and aligned. `axes` are innermost first."""
    most = gcd(most, *steps)
    best = length = 1
    for number, axis in enumerate(axes):
        if axis.stride != length:
            break
        length *= axis.size
        best = max(best, gcd(most, length, *(outer.stride for outer in axes[number + 1 :])))
    return best


def split(axes: Sequence[Axis], count: int) -> tuple[list[Axis], list[Axis]] | None:
    """The axes of a walk's first `count` elements and those of the rest, innermost first. None
    if `count` falls in the middle of a row."""
    low: list[Axis] = []
    for number, axis in enumerate(axes):
        rest = axes[number + 1 :]
        if count == 1:
            return low, [axis, *rest]
        if count % axis.size == 0:
            low.append(axis)
            count //= axis.size
        elif axis.size % count == 0 or not rest:
            inner = Axis(axis.dim, count, axis.stride)
            outer = Axis(axis.dim, ceil_div(axis.size, count), axis.stride * count)
            return [*low, inner], [outer, *rest]
        else:
            return None
    return low, []


def offset_at(axes: Sequence[Axis], position: int) -> int:
    """The offset of a walk's element. `axes` are innermost first."""
    offset = 0
    for axis in axes:
        position, digit = divmod(position, axis.size)
        offset += digit * axis.stride
    return offset
