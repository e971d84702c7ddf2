from dataclasses import replace

import pytest

from tests.tuning import tune
from tunery.errors import InputError
from tunery.primitives import parse_problem
from tunery.records import Candidate, Match, Result, Status, Trial
from tunery.search.choices import Choices, Selection
from tunery.search.request import Request, Running

PROBLEM = "bnorm --tag=nhwc --flags=CH mb4ic16ih9"
OTHER = Candidate("channels_last", {"icb": 8, "sspb": 3, "far": 0})


@pytest.fixture
def events(backend, compiler):
    return lambda **fields: list(tune(Request(PROBLEM, budget_s=0, **fields), backend, compiler))


def trials(events, confirmed=False):
    return [each for each in events if isinstance(each, Trial) and each.confirmed == confirmed]


def test_the_result_is_the_confirmed_best_of_the_untuned_choice_and_those_asked_for(
    events, backend
):
    *earlier, result = events(first=(OTHER,))
    choices = Choices(parse_problem(PROBLEM), backend.device)
    assert {each.candidate for each in trials(earlier)} == {choices.default(), choices.adapt(OTHER)}
    assert isinstance(result, Result) and result.match is Match.EXACT
    confirmed = {each.candidate: each.time_us for each in trials(earlier, confirmed=True)}
    assert result.time_us == confirmed[result.candidate]
    assert result.default_time_us == confirmed[choices.default()]
    assert result.digest == choices.plan(result.candidate).digest


def test_a_candidate_is_noted_before_it_runs(events):
    seen = events()
    [trial] = trials(seen)
    note = seen[seen.index(trial) - 1]
    assert isinstance(note, Running) and note.trial.digest == trial.digest


def test_only_what_is_new_is_measured(events, backend):
    known = tuple(trials(events()))
    [new] = trials(events(known=known, first=(OTHER,)))
    assert new.candidate == Choices(parse_problem(PROBLEM), backend.device).adapt(OTHER)


def test_a_trial_of_an_edited_kernel_is_measured_again(events):
    [known] = trials(events())
    [again] = trials(events(known=(replace(known, digest="before the edit"),)))
    assert again.digest == known.digest


def test_the_reference_wins_when_all_else_has_crashed(events):
    [known] = trials(events())
    result = events(known=(replace(known, status=Status.CRASHED, time_us=None),))[-1]
    assert (result.implementation, result.default_time_us) == ("reference", None)


def test_an_empty_problem_takes_no_time(backend, compiler):
    *_, result = tune(Request("bnorm --dir=FWD_I mb0ic8ih4"), backend, compiler)
    assert result.time_us == 0


def test_a_selection_that_leaves_nothing_is_an_error(events):
    with pytest.raises(InputError, match="can't serve"):
        events(selection=Selection(only=("blocked",)))
