"""Inputs for convolution problems, and the comparison with the float64 oracle."""

import random
from functools import partial

import numpy as np

from tests.contract import assert_close, run_plan
from tunery.backends.executor import Executable
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.primitives import parse_problem
from tunery.primitives.conv import oracle
from tunery.primitives.problem import Role
from tunery.search.choices import Choices, Selection


def random_inputs(problem, seed=0):
    """Floating-point sums come out with a spread near 1."""
    rng = np.random.default_rng(seed)
    second = problem.operands[problem.factors[1]].name
    inputs = {}
    for tensor in problem.tensors:
        if tensor.name.endswith("_scale"):
            draw = partial(rng.uniform, 0.5, 2)
        elif tensor.dtype.is_integer:
            draw = partial(rng.integers, -6, 7)
        else:
            draw = partial(rng.normal, 0, max(problem.terms, 1) ** (-0.5 * (tensor.name == second)))
        if tensor.role is not Role.OUTPUT:
            inputs[tensor.name] = tensor.dtype.convert(draw(tensor.layout.shape))
    return inputs


def assert_right(problem, inputs, outputs):
    expected = oracle.compute(problem, inputs, {s.name: s.value for s in problem.scalars})
    assert outputs.keys() == expected.keys()
    absolute = 5e-3 if problem.allows_tf32 else 2e-5 if problem.algorithm == "direct" else 2e-4
    for name, actual in outputs.items():
        dtype = problem.tensor(name).dtype
        if dtype.is_integer:
            limits = np.iinfo(dtype.numpy)
            assert_close(name, actual, np.clip(expected[name], limits.min, limits.max), 1e-6, 0.501)
        else:
            assert_close(name, actual, expected[name], 0.51 * dtype.epsilon + 1e-5, absolute)


def assert_implementation(backend, compiler, text, name, *, samples=1, **wanted):
    """Seeded configs of one implementation, among those with the `wanted` parameters, equal the
    oracle and pass verification."""
    problem = parse_problem(text)
    choices = Choices(problem, backend.device, Selection(experimental=True))
    [offer] = (each for each in choices.offers() if each.implementation == name)
    assert offer.refusal is None, offer.refusal
    candidates = [e.candidate for e in offer.ranked if wanted.items() <= e.candidate.config.items()]
    assert candidates, f"no config has {wanted}"
    inputs = random_inputs(problem)
    verifier = Verifier(Instruments(backend, compiler), problem)
    for candidate in random.Random(text).sample(candidates, min(samples, len(candidates))):
        plan = choices.plan(candidate)
        try:
            assert_right(problem, inputs, run_plan(backend, compiler, problem, plan, inputs))
            assert verifier.fault(Executable(backend, compiler, plan)) is None
        except Exception as error:
            error.add_note(f"{problem.text}: {candidate}")
            raise
