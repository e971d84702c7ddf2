"""The transpose for a destination whose rows start inside sectors of memory.

A sector that two work-groups share costs far more than its bytes. Here each row of a tile is moved
back to the boundary before it, at the price of reading one sector's worth of rows twice.
"""

from functools import lru_cache
from math import gcd

from tunery.primitives.reorder.factors import Factored, Side, factored
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.tiled import Tiles, Transpose, tiles_of, walks_through
from tunery.primitives.reorder.tiles import SECTOR_BYTES, Skew, Tile, extent_near

_FEWEST_SECTORS, _MOST_SECTORS = 2, 16  # in a tile's row
_MOST_VECTOR_BYTES = 8  # wider ones never won


class Skewed(Transpose):
    """`width` is how many elements of the destination a work item writes at once."""

    name = "skewed"
    tile_parameters = (*Transpose.tile_parameters, "width")

    def tiles(self, problem: Reorder) -> Tiles:
        return _skewed_tiles(problem)

    def _layout_refusal(self, whole: Factored) -> str | None:
        if whole.order(Side.SRC)[:1] == whole.order(Side.DST)[:1]:
            return "the layouts have the same innermost dimension"
        row, *outer = (whole.factors[number] for number in whole.order(Side.DST))
        starts = gcd(whole.problem.dst.offset, *(each.strides[Side.DST] for each in outer))
        if starts * whole.item_bytes(Side.DST) % SECTOR_BYTES == 0:
            return "the destination's rows start on sectors"
        if row.strides[Side.DST] > 1 or row.dim is not None:
            return "the destination's rows have gaps, padding or attributes of their own"
        return None if _skewed_tiles(whole.problem) else "tiles take whole rows of the destination"


@lru_cache(maxsize=64)
def _skewed_tiles(problem: Reorder) -> Tiles:
    """One for each tile that cuts the destination's rows, and each width."""
    whole, item_bytes = factored(problem), problem.dst_type.size
    assert whole
    row, sector = whole.order(Side.DST)[0], SECTOR_BYTES // item_bytes
    runs_of = {}
    for (src_run, dst_run), (walk, _) in tiles_of(problem).items():
        extents, size = list(walk.tile.extents), whole.factors[row].size
        cuts_rows = dst_run < size / 1.5 and extents[row] < size
        if cuts_rows and _FEWEST_SECTORS <= dst_run // sector <= _MOST_SECTORS:
            extents[row] = extent_near(size + sector - 1, dst_run, sector) + sector
            runs_of[tuple(extents)] = src_run, dst_run
    widths = sorted({1, 4 // item_bytes, _MOST_VECTOR_BYTES // item_bytes})
    return {
        (*runs, width): walks_through(Tile(whole, extents, Skew(row, sector, width)))
        for extents, runs in runs_of.items()
        for width in widths
    }
