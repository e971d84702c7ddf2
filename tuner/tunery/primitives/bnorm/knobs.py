"""The parameters of the portable batch norms: which to search, and how to make any of them work."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from tunery.codegen import ceil_div, power_of_two
from tunery.device import Device
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.view import MOST_ROWS, View

_MOST_UNROLL = 8


class Knobs(NamedTuple):
    far: int = 0
    icb: int = 32
    mv: int = 8
    sspb: int = 1
    uspb: int = 1
    uspu: int = 1
    wg: int = 64
    passes: int = 1
    fuse: int = 0


class Group:
    """The work-group nearest to `icb` channels and `wg` work items that works for a view."""

    def __init__(self, problem: BatchNorm, device: Device, tensor: View, icb: int, wg: int) -> None:
        sub_group = next(iter(device.sub_group_sizes), 1)
        fewest = max(icb, sub_group, tensor.lane_counts(1)[0] * tensor.ch)
        wg = power_of_two(min(max(wg, fewest), device.max_threads))
        lanes = tensor.lane_counts(max(1, min(icb, wg) // tensor.ch))[-1]
        # The partial sums, and five floats for each channel of the strip, are in local memory.
        while 4 * lanes * tensor.ch * (2 * wg // max(lanes, sub_group) + 5) > device.shared_bytes:
            wg //= 2
            lanes = min(lanes, wg // tensor.ch)
        while problem.in_place and tensor.shares_vectors(lanes):
            lanes *= 2
            wg = max(wg, lanes)
        self._problem, self._device, self._tensor = problem, device, tensor
        self._lanes, self._wg = lanes, wg
        self._rows_each = ceil_div(tensor.rows * lanes, wg)
        self._can_fuse = problem.reduces and tensor.fold == 1 and self._rows_each <= MOST_ROWS

    def fit(self, far: int, sspb: int, uspb: int, uspu: int, passes: int, fuse: int) -> Knobs:
        """The nearest knobs that work, with those that have no effect set to one value."""
        problem, most = self._problem, min(self._rows_each, MOST_ROWS)
        fuses = fuse > 0 and self._can_fuse
        sums_apart = problem.reduces and not fuses
        has_atomics = self._device.float_atomics and not problem.deterministic
        return Knobs(
            far=int(far > 0 and sums_apart and has_atomics),
            icb=self._lanes * self._tensor.ch,
            mv=self._tensor.vec,
            sspb=min(sspb or 1, most) if sums_apart else 1,
            uspb=1 if fuses else min(uspb or 1, most),
            uspu=min(uspu or 1, _MOST_UNROLL, most),
            wg=self._wg,
            passes=2 if passes > 1 and problem.is_forward and problem.reduces else 1,
            fuse=int(fuses),
        )

    def searched(self) -> Iterator[Knobs]:
        device = self._device
        if not self._problem.reduces:
            for uspb in (1, 2, 4, 8) if device.is_gpu else (32, 256):
                yield self.fit(0, 1, uspb, uspb if device.is_gpu else 4, passes=1, fuse=0)
            return
        if self._can_fuse:
            yield from (self.fit(0, 1, 1, uspu, passes=1, fuse=1) for uspu in (4, 8))
        per_unit = self._rows_each * self._tensor.strips(self._lanes) // device.compute_units
        uspb = 8 if device.is_gpu else 128
        lengths = dict.fromkeys(4 * ceil_div(per_unit + 1, 4 * groups) for groups in (2, 4, 8))
        for sspb, far in product(lengths, (0, 1)):
            yield self.fit(far, sspb, uspb, 4, passes=1, fuse=0)
        # Never faster, but there for inputs that one pass would get wrong.
        yield self.fit(0, min(lengths), uspb, 4, passes=2, fuse=0)


def searched(problem: BatchNorm, device: Device, tensor: View) -> Iterator[Knobs]:
    """Some come more than once."""
    for wg in (128, 256, 512) if device.is_gpu else (16, 64):
        for lanes in _lane_counts(problem, tensor, wg):
            yield from Group(problem, device, tensor, lanes * tensor.ch, wg).searched()


def _lane_counts(problem: BatchNorm, tensor: View, wg: int) -> list[int]:
    counts = tensor.lane_counts(min(32, wg // tensor.ch))
    if tensor.is_planar:
        return [each for each in counts if tensor.suits_planes(each, _MOST_UNROLL * wg)]
    # Narrow strips read short runs, and pay only where they let a group sum a whole strip.
    is_small = problem.reduces and tensor.rows <= 4 * _MOST_UNROLL * wg
    return counts[-5 if is_small else -3 :]
