"""Inputs for batch-norm problems, and the comparison with the float64 oracle."""

import numpy as np

from tests.contract import assert_close
from tunery.primitives.bnorm import oracle
from tunery.primitives.problem import Role


def random_inputs(problem, seed=0):
    rng = np.random.default_rng(seed)
    inputs = {}
    for tensor in problem.tensors:
        shape = tensor.layout.shape
        if tensor.name == "workspace" and tensor.role is Role.INPUT:
            inputs["workspace"] = oracle.pack_mask(problem, rng.random(problem.shape) < 0.5)
        elif tensor.name.endswith(("variance", "scale")):
            inputs[tensor.name] = rng.uniform(0.5, 2, shape).astype(np.float32)
        else:
            spread = 40 if tensor.dtype.is_integer else 1
            inputs[tensor.name] = tensor.dtype.convert(rng.normal(0.3, spread, shape))
    return {t.name: inputs[t.name] for t in problem.tensors if t.role is not Role.OUTPUT}


def scalars_of(problem):
    return {scalar.name: scalar.value for scalar in problem.scalars}


def assert_right(problem, inputs, outputs):
    expected = oracle.compute(problem, inputs, scalars_of(problem))
    assert outputs.keys() == expected.keys()
    for name, actual in outputs.items():
        dtype = problem.tensor(name).dtype
        if name == "workspace":  # it follows the stored values, which may round either way
            dst, limit = outputs["dst"], scalars_of(problem).get("relu_limit", np.inf)
            is_open = (dst > 0) & (dst < problem.dtype.convert(limit))
            np.testing.assert_array_equal(actual, oracle.pack_mask(problem, is_open))
        elif dtype.is_integer:
            assert_close(name, actual, np.clip(expected[name], -128, 127), 0, 0.501)
        else:
            is_sum = name in ("diff_scale", "diff_shift")
            absolute = 1e-5 + 1e-6 * is_sum * problem.points**0.5
            assert_close(name, actual, expected[name], 0.51 * dtype.epsilon + 1e-5, absolute)
