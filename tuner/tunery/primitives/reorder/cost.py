"""Reorder's cost models. A tile's is a sum of terms, weighted by a fit to trials of 69 reorders
on an H100. The gather's weights were set from trials of 23.

Most terms are a copy's time, times a measure of one way in which the tile falls short of a copy.
"""

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.primitives.reorder.factors import Side
from tunery.primitives.reorder.tiles import LINE_BYTES, SECTOR_BYTES, Walk, offset_at

_INSTRUCTIONS_PER_US = 128 * 1750  # of single work items, on one unit


class TileTerms(NamedTuple):
    launch: float
    moved: float
    short_loads: float
    short_stores: float
    src_pages: float  # short runs, in a tensor too large for the cache
    shared_src_lines: float  # with other tiles
    shared_dst_sectors: float
    narrow_loads: float
    narrow_stores: float
    unfilled: float  # the share of tiles that lies outside the tensor
    read_twice: float  # where skewed tiles overlap
    few_groups: float  # the last run alone
    wide_skewed_stores: float  # those at a row's ends are taken apart
    skewed: float


class GroupTerms(NamedTuple):
    """Those that also depend on the work-group's size, on staging and on the order of tiles."""

    few_in_flight: float
    long_groups: float  # one group's own time shows
    large_groups: float  # few are resident, to overlap one another's phases
    idle_in_loads: float
    excess_instructions: float  # microseconds of those that waiting for memory doesn't hide
    instructions_in_turn: float  # hundreds, of one work item
    divisions: float  # for the slot of every piece
    scattered_loads: float
    src_lines_apart: float  # whose other parts are read much later
    dst_lines_apart: float
    staged_as_src: float
    skewed_conflicts: float  # wide vectors' elements then meet in the banks of shared memory


_TILE_WEIGHTS = TileTerms(
    launch=0.95,
    moved=0.84,
    short_loads=0.03,
    short_stores=0.03,
    src_pages=0.045,
    shared_src_lines=0.02,
    shared_dst_sectors=0.55,
    narrow_loads=0.08,
    narrow_stores=0.13,
    unfilled=1.0,
    read_twice=0.1,
    few_groups=0.18,
    wide_skewed_stores=0.2,
    skewed=0.22,
)
_GROUP_WEIGHTS = GroupTerms(
    few_in_flight=0.018,
    long_groups=0.26,
    large_groups=0.038,
    idle_in_loads=0.02,
    excess_instructions=0.32,
    instructions_in_turn=0.15,
    divisions=0.07,
    scattered_loads=0.025,
    src_lines_apart=0.03,
    dst_lines_apart=0.043,
    staged_as_src=0.015,
    skewed_conflicts=0.085,
)


