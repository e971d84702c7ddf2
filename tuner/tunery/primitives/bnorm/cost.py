"""The parts of batch norm's cost model: a memory-bound kernel is as fast as its loads in flight."""

from math import sqrt

from tunery.codegen import ceil_div
from tunery.device import Device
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
    at_bandwidth_us = nbytes / device.bandwidth_gbs / 1e3
    return max(on_busiest_us, at_bandwidth_us) + 0.15 * min(on_busiest_us, at_bandwidth_us)
