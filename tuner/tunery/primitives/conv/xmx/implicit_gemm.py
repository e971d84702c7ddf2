"""The implicit GEMM, with XMX for its tile multiply."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from tunery.codegen import intel
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Plan
from tunery.primitives.conv.implicit_gemm import ImplicitGemm, Tiling
from tunery.primitives.conv.matrices import Matrices
from tunery.primitives.conv.problem import Conv
from tunery.records import Config

_ITEM_N = 4
_MOST_LOADED_BYTES = 96  # by a work item, for one tile: more would take registers from the sums


class XmxImplicitGemm(ImplicitGemm):
    name = "xmx_implicit_gemm"

    def refusal(self, problem: Conv, device: Device) -> str | None:
        if refusal := intel.xmx_refusal(device):
            return refusal
        if not problem.is_integer and problem.operand_types not in (
            {DataType.BF16},
            {DataType.F16},
        ):
            return "it multiplies bf16 by bf16, f16 by f16, or 8-bit integers"
        if problem.has_zero_points:
            return "less their zero points, the factors would not fit 8 bits"
        return super().refusal(problem, device)

    def multiply(self, device: Device) -> list[Path | str]:
        return [*intel.xmx_headers(device), Path(__file__).parent / "kernels" / "gemm_multiply.h"]

    def tilings(self, problem: Conv, device: Device) -> Iterator[Tiling]:
        matrices, lanes = Matrices.of(problem), intel.xmx_lanes(device)
        size, narrowest = problem.storages[problem.factors[0]].dtype.size, _ITEM_N * lanes
        for tile_m, tile_n, k_bytes, item_m in product(
            (32, 64, 128, 256), (narrowest, 2 * narrowest, 4 * narrowest), (32, 64), (8, 16)
        ):
            tiling = Tiling(tile_m, tile_n, k_bytes // size, item_m, _ITEM_N)
            if (
                tiling.threads <= min(intel.XMX_MOST_THREADS, device.max_threads)
                and 2 * (tile_m + tile_n) * (k_bytes + 4) <= device.shared_bytes
                and tiling.loads * size <= _MOST_LOADED_BYTES
                and tile_m < max(2 * matrices.rows, 33)
                and tile_n < max(2 * matrices.columns, narrowest + 1)
            ):
                yield tiling

    def step_us(self, device: Device, tiling: Tiling, vec: float, groups: int) -> float:
        """Moving the tiles takes the vector units longer than multiplying them takes XMX. A unit
        is taken to stall for as long as 64 more work items would take."""
        moves = tiling.loads * (3 + 12 / vec) + tiling.tile_k / 16 * (tiling.item_m + 16)
        lanes = groups * tiling.threads + 64
        return (40 + moves) * lanes * device.compute_units / (device.f32_gflops / 2 * 1e3)

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        plan = super().plan(problem, intel.at_sub_group(device, intel.xmx_lanes(device)), config)
        return intel.with_room_for(int(config["item_m"]) * _ITEM_N, plan, device)
