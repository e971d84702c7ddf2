"""The kernel's expected time."""

from collections.abc import Iterable, Iterator
from math import log, prod
from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.primitives.conv.reductions import Combining
from tunery.primitives.conv.timing import overlapped
from tunery.primitives.conv.warpgroup.design import Design, Tile, lag
from tunery.primitives.conv.warpgroup.work import TURNED, WIDEST_COPY, Work

_CYCLES_A_US = 1755
_PLAIN = ("sum", "relu", "linear", "clip", "add", "mul")  # other post-ops cost several of these
# A cluster lies within one of the chip's few processing clusters, and some units are left over.
_USABLE = {1: 1.0, 2: 1.0, 4: 0.91, 8: 0.85}


class Costs(NamedTuple):
    """In cycles of one compute unit, unless named otherwise. They are fitted to an H100."""

    launch_us: float = 1.3
    start: float = 850.0  # of a work-group, until its first tile has come
    latency: float = 650.0  # of later tiles, from the cache
    missing: float = 160.0  # more, from memory
    drain: float = 230.0  # between steps, without lag
    product: float = 0.7  # for each cycle at the matrix units' peak
    line: float = 1.7  # a tile's row of 128 bytes
    window: float = 0.36  # more, under a kernel of several taps
    ragged: float = 0.13  # more, where rows straddle taps and the cache is passed by
    caching: float = 0.13  # more, through the cache
    narrow: float = 1.5  # more, for each doubling of the copies in a row
    turning: float = 4.0  # more, in a turned factor
    store: float = 0.16  # an element of the result
    post_op: float = 0.027  # likewise, for each step of the epilogue
    scatter: float = 0.03  # likewise, if it is stored alone
    lone: float = 0.21  # the share of one warpgroup's storing that its work-group waits for
    uneven: float = 0.86  # of the longest phase's extra steps
    pairing: float = 0.02  # more, where clusters are split too
    exchange: float = 1000.0  # a cluster's barriers
    gather: float = 0.26  # an element from another work-group
    memory: float = 0.97  # for each µs of a copy of as many bytes
    combine_us: float = 1.0
    partials: float = 1.0  # for each µs of a copy of them
    cutting: float = 1.1  # likewise, for the pass that cuts f32 into pieces
    # How nearly overlapping times come to the longest. See `overlapped`.
    step_sharpness: float = 2.3  # products and loads
    unit_sharpness: float = 2.6  # a unit's work and one work-group's waits
    memory_sharpness: float = 1.4  # that and memory
    mixing: float = 0.26  # more, for each other work-group, whose loads hide this one's ends
    streaming: float = 0.26  # more, for the logarithm of the steps between the ends


class Model:
    """What all designs of one work share is worked out once."""

    def __init__(self, work: Work, costs: Costs = Costs()) -> None:  # noqa: B008 (frozen)
        problem, device, attributes = work.problem, work.device, work.problem.attributes
        self._work, self._costs = work, costs
        self._combining = Combining.of(problem, device)
        moved = problem.bytes_touched + (work.pieces - 1) * work.factor_bytes
        self._memory_us = costs.memory * device.copying_us(moved)
        self._fixed_us = costs.launch_us + work.staging.expected_us
        if work.pieces > 1:
            cutting_us = device.copying_us((2 + work.pieces) * work.factor_bytes)
            self._fixed_us += costs.combine_us + costs.cutting * cutting_us
        taps = 1 if problem.is_backward_weights else problem.geometry.taps
        self._latency = costs.latency + costs.missing / taps
        longest = prod(ceil_div(each.kernel, each.stride) for each in problem.geometry.windows)
        longest *= problem.geometry.oc * problem.is_backward_data
        self._unevenness = max(0.0, longest / work.matrices.steps - 1)
        self._lines = [self._line(*each) for each in zip(work.orders, work.vectors, strict=True)]
        self._storing = costs.store + costs.scatter * (4 // work.result_vec - 1)
        post_ops = sum(1 if each.kind in _PLAIN else 5 for each in attributes.post_ops)
        self._epilogue = costs.post_op * (post_ops + len(attributes.quantizers))

    def times(self, tile: Tile, designs: Iterable[Design]) -> Iterator[tuple[float, Design]]:
        """The expected µs of a tile's designs."""
        steps = self._step(tile, cached=False), self._step(tile, cached=True)
        return ((self._expected_us(tile, each, steps[each.cached]), each) for each in designs)

    def _expected_us(self, tile: Tile, design: Design, step: float) -> float:
        work, costs, stages = self._work, self._costs, design.stages
        cluster, splits = design.cluster, design.splits
        units = max(1, int(work.device.compute_units * _USABLE[cluster]))
        each_unit = ceil_div(tile.number * cluster * splits, units)
        resident = min(each_unit, tile.resident(stages, cluster * splits))
        waves = ceil_div(each_unit, resident)
        steps = -(-work.matrices.steps // (work.tile_k * cluster * splits))
        lags = lag(work, stages)
        storing = (self._storing + self._epilogue * (splits == 1)) / cluster
        storing += costs.gather * (cluster > 1)
        storing *= min(tile.rows, work.matrices.rows + 16) * tile.columns
        # A unit's work-groups overlap, so it is bound by their work or by one's waits.
        working = each_unit * (steps * step + storing)
        alone = step + costs.drain * (not lags)
        alone = max(alone, (step + self._latency) / (stages - 1 - lags))
        ending = storing * costs.lone / tile.warpgroups + costs.exchange * (cluster > 1)
        waiting = waves * (costs.start + steps * alone + ending)
        waiting += costs.uneven * self._unevenness * steps * max(alone, resident * step)
        busy_us = overlapped(costs.unit_sharpness, working, waiting) / _CYCLES_A_US
        sharpness = costs.memory_sharpness + costs.mixing * (resident - 1)
        sharpness += costs.streaming * log(steps + 1)
        time_us = self._fixed_us + overlapped(sharpness, busy_us, self._memory_us)
        time_us *= 1 + costs.pairing * (cluster > 1 and splits > 1)
        if splits > 1:
            time_us += costs.combine_us + costs.partials * splits * self._combining.split_us
        return time_us

    def _line(self, order: str, vec: int) -> float:
        costs, doublings = self._costs, (WIDEST_COPY // (vec * self._work.size)).bit_length() - 1
        more = costs.turning if order == TURNED else costs.narrow * doublings
        line = costs.line + more + costs.window * (self._work.problem.geometry.taps > 1)
        return line * self._work.slices / 4

    def _step(self, tile: Tile, *, cached: bool) -> float:
        work, costs = self._work, self._costs
        terms = work.pieces * (work.pieces + 1) // 2
        # Narrow products wait for shared memory.
        across = max(tile.columns / 32, (tile.columns + 64) / 64)
        multiplying = costs.product * terms * work.slices / 4 * tile.rows * across
        loading = tile.rows * self._lines[0] + tile.columns * self._lines[1]
        loading *= 1 + (costs.caching if cached else costs.ragged * work.rereads)
        return overlapped(costs.step_sharpness, multiplying, work.pieces * loading)
