"""About what cuDNN's first plan takes. That is the one an untuned problem would get."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from tunery.device import Device
from tunery.primitives.conv.cudnn_graph import factor_type, is_aligned, is_strict_f32
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.timing import overlapped

_TILE = 128 * 128  # elements of a result


class Costs(NamedTuple):
    """Of dense layers on matrix units, fitted to an H100."""

    launch_us: float = 3.0
    memory: float = 0.94  # for each µs of a copy of as many bytes
    product: float = 0.93  # for each µs at the matrix units' peak
    short_rows: float = 8.4  # more memory, over the fewer of the channels
    few_channels: float = 67.0  # likewise, more products
    length_us: float = 0.85  # for each KB of an element's sum, as the last wave is not full
    phases: float = 1.3  # times as long, backward for data through a stride
    turning: float = 1.4  # times the products and the length, for each tf32 factor to transpose
    splitting_us: float = 12.0  # of a weight gradient with few tiles
    half_split: float = 3700.0  # the terms at which that is half as much
    padding: float = 1.1  # more copies, where channels are not whole vectors
    padding_us: float = 8.2
    sharpness: float = 4.0


@lru_cache(maxsize=256)
def convolving_us(problem: Conv, device: Device, costs: Costs = Costs()) -> float:  # noqa: B008
    shape, memory_us = problem.geometry, device.copying_us(problem.bytes_touched)
    if shape.groups > 1 or shape.ic <= 4 or is_strict_f32(problem):
        return _without_matrix_units_us(problem, device, memory_us)
    size = factor_type(problem).size
    channels = max(16, min(shape.ic, shape.oc) * size / 2)  # as if of 16 bits
    turned = problem.is_backward_data + 2 * problem.is_backward_weights
    turning = costs.turning ** (turned * (size == 4))
    peak_us = problem.arithmetic_us(device)
    products_us = turning * peak_us * (costs.product + costs.few_channels / channels)
    length_us = turning * costs.length_us * problem.terms * size / 1e3
    moving_us = memory_us * (costs.memory + costs.short_rows / channels)
    time_us = overlapped(costs.sharpness, moving_us, products_us)
    time_us += length_us * (not problem.is_backward_weights)
    if problem.is_backward_data and any(each.stride > 1 for each in shape.windows):
        time_us *= costs.phases
    if problem.is_backward_weights:
        idle = max(0.0, 1 - prod(shape.weights_shape) / _TILE / device.compute_units)
        time_us += costs.splitting_us * idle * problem.terms / (problem.terms + costs.half_split)
    if not is_aligned(problem):
        time_us += costs.padding_us + costs.padding * (memory_us + peak_us) * (1 + turned / 2)
    return costs.launch_us + time_us


def _without_matrix_units_us(problem: Conv, device: Device, memory_us: float) -> float:
    """These engines are seldom the fastest, and some first plans take many times as long as the
    next. So this errs on the slow side."""
    shape, scalar_us = problem.geometry, 2.5 * problem.flops / device.f32_gflops / 1e3
    if shape.is_depthwise:
        return 10 + max(2.5 * memory_us, 2 * scalar_us)
    is_odd = shape.groups > 1 and (shape.ic % 4 != 0 or shape.oc % 4 != 0)
    products_us = (
        scalar_us if is_odd or is_strict_f32(problem) else 4 * problem.arithmetic_us(device)
    )
    return 8 + 16 * problem.is_backward_weights + 20 * is_odd + 4 * memory_us + products_us
