"""Convolution as tiled matrix products, in all three directions, on any device."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from math import gcd
from pathlib import Path
from typing import NamedTuple

from tunery.codegen import ceil_div, launch, nvidia
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.conv import matrices, reductions, source, timing
from tunery.primitives.conv.configs import fields
from tunery.primitives.conv.matrices import Matrices
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import channels_last_staging
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_WIDEST_LOAD = 4
_TILES = (8, 16, 32, 64, 128, 256)
_ITEMS = ((4, 4), (8, 4), (4, 8), (8, 8), (16, 8))
_GROUPS_A_UNIT = (1, 2, 3, 4, 6, 8, 12)  # that a split reduction aims for


class Tiling(NamedTuple):
    """A config, less its splits."""

    tile_m: int
    tile_n: int
    tile_k: int
    item_m: int
    item_n: int

    @property
    def threads(self) -> int:
        return self.tile_m * self.tile_n // (self.item_m * self.item_n)

    @property
    def shared_bytes(self) -> int:
        return 2 * 4 * (self.tile_k * (self.tile_m + self.tile_n) + 64)

    @property
    def loads(self) -> float:
        """Elements that a work item fetches for each tile."""
        return self.tile_k * (self.tile_m + self.tile_n) / self.threads


class ImplicitGemm(Implementation[Conv]):
    """A subclass for matrix instructions has its own `multiply`, `tilings` and `step_us`."""

    name = "implicit_gemm"

    def refusal(self, problem: Conv, device: Device) -> str | None:
        if refusal := matrices.refusal(problem):
            return refusal
        if not any(self.tilings(problem, device)):
            return "the device's work-groups are too small for a tile"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        shape = Matrices.of(problem)
        fitting = reductions.most_splits(problem)
        for tiling in self.tilings(problem, device):
            tiles = shape.tiles(tiling.tile_m, tiling.tile_n)
            most = min(fitting, int(shape.steps) // max(32, 2 * tiling.tile_k))
            filling = (min(most, each * device.compute_units // tiles) for each in _GROUPS_A_UNIT)
            sizes = tiling._asdict()
            for splits in sorted({1, *(each for each in filling if each > 1)}):
                yield {**sizes, "splits": splits}

    def multiply(self, device: Device) -> list[Path | str]:
        return [source.KERNELS / "gemm_multiply.h"]

    def tilings(self, problem: Conv, device: Device) -> Iterator[Tiling]:
        shape = Matrices.of(problem)
        for tiling, is_smallest in _fitting(device):
            if is_smallest or (
                tiling.tile_m < 2 * shape.rows and tiling.tile_n < 2 * shape.columns
            ):
                yield tiling

    def step_us(self, device: Device, tiling: Tiling, vec: float, groups: int) -> float:
        """The time in which a unit takes one step along k for each of its work-groups. The
        numbers are fitted to an H100."""
        sums = tiling.item_m * tiling.item_n
        instructions = tiling.tile_k * (sums + (tiling.item_m + tiling.item_n) / 2)
        instructions += 75 + tiling.loads * (4 + 12 / vec)
        registers = min(nvidia.MOST_REGISTERS, int(1.5 * sums + 3 * tiling.loads + 20))
        rounds = ceil_div(groups, max(1, nvidia.REGISTER_FILE // (registers * tiling.threads)))
        # Each round of resident groups stalls for as long as 70 more work items would take.
        lanes = groups * tiling.threads + 70 * rounds
        lanes = lanes if device.is_gpu else 10 * groups * tiling.threads
        return instructions * lanes * device.compute_units / (device.f32_gflops / 2 * 1e3)

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        load, tiling, splits = _load(problem, device), fields(Tiling, config), int(config["splits"])
        tiles = load.shape.tiles(tiling.tile_m, tiling.tile_n)
        groups = ceil_div(tiles * splits, device.compute_units)
        # Filling the pipeline and storing the sums take about as long as 8 more values of k.
        steps = -(-load.shape.steps / splits // tiling.tile_k) + 8 / tiling.tile_k
        # With few work-groups, a step lasts as long as its loads take to come.
        waiting_us = 0.42 + 0.055 * tiling.loads / load.vec
        working_us = 1.2 * load.slowness * self.step_us(device, tiling, load.vec, groups)
        busy_us = steps * timing.overlapped(2, working_us, waiting_us)
        time_us = 0.4 + timing.overlapped(3, busy_us, load.memory_us) + load.others_us
        return time_us + (load.combining.expected_us(splits) if splits > 1 else 0)

    def transferable(self, config: Config) -> Config:
        """How far to split a sum follows from the problem's size."""
        return {name: value for name, value in config.items() if name != "splits"}

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging, shape = channels_last_staging(problem, device), Matrices.of(problem)
        inner, tiling, splits = staging.problem, fields(Tiling, config), int(config["splits"])
        parts = reductions.Parts(inner, splits, gcd(4, shape.columns))
        constants = {
            **source.constants(inner),
            **parts.constants,
            **matrices.constants(inner, _vectors(inner)),
            **{name.upper(): int(value) for name, value in config.items()},
            # On a CPU, unrolling gains little and takes seconds to compile.
            "UNROLL_STEPS": "UNROLL" if device.is_gpu else "NO_UNROLL",
        }
        kernels = source.KERNELS
        files = [kernels / "result.h", kernels / "gemm_matrices.h", *self.multiply(device)]
        files += [kernels / "gemm_loaders.h", kernels / "implicit_gemm.cl"]
        kernel = launch(
            device,
            [*source.headers(inner), *files],
            constants,
            source.parameters(inner) + parts.parameters,
            groups=shape.tiles(tiling.tile_m, tiling.tile_n) * splits,
            threads=tiling.threads,
        )
        plan = Plan((kernel,)) + parts.finish(device)
        return staging.around(plan + reductions.bias_gradient(inner, device))


