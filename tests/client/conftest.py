import pytest

from tunery import parse_problem
from tunery.backends import find_local
from tunery.client.local import LocalRuntime
from tunery.search.choices import Choices


@pytest.fixture(scope="session")
def with_scratch(backend):
    """A primitive whose plan has scratch, and of the persistent kind where the device has one."""
    size = "mb16ic64ih28" if backend.device.is_gpu else "mb8ic16ih12"
    choices = Choices(parse_problem(f"bnorm --tag=nhwc --flags=CH {size}"), backend.device)
    best = max(
        (each.candidate for each in choices.ranked()),
        key=lambda each: max((1 + s.persistent for s in choices.plan(each).scratch), default=0),
    )
    runtime = LocalRuntime(find_local(backend.device.name))
    primitive = runtime.prepare(choices.problem, choices.unmeasured(best))
    assert primitive.plan.scratch
    return primitive
