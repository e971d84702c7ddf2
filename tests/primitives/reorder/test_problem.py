import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.primitives.mutation import with_a_word_of
from tests.primitives.reorder.cases import random_problem
from tunery.errors import InputError, UnsupportedProblem
from tunery.primitives import parse_problem

problems = st.integers(0, 10**9).map(random_problem).map(parse_problem)


@given(problems)
def test_the_canonical_text_parses_back_to_itself(problem):
    assert parse_problem(problem.text) == problem
    assert parse_problem(problem.text).text == problem.text
    assert parse_problem(problem.key).key == problem.key


@given(problems, problems, st.data())
def test_changing_a_field_that_matters_changes_the_key(problem, donor, data):
    changed = with_a_word_of(donor, problem, data)

    def effect(each):
        tensors = [(t.name, t.role, t.dtype, t.layout) for t in each.tensors]
        return tensors, each.attributes.without_values()

    assert (changed.key == problem.key) == (effect(changed) == effect(problem))


@pytest.mark.parametrize(
    "spellings",
    [
        ["--dtag=nhwc 2x8x3x4", "--dtag=axb --stag=nchw 2x8x3x4", "--strides=:96x1x32x8 2x8x3x4"],
        ["--dtag=nChw16c 2x8x3x4", '--dtag=aBx16b --attr-deterministic=true 2x8x3x4_n"a*3"'],
        ["--stag=abcd 8x16x1x1", "--stag=acdb 8x16x1x1", "--strides=16x1x7x7: 8x16x1x1"],
        ["--attr-scales=src:common:2 4x4", "--attr-scales=src0:0:0.5 --oflag= 4x4"],
    ],
)
def test_spellings_of_one_problem_have_one_key(spellings):
    assert len({parse_problem(f"reorder {each}").key for each in spellings}) == 1


def test_the_text_shows_strides_and_offsets():
    text = "reorder --sdt=s8 --ddt=f16 --dtag=ba --strides=10x1: --offsets=3:0 4x8"
    problem = parse_problem(text)
    assert problem.text == text
    assert problem.tensor("src").nbytes == 3 + 3 * 10 + 8
    assert problem.description == "Reorder of 4x8 from s8 in strides 10x1 to f16 in ba"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("--runtime-dim-mask=63 2x3", "run-time dimensions"),
        ("*x3", "run-time dimensions"),
        ("--ddt=s4 2x4", "s4"),
        ("--ddt=s8 --oflag=zp_comp:1 2x3", "compensation"),
        ("--attr-post-ops=relu 2x3", "only post-op"),
    ],
)
def test_what_is_not_covered_is_refused_with_the_reason(text, reason):
    with pytest.raises(UnsupportedProblem, match=reason):
        parse_problem(f"reorder {text}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2x", "whole number"),
        ("x".join("2" * 13), "1 to 12"),
        ("--dtag=any 2x3", "needs both layouts"),
        ("--dtag=abc 2x3", "2 dimensions"),
        ("--strides=3x1 2x3", "SRC:DST"),
        ("--strides=1: 2x3", "one stride for each"),
        ("--stag=ba --strides=4x1: 2x3", "not both"),
        ("--strides=:2x1 2x3", "two elements in one place"),
        ("--attr-scales=wei:per_oc 2x3", "src, dst"),
        ("1000000x1000000x1000000", "stop at"),
    ],
)
def test_a_malformed_problem_is_an_error_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_problem(f"reorder {text}")
    assert not isinstance(caught.value, UnsupportedProblem)