class _Load(NamedTuple):
    """What the cost model needs of a problem, whatever the config."""

    shape: Matrices
    vec: float  # the mean of the two factors'
    slowness: int
    memory_us: float
    combining: reductions.Combining
    others_us: float  # of the passes that every config has


@lru_cache(maxsize=256)
def _load(problem: Conv, device: Device) -> _Load:
    staging = channels_last_staging(problem, device)
    inner = staging.problem
    return _Load(
        Matrices.of(inner),
        sum(_vectors(inner)) / 2,
        1 + inner.is_integer,
        timing.streaming_us(device, inner.bytes_touched),
        reductions.Combining.of(inner, device),
        staging.expected_us + reductions.bias_gradient_us(inner, device),
    )


@lru_cache(maxsize=16)
def _fitting(device: Device) -> list[tuple[Tiling, bool]]:
    """The tilings that the device can run, and whether each is one of the smallest."""
    fewest, most = (32, min(256, device.max_threads)) if device.is_gpu else (4, 16)
    tilings = (Tiling(m, n, k, *item) for m, n, k, item in product(_TILES, _TILES, (8, 16), _ITEMS))
    return [
        (each, each.threads == fewest and each.item_m == each.item_n == 4)
        for each in tilings
        if fewest <= each.threads <= most
        and each.tile_m >= 2 * each.item_m
        and each.tile_n >= each.item_n
        and each.shared_bytes <= min(device.shared_bytes, nvidia.MOST_STATIC_BYTES)
        and each.loads <= (40 if device.is_gpu else 64)
        and each.item_m * each.item_n <= _most_sums(device)
    ]


def _vectors(problem: Conv) -> list[int]:
    return [gcd(_WIDEST_LOAD, each.run) for each in matrices.factors(problem)]


def _most_sums(device: Device) -> int:
    """That a work item's registers hold."""
    return 128 if device.vendor in ("nvidia", "amd") else 64
