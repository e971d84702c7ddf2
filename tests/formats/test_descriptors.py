import json

import pytest

from tunery.errors import InputError
from tunery.formats import Entry, Upload, read_workload
from tunery.primitives import parse_problem

OBJECTS = [
    {"dt": "bf16", "flags": "CH", "inplace": True, "mb": 4, "ic": 8, "eps": 1e-5, "count": 4},
    {"kind": "reorder", "ddt": "s8", "attr_scales": "dst:common:2", "dims": [2, 3], "count": 3},
    {"dir": "BWD_D", "desc": "ic8ih4oc8kh1", "name": "conv, first", "count": 2},
    {"problem": "bnorm ic3", "names": ["a", "b"], "time_us": 2.5},
]
ENTRIES = (
    Entry(parse_problem("--dt=bf16 --flags=CH --inplace=true mb4ic8eps1e-5"), 4),
    Entry(parse_problem("--ddt=s8 --attr-scales=dst:common:2 2x3"), 3),
    Entry(parse_problem("--dir=BWD_D ic8ih4oc8kh1"), 2, ("conv, first",)),
    Entry(parse_problem("ic3"), 1, ("a", "b")),
)


@pytest.mark.parametrize(
    "sources",
    [
        OBJECTS,
        [json.dumps(OBJECTS, indent=2)],
        [json.dumps({"problems": OBJECTS})],
        [Upload("\r\n\r\n".join(map(json.dumps, OBJECTS)).encode("utf-8-sig"))],
    ],
)
def test_named_fields_say_what_the_text_does(sources):
    assert read_workload(sources).entries == ENTRIES


def test_a_list_gives_alternatives_and_a_string_is_a_text():
    workload = read_workload(['[{"dt": ["f16", "bf16"], "ic": 3}, "reorder 2x2"]'])
    assert [each.problem.facets["dt"] for each in workload.entries] == ["f16", "bf16", "f32:f32"]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ('{"ic": 3, "colour": "red"}', "'colour': unknown field"),
        ('{"ic": -3}', "whole number"),
        ('{"ic": "3oc4"}', "one number"),
        ('{"ic": 3, "ic": 4}', "two values"),
        ('{"ic": 3, "dt": {"a": 1}}', "a text, a number"),
        ('{"ic": 3, "count": 0}', "a count"),
        ('{"dt": "f16"}', "no sizes"),
        ('{"desc": "2x3", "dims": [4, 5]}', "not both"),
        ('{"kind": "pool", "ic": 3}', "unknown kind"),
        ('{"problem": "ic3", "dt": "f16"}', "beside `problem`"),
        ("7", "a text or an object"),
        ('{"ic": }', "not JSON"),
    ],
)
def test_an_error_has_its_line_and_cause(item, cause):
    with pytest.raises(InputError, match=f"layers.json:3: .*{cause}"):
        read_workload([Upload(f'{{"ic": 1}}\n\n{item}\n', "layers.json")])


def test_an_item_of_an_array_has_its_own_line():
    with pytest.raises(InputError, match=r"layers\.json:3"):
        read_workload([Upload('[\n{"ic": 1},\n{"ic": "x"}\n]', "layers.json")])


def test_a_null_field_takes_its_default_with_a_notice():
    workload = read_workload([{"mb": None, "ic": 3, "name": "a\0b"}])
    assert workload.entries == (Entry(parse_problem("mb2ic3"), 1, ("ab",)),)
    assert "null" in workload.notices[0]


def test_endless_nesting_is_refused():
    with pytest.raises(InputError, match="too deep"):
        read_workload(["[" * 100_000])
