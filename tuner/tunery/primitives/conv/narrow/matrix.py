"""First layers and grouped convolutions on NVIDIA's matrix instructions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.primitives.conv.narrow import cost
from tunery.primitives.conv.narrow.base import Narrow
from tunery.primitives.conv.narrow.matrix_design import (
    POSITIONS_AT_ONCE,
    WARP,
    Blocks,
    Footprint,
    MatrixDesign,
    registers,
    tile_counts,
)
from tunery.primitives.conv.narrow.patch import SLOT, Tile
from tunery.primitives.conv.problem import Conv
from tunery.records import Config

_FEW_CHANNELS = 4
_MOST_REGISTERS = 255
_MOST_WARPS = 16
_RESIDENT = (1, 2, 3, 4, 6, 8)
_RESERVED_SHARED_BYTES = 1024  # the driver's, for each block
_SCHEDULERS = 4  # each has a quarter of the registers
# Of the best tile's share of useful cells.
_LEAST_FILL = 0.85


class _Matrix(Narrow):
    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        # A CPU device never reports matrix instructions. Tests say that it has them, and then it
        # runs their emulation.
        if not device.matrix_instructions or (device.is_gpu and device.backend != "cuda"):
            return "it needs CUDA on sm_80 or later"
        if problem.operand_types not in ({DataType.BF16}, {DataType.F16}):
            return "it multiplies bf16 by bf16, or f16 by f16"
        if not problem.is_backward_weights and problem.operands[problem.result].dtype.size != 2:
            return "it writes images in bf16 or f16"
        return None

    def designs(self, problem: Conv, device: Device) -> Iterator[MatrixDesign]:
        blocks = Blocks.of(problem)
        widths = [each for each in (32, 24, 16, 8) if blocks.divided % each == 0]
        for tile, slab in product(_tiles(blocks), _slabs(blocks)):
            footprint = Footprint.of(blocks, tile, slab)
            steps = ceil_div(tile.positions, POSITIONS_AT_ONCE)
            for channels, teams, stages in product(widths, range(1, steps + 1), (2, 3)):
                needed = registers(blocks, channels, tile.rows)
                if steps % teams or needed > _MOST_REGISTERS:
                    continue
                design = MatrixDesign(
                    blocks, device, tile, slab, channels, teams, stages, 1, footprint
                )
                could_share = steps > 2 * teams and steps * design.team_warps <= _MOST_WARPS
                if could_share or design.warps > _MOST_WARPS:
                    continue
                most = min(_most_resident(design, needed), _RESIDENT[-1])
                # Fewer walkers leave fewer parts of a gradient to add.
                fewest = 1 if problem.is_backward_weights else most / 3
                for resident in _RESIDENT:
                    if fewest <= resident <= most:
                        yield replace(design, resident=resident)

    def design(self, problem: Conv, device: Device, config: Config) -> MatrixDesign:
        blocks = Blocks.of(problem)
        tile = Tile(*(int(config[name]) for name in Tile._fields))
        slab = int(config["slab"]) // blocks.divided
        warp, teams, stages, resident = (
            int(config[name]) for name in ("warp", "teams", "stages", "resident")
        )
        footprint = Footprint.of(blocks, tile, slab)
        return MatrixDesign(blocks, device, tile, slab, warp, teams, stages, resident, footprint)


class FirstLayer(_Matrix):
    name = "first_layer"

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if shape.groups > 1 or shape.ic > _FEW_CHANNELS:
            return f"it takes one group of up to {_FEW_CHANNELS} input channels"
        if shape.oc % SLOT:
            return f"output channels must be a multiple of {SLOT}"
        return super().shape_refusal(problem, device)


class Grouped(_Matrix):
    name = "grouped"

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if shape.groups * shape.ic % SLOT or shape.groups * shape.oc % SLOT:
            return f"input and output channels must be multiples of {SLOT}"
        return super().shape_refusal(problem, device)


def _tiles(blocks: Blocks) -> list[Tile]:
    """Those that waste few of the matrix instructions' rows, and of the cells at the edges."""
    down, across, minibatch = blocks.down, blocks.across, blocks.problem.geometry.minibatch
    lengths = (8, 16, 32) if down.cells > 1 else (16, 32, 64)
    widths = {*across.runs(lengths), *(each for each in lengths if each < across.cells)}
    fills = {}
    for width, rows, steps in product(sorted(widths), down.runs((2, 4, 8)), (1, 2, 4)):
        if lines := steps * POSITIONS_AT_ONCE // width:
            bands = min(lines, ceil_div(down.cells, rows))
            tile = Tile(min(minibatch, lines // bands), bands, rows, width)
            work = rows * ceil_div(tile.positions, POSITIONS_AT_ONCE)
            fills[tile] = 1 / (work * prod(tile_counts(blocks, tile)))
    least = _LEAST_FILL * max(fills.values())
    return [tile for tile, fill in fills.items() if fill >= least]


def _slabs(blocks: Blocks) -> list[int]:
    """The most blocks that divide the channels evenly, within each of a few widths."""
    size = max(blocks.inputs, blocks.outputs)
    divisors = [each for each in range(1, 128 // SLOT + 1) if blocks.count % each == 0]
    within = (max(e for e in divisors if e == 1 or e * size <= most) for most in (32, 64, 128))
    return sorted(set(within))


def _most_resident(design: MatrixDesign, needed_registers: int) -> int:
    """How many work-groups a multiprocessor holds, or has work for."""
    device = design.device
    shared = device.shared_bytes + _RESERVED_SHARED_BYTES
    warps = cost.REGISTER_FILE // _SCHEDULERS // (WARP * ceil_div(needed_registers, 8) * 8)
    return min(
        shared // (design.shared_bytes + _RESERVED_SHARED_BYTES),
        _SCHEDULERS * warps // design.warps,
        ceil_div(design.tiles * design.slabs, device.compute_units),
    )
