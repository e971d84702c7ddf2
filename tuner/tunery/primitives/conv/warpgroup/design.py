"""The shapes that the kernel can take, and what each needs of a compute unit."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from tunery.codegen import ceil_div, nvidia
from tunery.primitives.conv import reductions
from tunery.primitives.conv.warpgroup.work import ACROSS, ALONG, ROW_BYTES, TURNED, Work

WARPGROUP = 128
_ROWS = ((64, 1), (128, 1), (128, 2), (256, 2))  # of a tile, and its warpgroups
_COLUMNS = (16, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256)
_COLUMNS_AT_ONCE = {ALONG: 16, ACROSS: 64, TURNED: 32}
_STAGES = (2, 3, 4, 6, 8)
_CLUSTERS = (1, 2, 4, 8)
_MOST_RESIDENT = 6


class Design(NamedTuple):
    """A config."""

    align: int  # channels are padded to a multiple of so many bytes
    tile_m: int
    tile_n: int
    warpgroups: int
    stages: int
    cluster: int
    splits: int
    cached: int  # whether loads go through the first-level cache


class Tile(NamedTuple):
    """What a work-group needs, whatever its share of the sum."""

    work: Work
    rows: int
    columns: int
    warpgroups: int
    number: int  # of such tiles in the result
    registers: int
    most_resident: int
    stage_bytes: int
    sums_bytes: int

    @staticmethod
    def of(work: Work, rows: int, columns: int, warpgroups: int) -> "Tile":
        threads = WARPGROUP * warpgroups
        a, b = (
            ceil_div(lines * work.tile_k, vec * threads)
            for lines, vec in zip((rows, columns), work.vectors, strict=True)
        )
        places = {ALONG: 3 * a, ACROSS: 0, TURNED: 8}[work.orders[0]]
        places += 3 * columns // 32 + 8 if work.orders[1] == TURNED else b
        registers = 36 + places + rows * columns // threads * (1 + (work.pieces > 1))
        spare = 4 * columns if work.result_plane else 8 * rows
        return Tile(
            *(work, rows, columns, warpgroups),
            number=work.matrices.tiles(rows, columns),
            registers=registers,
            most_resident=min(
                nvidia.resident_by_registers(4 * warpgroups, registers), _MOST_RESIDENT
            ),
            stage_bytes=work.pieces * (rows + columns) * ROW_BYTES,
            sums_bytes=4 * (rows * columns + spare),
        )

    def shared_bytes(self, stages: int, sharers: int) -> int:
        """`sharers` work-groups divide the sum."""
        used = min(stages, ceil_div(self.work.steps, sharers))
        return max(used * self.stage_bytes, self.sums_bytes)

    def resident(self, stages: int, sharers: int) -> int:
        """How many work-groups fit a compute unit."""
        by_memory = nvidia.resident_by_memory(self.work.device, self.shared_bytes(stages, sharers))
        return min(by_memory, self.most_resident)


def lag(work: Work, stages: int) -> int:
    """Products that run on into the next step hold a stage, so it takes many."""
    return int(stages >= 4 and work.pieces == 1)


def tiles(work: Work) -> Iterator[Tile]:
    for (rows, warpgroups), columns in product(_ROWS, _columns(work)):
        if rows == 64 or rows < 1.5 * work.matrices.rows:
            tile = Tile.of(work, rows, columns, warpgroups)
            if tile.registers <= nvidia.MOST_REGISTERS:
                yield tile


def designs(align: int, tile: Tile) -> Iterator[Design]:
    work, sizes = tile.work, (align, tile.rows, tile.columns, tile.warpgroups)
    for cluster, splits in _splits(work, tile.number):
        for stages in _stages(ceil_div(work.steps, cluster * splits)):
            if not tile.resident(stages, cluster * splits):
                break
            for cached in range(1 + work.rereads):
                yield Design(*sizes, stages, cluster, splits, cached)


def _columns(work: Work) -> list[int]:
    """Widths that leave little of the last tile empty."""
    columns = work.matrices.columns
    possible = [each for each in _COLUMNS if each % _COLUMNS_AT_ONCE[work.orders[1]] == 0]
    narrowest = {ceil_div(columns, each): each for each in reversed(possible)}
    covered = {each: count * each for count, each in narrowest.items()}
    usual = min(covered.get(each, 2 * columns) for each in (64, 128, 256))
    return sorted(
        each
        for each in covered
        if (each & each - 1 == 0 and each >= min(32, columns))
        or covered[each] < usual
        or (each >= 96 and covered[each] <= 1.1 * columns)
    )


def _splits(work: Work, tiles: int) -> list[tuple[int, int]]:
    """Pairs of a cluster's size and a count of splits, which about fill the device."""
    units, found = work.device.compute_units, {(1, 1)}
    # Partial sums are channels-last.
    fitting = 0 if work.result_plane else reductions.most_splits(work.problem)
    for cluster in _CLUSTERS if work.device.is_gpu else (1,):
        if cluster <= work.steps and tiles * cluster <= 2.5 * units:
            found.add((cluster, 1))
        most = min(fitting, work.steps // (4 * cluster))
        for groups in (units, 2 * units, 4 * units) if cluster <= 2 else ():
            splits = min(most, groups // (tiles * cluster))
            if splits > 1 and (splits * cluster > _CLUSTERS[-1] or cluster == 1):
                found.add((cluster, splits))
    return sorted(found)


@lru_cache(maxsize=256)
def _stages(steps: int) -> list[int]:
    # Past this, every step is already on its way before the first is multiplied.
    enough = next((each for each in _STAGES if each - 1 - (each >= 4) >= steps), _STAGES[-1])
    return [each for each in _STAGES if each <= enough]
