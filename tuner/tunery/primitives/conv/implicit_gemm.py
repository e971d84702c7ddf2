"""Convolution as tiled matrix products, in all three directions, on any device."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import product
from math import gcd, prod
from pathlib import Path

from tunery.codegen import Constants, ceil_div, launch, writes
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Plan, Scratch
from tunery.primitives.conv import reductions, source
from tunery.primitives.conv.geometry import AXES
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import channels_last_staging
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_LONGEST_AXIS = 2**30
_MOST_PHASES = 4096
_MOST_WASTE = 256  # products for each one that counts, unless they are few anyway
_FEW_PRODUCTS = 2**28
_MOST_PARTIAL_BYTES = 2**28
_MOST_STATIC_BYTES = 48 * 1024  # CUDA's limit for a shared array of fixed size
_TILES = (8, 16, 32, 64, 128, 256)
_ITEMS = ((4, 4), (8, 4), (4, 8), (8, 8), (16, 8))
_GROUPS_A_UNIT = (1, 2, 3, 4, 6, 8, 12)  # that a split reduction aims for


@dataclass(frozen=True)
class Matrices:
    """The products that gemm_matrices.h makes of a problem."""

    rows: int
    columns: int
    steps: float  # along k; the mean over phases
    count: int

    @staticmethod
    def of(problem: Conv) -> "Matrices":
        shape = problem.geometry
        if problem.is_forward:
            return Matrices(shape.output_points, shape.oc, shape.taps * shape.ic, shape.groups)
        if problem.is_backward_weights:
            return Matrices(shape.oc, shape.taps * shape.ic, shape.output_points, shape.groups)
        phases = prod(each.stride for each in shape.windows)
        rows = shape.minibatch * prod(ceil_div(each.input, each.stride) for each in shape.windows)
        return Matrices(rows, shape.ic, shape.taps * shape.oc / phases, shape.groups * phases)

    def tiles(self, tile_m: int, tile_n: int) -> int:
        return self.count * ceil_div(self.rows, tile_m) * ceil_div(self.columns, tile_n)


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
        if problem.is_empty:
            return "the minibatch is empty"
        matrices = Matrices.of(problem)
        longest = max(matrices.rows, matrices.columns, problem.terms, matrices.tiles(32, 8))
        if longest > _LONGEST_AXIS or source.constants(problem)["COORDINATE"] != "s32":
            return "an axis of its matrices is too long for 32-bit indices"
        if matrices.count > _MOST_PHASES * problem.geometry.groups:
            return f"the strides make more than {_MOST_PHASES} phases"
        products = matrices.count * matrices.rows * matrices.columns * matrices.steps
        if products > max(_FEW_PRODUCTS, _MOST_WASTE * problem.flops / 2):
            return "nearly all of its products would be with padding"
        if not any(self.tilings(problem, device)):
            return "the device's work-groups are too small for a tile"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        matrices = Matrices.of(problem)
        fitting = _MOST_PARTIAL_BYTES // (4 * prod(problem.geometry.shapes[problem.result]))
        for tiling in self.tilings(problem, device):
            tiles = matrices.tiles(tiling.tile_m, tiling.tile_n)
            most = min(fitting, int(matrices.steps) // max(32, 2 * tiling.tile_k))
            filling = (min(most, each * device.compute_units // tiles) for each in _GROUPS_A_UNIT)
            for splits in sorted({1, *(each for each in filling if each > 1)}):
                yield {**asdict(tiling), "splits": splits}

    def multiply(self, device: Device) -> list[Path | str]:
        return [source.KERNELS / "gemm_multiply.h"]

    def tilings(self, problem: Conv, device: Device) -> Iterator[Tiling]:
        matrices = Matrices.of(problem)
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
                and (is_smallest or (tile_m < 2 * matrices.rows and tile_n < 2 * matrices.columns))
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
        staging, matrices = channels_last_staging(problem, device), Matrices.of(problem)
        inner, tiling, splits = staging.problem, Tiling.of(config), int(config["splits"])
        groups = ceil_div(
            matrices.tiles(tiling.tile_m, tiling.tile_n) * splits, device.compute_units
        )
        # Filling the pipeline and storing the sums take about as long as 18 more values of k.
        steps = -(-matrices.steps / splits // tiling.tile_k) + 18 / tiling.tile_k
        time_us = steps * self.step_us(device, tiling, sum(_vectors(inner)) / 2, groups)
        time_us = reductions.LAUNCH_US + time_us * (1 + inner.is_integer)
        time_us = max(time_us, reductions.streaming_us(device, inner.bytes_moved))
        if splits > 1:
            time_us += reductions.combine_us(inner, device, splits)
        return time_us + staging.expected_us + reductions.bias_gradient(inner, device).expected_us

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging, matrices = channels_last_staging(problem, device), Matrices.of(problem)
        inner, tiling, splits = staging.problem, Tiling.of(config), int(config["splits"])
        partial_type = DataType.S32 if inner.is_integer else DataType.F32
        elements, vec = reductions.partial_layout(inner).span, gcd(4, matrices.columns)
        constants = {
            **source.constants(inner),
            **source.result_walk(inner, vec),
            **_matrix_constants(inner),
            **{name.upper(): int(value) for name, value in config.items()},
            "ROWS": matrices.rows,
            "COLUMNS": matrices.columns,
            "PARTIAL_TYPE": partial_type,
            "PARTIAL_BYTES": 4 * vec,
            "PARTIAL_ELEMENTS": elements,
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
            source.parameters(inner) + [writes("partials", partial_type)] * (splits > 1),
            groups=matrices.tiles(tiling.tile_m, tiling.tile_n) * splits,
            threads=tiling.threads,
        )
        plan = Plan((kernel,))
        if splits > 1:
            plan += Plan(scratch=(Scratch("partials", 4 * splits * elements),))
            plan += reductions.combine(inner, device, "partials", splits, partial_type).plan
        return staging.around(plan + reductions.bias_gradient(inner, device).plan)


def _most_sums(device: Device) -> int:
    """That a work item's registers hold."""
    return 128 if device.vendor in ("nvidia", "amd") else 64


def _vectors(problem: Conv) -> tuple[int, int]:
    """The elements in one load of A and of B."""
    shape = problem.geometry
    if problem.is_forward:
        return gcd(4, shape.ic), gcd(4, shape.taps * shape.ic)
    return gcd(4, shape.oc), gcd(4, shape.ic)


def _matrix_constants(problem: Conv) -> Constants:
    constants: dict[str, int | str] = {}
    tensors = problem.factors if problem.is_forward else problem.factors[::-1]
    along_k = not problem.is_backward_weights, problem.is_forward
    for name, tensor, vec, is_along_k in zip(
        "AB", tensors, _vectors(problem), along_k, strict=True
    ):
        dtype = problem.storages[tensor].dtype
        constants |= {f"{name}_TENSOR": tensor, f"{name}_TYPE": dtype, f"{name}_VEC": vec}
        constants |= {f"{name}_BYTES": vec * dtype.size, f"{name}_ALONG_K": is_along_k}
    for axis, each in zip(AXES.upper(), problem.geometry.dhw, strict=True):
        if problem.is_backward_data:
            is_whole = (each.kernel, each.padding) == (1, 0)
            clips = not is_whole or each.output < ceil_div(each.input, each.stride)
        else:
            clips = each.padding > 0 or each.end_padding > 0
        constants[f"CLIPS_{axis}"] = clips
        constants[f"TAP_GAP_{axis}"] = each.stride // gcd(each.stride, each.dilation)
    return constants
