"""A config of the portable kernels, worked out. The kernels say what each parameter trades."""

from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from tunery.codegen import Constants, ceil_div
from tunery.codegen.nvidia import MOST_STATIC_BYTES, REGISTER_FILE, WARP
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.conv.narrow import cost
from tunery.primitives.conv.narrow.base import KERNELS, Grid, filter_strides, part_count, render
from tunery.primitives.conv.narrow.sweep import Image
from tunery.primitives.conv.narrow.tiling import ACCESS_BYTES, Access, Tiling
from tunery.primitives.conv.problem import Conv
from tunery.records import Config

_LINE_BYTES = 128


class DirectDesign(NamedTuple):
    tiling: Tiling
    device: Device
    threads: int
    lanes: int
    resident: int = 0  # backward for weights only, where 0 asks for a lone walker

    @property
    def config(self) -> Config:
        config = {**self.tiling.sizes._asdict(), "wg": self.threads, "lanes": self.lanes}
        return config | {"resident": self.resident} if self.is_gradient else config

    @property
    def is_gradient(self) -> bool:
        return self.tiling.problem.is_backward_weights

    @property
    def slabs(self) -> int:
        tiling = self.tiling
        return ceil_div(tiling.vectors * (tiling.steps if self.is_gradient else 1), self.lanes)

    @property
    def walkers(self) -> int:
        """The work-groups of one slab."""
        most = ceil_div(self.tiling.tiles * self.lanes, self.threads)
        if not self.is_gradient:
            return most
        return max(1, min(most, self.device.compute_units * self.resident // self.slabs))

    @property
    def groups(self) -> int:
        if self.lanes:
            return self.walkers * self.slabs
        return ceil_div(self.tiling.tiles * self.tiling.vectors, self.threads)

    @property
    def parts(self) -> int:
        return part_count(self.tiling.problem, self.walkers)

    @property
    def depth(self) -> int:
        """The most input channels whose weights fit the stage, or 0 if not even a step's do."""
        tiling = self.tiling
        channels, run = tiling.images[0].group, gcd(tiling.vec, 4)
        if not self.lanes or self.is_gradient:
            return channels
        each = 4 * tiling.problem.geometry.taps * (self.lanes * tiling.vec + run)
        most = min(channels, min(MOST_STATIC_BYTES, self.device.shared_bytes) // each)
        depths = range(most - most % tiling.step, 0, -tiling.step)
        return next((each for each in depths if channels % each == 0), 0)

    @property
    def weights_run(self) -> int:
        """How many of a thread's weights come in one load."""
        tiling = self.tiling
        if self.lanes:
            return gcd(tiling.vec, 4)
        if tiling.spans_groups:
            return tiling.vec if tiling.weights == tiling.vec * tiling.problem.geometry.taps else 1
        most = ACCESS_BYTES // tiling.problem.weights.dtype.size
        return gcd(tiling.step, most) if _weight_strides(tiling.problem)[1] == 1 else 1

    @property
    def expected_us(self) -> float:
        return self.work.expected_us

    @property
    def is_staged(self) -> bool:
        return bool(self.lanes) and not self.is_gradient

    @property
    def work(self) -> cost.DirectWork:
        tiling, device, problem = self.tiling, self.device, self.tiling.problem
        first, second = tiling.images
        teams, lanes = self._warp()
        turn, storing = _accesses(tiling, teams, lanes)
        if self.is_gradient:
            turns = ceil_div(tiling.tiles * self.lanes, self.walkers * self.threads)
            turn += storing + cost.Effort(30)
            once = cost.Effort(6, 2) * tiling.weights
        else:
            turns, turn = tiling.steps, turn + self._reading_weights(lanes)
            once = storing + cost.Effort(50 + tiling.outputs * cost.finishing(problem))
        staged = self.is_staged * self.lanes * tiling.vec * first.group * problem.geometry.taps
        is_whole = second.is_planar or not self.lanes or self.slabs == 1
        run_bytes = _vectors(tiling, self.lanes) * tiling.vec * second.dtype.size
        return cost.DirectWork(
            memory_us=device.copying_us(problem.bytes_moved),
            megahertz=cost.megahertz(device),
            scatter=0.0 if is_whole else cost.scatter(run_bytes),
            overlap=tiling.overlap,
            groups=ceil_div(self.groups, device.compute_units),
            warps=ceil_div(self.threads, WARP),
            registers=tiling.staged_registers if self.is_staged else tiling.registers,
            turns=turns,
            turn=turn,
            once=once,
            staged=staged / self.threads,
            passes=first.group // self.depth if self.is_staged else 0,
            part_mb=4 * self.parts * prod(problem.geometry.weights_shape) / 1e6
            if self.is_gradient
            else 0,
        )

    def _warp(self) -> tuple[float, float]:
        """How many tiles a warp has, and how many lanes for each."""
        tiling = self.tiling
        if not tiling.images[1].is_planar:
            lanes = min(WARP, self.lanes or tiling.vectors)
            return WARP / lanes, lanes
        in_image = tiling.tiles // tiling.problem.geometry.minibatch
        teams = min(WARP, self.threads // self.lanes if self.lanes else in_image)
        return teams, WARP / teams

    def _reading_weights(self, lanes: float) -> cost.Effort:
        tiling, run = self.tiling, self.weights_run
        reads = tiling.weights // run
        if self.lanes:
            return cost.Effort(1, run) * reads
        size, filter_size = tiling.problem.weights.dtype.size, tiling.weights * tiling.steps
        lines = max(1, lanes * _line_share(filter_size * size))
        return cost.Effort(1 + run * (size < 4), ceil_div(run * size, 4), lines) * reads

    def plan(self) -> Plan:
        problem = self.tiling.problem
        own = self._gradient_constants() if self.is_gradient else self._filter_constants()
        constants = {**self.tiling.constants(), "LANES": self.lanes, **own}
        body = ("gradient.h", "direct_gradient.cl") if self.is_gradient else ("direct_filter.cl",)
        files = [KERNELS / name for name in ("direct.h", *body)]
        grid = Grid(self.groups, self.threads)
        return render(problem, self.device, files, constants, self.parts, grid)

    def _gradient_constants(self) -> Constants:
        tiling, resident = self.tiling, max(1, self.resident)
        room = min(MOST_STATIC_BYTES, self.device.shared_bytes // resident)
        sums = tiling.weights + tiling.vec * bool(tiling.problem.bias)
        batches = ceil_div(sums, max(1, room // (4 * (self.threads + 1))))
        batch = ceil_div(sums, batches)
        return {"WALKERS": self.walkers, "BATCH": batch, "RESIDENT_GROUPS": resident}

    def _filter_constants(self) -> Constants:
        problem, names = self.tiling.problem, ("OUT_STRIDE", "IN_STRIDE", "TAP_STRIDE")
        constants = dict(zip(names, _weight_strides(problem), strict=True))
        constants |= {"DEPTH": self.depth, "RUN": self.weights_run}
        constants["RUN_BYTES"] = self.weights_run * problem.weights.dtype.size
        # Told that there are registers to spare, a compiler starts more of a tile's loads at once.
        resident = ceil_div(self.groups, self.device.compute_units)
        registers = max(64, self.tiling.registers)
        if resident * ceil_div(self.threads, WARP) * WARP * registers <= REGISTER_FILE:
            constants["RESIDENT_GROUPS"] = resident
        return constants


@lru_cache(maxsize=256)
def _weight_strides(problem: Conv) -> tuple[int, int, int]:
    """For the output's channels, the input's, and the taps."""
    ic, tap = filter_strides(problem)
    oc = problem.geometry.ic * problem.geometry.taps
    return (ic, oc, tap) if problem.is_backward_data else (oc, ic, tap)


def _vectors(tiling: Tiling, lanes: float) -> float:
    """How many different ones so many neighbouring lanes have."""
    jobs = tiling.steps if tiling.problem.is_backward_weights else 1
    return max(min(lanes, tiling.chunks), lanes / jobs)


@lru_cache(maxsize=16)
def _accesses(tiling: Tiling, teams: float, lanes: float) -> tuple[cost.Effort, cost.Effort]:
    """One step's loads and products, and a tile's accesses to the output. Lanes read the same
    pixels if they have one group's outputs, and the same gradients if they have one vector's
    steps."""
    (first, second), across = tiling.images, tiling.axes[2]
    load = _access(first, tiling, tiling.load, across.down, teams, max(1, lanes / tiling.chunks))
    store = _access(second, tiling, tiling.store, across.up, teams, _vectors(tiling, lanes))
    return load * tiling.loads + cost.Effort(tiling.products + 12), store * tiling.stores


def _access(
    image: Image, tiling: Tiling, access: Access, pitch: int, teams: float, lanes: float
) -> cost.Effort:
    """One access, by a warp with so many tiles and different channels. `pitch` is a cell's."""
    size = image.dtype.size
    along = max(1, teams * _line_share(tiling.width * pitch * image.strides[4] * size))
    if image.is_planar:
        rows = teams / tiling.counts[1] * _line_share(tiling.rows * image.strides[3] * size)
        lines = lanes * max(along, rows)
    else:
        apart = max(access.nbytes, image.group * size / tiling.chunks)
        lines = along * max(1, lanes * _line_share(apart))
    conversions = access.channels * access.pixels * (size < 4)
    return cost.Effort(2 + conversions, ceil_div(access.nbytes, 4), lines)


def _line_share(apart_bytes: float) -> float:
    """The chance that an access so far from the last is in another line of the cache."""
    return min(1, apart_bytes / _LINE_BYTES)
