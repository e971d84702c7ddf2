"""Reorder with Intel's sub-group block reads and writes, on the portable kernels' tiles."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from tunery.codegen import ceil_div, intel
from tunery.codegen.intel import BLOCK_LANES
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.implementation import Implementation
from tunery.primitives.reorder import cost
from tunery.primitives.reorder.addressing import Addressing
from tunery.primitives.reorder.factors import Side, factored
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.source import one_launch
from tunery.primitives.reorder.staging import Staging
from tunery.primitives.reorder.tiled import Walks, side_of, tiles_of
from tunery.primitives.reorder.tiles import Walk, widest
from tunery.records import Config

_WIDTHS = tuple(BLOCK_LANES * count for count in (8, 4, 2, 1))
# With a lone sub-group, Intel's CPU runtime copies only the first lane of 8- and 16-bit blocks.
_SUB_GROUPS = (2, 4, 8, 16)
_MOST_BLOCKS = 8  # that a sub-group holds at once
_MOST_AXES = 4
_BANK_BYTES = 4


@dataclass(frozen=True)
class _Blocks:
    """A tile that both sides cover with whole, aligned blocks."""

    sides: tuple[tuple[Walk, int], ...]  # each side's walk, and the elements in its blocks
    staging: Staging | None  # None if both walks have the destination's order

    @property
    def slots(self) -> int:
        return self.staging.slots if self.staging else 0

    @property
    def count(self) -> int:
        """On the side that has more."""
        return max(walk.elements // width for walk, width in self.sides)


class BlockIo(Implementation[Reorder]):
    name = "block_io"

    def refusal(self, problem: Reorder, device: Device) -> str | None:
        if refusal := intel.block_io_refusal(device):
            return refusal
        if 0 in problem.shape or not factored(problem) or not any(self.configs(problem, device)):
            return f"the layouts don't both lie in aligned runs of {BLOCK_LANES} elements"
        return None

    def configs(self, problem: Reorder, device: Device) -> Iterable[Config]:
        for (src_run, dst_run), blocks in _tiles_in_blocks(problem).items():
            if blocks.slots * problem.src_type.size > device.shared_bytes:
                continue
            for sub_groups, order in product(_SUB_GROUPS, blocks.sides[0][0].tile.orders):
                threads = sub_groups * BLOCK_LANES
                is_busy = sub_groups <= blocks.count <= sub_groups * _MOST_BLOCKS
                if is_busy and threads <= device.max_threads:
                    runs = {"src_run": src_run, "dst_run": dst_run}
                    yield {**runs, "threads": threads, "order": order.name.lower()}

    def expected_us(self, problem: Reorder, device: Device, config: Config) -> float:
        blocks = _blocks_of(problem, config)
        sides = [(walk, width // BLOCK_LANES) for walk, width in blocks.sides]
        staged = blocks.staging.order if blocks.staging else None
        threads, order = int(config["threads"]), side_of(config, "order")
        time_us = cost.TileCost(device, sides).expected_us(threads, order, staged)
        return time_us * intel.block_io_factor(device)

    def plan(self, problem: Reorder, device: Device, config: Config) -> Plan:
        blocks, threads = _blocks_of(problem, config), int(config["threads"])
        order = side_of(config, "order")
        src, dst = (
            Addressing(walk, width, threads // BLOCK_LANES, order, "get_sub_group_id()")
            for walk, width in blocks.sides
        )
        indices = ", ".join(dst.index(dim) for dim in range(len(problem.shape)))
        constants: dict[str, int | str] = {"INDICES(item, element)": indices, "SLOTS": blocks.slots}
        for each in (src, dst):
            name = each.walk.side.name
            constants |= each.constants()
            constants[f"{name}_SIZE"] = each.walk.item_bytes
            constants[f"{name}_COUNT"] = each.width // BLOCK_LANES
            if blocks.staging:
                constants[f"{name}_SLOT(item, element)"] = each.slot(blocks.staging)
        device, files = intel.at_sub_group(device, BLOCK_LANES), (intel.BLOCK_IO, "block_io.cl")
        return one_launch(problem, device, files, constants, src.walk.tile.groups, threads)


def _blocks_of(problem: Reorder, config: Config) -> _Blocks:
    return _tiles_in_blocks(problem)[int(config["src_run"]), int(config["dst_run"])]


@lru_cache(maxsize=64)
def _tiles_in_blocks(problem: Reorder) -> dict[tuple[int, ...], _Blocks]:
    found = {runs: _straight(walks) or _staged(walks) for runs, walks in tiles_of(problem).items()}
    return {runs: blocks for runs, blocks in found.items() if blocks}


def _straight(walks: Walks) -> _Blocks | None:
    dst = walks[Side.DST]
    width = min(_width(dst), _width(dst.across))
    return _Blocks(((dst.across, width), (dst, width)), None) if width else None


def _staged(walks: Walks) -> _Blocks | None:
    sides = tuple((walk, _width(walk)) for walk in walks)
    if not all(width for _, width in sides):
        return None
    # Each slot then takes a division for every axis, and with many, Intel's compiler takes minutes.
    if any(len(walk.axes) > _MOST_AXES and not walk.is_regular(width) for walk, width in sides):
        return None
    # The lanes of a block differ in the destination's innermost factor. A gap of one bank after
    # each step of it keeps their reads apart.
    src, dst = walks
    gap = ceil_div(_BANK_BYTES, src.item_bytes) * (src.axes[0].dim != dst.axes[0].dim)
    return _Blocks(sides, Staging(src.tile, Side.SRC, dst.axes[0].dim, 1, gap))


def _width(walk: Walk) -> int:
    """The elements in the walk's longest blocks, or 0 if it has none."""
    aligned = widest(walk.axes, _WIDTHS[0], walk.steps)
    return next((each for each in _WIDTHS if each <= aligned and not walk.has_tails(each)), 0)
