"""Layer norm's kernel to tune, and the reference that it is verified against."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

from tunery.codegen import Constants, ceil_div, launch, reads, takes, writes
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.implementation import Implementation, ReferenceImplementation
from tunery.records import Config
from tunery_layernorm.problem import LayerNorm

_KERNELS = Path(__file__).with_name("kernels")
_MOST_ROWS = 2**20  # so that groups times threads fits 32 bits


class RowPerGroup(Implementation[LayerNorm]):
    name = "row_per_group"

    def refusal(self, problem: LayerNorm, device: Device) -> str | None:
        return f"it takes up to {_MOST_ROWS:,} rows" if problem.rows > _MOST_ROWS else None

    def configs(self, problem: LayerNorm, device: Device) -> Iterable[Config]:
        for threads, vec in product((16, 32, 64, 128, 256), (1, 2, 4, 8)):
            is_aligned = problem.columns % vec == 0 and vec * problem.dtype.size <= 16
            if is_aligned and threads <= device.max_threads:
                yield {"wg": threads, "vec": vec}

    def expected_us(self, problem: LayerNorm, device: Device, config: Config) -> float:
        """Narrow loads and idle threads both waste bandwidth."""
        vec, width = int(config["vec"]), int(config["wg"]) * int(config["vec"])
        busy = problem.columns / (ceil_div(problem.columns, width) * width)
        return 3 + problem.floor_us(device) * (1 + 1 / vec) / busy

    def plan(self, problem: LayerNorm, device: Device, config: Config) -> Plan:
        vec = int(config["vec"])
        constants = {"VEC": vec, "VEC_BYTES": vec * problem.dtype.size}
        return _plan(problem, device, self.name, constants, problem.rows, int(config["wg"]))


class Reference(ReferenceImplementation[LayerNorm]):
    def expected_us(self, problem: LayerNorm, device: Device, config: Config) -> float:
        return 3 + 20 * problem.floor_us(device)

    def plan(self, problem: LayerNorm, device: Device, config: Config) -> Plan:
        return _plan(problem, device, self.name, {}, ceil_div(problem.rows, 64), 64)


def _plan(
    problem: LayerNorm, device: Device, name: str, constants: Constants, groups: int, threads: int
) -> Plan:
    shape: Constants = {"TYPE": problem.dtype, "ROWS": problem.rows, "COLUMNS": problem.columns}
    parameters = [
        reads("src", problem.dtype),
        reads("scale", "f32"),
        reads("shift", "f32"),
        writes("dst", problem.dtype),
        takes("eps"),
    ]
    sources = [_KERNELS / f"{name}.cl"]
    step = launch(
        device, sources, {**shape, **constants}, parameters, groups=groups, threads=threads
    )
    return Plan((step,))
