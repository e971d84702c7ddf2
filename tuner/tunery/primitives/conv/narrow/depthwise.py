"""Depthwise convolution on any device. The kernels say what each parameter trades."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import gcd

from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Plan
from tunery.primitives.conv.narrow import cost
from tunery.primitives.conv.narrow.base import KERNELS, Grid, Narrow, render
from tunery.primitives.conv.narrow.sweep import sweeps
from tunery.primitives.conv.problem import Conv
from tunery.records import Config

_MOST_REGISTERS = 230
_MOST_UNROLLED_PRODUCTS = 1600
_STATIC_SHARED_BYTES = 48 * 1024


@dataclass(frozen=True)
class _Design:
    problem: Conv
    device: Device
    vec: int
    rows: int
    width: int
    threads: int
    # Backward for weights only.
    resident: int = 0
    lanes: int = 0

    @property
    def config(self) -> Config:
        tile = {"vec": self.vec, "rows": self.rows, "width": self.width, "wg": self.threads}
        if self.problem.is_backward_weights:
            return tile | {"icb": self.lanes * self.vec, "resident": self.resident}
        return tile

    @cached_property
    def tile_counts(self) -> tuple[int, int]:
        down, across = sweeps(self.problem)
        return ceil_div(down.cells, self.rows), ceil_div(across.cells, self.width)

    @property
    def tiles(self) -> int:
        return self.problem.geometry.minibatch * self.tile_counts[0] * self.tile_counts[1]

    @property
    def vectors(self) -> int:
        return self.problem.geometry.groups // self.vec

    @property
    def vector_bytes(self) -> tuple[int, int]:
        """Of the input and the output."""
        src, dst = (self.vec * each.dtype.size for each in (self.problem.src, self.problem.dst))
        return (dst, src) if self.problem.is_backward_data else (src, dst)

    @property
    def products(self) -> int:
        """In one thread's tile."""
        return self.rows * self.width * self.problem.geometry.taps * self.vec

    @property
    def registers(self) -> int:
        down, across = sweeps(self.problem)
        outputs = self.rows * down.up * self.width * across.up
        loaded = min(down.span(self.rows), 3) * across.span(self.width)
        kept = (self.problem.geometry.taps + outputs) * self.vec
        return 20 + kept + loaded * ceil_div(self.vector_bytes[0], 4)

    @cached_property
    def walkers(self) -> int:
        if not self.problem.is_backward_weights:
            return self.tiles
        at_once = self.device.compute_units * self.resident * self.lanes // self.vectors
        return max(1, min(at_once, ceil_div(self.tiles * self.lanes, self.threads)))

    @property
    def parts(self) -> int:
        return self.walkers * self.problem.is_backward_weights

    @property
    def groups(self) -> int:
        return ceil_div(self.walkers * self.vectors, self.lanes or self.threads)

    @property
    def expected_us(self) -> float:
        problem, (down, across) = self.problem, sweeps(self.problem)
        filter_size, (size, output_size) = problem.geometry.taps * self.vec, self.vector_bytes
        weights = filter_size * (not problem.is_backward_weights)
        loads = down.span(self.rows) * across.span(self.width)
        outputs = self.rows * down.up * self.width * across.up
        threads = ceil_div(self.groups, self.device.compute_units) * ceil_div(self.threads, 32) * 32
        moved = self.tiles * self.vectors * (loads * size + outputs * output_size)
        return cost.DepthwiseWork(
            memory_us=cost.memory_us(problem, self.device),
            megahertz=cost.megahertz(self.device),
            scatter=cost.scatter(size * (self.lanes or self.vectors), size * self.vectors),
            overlap=max(0.0, moved / problem.bytes_moved - 1),
            threads=threads,
            waves=max(1.0, threads * self.registers / cost.REGISTER_FILE),
            turns=ceil_div(self.tiles * (self.lanes or self.threads), self.walkers * self.threads),
            part_mb=4 * self.parts * self.vectors * filter_size / 1e6,
            sums=filter_size,
            instructions=50 + self.products + (loads + outputs) * (self.vec + 2) + weights,
            requests=loads + outputs + weights,
        ).expected_us

    def plan(self) -> Plan:
        problem = self.problem
        down, across = sweeps(problem)
        constants = {
            "VEC": self.vec,
            "ROWS": self.rows,
            "TILE_W": self.width,
            "TILES": self.tiles,
            "TILES_H": self.tile_counts[0],
            "TILES_W": self.tile_counts[1],
            "WINDOW_ROWS": down.span(self.rows),
            "WINDOW_COLUMNS": across.span(self.width),
            "IS_BF16_PAIR": self.vec == 2
            and problem.src.dtype is problem.dst.dtype is DataType.BF16,
            "TOP": down.first,
            "LEFT": across.first,
            "INPUT_BYTES": self.vector_bytes[0],
            "OUTPUT_BYTES": self.vector_bytes[1],
        }
        for axis, sweep in (("H", down), ("W", across)):
            sizes = {"INPUT": sweep.input, "OUTPUT": sweep.output, "DOWN": sweep.down}
            constants |= {f"{name}_{axis}": size for name, size in sizes.items()}
        if problem.is_backward_weights:
            room = min(_STATIC_SHARED_BYTES, self.device.shared_bytes // self.resident)
            staged = max(1, room // (4 * self.vec * (self.threads + 1)))
            sums = problem.geometry.taps + bool(problem.bias)
            batch = ceil_div(sums, ceil_div(sums, staged))
            constants |= {
                "LANES": self.lanes,
                "WALKERS": self.walkers,
                "BATCH": batch,
                "RESIDENT_GROUPS": self.resident,
            }
        else:
            constants["WEIGHTS_BYTES"] = self.vec * problem.weights.dtype.size
        kernel = "depthwise_gradient.cl" if problem.is_backward_weights else "depthwise_filter.cl"
        files = [KERNELS / "depthwise.h", KERNELS / kernel]
        grid = Grid(self.groups, self.threads)
        return render(problem, self.device, files, constants, self.parts, grid)


class Depthwise(Narrow):
    name = "depthwise"

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        if not problem.geometry.is_depthwise:
            return "it needs groups of one input and one output channel"
        return None

    def designs(self, problem: Conv, device: Device) -> Iterator[_Design]:
        down, across = sweeps(problem)
        widest = 8 if problem.is_integer else 4
        vecs = [each for each in (1, 2, 4, 8) if gcd(problem.geometry.groups, widest) % each == 0]
        for vec, rows, width in product(vecs, down.runs((1, 2, 4, 7)), across.runs((1, 2, 4))):
            tile = _Design(problem, device, vec, rows, width, 0)
            if tile.registers > _MOST_REGISTERS or tile.products > _MOST_UNROLLED_PRODUCTS:
                continue
            if problem.is_backward_weights:
                yield from _gradient_designs(tile)
            else:
                yield from (replace(tile, threads=threads) for threads in (64, 256))

    def design(self, problem: Conv, device: Device, config: Config) -> _Design:
        vec, rows, width, threads = (int(config[k]) for k in ("vec", "rows", "width", "wg"))
        resident, lanes = int(config.get("resident", 0)), int(config.get("icb", 0)) // vec
        return _Design(problem, device, vec, rows, width, threads, resident, lanes)


def _gradient_designs(tile: _Design) -> Iterator[_Design]:
    divisors = [each for each in range(1, 49) if tile.vectors % each == 0]
    widest = (max(e for e in divisors if e * tile.vec <= most) for most in (40, 96))
    for lanes, threads, resident in product(sorted(set(widest)), (128, 256), (1, 2, 3, 4)):
        if resident * threads * tile.registers <= cost.REGISTER_FILE and resident * threads > 128:
            yield replace(tile, threads=threads // lanes * lanes, resident=resident, lanes=lanes)