class TileCost:
    """Of one tile, whose own terms are added up once. `sides` has each side's walk and width."""

    def __init__(self, device: Device, sides: Sequence[tuple[Walk, int]]) -> None:
        self._device, self._sides, self._tile = device, sides, sides[0][0].tile
        tile = self._tile
        self._moved = tile.whole.problem.floor_us(device)
        self._cached = min(self._moved, device.copying_us(device.cache_bytes))
        self._filled = tile.whole.elements / (prod(tile.pitches) * tile.groups)
        self._bytes = self._filled * sum(walk.elements * walk.item_bytes for walk, _ in sides)
        self._busiest = ceil_div(tile.groups, device.compute_units)
        self._runs = [walk.in_own_order for walk, _ in sides]
        changes_values = tile.whole.problem.attributes.changes_values
        self._converting = 8 * changes_values * sides[1][0].elements
        self._is_irregular = [not walk.is_regular(width) for walk, width in sides]
        self._lines_apart = [
            self._moved * (len(tile.orders) > 1) * _shared_lines(each) for each in self._runs
        ]
        self._counted: dict[tuple[int, Side | None], float] = {}
        self._tile_us = sum(map(mul, _TILE_WEIGHTS, self.tile_terms()), 0.0)

    def expected_us(self, threads: int, order: Side, staging: Side | None) -> float:
        """`staging` is None with no shared memory."""
        terms = self.group_terms(threads, order, staging)
        return sum(map(mul, _GROUP_WEIGHTS, terms), self._tile_us)

    def tile_terms(self) -> TileTerms:
        tile, moved, (src, dst) = self._tile, self._moved, self._runs
        loads, stores = (width * walk.item_bytes for walk, width in self._sides)
        uncached = moved - self._cached
        is_unaligned = dst.alignment < SECTOR_BYTES
        return TileTerms(
            launch=_launch_us(self._device),
            moved=moved,
            short_loads=moved * min(SECTOR_BYTES / src.run_bytes, 4) ** 2,
            short_stores=moved * min(SECTOR_BYTES / dst.run_bytes, 4) ** 2,
            src_pages=uncached * min(SECTOR_BYTES / src.run_bytes, 1),
            shared_src_lines=moved * _shared_lines(src),
            shared_dst_sectors=moved * is_unaligned * (SECTOR_BYTES / dst.run_bytes) ** 0.75,
            narrow_loads=moved / loads,
            narrow_stores=moved / stores,
            unfilled=moved * (1 - self._filled),
            read_twice=moved * (tile.elements / prod(tile.pitches) - 1),
            few_groups=moved * min(self._device.compute_units / tile.groups, 8),
            wide_skewed_stores=moved * bool(tile.skew) * (self._sides[1][1] / 8) ** 2,
            skewed=bool(tile.skew),
        )

    def group_terms(self, threads: int, order: Side, staging: Side | None) -> GroupTerms:
        moved, bytes_each = self._moved, self._bytes / threads
        (src, src_width), (dst, dst_width) = self._sides
        vectors = src.elements // src_width
        each = self._instructions(threads, staging)
        busy = self._busiest * threads * each / _INSTRUCTIONS_PER_US
        lines = self._lines_apart[1 - order]
        return GroupTerms(
            few_in_flight=moved * (32 / bytes_each) ** 2,
            long_groups=min(moved, 1) * bytes_each / 100,
            large_groups=self._cached * threads / 512,
            idle_in_loads=moved * (1 - vectors / (ceil_div(vectors, threads) * threads)),
            excess_instructions=max(0, busy - 0.5 * moved),
            instructions_in_turn=each / 100,
            divisions=moved * (staging is not None and self._is_irregular[1 - staging]),
            scattered_loads=moved * (staging is None) * SECTOR_BYTES / src.run_bytes,
            src_lines_apart=lines * (order is Side.DST),
            dst_lines_apart=lines * (order is Side.SRC),
            staged_as_src=moved * (staging is Side.SRC),
            skewed_conflicts=moved * (staging is Side.SRC and bool(dst.skew)) * (dst_width - 1) / 8,
        )

    def _instructions(self, threads: int, staging: Side | None) -> float:
        """Of one work item."""
        if (threads, staging) not in self._counted:
            moving = sum(_instructions(*side, threads, staging) for side in self._sides)
            self._counted[threads, staging] = 20 + moving + self._converting / threads
        return self._counted[threads, staging]


def gather_us(device: Device, src: Walk, width: int) -> float:
    """`src` walks the whole source in the destination's order."""
    positions = range(0, min(src.elements, 32 * width), width)
    lines = {offset_at(src.axes, each) * src.item_bytes // LINE_BYTES for each in positions}
    # A unit takes a cycle for each line that a sub-group's load touches, and some for each vector.
    cycles = src.elements * (len(lines) / len(positions) + 0.3 / width) / device.compute_units
    work_us = src.tile.whole.problem.floor_us(device) + cycles * (6e-4 if device.is_gpu else 1e-2)
    return _launch_us(device) * (0.9 + 0.02 * width) + work_us


def _launch_us(device: Device) -> float:
    return 1.2 if device.is_gpu else 10.0


def _shared_lines(walk: Walk) -> float:
    """The share of a side's lines that lie partly in other tiles."""
    return min(1, LINE_BYTES / walk.run_bytes) * (walk.alignment < LINE_BYTES)


def _instructions(walk: Walk, width: int, threads: int, staging: Side | None) -> float:
    """Roughly, that a work item spends on one side."""
    crosses = staging not in (None, walk.side) or bool(walk.skew)
    each = 2 + (1.5 * width if crosses else 1) + 4 * bool(walk.skew)
    if walk.skew:  # tiles at the ends of rows test every element
        each += 4 * width * min(1, 2 / walk.tile.counts[walk.skew.factor])
    if not walk.is_regular(width):
        each += 10 + 10 * width * crosses  # each piece's slot takes a division
    elif not walk.is_regular(width * threads):
        each += 20  # or each vector's address does
    return each * ceil_div(walk.elements, width * threads)
