"""Convolution in float64 NumPy, on arrays in logical order. The kernels are tested against it."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.primitives.attribute_oracle import finish, quantizer_values
from tunery.primitives.conv.geometry import Window
from tunery.primitives.conv.problem import Conv

Array = NDArray[Any]

# Over groups, minibatch, output and input channels, and the points that one tap reaches.
_PRODUCTS = {"dst": "ngip,goi->ngop", "src": "goi,ngop->ngip", "weights": "ngip,ngop->goi"}


def compute(
    problem: Conv, inputs: Mapping[str, Array], scalars: Mapping[str, float]
) -> dict[str, Array]:
    """Every output, before it is rounded to its type."""
    shape, attributes, operands = problem.geometry, problem.attributes, problem.operands

    def quantizer(name: str) -> Array:
        return quantizer_values(attributes, name, inputs, scalars)

    factors = {
        name: inputs[operands[name].name].astype(np.float64) - quantizer(f"{name}_zero_point")
        for name in problem.factors
    }
    sums = _sums(problem, factors)
    if problem.is_forward:
        across = (shape.groups * shape.oc,) + (1,) * len(shape.windows)
        weights_scale = np.broadcast_to(quantizer("weights_scale"), shape.weights_shape)
        sums *= quantizer("src_scale") * weights_scale.reshape(across[0], -1)[:, 0].reshape(across)
        if problem.bias:
            sums += inputs["bias"].astype(np.float64).reshape(across)
        return {"dst": finish(attributes, sums, inputs, scalars)}
    results = {operands[problem.result].name: sums}
    if problem.bias:
        results["diff_bias"] = factors["dst"].sum((0, *range(2, len(shape.dst_shape))))
    return results


def _sums(problem: Conv, factors: Mapping[str, Array]) -> Array:
    shape, rank = problem.geometry, len(problem.geometry.windows)
    result = np.zeros(shape.shapes[problem.result])
    leading = {
        "src": (shape.minibatch, shape.groups, shape.ic),
        "weights": (shape.groups, shape.oc, shape.ic),
        "dst": (shape.minibatch, shape.groups, shape.oc),
    }
    grouped = {
        name: array.reshape(*leading[name], *array.shape[-rank:])
        for name, array in {**factors, problem.result: result}.items()
    }
    for reach in product(*map(_reaches, shape.windows)):
        indices = dict(zip(("src", "weights", "dst"), zip(*reach, strict=True), strict=True))
        views = {name: array[(..., *indices[name])] for name, array in grouped.items()}
        if not (target := views[problem.result]).size:
            continue
        pair = [views[name] for name in problem.factors]
        if all(each.size for each in pair):
            flat = (each.reshape(*each.shape[:3], -1) if each.ndim > 3 else each for each in pair)
            target += np.einsum(_PRODUCTS[problem.result], *flat).reshape(target.shape)
    return result


def _reaches(window: Window) -> Iterator[tuple[slice, int, slice]]:
    """Each tap, between the inputs that it reads and the outputs that it adds them to."""
    for tap in range(window.kernel):
        positions = np.arange(window.output) * window.stride - window.padding
        positions += tap * window.dilation
        [outputs] = np.nonzero((positions >= 0) & (positions < window.input))
        if outputs.size:
            first, last = outputs[0], outputs[-1]
            inputs = slice(positions[first], positions[last] + 1, window.stride)
            yield inputs, tap, slice(first, last + 1)
