"""Convolution as tiled matrix products, in all three directions, on any device."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import product
from math import gcd, prod
from pathlib import Path

from tunery.codegen import ceil_div, launch
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.conv import matrices, reductions, source
from tunery.primitives.conv.matrices import Matrices
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import channels_last_staging
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_WIDEST_LOAD = 4
_MOST_STATIC_BYTES = 48 * 1024  # CUDA's limit for a shared array of fixed size
_TILES = (8, 16, 32, 64, 128, 256)
_ITEMS = ((4, 4), (8, 4), (4, 8), (8, 8), (16, 8))
_GROUPS_A_UNIT = (1, 2, 3, 4, 6, 8, 12)  # that a split reduction aims for


@dataclass(frozen=True)
class Tiling:
    """A config, less its splits."""

    tile_m: int
    tile_n: int
    tile_k: int
    item_m: int
    item_n: int

    @staticmethod
    def of(config: Config) -> "Tiling":
        return Tiling(*(int(config[name]) for name in Tiling.__dataclass_fields__))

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
            for splits in sorted({1, *(each for each in filling if each > 1)}):
                yield {**asdict(tiling), "splits": splits}

    def multiply(self, device: Device) -> list[Path | str]:
        return [source.KERNELS / "gemm_multiply.h"]

    def tilings(self, problem: Conv, device: Device) -> Iterator[Tiling]:
        shape = Matrices.of(problem)
        fewest, most = (32, min(256, device.max_threads)) if device.is_gpu else (4, 16)
        for tile_m, tile_n, tile_k, item in product(_TILES, _TILES, (8, 16), _ITEMS):
            tiling = Tiling(tile_m, tile_n, tile_k, *item)
            is_smallest = tiling.threads == fewest and item == (4, 4)
            if (
                fewest <= tiling.threads <= most
                and tile_m >= 2 * tiling.item_m
                and tile_n >= tiling.item_n
                and tiling.shared_bytes <= min(device.shared_bytes, _MOST_STATIC_BYTES)
                and tiling.loads <= (40 if device.is_gpu else 64)
                and prod(item) <= _most_sums(device)
                and (is_smallest or (tile_m < 2 * shape.rows and tile_n < 2 * shape.columns))
            ):
                yield tiling

    def step_us(self, device: Device, tiling: Tiling, vec: float, groups: int) -> float:
        """The time in which a unit takes one step along k for each of its work-groups. The
        numbers are fitted to an H100."""
        sums = tiling.item_m * tiling.item_n
        instructions = tiling.tile_k * (sums + (tiling.item_m + tiling.item_n) / 2)
        instructions += 75 + tiling.loads * (4 + 12 / vec)
        registers = min(255, int(1.5 * sums + 3 * tiling.loads + 20))
        rounds = ceil_div(groups, max(1, 2**16 // (registers * tiling.threads)))
        # Each round of resident groups stalls for as long as 70 more work items would take.
        lanes = groups * tiling.threads + 70 * rounds
        lanes = lanes if device.is_gpu else 10 * groups * tiling.threads
        return instructions * lanes * device.compute_units / (device.f32_gflops / 2 * 1e3)

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        staging, shape = channels_last_staging(problem, device), Matrices.of(problem)
        inner, tiling, splits = staging.problem, Tiling.of(config), int(config["splits"])
        groups = ceil_div(shape.tiles(tiling.tile_m, tiling.tile_n) * splits, device.compute_units)
        # Filling the pipeline and storing the sums take about as long as 18 more values of k.
        steps = -(-shape.steps / splits // tiling.tile_k) + 18 / tiling.tile_k
        vec = sum(_vectors(inner)) / 2
        time_us = steps * self.step_us(device, tiling, vec, groups)
        time_us = reductions.LAUNCH_US + time_us * (1 + inner.is_integer)
        time_us = max(time_us, reductions.streaming_us(device, inner.bytes_moved))
        if splits > 1:
            time_us += reductions.combine_us(inner, device, splits)
        return time_us + staging.expected_us + reductions.bias_gradient(inner, device).expected_us

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging, shape = channels_last_staging(problem, device), Matrices.of(problem)
        inner, tiling, splits = staging.problem, Tiling.of(config), int(config["splits"])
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
        return staging.around(plan + reductions.bias_gradient(inner, device).plan)


def _vectors(problem: Conv) -> list[int]:
    return [gcd(_WIDEST_LOAD, each.run) for each in matrices.factors(problem)]


def _most_sums(device: Device) -> int:
    """That a work item's registers hold."""
    return 128 if device.vendor in ("nvidia", "amd") else 64
