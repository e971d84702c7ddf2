from dataclasses import replace

import pytest

from tests.service.simulation import H100, MI300
from tunery.client.snapshot import SqliteCatalog
from tunery.device import Device
from tunery.errors import InputError, TooLarge
from tunery.plan import LibraryCall, Plan, Scratch
from tunery.primitives import parse_problem
from tunery.primitives.bnorm.single_launch import SingleLaunch
from tunery.records import Candidate, Match, Status, Trial
from tunery.search.choices import Choices
from tunery.search.lookup import Query, Sighting, look_up, resolve_device
from tunery.search.nearest import family_of, neighbours, point_of


def layer(channels=72, options="--dt=bf16"):
    return f"bnorm {options} --tag=nhwc mb7ic{channels}ih13"


def stored(problem=None, device=H100, **config):
    choices = Choices(parse_problem(problem or layer()), device)
    candidate = choices.adapt(Candidate("channels_last", {"fuse": 0, **config}))
    return replace(choices.unmeasured(candidate, Match.EXACT), time_us=10.0)


class Listed:
    """A `Catalog` of a few results."""

    def __init__(self, *results, fallbacks=()):
        self._results = [(each, parse_problem(each.problem)) for each in results]
        self.fallbacks = lambda result: fallbacks

    def sightings(self):
        return [Sighting(H100, 1000), Sighting(MI300, 0)]

    def results(self, device, key):
        return [
            each for each, problem in self._results if (each.device, problem.key) == (device, key)
        ]

    def families(self, device):
        return {family_of(problem) for each, problem in self._results if each.device == device}

    def points(self, device, family):
        return b"".join(self._by_point(device, family))

    def result_at(self, device, family, point):
        return self._by_point(device, family)[point]

    def _by_point(self, device, family):
        return {
            point_of(problem): each
            for each, problem in self._results
            if (each.device, family_of(problem)) == (device, family)
        }


def test_run_time_values_share_a_result():
    answer = look_up(Query(layer() + "eps0.5"), Listed(stored()))
    assert answer == replace(stored(), problem=parse_problem(layer() + "eps0.5").text)


@pytest.mark.parametrize(
    "change", [{"digest": "old"}, {"driver": "old"}, {"compiler": "old"}, {"timing_version": 0}]
)
def test_any_change_makes_a_result_stale_and_its_plan_is_todays(change):
    answer = look_up(Query(layer()), Listed(replace(stored(), scratch_bytes=1, **change)))
    assert answer.match is Match.STALE
    assert (answer.digest, answer.scratch_bytes) == (stored().digest, stored().scratch_bytes)


def test_a_removed_implementation_is_never_served():
    answer = look_up(Query(layer()), Listed(replace(stored(), implementation="removed")))
    assert answer.match is Match.DEFAULT and answer.implementation != "removed"


def test_a_limit_on_scratch_takes_a_fallback_or_else_a_guess():
    winner, lean = stored(), stored(fuse=1)
    trial = Trial(lean.candidate, lean.digest, Status.OK, time_us=12.0)
    query = Query(layer(), max_scratch=winner.scratch_bytes - 1)
    answer = look_up(query, Listed(winner, fallbacks=[trial]))
    assert (answer.match, answer.time_us, answer.digest) == (Match.EXACT, 12.0, lean.digest)
    guess = look_up(query, Listed(winner))
    assert guess.time_us is None and guess.scratch_bytes <= query.max_scratch


def test_a_query_can_rule_out_libraries():
    plan = Plan((LibraryCall("cudnn", "9", "{}", ()),), (Scratch("workspace", 8),))
    assert Query("").allows(plan) and not Query("", libraries=False).allows(plan)


def test_a_similar_problem_on_this_device_comes_before_other_devices():
    here, there = stored(layer(320), sspb=5), stored(device=MI300, sspb=7)
    for results, wanted in (((here, there), 5), ((there,), 7)):
        answer = look_up(Query(layer()), Listed(*results))
        assert answer.match is Match.NEAREST and answer.time_us is None
        assert answer.config["sspb"] == wanted


def test_the_cost_model_chooses_among_the_three_nearest_winners(monkeypatch):
    results = [stored(layer(ic), sspb=n) for ic, n in ((80, 7), (96, 5), (112, 6), (320, 3))]
    monkeypatch.setattr(Choices, "expected_us", lambda self, candidate: candidate.config["sspb"])
    assert look_up(Query(layer()), Listed(*results)).config["sspb"] == 5


@pytest.mark.parametrize(
    ("rivals", "elected"), [((88, 96), "channels_last"), ((288, 320), "single_launch")]
)
def test_neighbours_vote_on_the_implementation_and_the_nearer_count_for_more(rivals, elected):
    choices = Choices(parse_problem(layer(80)), H100)
    nearest = choices.unmeasured(choices.adapt(Candidate("single_launch", {})), Match.EXACT)
    catalog = Listed(nearest, *(stored(layer(each)) for each in rivals))
    assert look_up(Query(layer()), catalog).implementation == elected


@pytest.mark.parametrize(("own_us", "chosen"), [(9, 10), (7, 7)])
def test_an_implementations_first_choice_displaces_a_winner_only_if_far_better(
    monkeypatch, own_us, chosen
):
    catalog, own = Listed(stored(layer(80), sspb=10)), stored(sspb=own_us).candidate
    monkeypatch.setattr(Choices, "openers", lambda self, name: [own])
    monkeypatch.setattr(Choices, "expected_us", lambda self, candidate: candidate.config["sspb"])
    assert look_up(Query(layer()), catalog).config["sspb"] == chosen


def test_only_the_elected_implementation_is_asked(monkeypatch):
    catalog = Listed(stored(layer(80)))
    monkeypatch.setattr(SingleLaunch, "refusal", None)
    assert look_up(Query(layer()), catalog).match is Match.NEAREST


def test_another_type_is_a_step_away_and_another_direction_is_no_neighbour():
    problem = parse_problem(layer())
    others = [
        parse_problem(each)
        for each in (layer(80), layer(72, "--dt=f16"), layer(72, "--dt=bf16 --dir=BWD_D"))
    ]
    points = {family_of(each): point_of(each) for each in others}
    assert [each.family for each in neighbours(problem, points, points.get, 5)] == list(points)[:2]


def test_an_unknown_device_gets_a_portable_answer():
    answer = look_up(Query(layer(), "Voodoo 5"), SqliteCatalog())
    assert (answer.device, answer.implementation) == ("voodoo-5/opencl", "channels_last")
    with pytest.raises(TooLarge):
        look_up(Query("bnorm mb1ic512ih65536", "Voodoo 5"), SqliteCatalog())


def test_a_device_goes_by_the_names_that_people_use():
    cpu = Device("Some Processor", architecture="cpu", sub_group_sizes=(1, 8))
    seen = [Sighting(each, 0) for each in (Device("Its Twin", architecture="cpu"), cpu, H100)]
    assert [resolve_device(seen, name) for name in ("cpu", "gpu", "cuda")] == [cpu, H100, H100]
    assert resolve_device([], "h100").name == H100.name
    assert resolve_device([], "nvidia").architecture == "unknown"


def test_the_default_device_is_the_one_that_workers_had_last():
    older = replace(H100, driver="old")
    assert (
        resolve_device([Sighting(H100, 100), Sighting(older, 1000), Sighting(MI300, 0)], None)
        == older
    )
    with pytest.raises(InputError, match="name a device"):
        resolve_device([Sighting(H100, 100), Sighting(MI300, 99)], None)
