"""The parts of batch norm's cost model: a memory-bound kernel is as fast as its loads in flight."""

from math import sqrt
from operator import mul
from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.primitives.bnorm.knobs import Knobs
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.view import View

_LATENCY_US = 0.7
# By the bytes that are read from one place. Shorter runs waste sectors and DRAM pages.
_RUN_EFFICIENCY = (
    (512, 1.0),
    (256, 0.96),
    (128, 0.92),
    (64, 0.83),
    (32, 0.6),
    (16, 0.35),
    (0, 0.15),
)
_VECTOR_EFFICIENCY = {1: 0.3, 2: 0.5, 4: 0.75, 8: 0.9, 16: 1.0, 32: 0.95}


class OnePassTerms(NamedTuple):
    """Of a GPU's kernel that sums nothing. Those that count bytes are in microseconds at the
    device's bandwidth."""

    launch: float
    moved: float
    wasted: float  # bytes, by how far short runs and idle lanes fall short
    few_in_flight: float  # bytes, over those that a work item loads at once
    long_groups: float  # bytes, times the kilobytes of a group: those at work lie further apart
    groups: float  # on the busiest unit
    coefficients: float  # thousands, that its work items fetch
    elements: float  # thousands, that they write
    rows_in_turn: float  # that one work item goes through
    elements_in_turn: float


_ONE_PASS_WEIGHTS = OnePassTerms(
    launch=1.4,
    moved=0.92,
    wasted=0.11,
    few_in_flight=0.01,
    long_groups=0.0017,
    groups=0.025,
    coefficients=0.02,
    elements=0.0097,
    rows_in_turn=0.0055,
    elements_in_turn=0.0079,
)


def one_pass_us(problem: BatchNorm, device: Device, tensor: View, knobs: Knobs) -> float:
    return sum(map(mul, _ONE_PASS_WEIGHTS, one_pass_terms(problem, device, tensor, knobs)), 0.0)


def one_pass_terms(problem: BatchNorm, device: Device, tensor: View, knobs: Knobs) -> OnePassTerms:
    lanes, moved = knobs.icb // tensor.ch, device.copying_us(problem.bytes_moved)
    groups = tensor.strips(lanes) * ceil_div(tensor.rows * lanes, knobs.uspb * knobs.wg)
    busiest, elements = ceil_div(groups, device.compute_units), knobs.uspb * tensor.vec
    in_flight = knobs.uspu * tensor.vec * problem.dtype.size
    # Work items that have a ragged plane's edges or a mask's shared bytes take longer on each.
    effort = 1 + bool(tensor.grain) + tensor.shares_vectors(lanes)
    return OnePassTerms(
        launch=1,
        moved=moved,
        wasted=moved * (1 / access_efficiency(problem, tensor, lanes) - 1),
        few_in_flight=moved * (16 / in_flight) ** 2,
        long_groups=moved * elements * problem.dtype.size * knobs.wg / 1e3,
        groups=min(busiest, 32),
        coefficients=min(busiest * knobs.wg, 4096) * tensor.ch / 1e3,
        elements=min(busiest * knobs.wg * elements * effort, 65536) / 1e3,
        rows_in_turn=knobs.uspb * effort,
        elements_in_turn=elements,
    )


def launch_us(device: Device) -> float:
    return 2.0 if device.is_gpu else 10.0


def summed_bytes(problem: BatchNorm) -> int:
    """What one pass of the sums reads."""
    return problem.tensors[0].nbytes * problem.reduces * (1 if problem.is_forward else 2)


def cached_bytes(device: Device, read_bytes: float) -> float:
    """How much of what was just read comes from the cache when it is read again, weighted by
    how much time that saves."""
    return 0.6 * min(read_bytes, 0.4 * device.cache_bytes)


def access_efficiency(problem: BatchNorm, tensor: View, lanes: int) -> float:
    vector_bytes = tensor.vec * problem.dtype.size
    used_lanes = tensor.columns / (tensor.strips(lanes) * lanes)
    is_unbroken = lanes * tensor.vec >= tensor.run or tensor.is_planar
    run_bytes = 512 if is_unbroken else lanes * vector_bytes
    run = next(share for least, share in _RUN_EFFICIENCY if run_bytes >= least)
    return run * _VECTOR_EFFICIENCY[vector_bytes] * sqrt(used_lanes)


def stream_us(device: Device, nbytes: float, groups: int, bytes_in_flight_each: float) -> float:
    """The time for `groups` equal work-groups to move `nbytes` between them."""
    units = device.compute_units
    busiest = ceil_div(groups, units)
    # One unit alone reaches about twice its share of the device's bandwidth.
    unit_rate = device.bandwidth_gbs * 1e3 / units * (2 if device.is_gpu else 1)
    if device.is_gpu:
        unit_rate = min(unit_rate, min(busiest, 8) * bytes_in_flight_each / _LATENCY_US)
    on_busiest_us = nbytes / groups * busiest / unit_rate
    at_bandwidth_us = device.copying_us(nbytes)
    return max(on_busiest_us, at_bandwidth_us) + 0.15 * min(on_busiest_us, at_bandwidth_us)
