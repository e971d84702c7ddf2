import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunery.codegen.indexing import offset_of
from tunery.errors import InputError
from tunery.layout import Layout, canonical_tag, expand_tag


@pytest.mark.parametrize(
    ("tag", "rank", "expanded"),
    [
        ("abx", 4, "abcd"),
        ("axb", 4, "acdb"),
        ("axb", 2, "ab"),
        ("abx", 1, "a"),
        ("xba", 4, "cdba"),
        ("aBx16b", 4, "aBcd16b"),
        ("xcab", 5, "decab"),
        ("axcb", 5, "adecb"),
        ("x", 1, "a"),
        ("nc", 2, "ab"),
        ("nwc", 3, "acb"),
        ("ndhwc", 5, "acdeb"),
        ("hwio", 4, "cdba"),
        ("hwigo", 5, "decab"),
        ("NChw16n16c", 4, "ABcd16a16b"),
        ("OIhw4i16o4i", 4, "ABcd4b16a4b"),
        ("Goihw16g", 5, "Abcde16a"),
    ],
)
def test_aliases_and_patterns_expand_to_letters(tag, rank, expanded):
    assert expand_tag(tag, rank) == expanded


@pytest.mark.parametrize(
    "tag",
    [
        "abc",
        "abcc",
        "xcb",
        "aBcd",
        "abcd16b",
        "aBcd0b",
        "nh wc",
        "undef",
        "abcd16x",
        "Abcd" + "2a" * 13,
    ],
)
def test_a_bad_tag_is_named(tag):
    with pytest.raises(InputError) as raised:
        expand_tag(tag, 4)
    assert raised.value.token == tag


def test_tags_that_give_the_same_memory_have_one_spelling():
    assert canonical_tag("bacd", (1, 8, 3, 3)) == "abcd"
    assert canonical_tag("nchw", (4, 8, 1, 1)) == canonical_tag("any", (4, 8, 1, 1)) == "acdb"
    assert canonical_tag("bacd", (2, 8, 3, 3)) == "bacd"


def test_a_blocked_layout_pads_with_zeros():
    layout = Layout.from_tag("aBcd16b", (2, 17, 5, 5))
    blocks = layout.pack(np.ones(layout.shape)).reshape(2, 2, 5, 5, 16)
    assert blocks[:, 0].all() and blocks[:, 1, :, :, 0].all()
    assert not blocks[:, 1, :, :, 1:].any()


def test_the_last_block_of_a_dimension_takes_its_lowest_digits():
    layout = Layout.from_tag("AB2b3a4b", (3, 8))
    assert layout.pack(np.arange(24).reshape(3, 8))[:13].tolist() == [
        *(0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 4)
    ]


@given(
    st.sampled_from(["abc", "cab", "aBc4b", "ABc2b3a2b", "Cab8c"]),
    st.tuples(*[st.integers(1, 7)] * 3),
)
def test_generated_offsets_agree_with_packing(tag, shape):
    layout = Layout.from_tag(tag, shape)
    array = np.arange(1, np.prod(shape) + 1).reshape(shape)
    buffer = layout.pack(array)
    expression = offset_of(layout, "ijk").replace("/", "//")
    offsets = eval(expression, dict(zip("ijk", np.indices(shape), strict=True)))
    assert (buffer[offsets] == array).all()
    assert (layout.unpack(buffer) == array).all()
