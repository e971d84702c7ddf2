"""Seeded batch-norm problems and inputs, and the comparison with the float64 oracle."""

import random

import numpy as np

from tests.contract import assert_close
from tunery.primitives.bnorm import oracle
from tunery.primitives.problem import Role


def random_problem(seed):
    rng = random.Random(seed)
    direction = rng.choice(["FWD_D", "FWD_D", "FWD_I", "BWD_D", "BWD_DW", "BWD_DW"])
    flags = "".join(flag for flag in "GCHRA" if rng.random() < (0.7 if flag in "CH" else 0.3))
    options = [
        f"--dir={direction} --flags={flags} --dt={rng.choice(['f32', 'bf16', 'f16'])}",
        f"--tag={rng.choice(['axb', 'axb', 'abx', 'aBx16b', 'aBx8b', 'ABx2a8b', 'bxa'])}",
        f"--inplace={rng.random() < 0.3} --attr-deterministic={rng.random() < 0.2}",
    ]
    if set(flags) & set("RA") and rng.random() < 0.4:
        options.append("--relu-limit=1.1")
    if direction == "FWD_D" and "G" not in flags and rng.random() < 0.4:
        options.append("--momentum=0.2")
    if direction.startswith("FWD") and rng.random() < 0.2:
        options.append(f"--attr-post-ops=relu:{rng.choice([0, -1])}")
    spatial = "".join(
        f"{key}{rng.randint(2, 12)}" for key in ["id", "ih", "iw"][rng.randint(0, 3) :]
    )
    channels = rng.choice([1, 3, 8, 17, 20, 32, 72, 130])
    return f"bnorm {' '.join(options)} mb{rng.randint(2, 9)}ic{channels}{spatial}eps1e-3"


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
    return {t.name: inputs[t.name] for t in problem.inputs}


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
