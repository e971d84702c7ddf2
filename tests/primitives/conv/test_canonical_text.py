import random
from dataclasses import fields

from hypothesis import given
from hypothesis import strategies as st

from tests.primitives.mutation import with_a_word_of
from tunery.primitives import parse_problem


def random_problem(seed):
    rng = random.Random(seed)
    direction = rng.choice(["FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"])
    choices = {
        "dir": [direction],
        "dt": ["f32", "bf16", "f16"],
        "bia-dt": ["", "", "f32", "bf16"],
        "stag": ["any", "abx", "aBx16b"],
        "wtag": ["any", "abx", "ABx4b8a"],
        "dtag": ["any", "abx", "aBx8b"],
        "alg": ["direct", "auto", "wino"],
        "attr-fpmath": ["", "tf32", "bf16"],
        "attr-deterministic": ["", "true"],
    }
    if direction.startswith("FWD"):
        choices["dt"] += ["u8:s8:f32", "bf16:bf16:f32"]
        choices["attr-scales"] = ["", "src:common:0.25", "wei:per_oc+dst:common:2"]
        choices["attr-post-ops"] = ["", "relu", "relu:0.1", "sum:0.5+clip:0:6", "add:f32:per_oc"]
    groups = rng.choice([1, 1, 2, 3])
    descriptor = f"g{groups}" * (groups > 1 or rng.random() < 0.2) + f"mb{rng.randint(0, 3)}"
    descriptor += f"ic{groups * rng.randint(1, 5)}oc{groups * rng.randint(1, 5)}"
    ranges = {"i": (5, 9), "o": (0, 2), "k": (1, 3), "s": (1, 2), "p": (0, 2), "d": (0, 1)}
    for axis in "dhw"[rng.randint(0, 2) :]:
        keys = [key for key in ranges if key in "ik" or rng.random() < 0.5]
        descriptor += "".join(f"{key}{axis}{rng.randint(*ranges[key])}" for key in keys)
    options = " ".join(f"--{name}={rng.choice(values)}" for name, values in choices.items())
    return parse_problem(f"conv {options} {descriptor}")


problems = st.integers(0, 10**9).map(random_problem)


@given(problems)
def test_the_text_and_the_key_parse_back(problem):
    assert parse_problem(problem.text) == problem
    assert parse_problem(problem.key).key == problem.key


@given(problems, problems, st.data())
def test_the_key_changes_exactly_when_a_field_that_matters_does(problem, donor, data):
    changed = with_a_word_of(donor, problem, data)

    def effect(each):
        values = {field.name: getattr(each, field.name) for field in fields(each)}
        return values | {"attributes": each.attributes.without_values()}

    assert (changed.key == problem.key) == (effect(changed) == effect(problem))
    assert (changed.text == problem.text) == (changed == problem)
