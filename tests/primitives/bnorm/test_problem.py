import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.primitives.bnorm.cases import random_problem
from tests.primitives.mutation import with_a_word_of
from tunery.device import Device
from tunery.errors import InputError, TooLarge, UnsupportedProblem
from tunery.primitives import parse_problem
from tunery.search.choices import Choices

BASE = "bnorm --dir=FWD_D --dt=bf16 --tag=nhwc --flags=CHR mb32ic64ih56eps1e-5"


@pytest.mark.parametrize(
    ("descriptor", "shape"),
    [
        ('mb50_ic64_ih112iw112_n"bn1"', (50, 64, 112, 112)),
        ("ic16ih7", (2, 16, 7, 7)),
        ("ic8id4eps1e-5", (2, 8, 4, 4, 4)),
        ("mb4ic32iw9", (4, 32, 9)),
        ("mb4ic32", (4, 32)),
        ("mb4ic32id0ih0iw9", (4, 32, 9)),
        ("mb1mb0ic3", (0, 3)),
    ],
)
def test_descriptors_expand_as_benchdnn_reads_them(descriptor, shape):
    assert parse_problem(descriptor).shape == shape


def test_every_spelling_has_one_canonical_text():
    other = "--bnorm --flags=RHC --tag=axb --dt=BF16 --mb=32 eps0.00001_ic64iw56ih56_nlayer"
    assert parse_problem(other).text == parse_problem(BASE).text


def test_epsilon_defaults_to_a_sixteenth_unless_it_is_left_to_run_time():
    assert parse_problem("ic8").scalars[0].value == 1 / 16
    assert parse_problem("ic8eps*").scalars[0].value is None


@given(st.integers(0, 10_000))
def test_the_text_and_the_key_parse_back(seed):
    problem = parse_problem(random_problem(seed))
    assert parse_problem(problem.text) == problem
    assert parse_problem(problem.key).key == problem.key


@given(st.integers(0, 10_000), st.integers(0, 10_000), st.data())
def test_the_key_changes_exactly_when_a_field_that_matters_does(seed, other_seed, data):
    problem, donor = (parse_problem(random_problem(each)) for each in (seed, other_seed))
    changed = with_a_word_of(donor, problem, data)

    def effect(each):
        scalars = [scalar.name for scalar in each.scalars]
        return each.direction, each.flags, each.deterministic, each.tensors, scalars

    assert (changed.key == problem.key) == (effect(changed) == effect(problem))
    assert (changed.text == problem.text) == (changed == problem)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("FWD_D", "FWD_I"),
        ("bf16", "f16"),
        ("nhwc", "nchw"),
        ("CHR", "CH"),
        ("CHR", "CHR --inplace=true"),
        ("CHR", "CHR --relu-limit=6"),
        ("CHR", "CHR --momentum=0.1"),
        ("CHR", "CHR --attr-deterministic=true"),
        ("CHR", "CHR --attr-post-ops=relu"),
        ("mb32", "mb33"),
        ("ih56", "ih56iw57"),
    ],
)
def test_each_field_changes_the_key(old, new):
    assert parse_problem(BASE.replace(old, new)).key != parse_problem(BASE).key


def test_run_time_values_change_neither_the_key_nor_the_plan():
    problems = [
        parse_problem(f"bnorm --flags=R --relu-limit={value} --momentum={value} ic8ih4eps{value}")
        for value in ("1", "0.5", "*")
    ]
    choices = [Choices(problem, Device("any")) for problem in problems]
    assert len({problem.key for problem in problems}) == 1
    assert len({each.plan(each.default()).digest for each in choices}) == 1


@pytest.mark.parametrize(
    ("text", "token"),
    [
        ("bnorm mb2ic8ix4", "ix"),
        ("bnorm mb2ic", "ic"),
        ("bnorm mb2__ic8", "_ic8"),
        ("bnorm mb-2ic8", "mb-2"),
        ("bnorm mb2ih4", "mb2ih4"),
        ("bnorm ic8id4ih4", "ic8id4ih4"),
        ("bnorm ic8eps-1", "eps-1"),
        ("bnorm ic8eps1e99", "eps1e99"),
        ("bnorm --dir=FWD_B ic8", "--dir=FWD_B"),
        ("bnorm --flags=CX ic8", "--flags=CX"),
        ("bnorm --dt=float ic8", "float"),
        ("bnorm --tag=nhwc ic8", "nhwc"),
        ("bnorm --flag=C ic8", "--flag=C"),
        ("bnorm --relu-limit=6 ic8", "--relu-limit=6"),
        ("bnorm --dir=FWD_I --momentum=0.1 ic8", "--momentum=0.1"),
        ("bnorm ic8 ic9", "ic9"),
        ("pool ic8", "pool"),
    ],
)
def test_a_bad_problem_names_the_token_at_fault(text, token):
    with pytest.raises(InputError) as raised:
        parse_problem(text)
    assert raised.value.token == token
    assert not isinstance(raised.value, UnsupportedProblem)


@pytest.mark.parametrize("options", ["--dt=s8", "--dt=f64", "--attr-post-ops=tanh"])
def test_what_is_not_covered_is_told_apart_from_what_is_malformed(options):
    with pytest.raises(UnsupportedProblem):
        parse_problem(f"bnorm {options} ic8")


def test_a_huge_problem_is_refused_with_its_expanded_shape():
    with pytest.raises(TooLarge, match="1x512x65536x65536"):
        parse_problem("bnorm mb1ic512ih65536").require_fit(Device("any"))
