"""Turns an answer from outside into a plan of this installation's own kernels."""

from dataclasses import replace

from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.problem import Problem
from tunery.records import Match, Result
from tunery.search.choices import Choices
from tunery.search.lookup import STORED


def render(problem: Problem, device: Device, answer: Result) -> tuple[Result, Plan]:
    """The plan that comes closest to an answer, and the answer as it then stands.

    Only the names and numbers of a config are taken, and only if they are valid here. The
    result stays exact only if this very plan was verified on this model, driver and compiler.
    """
    choices = Choices(problem, device, STORED)
    candidate = choices.adapt(answer.candidate)
    if candidate is None:
        candidate = Choices(problem, device).default()
        answer = choices.unmeasured(candidate)
    plan = choices.plan(candidate)
    theirs = answer.digest, answer.device, answer.driver, answer.compiler
    is_same = theirs == (plan.digest, device.name, device.driver, device.compiler)
    result = replace(
        answer,
        problem=problem.text,
        match=Match.STALE if answer.match is Match.EXACT and not is_same else answer.match,
        config=candidate.config,
        scratch_bytes=plan.scratch_bytes,
        digest=plan.digest,
    )
    return result, plan
