"""The contract that every implementation of every primitive is held to."""

import random

import numpy as np

from tunery.backends.arrays import run_on_arrays
from tunery.backends.executor import Executable
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.search.choices import Choices, Selection


def sampled_plans(problem, device, per_implementation=1, seed=0):
    """Seeded (candidate, plan) pairs from every implementation that serves the problem."""
    choices = Choices(problem, device, Selection(experimental=True))
    rng = random.Random(f"{seed} {problem.text}")
    for offer in choices.offers():
        assert offer.refusal or offer.ranked, f"{offer.implementation} has no config and no reason"
        for each in rng.sample(offer.ranked, min(per_implementation, len(offer.ranked))):
            yield each.candidate, choices.plan(each.candidate)


def run_plan(backend, compiler, problem, plan, inputs, scalars=None):
    """The outputs of a plan, as arrays in logical order."""
    executable = Executable(backend, compiler, plan)
    return run_on_arrays(backend, executable, problem, inputs, scalars or {})


def assert_contract(backend, compiler, problem, inputs, assert_right, per_implementation=1):
    """Sampled plans give outputs that `assert_right(outputs)` accepts, and pass verification."""
    verifier = Verifier(Instruments(backend, compiler), problem)
    for candidate, plan in sampled_plans(problem, backend.device, per_implementation):
        try:
            assert_right(run_plan(backend, compiler, problem, plan, inputs))
            assert verifier.fault(Executable(backend, compiler, plan)) is None
        except Exception as error:
            error.add_note(f"{problem.text}: {candidate}")
            raise


def assert_close(name, actual, expected, relative, absolute):
    np.testing.assert_allclose(
        actual.astype(np.float64), expected, relative, absolute, err_msg=name
    )
