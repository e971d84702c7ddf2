"""Which answers are trusted, and what happens when a check fails."""

from dataclasses import replace

import pytest

from tests.client.arrays import Arrays
from tunery import Match, parse_problem
from tunery.backends import find_local
from tunery.client.local import LocalRuntime
from tunery.disk_cache import DiskCache
from tunery.errors import TooLarge
from tunery.measure.verifier import Verifier
from tunery.search.choices import Choices

PROBLEM = parse_problem("bnorm --tag=nhwc --flags=CH mb4ic16ih5eps1e-3")


@pytest.fixture
def prepare(backend, tmp_path):
    """Prepares as a new process would, with no check remembered at first."""

    def run(answer):
        runtime = LocalRuntime(find_local(backend.device.name))
        runtime._faults = DiskCache(tmp_path)
        return runtime.prepare(PROBLEM, answer)

    return run


@pytest.fixture
def checked(monkeypatch):
    digests, fault = [], Verifier.fault

    def record(self, executable):
        digests.append(executable.plan.digest)
        return fault(self, executable)

    monkeypatch.setattr(Verifier, "fault", record)
    return digests


@pytest.fixture
def exact(backend):
    choices = Choices(PROBLEM, backend.device)
    return choices.unmeasured(choices.default(), Match.EXACT)


def test_a_plan_that_was_tuned_here_is_not_checked_again(prepare, checked, exact):
    assert prepare(exact).result == exact
    assert not checked


@pytest.mark.parametrize(
    "change",
    [{"match": Match.NEAREST}, {"digest": "another"}, {"driver": "older"}, {"compiler": "newer"}],
)
def test_any_other_is_checked_once(prepare, checked, exact, change):
    for _ in range(2):
        assert prepare(replace(exact, **change)).result.match is not Match.EXACT
    assert checked == [exact.digest]


def test_a_cut_off_record_of_a_check_is_a_miss(prepare, checked, exact, tmp_path):
    for _ in range(2):
        prepare(replace(exact, match=Match.DEFAULT))
        for path in tmp_path.iterdir():
            path.write_bytes(path.read_bytes()[:-1])
    assert len(checked) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"implementation": "from_a_newer_version"},
        {"config": {"unheard_of": 1}},
        {"config": {"wg": "1\n#error injected", "icb": -5}},
    ],
)
def test_a_config_from_outside_never_reaches_a_kernel(prepare, backend, exact, change):
    primitive = prepare(replace(exact, digest="theirs", **change))
    offered = [each.candidate for each in Choices(PROBLEM, backend.device).ranked()]
    assert primitive.result.candidate in offered
    Arrays("numpy", backend).assert_right(primitive)


def test_a_wrong_plan_is_passed_over_now_and_later(prepare, backend, exact, monkeypatch):
    plan = Choices.plan

    def without_its_last_step(self, candidate):
        right = plan(self, candidate)
        return replace(right, steps=right.steps[:-1]) if candidate == exact.candidate else right

    monkeypatch.setattr(Choices, "plan", without_its_last_step)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="passes over .* are wrong"):
            primitive = prepare(exact)
        assert primitive.result.candidate != exact.candidate
        Arrays("numpy", backend).assert_right(primitive)


def test_with_no_room_for_a_check_the_reference_runs(prepare, exact, monkeypatch):
    def refuse(*arguments):
        raise TooLarge("no room")

    monkeypatch.setattr(Verifier, "__init__", refuse)
    with pytest.warns(RuntimeWarning, match="no room"):
        assert prepare(replace(exact, match=Match.DEFAULT)).result.implementation == "reference"
