"""Winograd's forward 3x3 convolution: three transforms round a nested implicit GEMM, all in f32.

The 2x2 tile only halves and adds, so it is as exact as a plain sum. The 4x4 tile saves more, but
it rounds, and so needs `--alg=wino` or `--alg=auto`.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from math import gcd

from tunery.codegen import ceil_div, launch, reads, writes
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Launch, Plan, Scratch
from tunery.primitives.conv import source, timing
from tunery.primitives.conv.geometry import Window
from tunery.primitives.conv.implicit_gemm import ImplicitGemm
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.staging import channels_last_staging, stored_as
from tunery.primitives.implementation import Implementation
from tunery.primitives.storage import Storage
from tunery.records import Config

# By tile and tensor: Toom-Cook matrices for the points 0, 1, -1, (2, -2) and infinity.
_MATRICES: dict[int, dict[str, list[list[float]]]] = {
    2: {
        "src": [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        "weights": [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        "dst": [[1, 1, 1, 0], [0, 1, -1, -1]],
    },
    4: {
        "src": [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        "weights": [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        "dst": [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    },
}
_FEWEST_CHANNELS = 8
_GEMM = ImplicitGemm()


class Winograd(Implementation[Conv]):
    name = "winograd"

    def refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if not problem.is_forward or problem.is_integer:
            return "it is for forward floating-point problems"
        if [(each.kernel, each.stride, each.dilation) for each in shape.windows] != [(3, 1, 1)] * 2:
            return "it needs a dense 3x3 kernel in 2D, with stride 1"
        if min(shape.ic, shape.oc) < _FEWEST_CHANNELS:
            return (
                f"with under {_FEWEST_CHANNELS} channels, its transforms cost more than they save"
            )
        products = _products(problem, 2)
        largest = max(each.nbytes for each in products.tensors)
        if largest > min(device.max_buffer_bytes, device.memory_bytes // 16, 2**32):
            return "its transformed tensors would take too much of the device's memory"
        return _GEMM.refusal(products, device)

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        for tile in (2,) if problem.algorithm == "direct" else (2, 4):
            for config in _GEMM.configs(_products(problem, tile), device):
                if config["splits"] == 1:
                    yield {"tile": tile, **config}

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        products = _products(problem, int(config["tile"]))
        moved = problem.bytes_moved + products.bytes_moved
        transforms_us = 2 * timing.LAUNCH_US + timing.streaming_us(device, 1.2 * moved)
        staging_us = channels_last_staging(problem, device).expected_us
        return _GEMM.expected_us(products, device, config) + transforms_us + staging_us

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging, tile = channels_last_staging(problem, device), int(config["tile"])
        products = _products(problem, tile)
        names = {name: f"transformed_{name}" for name in products.operands}
        scratch = tuple(Scratch(names[each.name], each.nbytes) for each in products.tensors)
        src, weights, dst = (_transform(staging.problem, device, tile, name) for name in names)
        tiling = {name: value for name, value in config.items() if name != "tile"}
        multiply = _GEMM.plan(products, device, tiling).nested("products", names)
        return staging.around(Plan((src, weights), scratch) + multiply + Plan((dst,)))


@lru_cache(maxsize=256)
def _products(problem: Conv, tile: int) -> Conv:
    """The products as a 1x1 convolution of the tiles, with a group for each place in a tile."""
    shape = problem.geometry
    height, width = (ceil_div(each.output, tile) for each in shape.windows)
    geometry = replace(
        shape,
        minibatch=shape.minibatch * height * width,
        groups=(tile + 2) ** 2 * shape.groups,
        windows=(Window(),),
        has_group_dim=True,
    )
    single = Storage(DataType.F32, "any")
    return stored_as(Conv("FWD_I", geometry, single, single, single))


def _transform(problem: Conv, device: Device, tile: int, operand: str) -> Launch:
    shape, matrix = problem.geometry, _MATRICES[tile][operand]
    elements = _products(problem, tile).operands[operand].layout.span // (tile + 2) ** 2
    vec = gcd(4 if tile == 2 else 2, shape.oc if operand == "dst" else shape.ic)
    rows = (", ".join(f"{float(each)!r}f" for each in row) for row in matrix)
    constants = {
        **source.constants(problem),
        **source.result_walk(problem, vec if operand == "dst" else 1),
        "TILE": tile,
        "VEC": vec,
        "STORED_BYTES": vec * problem.storages[operand].dtype.size,
        "TRANSFORMED_BYTES": 4 * vec,
        "ITEMS": elements // vec,
        "ROWS": len(matrix),
        "COLUMNS": len(matrix[0]),
        "MATRIX": "{{" + "}, {".join(rows) + "}}",
    }
    transformed = reads if operand == "dst" else writes
    names = "result.h", "definition.h", "winograd.h", f"winograd_{operand}.cl"
    files = (source.KERNELS / name for name in names)
    threads = min(128, device.max_threads)
    return launch(
        device,
        [*source.headers(problem), *files],
        constants,
        [*source.parameters(problem), transformed("transformed", "f32", f"transformed_{operand}")],
        groups=ceil_div(elements // vec, threads),
        threads=threads,
    )
