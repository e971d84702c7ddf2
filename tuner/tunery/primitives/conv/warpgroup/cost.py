"""The kernel's expected time."""

from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.primitives.conv import reductions
from tunery.primitives.conv.warpgroup.design import Design, Tile, lag
from tunery.primitives.conv.warpgroup.work import WIDEST_COPY, Work

_CYCLES_A_US = 1755
_PLAIN = ("sum", "relu", "linear", "clip", "add", "mul")  # other post-ops cost several of these
# A cluster lies within one of the chip's few processing clusters, and some units are left over.
_USABLE = {1: 1.0, 2: 1.0, 4: 0.91, 8: 0.85}


class Costs(NamedTuple):
    """In cycles of one compute unit, unless named otherwise. They are fitted to an H100."""

    launch_us: float = 1.3
    start: float = 550.0  # of a work-group, until its first tile has come
    latency: float = 700.0  # of later tiles
    drain: float = 180.0  # between steps, without lag
    product: float = 0.9  # for each cycle at the matrix units' peak
    line: float = 2.6  # a tile's row of 128 bytes
    ragged: float = 0.34  # more, where rows straddle taps and the cache is passed by
    caching: float = 0.19  # more, through the cache
    narrow: float = 1.0  # more, for each doubling of the copies in a row
    copy: float = 20.0  # a warp's instructions for one copy
    store: float = 0.16  # an element of the result
    post_op: float = 0.006  # likewise, for each step of the epilogue
    scatter: float = 0.023  # likewise, if it is stored alone
    lone: float = 1.8  # times as long for one warpgroup's storing as for a full unit's
    exchange: float = 860.0  # a cluster's barriers
    gather: float = 0.2  # an element from another work-group
    memory: float = 1.1  # for each µs of a copy of as many bytes
    combine_us: float = 0.9
    partials: float = 0.8  # for each µs of a copy of them
    cutting: float = 1.0  # likewise, for the pass that cuts f32 into pieces


_FITTED = Costs()


def expected_us(tile: Tile, design: Design, costs: Costs = _FITTED) -> float:
    work, sharers = tile.work, design.cluster * design.splits
    problem, device = work.problem, work.device
    units = max(1, int(device.compute_units * _USABLE[design.cluster]))
    each_unit = ceil_div(tile.number * sharers, units)
    waves = ceil_div(each_unit, tile.resident(design.stages, sharers))
    steps = -(-work.matrices.steps // (work.tile_k * design.cluster * design.splits))
    step, storing, lags = (
        _step(tile, design, costs),
        _storing(work, design, costs),
        lag(work, design.stages),
    )
    alone = max(
        step + costs.drain * (not lags), (step + costs.latency) / (design.stages - 1 - lags)
    )
    # A unit's work-groups overlap, so it is bound by their work or by one's waits.
    working = each_unit * (steps * step + storing)
    ending = storing * costs.lone / design.warpgroups + costs.exchange * (design.cluster > 1)
    waiting = waves * (costs.start + steps * alone + ending)
    a_us = device.bandwidth_gbs * 1e3
    factor_bytes = work.factor_bytes
    memory_us = costs.memory * (problem.bytes_moved + (work.pieces - 1) * factor_bytes) / a_us
    main_us = _overlapped(_overlapped(working, waiting, 6) / _CYCLES_A_US, memory_us, 4)
    time_us = costs.launch_us + main_us + work.staging.expected_us
    if design.splits > 1:
        partials_us = reductions.combine_us(problem, device, design.splits) - reductions.LAUNCH_US
        time_us += costs.combine_us + costs.partials * partials_us
    if work.pieces > 1:
        time_us += costs.combine_us + costs.cutting * (2 + work.pieces) * factor_bytes / a_us
    return time_us


def _step(tile: Tile, design: Design, costs: Costs) -> float:
    work = tile.work
    tile_m, tile_n = design.tile_m, design.tile_n
    terms = work.pieces * (work.pieces + 1) // 2
    # Narrow products wait for shared memory.
    multiplying = terms * work.slices / 4 * tile_m * max(tile_n / 32, (tile_n + 64) / 64)
    loading = 0.0
    for vec, lines in zip(work.vectors, (tile_m, tile_n), strict=True):
        copies = WIDEST_COPY // (vec * work.size)
        loading += lines * (costs.line + costs.narrow * (copies.bit_length() - 1))
    loading *= 1 + (costs.caching if design.cached else costs.ragged * work.rereads)
    issuing = design.warpgroups * tile.copies * costs.copy
    return _overlapped(costs.product * multiplying, work.pieces * max(loading, issuing), 3)


def _storing(work: Work, design: Design, costs: Costs) -> float:
    attributes = work.problem.attributes
    post_ops = sum(1 if each.kind in _PLAIN else 5 for each in attributes.post_ops)
    epilogue = (post_ops + len(attributes.quantizers)) * (design.splits == 1)
    each = costs.store + costs.post_op * epilogue + costs.scatter * (4 // work.result_vec - 1)
    each = each / design.cluster + costs.gather * (design.cluster > 1)
    return each * min(design.tile_m, work.matrices.rows + 16) * design.tile_n


def _overlapped(first: float, second: float, sharpness: int) -> float:
    """The longer of two times, and a little more where they are alike."""
    return float((first**sharpness + second**sharpness) ** (1 / sharpness))
