"""Narrow convolutions by plain multiply-adds, on any device and in every type."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import gcd

from tunery.codegen import ceil_div
from tunery.codegen.nvidia import REGISTER_FILE
from tunery.device import Device
from tunery.primitives.conv.configs import fields
from tunery.primitives.conv.narrow.base import Narrow
from tunery.primitives.conv.narrow.direct_design import DirectDesign
from tunery.primitives.conv.narrow.sweep import images, sweeps
from tunery.primitives.conv.narrow.tiling import Sizes, Tiling
from tunery.primitives.conv.problem import Conv
from tunery.records import Config

_WIDEST_GROUP = 72
_FEW_CHANNELS = 8
_MOST_REGISTERS = 230
# These keep a compile to about a second.
_MOST_UNROLLED_PRODUCTS = 2100
_MOST_UNROLLED_ROWS = 40
_MOST_OUTPUTS = 128
# A thread with more weights than this never reads them for itself.
_FEW_WEIGHTS = 160
_SHORT_SUM = 25  # terms: memory bounds such a problem, so any tile may win
_ITEMS_A_UNIT = 1024  # that keep a GPU busy


class _Portable(Narrow):
    most_axes = 3
    longest_window = 256
    spans_groups: bool

    @abstractmethod
    def vectors(self, problem: Conv) -> list[tuple[int, int]]:
        """The pairs of `vec` and `step` to try."""

    def designs(self, problem: Conv, device: Device) -> Iterator[DirectDesign]:
        make = _gradient_designs if problem.is_backward_weights else _filter_designs
        for tiling in _tilings(self, problem, device):
            designs = {(e.threads, e.lanes, e.resident): e for e in make(tiling, device)}.values()
            yield from (each for each in designs if each.threads <= device.max_threads)

    def design(self, problem: Conv, device: Device, config: Config) -> DirectDesign:
        tiling = Tiling.of(problem, fields(Sizes, config), spans_groups=self.spans_groups)
        threads, lanes = int(config["wg"]), int(config["lanes"])
        return DirectDesign(tiling, device, threads, lanes, int(config.get("resident", 0)))


class Depthwise(_Portable):
    name = "depthwise"
    spans_groups = True

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        if not problem.geometry.is_depthwise:
            return "it needs groups of one input and one output channel"
        return None

    def vectors(self, problem: Conv) -> list[tuple[int, int]]:
        widest = gcd(problem.geometry.groups, 8 if problem.is_integer else 4)
        return [(vec, 1) for vec in (1, 2, 4, 8) if widest % vec == 0]


class Direct(_Portable):
    name = "direct"
    spans_groups = False

    def shape_refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if min(shape.ic, shape.oc) > (_WIDEST_GROUP if shape.groups > 1 else _FEW_CHANNELS):
            return (
                f"it takes groups of up to {_WIDEST_GROUP} channels, or one group with up to "
                f"{_FEW_CHANNELS} on one side"
            )
        if shape.is_depthwise and not any(e.is_planar for e in images(self.wanted(problem))):
            return "`depthwise` is this kernel, for channels-last images"
        return None

    def wanted(self, problem: Conv) -> Conv:
        return self.with_images(problem, *(self.planar_or_any(problem, e) for e in ("src", "dst")))

    def vectors(self, problem: Conv) -> list[tuple[int, int]]:
        first, second = images(problem)
        # The shortest vector that covers a group in as few, if that keeps accesses whole.
        evened = (ceil_div(second.group, ceil_div(second.group, each)) for each in (2, 4, 8, 16))
        vecs = {vec if second.group % 4 else 1 << (vec - 1).bit_length() for vec in evened}
        longest = max(each for each in (1, 2, 3, 4) if first.group % each == 0)
        if first.is_planar or first.group <= 4:
            steps = {1, longest}
        else:
            steps = {longest, gcd(first.group, 2), gcd(first.group, 16 // first.dtype.size, 8)}
        if problem.is_backward_weights:
            steps.add(gcd(first.group, 2))
        return list(product(sorted(vecs), sorted(steps)))


def _tilings(implementation: _Portable, problem: Conv, device: Device) -> Iterator[Tiling]:
    """Those that fit, but for any that are far smaller than the problem calls for."""
    spans_groups, (_, down, across) = implementation.spans_groups, sweeps(problem)
    lengths = (1, 2, 4, 8, 16) if across.taps > 5 or down.taps == 1 else (1, 2, 4, 8)
    widths = across.runs(lengths)
    if any(each.is_planar for each in images(problem)):
        widths = sorted({*widths, *(each for each in lengths if each < across.cells)})
    heights = [(rows, 0) for rows in down.runs((1, 2, 4, 7))]
    heights += [(1, 1)] * (down.taps * down.up > (5 if spans_groups else 1))
    tilings = (
        Tiling.of(problem, Sizes(*vector, rows, width, loop), spans_groups=spans_groups)
        for vector, (rows, loop), width in product(implementation.vectors(problem), heights, widths)
    )
    is_short = problem.geometry.taps * images(problem)[0].group <= _SHORT_SUM
    enough = 0 if is_short else problem.flops / 2 / (device.compute_units * _ITEMS_A_UNIT)
    # Small ones come last, as only the largest tells whether they are needed.
    waiting, largest = [], 0
    for tiling in filter(_fits, tilings):
        largest = max(largest, _size(tiling))
        if _size(tiling) >= enough / 8:
            yield tiling
        else:
            waiting.append(tiling)
    yield from (each for each in waiting if _size(each) >= min(enough, largest) / 8)


def _fits(tiling: Tiling) -> bool:
    registers = tiling.registers if tiling.problem.is_backward_weights else tiling.staged_registers
    return (
        tiling.products <= _MOST_UNROLLED_PRODUCTS
        and tiling.outputs <= _MOST_OUTPUTS
        and tiling.window[0] <= _MOST_UNROLLED_ROWS
        and registers <= _MOST_REGISTERS
    )


def _size(tiling: Tiling) -> int:
    """The products that a thread makes for one tile."""
    return tiling.products * (1 if tiling.problem.is_backward_weights else tiling.steps)


def _filter_designs(tiling: Tiling, device: Device) -> Iterator[DirectDesign]:
    weights = tiling.weights * tiling.steps
    if weights <= _FEW_WEIGHTS and tiling.registers <= _MOST_REGISTERS:
        yield from (DirectDesign(tiling, device, threads, 0) for threads in (64, 256))
    if weights > _FEW_WEIGHTS // 4:
        for lanes, threads in product(_lanes(tiling, tiling.vectors), (128, 256)):
            if (design := DirectDesign(tiling, device, threads // lanes * lanes, lanes)).depth:
                yield design


def _gradient_designs(tiling: Tiling, device: Device) -> Iterator[DirectDesign]:
    is_planar = tiling.images[1].is_planar
    jobs, registers = tiling.vectors * tiling.steps, tiling.registers
    for lanes, threads in product(_lanes(tiling, jobs), (128, 256)):
        most = REGISTER_FILE // (threads * registers)
        for resident in {min(most, 1024 // threads), min(most, 512 // threads), 256 // threads}:
            yield DirectDesign(tiling, device, threads // lanes * lanes, lanes, resident)
    # A lone walker for each slab, if it has few turns.
    lanes = min(jobs, 1 if is_planar else max(2, 16 // tiling.vec))
    for threads in (256, 512):
        if tiling.tiles * lanes <= 16 * threads and threads * registers <= REGISTER_FILE:
            yield DirectDesign(tiling, device, threads // lanes * lanes, lanes, 0)


def _lanes(tiling: Tiling, count: int) -> list[int]:
    """Slabs that divide `count` nearly evenly. In a planar image, each lane has whole warps."""
    if tiling.images[1].is_planar:
        return sorted({1, gcd(count, 4)})
    # Depthwise gradients are bound by memory, which wants longer runs of channels.
    fewer = 16 if tiling.spans_groups and tiling.problem.is_backward_weights else 8
    return sorted({_even_slab(count, fewer), _even_slab(count, 32)})


@lru_cache(maxsize=256)
def _even_slab(count: int, about: int) -> int:
    options = range(min(count, about * 3 // 2), min(count, about) * 3 // 4, -1)
    return min(options, key=lambda each: (-count % each, abs(each - about)))
