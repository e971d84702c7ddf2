"""Runs a plan on NumPy arrays in logical order, copying them in and out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.backends.base import Backend, Buffer
from tunery.backends.executor import Executable
from tunery.primitives.problem import Problem, Role

POISON = 0xFF  # NaN in every floating-point type


def scalar_bindings(problem: Problem, values: Mapping[str, float | None]) -> dict[str, Any]:
    """The problem's run-time values as kernel arguments, with `values` taking precedence."""
    return {
        scalar.name: scalar.dtype.numpy.type(values.get(scalar.name, scalar.value))
        for scalar in problem.scalars
    }


def run_on_arrays(
    backend: Backend,
    executable: Executable,
    problem: Problem,
    inputs: Mapping[str, NDArray[Any]],
    scalars: Mapping[str, float | None],
) -> dict[str, NDArray[Any]]:
    """The outputs and updated tensors. Inputs have their tensors' shapes and types."""
    buffers: dict[str, Buffer] = {}
    for tensor in problem.tensors:
        if tensor.overwrites:
            buffers[tensor.name] = buffers[tensor.overwrites]
            continue
        buffer = buffers[tensor.name] = backend.allocate(tensor.nbytes)
        if tensor.role is Role.OUTPUT:
            backend.fill(buffer, POISON)
        else:
            backend.upload(buffer, tensor.layout.pack(np.asarray(inputs[tensor.name])))
    bindings = {name: buffer.handle for name, buffer in buffers.items()}
    bindings |= scalar_bindings(problem, scalars) | executable.new_scratch()
    executable.run(bindings, backend.stream)
    return {
        tensor.name: tensor.layout.unpack(
            backend.download(buffers[tensor.name]).view(tensor.dtype.numpy)
        )
        for tensor in problem.outputs
    }
