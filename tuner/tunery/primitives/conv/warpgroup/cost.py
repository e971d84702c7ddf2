"""The kernel's expected time."""

from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.primitives.conv.reductions import Combining
from tunery.primitives.conv.timing import copying_us, overlapped
from tunery.primitives.conv.warpgroup.design import Design, Tile, lag
from tunery.primitives.conv.warpgroup.work import TURNED, WIDEST_COPY, Work

_CYCLES_A_US = 1755
_PLAIN = ("sum", "relu", "linear", "clip", "add", "mul")  # other post-ops cost several of these
# A cluster lies within one of the chip's few processing clusters, and some units are left over.
_USABLE = {1: 1.0, 2: 1.0, 4: 0.91, 8: 0.85}


class Costs(NamedTuple):
    """In cycles of one compute unit, unless named otherwise. They are fitted to an H100."""

    launch_us: float = 1.6
    start: float = 480.0  # of a work-group, until its first tile has come
    latency: float = 540.0  # of later tiles, from the cache
    missing: float = 210.0  # more, from memory
    drain: float = 180.0  # between steps, without lag
    sync: float = 8.4  # between any steps
    product: float = 0.6  # for each cycle at the matrix units' peak
    line: float = 1.5  # a tile's row of 128 bytes
    window: float = 0.42  # more, under a kernel of several taps
    ragged: float = 0.23  # more, where rows straddle taps and the cache is passed by
    caching: float = 0.27  # more, through the cache
    narrow: float = 1.1  # more, for each doubling of the copies in a row
    turning: float = 2.0  # more, in a turned factor
    copy: float = 17.0  # a warp's instructions for one copy
    store: float = 0.18  # an element of the result
    post_op: float = 0.024  # likewise, for each step of the epilogue
    scatter: float = 0.054  # likewise, if it is stored alone
    lone: float = 0.78  # times as long for one warpgroup's storing as for a full unit's
    tail: float = 1.8  # the share of a wave that a last, short one takes
    exchange: float = 900.0  # a cluster's barriers
    gather: float = 0.2  # an element from another work-group
    memory: float = 0.99  # for each µs of a copy of as many bytes
    combine_us: float = 0.74
    partials: float = 1.0  # for each µs of a copy of them
    cutting: float = 1.1  # likewise, for the pass that cuts f32 into pieces
    unit_sharpness: float = 2.0
    memory_sharpness: float = 2.5
    step_sharpness: float = 2.0


class Model:
    """What all designs of one work share is worked out once."""

    def __init__(self, work: Work, costs: Costs = Costs()) -> None:  # noqa: B008 (frozen)
        problem, device, attributes = work.problem, work.device, work.problem.attributes
        self._work, self._costs = work, costs
        self._combining = Combining.of(problem, device)
        moved = problem.bytes_touched + (work.pieces - 1) * work.factor_bytes
        self._memory_us = costs.memory * copying_us(device, moved)
        self._fixed_us = costs.launch_us + work.staging.expected_us
        if work.pieces > 1:
            cutting_us = copying_us(device, (2 + work.pieces) * work.factor_bytes)
            self._fixed_us += costs.combine_us + costs.cutting * cutting_us
        taps = 1 if problem.is_backward_weights else problem.geometry.taps
        self._latency = costs.latency + costs.missing / taps
        self._lines = [self._line(*each) for each in zip(work.orders, work.vectors, strict=True)]
        self._storing = costs.store + costs.scatter * (4 // work.result_vec - 1)
        post_ops = sum(1 if each.kind in _PLAIN else 5 for each in attributes.post_ops)
        self._epilogue = costs.post_op * (post_ops + len(attributes.quantizers))

    def expected_us(self, tile: Tile, design: Design) -> float:
        work, costs, (*_, stages, cluster, splits, cached) = self._work, self._costs, design
        units = max(1, int(work.device.compute_units * _USABLE[cluster]))
        each_unit = ceil_div(tile.number * cluster * splits, units)
        waves = max(1.0, each_unit / tile.resident(stages, cluster * splits))
        waves += costs.tail * (-waves % 1)
        steps = -(-work.matrices.steps // (work.tile_k * cluster * splits))
        step, lags = self._step(tile, cached), lag(work, stages)
        storing = (self._storing + self._epilogue * (splits == 1)) / cluster
        storing += costs.gather * (cluster > 1)
        storing *= min(tile.rows, work.matrices.rows + 16) * tile.columns
        # A unit's work-groups overlap, so it is bound by their work or by one's waits.
        working = each_unit * (steps * step + storing)
        alone = step + costs.sync + costs.drain * (not lags)
        alone = max(alone, (step + self._latency) / (stages - 1 - lags))
        ending = storing * costs.lone / tile.warpgroups + costs.exchange * (cluster > 1)
        waiting = waves * (costs.start + steps * alone + ending)
        busy_us = overlapped(costs.unit_sharpness, working, waiting) / _CYCLES_A_US
        time_us = self._fixed_us + overlapped(costs.memory_sharpness, busy_us, self._memory_us)
        if splits > 1:
            time_us += costs.combine_us + costs.partials * splits * self._combining.split_us
        return time_us

    def _line(self, order: str, vec: int) -> float:
        costs, doublings = self._costs, (WIDEST_COPY // (vec * self._work.size)).bit_length() - 1
        more = costs.turning if order == TURNED else costs.narrow * doublings
        return costs.line + more + costs.window * (self._work.problem.geometry.taps > 1)

    def _step(self, tile: Tile, cached: int) -> float:
        work, costs = self._work, self._costs
        terms = work.pieces * (work.pieces + 1) // 2
        # Narrow products wait for shared memory.
        across = max(tile.columns / 32, (tile.columns + 64) / 64)
        multiplying = costs.product * terms * work.slices / 4 * tile.rows * across
        loading = tile.rows * self._lines[0] + tile.columns * self._lines[1]
        loading *= 1 + (costs.caching if cached else costs.ragged * work.rereads)
        issuing = tile.warpgroups * tile.copies * costs.copy
        return overlapped(costs.step_sharpness, multiplying, work.pieces * max(loading, issuing))
