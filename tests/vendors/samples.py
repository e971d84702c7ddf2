"""Seeded plans of every implementation of every primitive, for a device."""

import os
import random
from collections import defaultdict
from typing import NamedTuple

from tests.contract import sampled_plans
from tunery.plan import Plan
from tunery.primitives import parse_problem, primitive
from tunery.primitives.problem import Problem
from tunery.records import Candidate

# Plans of each implementation for each device. Raise it for a wider run than CI's.
COUNT = int(os.environ.get("TUNERY_TEST_SAMPLES", "1"))


class Sample(NamedTuple):
    problem: Problem
    candidate: Candidate
    plan: Plan

    def __str__(self):
        return f"{self.problem.text}: {self.candidate}"


def samples(device, kind, texts=None):
    """COUNT plans of each implementation that serves one of the kind's examples. Each device
    draws other examples and configs, so that between them they cover more."""
    seed = f"{device.architecture} {device.backend} {device.sub_group_sizes}"
    found = defaultdict(list)
    for problem in map(parse_problem, texts or primitive(kind).examples):
        for candidate, plan in sampled_plans(problem, device, COUNT, seed):
            found[candidate.implementation].append(Sample(problem, candidate, plan))
    rng = random.Random(seed)
    return [each for some in found.values() for each in rng.sample(some, min(COUNT, len(some)))]
