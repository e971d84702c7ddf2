"""Batch norm for any device. The kernels say what each parameter trades."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import cast

from tunery.codegen import Constants, Parameter, ceil_div, launch, power_of_two, reads, writes
from tunery.device import Device
from tunery.errors import ConfigError
from tunery.plan import Fill, Launch, Plan, Scratch
from tunery.primitives.bnorm import cost, source
from tunery.primitives.bnorm.knobs import Group, Knobs, searched
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.view import SMALL_TENSOR, View, exact_view, wide_view
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_SECTOR_BYTES = 32
_FAR_BYTES = 2**17


@dataclass(frozen=True)
class Portable(Implementation[BatchNorm]):
    """The same kernels serve each family of layouts, which has its own entry in the list."""

    name: str
    layouts: str
    serves: Callable[[BatchNorm], bool]

    def refusal(self, problem: BatchNorm, device: Device) -> str | None:
        if not self.serves(problem):
            return f"the layout is not {self.layouts}"
        return "the tensor is empty" if 0 in problem.shape else None

    def configs(self, problem: BatchNorm, device: Device) -> Iterator[Config]:
        views = dict.fromkeys(self.view(problem, mv) for mv in self.widths(problem, device))
        listed = chain.from_iterable(searched(problem, device, each) for each in views)
        return (knobs._asdict() for knobs in dict.fromkeys(listed))

    def adapt(self, problem: BatchNorm, device: Device, wanted: Config) -> Config:
        """Any positive values will do, listed or not. Missing ones come from the cost model."""
        known = {name: value for name, value in wanted.items() if name in Knobs._fields}
        if not all(isinstance(value, int) and value >= 0 for value in known.values()):
            raise ConfigError(f"the parameters of {self.name} are whole numbers")
        if len(known) < len(Knobs._fields):
            listed = (
                each
                for each in self.configs(problem, device)
                if each["fuse"] == known.get("fuse", 0)
            )
            best = min(listed, key=lambda each: self.expected_us(problem, device, each), default={})
            known = {**best, **known}
        far, icb, mv, sspb, uspb, uspu, wg, passes, fuse = _knobs(known)
        tensor = self.view(problem, power_of_two(min(mv, max(8, 16 // problem.dtype.size))))
        group = Group(problem, device, tensor, icb, wg)
        return group.fit(far, sspb, uspb, uspu, passes, fuse)._asdict()

    def expected_us(self, problem: BatchNorm, device: Device, config: Config) -> float:
        knobs = _knobs(config)
        tensor = self.view(problem, knobs.mv)
        lanes = knobs.icb // tensor.ch
        if device.is_gpu and not problem.reduces:
            return cost.one_pass_us(problem, device, tensor, knobs)
        strips, row_threads = tensor.strips(lanes), knobs.wg // lanes
        vector_bytes = tensor.vec * problem.dtype.size
        efficiency = cost.access_efficiency(problem, tensor, lanes)

        def walk_us(nbytes: float, rows_each: int, overhead_rows: float = 1.5) -> float:
            groups = strips * ceil_div(tensor.rows, rows_each * row_threads)
            in_flight = knobs.wg * min(knobs.uspu, rows_each) * vector_bytes
            # Every group pays for its channels' coefficients, or for adding up its sums.
            overhead = 1 + overhead_rows / rows_each
            return cost.stream_us(device, nbytes * overhead / efficiency, groups, in_flight)

        summed = cost.summed_bytes(problem)
        moved = problem.bytes_moved - cost.cached_bytes(device, summed)
        if knobs.fuse:
            rows_each = ceil_div(tensor.rows, row_threads)
            return cost.launch_us(device) + walk_us(knobs.passes * summed + moved, rows_each)
        # On a GPU, a group's first loads hide its wait for the coefficients.
        overhead_rows = tensor.ch / 60 if device.is_gpu else 1.5
        total = cost.launch_us(device) + walk_us(moved, knobs.uspb, overhead_rows)
        # The last groups end at different times, and more so the longer each takes.
        total += 0.012 * knobs.uspb * tensor.vec + knobs.wg / 5000 if device.is_gpu else 0
        if problem.reduces:
            chunks = ceil_div(tensor.rows, knobs.sspb * row_threads)
            merging = (1.7 if knobs.far else 2.0) * cost.launch_us(device) + chunks * 0.003
            total += knobs.passes * (merging + walk_us(summed, knobs.sspb))
        return total

    def plan(self, problem: BatchNorm, device: Device, config: Config) -> Plan:
        kernels = _Kernels(self, problem, device, _knobs(config))
        plan = source.clear_workspace(problem, kernels.constants)
        if kernels.knobs.fuse:
            return plan + kernels.whole_strip()
        passes = kernels.knobs.passes * problem.reduces
        for number in range(passes):
            plan += kernels.sum(number)
        return plan + kernels.normalize(passes - 1)

    def view(self, problem: BatchNorm, widest: int) -> View:
        exact = exact_view(problem, widest)
        if exact.vec == widest:
            return exact
        sector = 1 if exact.is_planar else _SECTOR_BYTES // problem.dtype.size
        wide = wide_view(problem, widest, max(widest, sector))
        # In place, one group would read a shared vector while another writes its part.
        return exact if problem.in_place and wide.shares_vectors(widest) else wide

    def widths(self, problem: BatchNorm, device: Device) -> Iterable[int]:
        """The values of `mv` to search."""
        if not device.is_gpu:
            return {8, exact_view(problem, 8).vec}
        full = 8 if problem.is_forward and problem.has_workspace else 16 // problem.dtype.size
        is_small = not problem.reduces and problem.layout.span <= SMALL_TENSOR
        narrow = (2, 4) if is_small and not problem.has_workspace else ()
        return {8, full, exact_view(problem, full).vec, *narrow}

    def headers(self) -> list[Path]:
        return [*source.FORMULAS, source.KERNELS / "strip.h", source.KERNELS / "rows.h"]


class _Kernels:
    def __init__(self, owner: Portable, problem: BatchNorm, device: Device, knobs: Knobs) -> None:
        self.problem, self.device, self.knobs = problem, device, knobs
        self.tensor, self.headers = owner.view(problem, knobs.mv), owner.headers()
        self.lanes = knobs.icb // self.tensor.ch
        self.strips = self.tensor.strips(self.lanes)
        mask_bits = 16 if self.tensor.is_in_blocks else self.tensor.vec
        self.constants = source.constants(problem, self.tensor, self.lanes, mask_bits)

    def whole_strip(self) -> Plan:
        return Plan(
            (self._launch("whole_strip", self.tensor.rows, {"PASSES": self.knobs.passes}, []),)
        )

    def sum(self, number: int) -> Plan:
        """Pass `number`, which leaves `centres_<number>` and `sums_<number>`."""
        width = 2 * self.strips * self.knobs.icb
        centres, sums = (
            Scratch(f"centres_{number}", 2 * width),
            Scratch(f"sums_{number}", 4 * width),
        )
        chunk_rows = self._chunk_rows(self.knobs.sspb)
        chunks = ceil_div(self.tensor.rows, chunk_rows)
        gathers = chunks > 1 and not self.knobs.far
        partial = Scratch(f"partial_sums_{number}", 4 * width * chunks) if gathers else sums
        buffers = [writes("used_centres", "f32", centres.name), writes("sums", "f32", partial.name)]
        if number:
            buffers += [
                reads(f"earlier_{name}", "f32", f"{name}_0") for name in ("centres", "sums")
            ]
        constants = {"SECOND_PASS": number, "ATOMIC": self.knobs.far}
        summing = self._launch("sum", chunk_rows, constants, buffers)
        if not gathers:
            fills = (Fill(sums.name, sums.nbytes),) * self.knobs.far
            return Plan((*fills, summing), (centres, sums))
        gather = launch(
            self.device,
            [source.KERNELS / "gather.cl"],
            {"WIDTH": width, "CHUNKS": chunks, "LANES": 8},
            [reads("partial_sums", "f32", partial.name), writes("sums", "f32", sums.name)],
            groups=ceil_div(width, 8),
            threads=min(256 if self.device.is_gpu else 16, self.device.max_threads),
        )
        return Plan((summing, gather), (centres, sums, partial))

    def normalize(self, last_pass: int) -> Plan:
        buffers = [
            reads("used_centres", "f32", f"centres_{last_pass}"),
            reads("sums", "f32", f"sums_{last_pass}"),
        ] * self.problem.reduces
        constants = {"STRIP_BY_STRIP": not self.problem.reduces and self._strips_lie_apart()}
        chunk_rows = self._chunk_rows(self.knobs.uspb)
        return Plan((self._launch("normalize", chunk_rows, constants, buffers),))

    def _strips_lie_apart(self) -> bool:
        """Whether each strip has long stretches of memory to itself."""
        outer = (axis for axis in self.tensor.channel_axes if axis.weight <= self.knobs.icb)
        return any(axis.stride * self.problem.dtype.size >= _FAR_BYTES for axis in outer)

    def _chunk_rows(self, rows_each: int) -> int:
        return rows_each * self.knobs.wg // self.lanes

    def _launch(
        self, name: str, chunk_rows: int, own: Constants, buffers: list[Parameter]
    ) -> Launch:
        shared = {"BATCH": self.knobs.uspu, "CHUNK_ROWS": chunk_rows}
        return launch(
            self.device,
            [*self.headers, source.KERNELS / f"{name}.cl"],
            {**self.constants, **shared, **own},
            source.parameters(self.problem, loads_early=name != "sum") + buffers,
            groups=self.strips * ceil_div(self.tensor.rows, chunk_rows),
            threads=self.knobs.wg,
        )


def _knobs(config: Config) -> Knobs:
    return Knobs(**cast("Mapping[str, int]", config))
