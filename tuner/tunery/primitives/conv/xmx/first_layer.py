"""Backward weights of a first layer on XMX. The kernel says what each parameter trades."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path

from tunery.codegen import ceil_div, intel
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Fill, Plan
from tunery.primitives.conv import reductions, source, timing
from tunery.primitives.conv.narrow.base import KERNELS as NARROW_KERNELS
from tunery.primitives.conv.narrow.base import Grid, Narrow, render
from tunery.primitives.conv.narrow.patch import SLOT, Extent, Patch, Tile, channel_patch, row_patch
from tunery.primitives.conv.narrow.sweep import initializer
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import Staging, stored_as
from tunery.primitives.problem import Role
from tunery.records import Config

_KERNELS = Path(__file__).with_name("kernels")
_FEW_CHANNELS = 4
_MOST_SUMS = 96  # in a lane: more would spill
_POSITIONS_AT_ONCE = 16


@dataclass(frozen=True)
class _Design:
    problem: Conv
    device: Device
    bands: int
    width: int
    channels: int
    blocks: int
    resident: int
    atomics: int

    @property
    def config(self) -> Config:
        return {each.name: getattr(self, each.name) for each in fields(self)[2:]}

    @property
    def lanes(self) -> int:
        return intel.xmx_lanes(self.device)

    @property
    def sub_groups(self) -> int:
        shape = self.problem.geometry
        columns = shape.taps * shape.ic + bool(self.problem.bias)
        return ceil_div(columns, self.blocks * self.lanes) * (shape.oc // self.channels)

    @property
    def tile_counts(self) -> tuple[int, int, int]:
        shape = self.problem.geometry
        _, down, across = shape.dhw
        return (
            shape.minibatch,
            ceil_div(down.output, self.bands),
            ceil_div(across.output, self.width),
        )

    @property
    def walkers(self) -> int:
        return min(prod(self.tile_counts), self.device.compute_units * self.resident)

    @cached_property
    def patches(self) -> tuple[Patch, int, Patch]:
        """The image's patch, how far into it the first window starts, and the gradient's."""
        shape, tile = self.problem.geometry, Tile(1, self.bands, 1, self.width)
        rows, pixels = (Extent(w.input, -w.padding, w.stride, w.extent) for w in shape.dhw[1:])
        image, shift = row_patch(tile, rows, Extent(*(shape.ic * each for each in pixels)), SLOT)
        down, across = (Extent(each.output, 0, 1, 1) for each in shape.dhw[1:])
        return image, shift, channel_patch(tile, down, across, shape.oc, shape.oc)

    @property
    def shared_elements(self) -> int:
        return self.patches[0].image_pitch + self.patches[2].image_pitch

    @property
    def fits(self) -> bool:
        device = self.device
        return (
            self.channels * self.blocks <= _MOST_SUMS
            and self.sub_groups * self.lanes <= min(intel.XMX_MOST_THREADS, device.max_threads)
            and 2 * self.shared_elements <= device.shared_bytes
            and (
                self.resident == 1 or self.device.compute_units * self.resident <= 2 * self.walkers
            )
        )

    @property
    def expected_us(self) -> float:
        """Memory and local memory overlap as far as other walkers are resident."""
        problem, device, tiles = self.problem, self.device, prod(self.tile_counts)
        memory_us = device.copying_us(2 * tiles * self.shared_elements)
        steps = self.bands * self.width // _POSITIONS_AT_ONCE
        reads = self.sub_groups * steps * (16 * self.blocks + self.channels // 2)
        lane_operations = ceil_div(tiles, device.compute_units) * 8 * self.lanes * (reads + 200)
        busy_us = lane_operations * device.compute_units / (device.f32_gflops / 2 * 1e3)
        at_once = min(self.resident, device.shared_bytes // (2 * self.shared_elements))
        time_us = max(memory_us, busy_us) + min(memory_us, busy_us) / at_once
        adding_us = reductions.Combining.of(problem, device).expected_us(self.walkers)
        if self.atomics:
            adding_us = adding_us / 2 + self._in_f32.expected_us
        elif problem.bias:
            adding_us += timing.LAUNCH_US
        return timing.LAUNCH_US + time_us + adding_us

    def plan(self) -> Plan:
        if not self.atomics:
            return self._render(self.problem, parts=self.walkers)
        inner = self._in_f32.problem
        fills = (Fill(each.name, each.nbytes) for each in inner.tensors if each.role is Role.OUTPUT)
        return self._in_f32.around(Plan(tuple(fills)) + self._render(inner, parts=0))

    @property
    def _in_f32(self) -> Staging:
        """Atomics add to dense f32 gradients, which nested reorders turn into the caller's."""
        types = dict.fromkeys(("weights", "bias"), DataType.F32)
        return Staging(self.problem, stored_as(self.problem, types=types), self.device)

    def _render(self, problem: Conv, parts: int) -> Plan:
        image, shift, gradient = self.patches
        constants: dict[str, int | str] = {
            "IMAGES": 1,
            "SLABS": 1,
            "ROWS": 1,
            "BANDS": self.bands,
            "TILE_W": self.width,
            "TILES": prod(self.tile_counts),
            "TILES_H": self.tile_counts[1],
            "TILES_W": self.tile_counts[2],
            "IN_PATCH": initializer(*image),
            "OUT_PATCH": initializer(*gradient),
            "SHIFT": shift,
            "SHARED_ELEMENTS": self.shared_elements,
            "WALKERS": self.walkers,
            "CHANNELS": self.channels,
            "BLOCKS": self.blocks,
            "ATOMIC": self.atomics,
        }
        files = [*intel.xmx_headers(self.device), _KERNELS / "copies.h"]
        files += [
            source.KERNELS / "definition.h",
            NARROW_KERNELS / "tiles.h",
            NARROW_KERNELS / "exact.h",
            _KERNELS / "first_layer.cl",
        ]
        grid = Grid(self.walkers, self.sub_groups * self.lanes, self.lanes)
        plan = render(problem, self.device, files, constants, parts, grid)
        return intel.with_room_for(self.channels * self.blocks, plan, self.device)


class XmxFirstLayer(Narrow):
    name = "xmx_first_layer"

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if refusal := intel.xmx_refusal(device):
            return refusal
        if not problem.is_backward_weights:
            return "it computes only weight gradients"
        if shape.groups > 1 or shape.ic > _FEW_CHANNELS:
            return f"it takes one group of up to {_FEW_CHANNELS} input channels"
        if shape.oc % SLOT:
            return f"output channels must be a multiple of {SLOT}"
        if problem.operand_types not in ({DataType.BF16}, {DataType.F16}):
            return "it multiplies bf16 by bf16, or f16 by f16"
        return None

    def designs(self, problem: Conv, device: Device) -> Iterator[_Design]:
        shape = problem.geometry
        _, down, across = shape.dhw
        may_add = device.float_atomics and not problem.is_deterministic
        for config in product(
            [each for each in (1, 2, 4, 8) if each < 2 * down.output],
            [each for each in (16, 32, 64) if each < across.output + 16],
            [each for each in (64, 48, 32, 24, 16, 8) if shape.oc % each == 0][:3],
            (1, 2, 4),
            (1, 2, 4),
            (1, 0) if may_add else (0,),
        ):
            if (design := _Design(problem, device, *config)).fits:
                yield design

    def design(self, problem: Conv, device: Device, config: Config) -> _Design:
        return _Design(problem, device, **{name: int(value) for name, value in config.items()})
