"""How the matrix kernels see a problem's channels, and what a warp and a tile have of them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd
from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.primitives.conv.narrow.patch import (
    SLOT,
    Extent,
    Patch,
    Tile,
    channel_patch,
    row_patch,
    with_depth,
    with_planes,
)
from tunery.primitives.conv.narrow.sweep import Image, Sweep, images, sweeps
from tunery.primitives.conv.problem import Conv

COLUMN = 8  # the channels that one product makes


@dataclass(frozen=True, eq=False)
class Blocks:
    """A problem's groups, merged until a block's channels are whole eights on both sides. A first
    layer is one block, with one side as narrow as it is."""

    problem: Conv
    deep: Sweep
    down: Sweep
    across: Sweep
    input: Image
    output: Image
    merged: int

    @staticmethod
    @lru_cache(maxsize=256)
    def of(problem: Conv) -> "Blocks":
        shape = problem.geometry
        merged = COLUMN // gcd(COLUMN, shape.ic, shape.oc) if shape.groups > 1 else 1
        return Blocks(problem, *sweeps(problem), *images(problem), merged)

    @cached_property
    def count(self) -> int:
        return self.problem.geometry.groups // self.merged

    @cached_property
    def inputs(self) -> int:
        return self.merged * self.input.group

    @cached_property
    def outputs(self) -> int:
        return self.merged * self.output.group

    @cached_property
    def halves(self) -> int:
        """In an element of a factor."""
        return self.input.dtype.size // 2

    @cached_property
    def reads_rows(self) -> bool:
        return self.inputs < COLUMN

    @cached_property
    def writes_rows(self) -> bool:
        return self.outputs < COLUMN and not self.reads_rows

    @cached_property
    def reads_planes(self) -> bool:
        return self.input.is_planar and not self.reads_rows

    @cached_property
    def writes_planes(self) -> bool:
        """Backward for weights, whether diff_dst is planar."""
        return self.output.is_planar and self.outputs >= COLUMN

    @cached_property
    def divided(self) -> int:
        """A block's channels on the side that warps divide, in whole eights."""
        return self.inputs if self.writes_rows else ceil_div(self.outputs, COLUMN) * COLUMN

    @cached_property
    def lead(self) -> int:
        """The elements before a row window that make its pairs aligned."""
        is_even = self.across.down * self.inputs % 2 == 0 and self.halves == 1
        return self.across.first * self.inputs % 2 if self.reads_rows and is_even else 0

    @cached_property
    def filter_rows(self) -> int:
        return self.deep.taps * self.down.taps

    @cached_property
    def filter_size(self) -> int:
        """The weights of one of the problem's output channels."""
        return self.problem.geometry.taps * self.problem.geometry.ic

    @cached_property
    def filter_pitch(self) -> int:
        """An odd number of slots keeps neighbouring filters in different banks."""
        return self.filter_size if self.filter_size % SLOT else self.filter_size | SLOT

    @cached_property
    def part_pitch(self) -> int:
        """The same for floats, of which a slot holds half as many."""
        return self.filter_size if self.filter_size % SLOT else self.filter_size + SLOT // 2

    def tile_counts(self, tile: Tile) -> tuple[int, int, int]:
        return (
            ceil_div(self.problem.geometry.minibatch * self.deep.output, tile.images),
            ceil_div(self.down.cells, tile.bands * tile.rows),
            ceil_div(self.across.cells, tile.width),
        )


class Share(NamedTuple):
    """What one warp has of a block, for each row of the filter."""

    chunks: int  # slots in a pixel
    slots: int  # in a row of the window
    columns: int
    fragments: int  # of weights, each a slot by a column

    @staticmethod
    @lru_cache(maxsize=16)
    def of(blocks: Blocks, channels: int) -> "Share":
        across, own = blocks.across, channels // COLUMN
        if blocks.reads_rows:
            slots = ceil_div(blocks.lead + across.window * blocks.inputs * blocks.halves, SLOT)
            return Share(0, slots, own, slots * own)
        if blocks.writes_rows:
            chunks, columns = own * blocks.halves, ceil_div(across.up * blocks.outputs, COLUMN)
            return Share(chunks, across.reach * chunks, columns, across.reach * chunks * columns)
        chunks = blocks.inputs * blocks.halves // SLOT
        return Share(chunks, across.reach * chunks, across.up * own, across.taps * chunks * own)

    def registers(self, blocks: Blocks, rows: int) -> int:
        """What a thread needs so as not to spill."""
        down = blocks.down
        live = ceil_div(down.window, down.down)  # the cells that one row of the input meets
        if not blocks.problem.is_backward_weights:
            sums = 4 * min(rows, live + 1) * down.up * self.columns
            return 44 + blocks.filter_rows * self.fragments + sums
        strips = ceil_div(self.slots, 2 * blocks.halves)
        sums = 4 * blocks.filter_rows * strips + bool(blocks.problem.bias)
        return 40 + self.columns * (sums + 2 * min(rows, live))


class Footprint(NamedTuple):
    """A tile of a slab, in shared memory."""

    input: Patch
    output: Patch
    shift: int

    @staticmethod
    @lru_cache(maxsize=16)
    def of(blocks: Blocks, tile: Tile, slab: int) -> "Footprint":
        """`slab` counts channels, on the side that warps divide."""
        first, shift = _input_patch(blocks, tile, ceil_div(slab, blocks.divided))
        first = first._replace(sharers=ceil_div(blocks.divided, slab))
        return Footprint(first, _output_patch(blocks, tile, slab), shift)


def _input_patch(blocks: Blocks, tile: Tile, count: int) -> tuple[Patch, int]:
    """For so many blocks."""
    deep, down, across = map(Extent.of_input, (blocks.deep, blocks.down, blocks.across))
    pixel, shift = blocks.inputs * blocks.halves, 0
    if blocks.reads_planes:
        plane, shift = row_patch(tile, down, across.scaled(blocks.halves), SLOT)
        channels, slab = blocks.count * blocks.inputs, count * blocks.inputs
        return with_planes(plane, channels, slab, slot=SLOT, room=slab), shift
    if blocks.reads_rows:
        window = SLOT * Share.of(blocks, COLUMN).slots
        run = across.scaled(pixel)._replace(first=pixel * across.first - blocks.lead, window=window)
        patch, shift = row_patch(tile, down, run, SLOT)
    else:
        patch = channel_patch(tile, down, across, blocks.count * pixel, count * pixel)
    return with_depth(patch, deep), shift


def _output_patch(blocks: Blocks, tile: Tile, slab: int) -> Patch:
    deep, down, across = map(Extent.of_output, (blocks.deep, blocks.down, blocks.across))
    if blocks.writes_rows:
        return with_depth(row_patch(tile, down, across.scaled(blocks.outputs), 4)[0], deep)
    scale, slot = 1, 16 // blocks.output.dtype.size
    if blocks.problem.is_backward_weights:
        scale, slot = blocks.halves, SLOT
    channels = blocks.count * blocks.outputs
    real = min(slab, channels)
    if blocks.writes_planes:
        plane, _ = row_patch(tile, down, across.scaled(scale), slot)
        return with_planes(plane, channels, real, slot=slot, room=slab)
    sizes = scale * channels, scale * real
    return with_depth(channel_patch(tile, down, across, *sizes, slot=slot, room=scale * slab), deep)
