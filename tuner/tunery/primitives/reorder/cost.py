"""Reorder's cost model: a copy's time, and a share of it more for each way a tile falls short.

The weights are rounded from a least-squares fit to trials of 52 reorders on an H200. The
gather's were set from trials of 23 on an H100.
"""

from collections.abc import Sequence
from math import prod

from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.primitives.reorder.factors import Side
from tunery.primitives.reorder.tiles import LINE_BYTES, SECTOR_BYTES, Walk, offset_at


class TileCost:
    """Of one tile. `sides` has each side's walk and vector width."""

    def __init__(self, device: Device, sides: Sequence[tuple[Walk, int]]) -> None:
        tile, self._sides = sides[0][0].tile, sides
        self._launch_us, self._floor_us = _launch_us(device), tile.whole.problem.floor_us(device)
        filled = tile.whole.elements / (prod(tile.pitches) * tile.groups)
        self._bytes = filled * sum(walk.elements * walk.item_bytes for walk, _ in sides)
        self._loss = (
            sum(_run_loss(walk, width) for walk, width in sides)
            + 0.16 * device.compute_units / tile.groups  # the last groups run alone
            + 0.2 * (1 - filled)
            + 0.4 * (tile.elements / prod(tile.pitches) - 1)  # read twice
        )

    def expected_us(self, threads: int, staging: Side | None) -> float:
        """`staging` is None with no shared memory."""
        (src, src_width), (dst, dst_width) = self._sides
        bytes_each, vectors = self._bytes / threads, src.elements / src_width
        loss = (
            self._loss
            + 0.035 * (32 / bytes_each) ** 2  # too little in flight
            + 0.0008 * bytes_each / (self._launch_us + self._floor_us)  # one group's time shows
            + 0.002 * (vectors + dst.elements / dst_width) / threads
            + 0.1 * (1 - vectors / (ceil_div(int(vectors), threads) * threads))  # idle in loads
        )
        if staging is None:
            loss += 0.025 * SECTOR_BYTES / src.run_bytes  # scattered loads
        else:
            loss += _slot_loss(*self._sides[1 - staging], threads)
        return self._launch_us * (1 + 0.2 * min(loss, 2)) + self._floor_us * (0.95 + loss)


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


def _run_loss(walk: Walk, width: int) -> float:
    """For narrow vectors, short runs, and runs that share sectors or lines with other tiles."""
    own = walk.in_own_order
    sectors = own.run_bytes / SECTOR_BYTES
    loss = 0.25 / (width * walk.item_bytes) + 0.03 * min(1 / sectors, 4) ** 2
    if walk.side is Side.DST:
        return loss + 0.2 / sectors * (own.alignment < SECTOR_BYTES)
    return loss + 0.05 * min(1, LINE_BYTES / own.run_bytes) * (own.alignment < LINE_BYTES)


def _slot_loss(walk: Walk, width: int, threads: int) -> float:
    """For the side that crosses the order of shared memory."""
    if not walk.is_regular(width):
        return 0.14  # each piece's slot takes a division
    return 0 if walk.is_regular(width * threads) else 0.2 / (width * walk.item_bytes)  # or vector's
