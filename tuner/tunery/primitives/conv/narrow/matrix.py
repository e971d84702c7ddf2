"""First layers and grouped convolutions on NVIDIA's matrix instructions."""

from collections.abc import Iterator
from itertools import product
from math import gcd, prod

from tunery.codegen import ceil_div, nvidia
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.primitives.conv.configs import fields
from tunery.primitives.conv.narrow.base import Narrow
from tunery.primitives.conv.narrow.blocks import COLUMN, Blocks, Share
from tunery.primitives.conv.narrow.matrix_design import POSITIONS_AT_ONCE, Crew, MatrixDesign
from tunery.primitives.conv.narrow.patch import Tile
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import stored_as
from tunery.records import Config

_FEW_CHANNELS = 4
_LARGEST = {DataType.S8: 128, DataType.U8: 255}
_SHORTEST_ROW_BYTES = 24
_MOST_WARPS = 16
_WARP_CHANNELS = (32, 24, 16, 8)
_FEW_TILES = 16  # with more, a lone walker takes longer than a second kernel
_RESIDENT = (1, 2, 3, 4, 6, 8)
# Of the best tile's share of useful cells.
_LEAST_FILL = 0.85


class _Matrix(Narrow):
    most_axes = 3

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        # A CPU device never reports matrix instructions. Tests say that it has them, and then it
        # runs their emulation.
        if not device.matrix_instructions or (device.is_gpu and device.backend != "cuda"):
            return "it needs CUDA on sm_80 or later"
        if problem.is_backward_data and problem.geometry.dhw[0].stride > 1:
            return "backward for data, it takes no stride in depth"
        if problem.is_integer:
            if problem.has_zero_points:
                return "it takes no zero points on operands"
            largest = _LARGEST[problem.src.dtype] * _LARGEST[problem.weights.dtype]
            if problem.terms * largest > 2**24:
                return "it sums integers in f32, where so many might round"
        elif len(problem.operand_types) > 1:
            return "it multiplies two factors of one type"
        elif DataType.F32 in problem.operand_types and not problem.allows_tf32:
            return "it rounds f32 operands, which needs --attr-fpmath"
        return None

    def wanted(self, problem: Conv) -> Conv:
        """8-bit integers are exact as bf16."""
        src, dst = (
            self.planar_or_any(problem, name) if _suits_planes(problem, name) else "any"
            for name in ("src", "dst")
        )
        if problem.is_integer:
            types = dict.fromkeys(problem.factors, DataType.BF16)
            problem = stored_as(problem, src=None, weights=None, dst=None, types=types)
        return self.with_images(problem, src, dst)

    def designs(self, problem: Conv, device: Device) -> Iterator[MatrixDesign]:
        blocks = Blocks.of(problem)
        for tile, slab, channels in product(_tiles(blocks), _slabs(blocks, device), _WARP_CHANNELS):
            if gcd(slab, blocks.divided) % channels:
                continue
            needed = Share.of(blocks, channels).registers(blocks, tile.rows)
            for teams in _teams(tile, slab // channels) if needed <= nvidia.MOST_REGISTERS else ():
                yield from _walks(Crew.of(blocks, device, tile, slab, channels, teams), needed)

    def design(self, problem: Conv, device: Device, config: Config) -> MatrixDesign:
        sizes = int(config["slab"]), int(config["warp"]), int(config["teams"])
        crew = Crew.of(Blocks.of(problem), device, fields(Tile, config), *sizes)
        return MatrixDesign(crew, int(config["stages"]), int(config["resident"]))


class FirstLayer(_Matrix):
    name = "first_layer"

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if shape.groups > 1 or shape.ic > _FEW_CHANNELS:
            return f"it takes one group of up to {_FEW_CHANNELS} input channels"
        if shape.oc % COLUMN and problem.is_backward_data:
            return f"backward for data, output channels must be a multiple of {COLUMN}"
        return super().shape_refusal(problem, device)


class Grouped(_Matrix):
    name = "grouped"

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if shape.groups * shape.ic % COLUMN or shape.groups * shape.oc % COLUMN:
            return f"input and output channels must be multiples of {COLUMN}"
        return super().shape_refusal(problem, device)


def _suits_planes(problem: Conv, image: str) -> bool:
    """Whether an image that is planar had better stay so."""
    tensor = problem.operands[image]
    _, channels, *sizes = tensor.layout.shape
    if len(sizes) > 2 or channels < COLUMN:
        return False
    if image == problem.result:
        return sizes[-1] * tensor.dtype.size >= _SHORTEST_ROW_BYTES
    # Asynchronous copies move whole words, and integers are reordered anyway.
    return sizes[-1] * tensor.dtype.size % 4 == 0 and not problem.is_integer


def _tiles(blocks: Blocks) -> list[Tile]:
    """Those that waste few of the matrix instructions' rows, and of the cells at the edges."""
    down, across = blocks.down, blocks.across
    images = blocks.problem.geometry.minibatch * blocks.deep.output
    is_planar = blocks.reads_planes or blocks.writes_planes
    lengths = (8, 16, 32) if down.cells > 1 and not is_planar else (16, 32, 64)
    widths = {*across.runs(lengths), *(each for each in lengths if each < across.cells)}
    if is_planar and blocks.halves == 1:  # so that rows start on whole words
        widths = {each + each % 2 for each in widths}
    fills = {}
    for width, rows, steps in product(sorted(widths), down.runs((2, 4, 8)), (1, 2, 4)):
        if lines := steps * POSITIONS_AT_ONCE // width:
            bands = min(lines, ceil_div(down.cells, rows))
            tile = Tile(min(images, lines // bands), bands, rows, width)
            work = rows * ceil_div(tile.positions, POSITIONS_AT_ONCE)
            fills[tile] = 1 / (work * prod(blocks.tile_counts(tile)))
    least = _LEAST_FILL * max(fills.values())
    return [tile for tile, fill in fills.items() if fill >= least]


def _slabs(blocks: Blocks, device: Device) -> list[int]:
    """The most blocks that divide the channels evenly, within each of a few widths. Where a block
    is too wide for a work-group, or its filters weigh as much as its images, also parts of one."""
    size, problem = max(blocks.inputs, blocks.outputs), blocks.problem
    divisors = [each for each in range(1, 128 // COLUMN + 1) if blocks.count % each == 0]
    within = (max(e for e in divisors if e == 1 or e * size <= most) for most in (32, 64, 128))
    slabs = {count * blocks.divided for count in within}
    is_narrow = blocks.count > 1 or blocks.reads_rows
    if is_narrow and blocks.merged == 1 and not problem.is_backward_data:
        weights = problem.operands["weights"].nbytes * device.compute_units / blocks.count
        parts = [each for each in (64, 128) if 2 * each <= blocks.outputs]
        parts += (8, 16, 32) if 8 * weights > problem.bytes_moved else ()
        slabs |= {each for each in parts if blocks.outputs % each == 0}
    return sorted(slabs)


def _teams(tile: Tile, team_warps: int) -> list[int]:
    """Those that divide a tile's steps, and leave no team many while there is room for more."""
    steps = ceil_div(tile.positions, POSITIONS_AT_ONCE)
    fewest = ceil_div(steps, 2) if steps * team_warps <= _MOST_WARPS else 1
    most = min(steps, _MOST_WARPS // team_warps)
    return [each for each in range(fewest, most + 1) if steps % each == 0]


def _walks(crew: Crew, needed_registers: int) -> Iterator[MatrixDesign]:
    """With as many work-groups as a multiprocessor holds and has work for, or somewhat fewer."""
    device = crew.device
    busy = ceil_div(crew.tiles * crew.slabs, device.compute_units)
    limit = min(nvidia.resident_by_registers(crew.warps, needed_registers), busy, _RESIDENT[-1])
    for stages in (2, 3):
        most = min(limit, nvidia.resident_by_memory(device, crew.shared_bytes(stages)))
        if crew.blocks.problem.is_backward_weights:
            # Fewer walkers leave fewer parts of a gradient to add.
            is_short = most and crew.walkers(1) > 1 and crew.tiles <= _FEW_TILES
            counts = [each for each in (0, *_RESIDENT) if each <= most and (each or is_short)]
        else:
            counts = [each for each in _RESIDENT if most / 3 <= each <= most]
        for count in counts:
            if stages == 2 or crew.tiles > 2 * crew.walkers(count):
                yield MatrixDesign(crew, stages, count)
