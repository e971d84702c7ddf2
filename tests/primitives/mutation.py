"""Problems that differ in one field, for the property tests of canonical texts."""

from hypothesis import reject
from hypothesis import strategies as st

from tunery.errors import InputError
from tunery.primitives import parse_problem


def with_a_word_of(donor, problem, data):
    """The problem with one of the donor's options, or with its descriptor."""
    *words, descriptor = problem.text.split()
    change = data.draw(st.sampled_from(donor.text.split()[1:]))
    ending = [change, descriptor] if change.startswith("--") else [change]
    try:
        return parse_problem(" ".join([*words, *ending]))
    except InputError:  # such as a tag of another rank
        reject()
