"""A config of the matrix kernels, worked out. The kernels say what each parameter trades."""

from functools import cached_property, lru_cache
from math import gcd, prod
from pathlib import Path
from typing import NamedTuple

from tunery import codegen
from tunery.codegen import Constants, ceil_div
from tunery.codegen.nvidia import WARP
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.conv import source
from tunery.primitives.conv.narrow import cost
from tunery.primitives.conv.narrow.base import KERNELS, Grid, filter_strides, part_count, render
from tunery.primitives.conv.narrow.blocks import COLUMN, Blocks, Footprint, Share
from tunery.primitives.conv.narrow.patch import SLOT, Tile
from tunery.primitives.conv.narrow.sweep import initializer
from tunery.records import Config

POSITIONS_AT_ONCE = 16

_MATRIX_HEADER = Path(codegen.__file__).with_name("matrix.h")


class Crew:
    """A work-group's warps and the tile that they share, however many such groups there are."""

    def __init__(
        self, blocks: Blocks, device: Device, tile: Tile, slab: int, channels: int, teams: int
    ) -> None:
        """`slab` counts channels on the side that warps divide, and `channels` those of a warp."""
        self.blocks, self.device, self.tile = blocks, device, tile
        self.slab, self.channels, self.teams = slab, channels, teams
        self.config = {**tile._asdict(), "slab": slab, "warp": channels, "teams": teams}
        self.footprint = first, second, _ = Footprint.of(blocks, tile, slab)
        self.share = Share.of(blocks, channels)
        self.team_warps = slab // channels
        self.warps = teams * self.team_warps
        self.tile_counts = blocks.tile_counts(tile)
        self.tiles = prod(self.tile_counts)
        self.slabs = blocks.count * blocks.divided // slab
        self.slab_filters = blocks.problem.geometry.dst_shape[1] // self.slabs
        has_both = blocks.problem.is_backward_weights
        self.stage_elements = tile.images * (first.image_pitch + has_both * second.image_pitch)

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(
        blocks: Blocks, device: Device, tile: Tile, slab: int, channels: int, teams: int
    ) -> "Crew":
        return Crew(blocks, device, tile, slab, channels, teams)

    def walkers(self, resident: int) -> int:
        return max(1, min(self.tiles, self.device.compute_units * resident // self.slabs))

    def shared_bytes(self, stages: int) -> int:
        blocks, staged = self.blocks, 2 * stages * self.stage_elements
        if blocks.problem.is_backward_weights:
            part = 16 * ceil_div(self.slab_filters * (blocks.part_pitch + 1), 4)
            return max(staged, self.teams * part)
        element_bytes = 4 * self.team_warps if blocks.writes_rows else blocks.output.dtype.size
        results = element_bytes * self.tile.images * self.footprint.output.image_pitch
        return staged + max(results, 2 * blocks.halves * self.slab_filters * blocks.filter_pitch)

    @cached_property
    def work(self) -> cost.MatrixTile:
        blocks, problem, tile, share = self.blocks, self.blocks.problem, self.tile, self.share
        patches, runs = self.footprint[:2], self._runs()
        size = 2 if problem.is_backward_weights else blocks.output.dtype.size
        lines = [tile.images * each.planes * each.columns * each.slab for each in patches]
        moved = 2 * lines[0] * patches[0].rows, size * lines[1] * patches[1].rows
        copies = sum(
            each.rows * ceil_div(line // each.piece, WARP * self.warps)
            for each, line in zip(patches, lines, strict=True)
        )
        steps = self.team_warps * ceil_div(tile.positions, POSITIONS_AT_ONCE)
        reads = steps * blocks.deep.taps * blocks.down.span(tile.rows) * share.slots * 2
        reads *= 2 // blocks.halves if blocks.reads_planes else 1
        staged = moved[1] * (2 * self.team_warps if blocks.writes_rows else 1)
        staged *= max(1, 4 // (size * patches[1].piece))
        filter_bytes = 2 * self.slab_filters * blocks.filter_size
        results = 4 * steps * tile.rows * blocks.down.up * share.columns
        return cost.MatrixTile(
            memory_us=self.device.copying_us(problem.bytes_moved),
            fetched_us=self.device.copying_us(self.tiles * self.slabs * moved[0]),
            megahertz=cost.megahertz(self.device),
            scatter=sum(map(cost.scatter, runs)),
            splits_sectors=any(each % 32 for each in runs),
            warps=self.warps,
            stage_kib=2 * self.stage_elements / 1024,
            filter_kib=filter_bytes / 1024 * (self.teams if problem.is_backward_weights else 1),
            part_mb=2 * self.slabs * filter_bytes / 1e6,
            reads_words=blocks.reads_rows or blocks.reads_planes,
            products=steps * tile.rows * blocks.filter_rows * share.fragments / 2,
            finishing=results * cost.finishing(problem),
            wavefronts=reads + (moved[0] + 2 * staged) / 128,
            copies=copies,
        )

    def _runs(self) -> list[int]:
        """The bytes that the tile has in a row, where that is less than the whole: of a pixel, and
        of a planar image's row."""
        blocks, pixel_runs, row_runs = self.blocks, [], []
        for image, patch in zip((blocks.input, blocks.output), self.footprint[:2], strict=True):
            in_halves = image is blocks.input or blocks.problem.is_backward_weights
            size = 2 if in_halves else image.dtype.size
            if patch.slab < patch.channels:
                pixel_runs.append(size * patch.slab)
            elif patch.slab_planes and patch.across < patch.width:
                row_runs.append(size * patch.across * patch.piece)
        return [min(each) for each in (pixel_runs, row_runs) if each]


class MatrixDesign(NamedTuple):
    crew: Crew
    stages: int
    resident: int  # 0 asks for a lone walker

    @property
    def config(self) -> Config:
        return {**self.crew.config, "stages": self.stages, "resident": self.resident}

    @property
    def walkers(self) -> int:
        return self.crew.walkers(self.resident)

    @property
    def shared_bytes(self) -> int:
        return self.crew.shared_bytes(self.stages)

    @property
    def expected_us(self) -> float:
        crew, walkers, units = self.crew, self.walkers, self.crew.device.compute_units
        groups, total = walkers * crew.slabs, crew.tiles * crew.slabs
        busiest = ceil_div(total, min(units, groups))
        turns, resident = ceil_div(crew.tiles, walkers), ceil_div(groups, units)
        parts = part_count(crew.blocks.problem, walkers)
        walk = cost.Walk(busiest * units / total, busiest, turns, resident, self.stages, parts)
        return crew.work.expected_us(walk)

    def plan(self) -> Plan:
        crew, blocks, problem = self.crew, self.crew.blocks, self.crew.blocks.problem
        window = ["channel_slots.h", "channel_window.h"]
        if blocks.reads_rows:
            window = ["word_cursor.h", "row_window.h"]
        elif blocks.reads_planes:
            window = ["channel_slots.h", "word_cursor.h", "planar_window.h"]
        kernel = "first_layer_data.cl" if blocks.writes_rows else "matrix_filter.cl"
        body = (
            ["gradient.h", "matrix_gradient.cl"]
            if problem.is_backward_weights
            else ["filter.h", kernel]
        )
        files = [
            _MATRIX_HEADER,
            source.KERNELS / "definition.h",
            *(KERNELS / name for name in ("tiles.h", "exact.h", "window.h", *window, *body)),
        ]
        constants = {**self._tile_constants(), **self._channel_constants()}
        dynamic_bytes = self.shared_bytes if crew.device.backend == "cuda" else 0
        grid = Grid(self.walkers * crew.slabs, WARP * crew.warps, WARP, dynamic_bytes)
        return render(
            problem, crew.device, files, constants, part_count(problem, self.walkers), grid
        )

    def _tile_constants(self) -> Constants:
        crew, tile, footprint = self.crew, self.crew.tile, self.crew.footprint
        return {
            **dict(zip(("IMAGES", "BANDS", "ROWS", "TILE_W"), tile, strict=True)),
            "BAND_ROWS": crew.blocks.down.span(tile.rows),
            "TILES": crew.tiles,
            "TILES_H": crew.tile_counts[1],
            "TILES_W": crew.tile_counts[2],
            "IN_PATCH": initializer(*footprint.input),
            "OUT_PATCH": initializer(*footprint.output),
            "OUT_PIECE": footprint.output.piece,
            "OUT_PIECE_BYTES": crew.blocks.output.dtype.size * footprint.output.piece,
            "PAIR_BYTES": 2 * crew.blocks.output.dtype.size,
            "SHIFT": footprint.shift,
            "TEAMS": crew.teams,
            "WALKERS": self.walkers,
            "STAGES": self.stages,
            "STAGE_ELEMENTS": crew.stage_elements,
            "SHARED_ELEMENTS": self.shared_bytes // 2,
            "RESIDENT_GROUPS": max(1, self.resident),
        }

    def _channel_constants(self) -> Constants:
        crew, blocks, share = self.crew, self.crew.blocks, self.crew.share
        channel_stride, tap_stride = filter_strides(blocks.problem)
        return {
            "MATRIX_TYPE": blocks.input.dtype,
            "IS_TF32": blocks.halves == 2,
            "IS_WHOLE": blocks.outputs % COLUMN == 0,
            "WEIGHTS_PIECE": gcd(SLOT, blocks.halves * crew.slab_filters * blocks.filter_size),
            "BLOCK_IN": blocks.inputs,
            "BLOCK_OUT": blocks.outputs,
            "SLABS": crew.slabs,
            "SLAB_FILTERS": crew.slab_filters,
            "WARP_CHUNKS": crew.channels // COLUMN,
            "CHUNKS": share.chunks,
            "SLOTS": share.slots,
            "COLUMNS": share.columns,
            "SPACING": blocks.across.spacing,
            "WINDOW_W": blocks.across.window,
            "LEAD": blocks.lead,
            "FILTER_SIZE": blocks.filter_size,
            "FILTER_PITCH": blocks.filter_pitch,
            "PART_PITCH": blocks.part_pitch,
            "FILTER_I": channel_stride,
            "FILTER_H": blocks.across.taps * tap_stride,
            "FILTER_W": tap_stride,
        }
