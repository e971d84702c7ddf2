from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunery.device import Device
from tunery.errors import InputError, TooLarge, UnsupportedProblem
from tunery.primitives import parse_problem
from tunery.primitives.conv.geometry import KEYS


@pytest.mark.parametrize(
    ("descriptor", "windows"),
    [  # input, output, kernel, stride, padding, dilation, end padding
        ('ic3ih224oc64oh112kh7sh2ph3n"conv1"', [(224, 112, 7, 2, 3, 1, 2)] * 2),
        ("mb8ic64ih56oc64oh56kh3", [(56, 56, 3, 1, 1, 1, 1)] * 2),
        ("mb1ic16ih10oc16kh3", [(10, 8, 3, 1, 0, 1, 0)] * 2),
        ("g32mb1ic32ih112oc32oh56kh3sh2", [(112, 56, 3, 2, 0, 1, 1)] * 2),
        ("ic256ih56oc512oh28kh1sh2", [(56, 28, 1, 2, 0, 1, -1)] * 2),
        ("ic8ih10oc8oh4kh3", [(10, 4, 3, 1, -2, 1, -2)] * 2),
        ("ic8iw20oc8kw3dw1pw2", [(20, 20, 3, 1, 2, 2, 2)]),
        ("ic4id8oc4kd3pd1", [(8, 8, 3, 1, 1, 1, 1)] * 3),
        ("ic8ih9iw12oc8kh3kw3sh2ph1", [(9, 5, 3, 2, 1, 1, 1), (12, 10, 3, 1, 0, 1, 0)]),
        ("ic8_ih9_oc8_kh3_ph1_pw0_sw1_oh0_kh5", [(9, 7, 5, 1, 1, 1, 1)] * 2),
        ("ic1oc1iw2kw3sw2", [(2, 1, 3, 2, 0, 1, 1)]),
    ],
)
def test_sizes_are_deduced_as_benchdnn_does(descriptor, windows):
    problem = parse_problem(descriptor)
    assert [(*astuple(each), each.end_padding) for each in problem.geometry.windows] == windows
    assert parse_problem(problem.text) == problem


@given(st.dictionaries(st.sampled_from(KEYS), st.integers(0, 9)), st.sampled_from("dhw"))
def test_any_descriptor_is_refused_or_reads_back(sizes, axis):
    sizes = {"ic": 6, "oc": 12, f"i{axis}": 9, f"k{axis}": 3} | sizes
    try:
        problem = parse_problem("conv " + "".join(f"{k}{v}" for k, v in sizes.items()))
    except InputError:
        return
    assert parse_problem(problem.text) == problem


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("", "--dir=fwd_d --bia-dt=f32 --dt=f32:f32:f32 --alg=CONVOLUTION_DIRECT --mb=2"),
        ("", "--stag=nhwc --wtag=gohwi --dtag=axb --attr-fpmath=strict"),
        ("--dir=BWD_WB", "--dir=BWD_W --bia-dt=f32"),
        ("--dir=BWD_D", "--dir=BWD_D --bia-dt=f16"),
        ("--dt=bf16", "--dt=bf16 --attr-fpmath=tf32"),
        ("--stag=nchw", "--strides=200x25x5x1::"),
        ("--attr-scales=wei:per_oc", "--attr-scales=wei:3:f32"),
    ],
)
def test_spellings_of_one_problem_share_their_text(one, other):
    first, second = (parse_problem(f"conv {each} g2ic8oc8ih5kh3") for each in (one, other))
    assert first.text == second.text


def test_every_field_changes_the_key_and_run_time_values_do_not():
    options = ["", "--dir=FWD_D", "--dir=FWD_I", "--dir=BWD_D", "--dir=BWD_W", "--dir=BWD_WB"]
    options += ["--dt=f16", "--stag=abx", "--wtag=abx", "--dtag=abx", "--alg=wino", "--mb=3"]
    options += ["--attr-fpmath=tf32", "--attr-deterministic=true", "--attr-post-ops=relu"]
    options += ["--attr-scales=dst:common:2", "--strides=400x25x5x1::"]
    problems = [parse_problem(f"conv {each} ic8oc8ih5kh3") for each in options]
    assert len({each.key for each in problems}) == len(options)
    assert all(parse_problem(each.key).key == each.key for each in problems)
    assert parse_problem("conv --attr-post-ops=relu:0.1 ic8oc8ih5kh3").key == problems[-3].key


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("ic8ih9oc8kh3kw5", InputError, "iw must be"),
        ("ic8oc8", InputError, "no spatial axis"),
        ("ic8ih9kh3", InputError, "oc is missing"),
        ("g3ic8oc9ih9kh3", InputError, "g must divide"),
        ("g0ic8oc8ih9kh3", InputError, "g must be 1 or more"),
        ("ic8oc8ih9kh3sh0", InputError, "sh must be 1 or more"),
        ("ic8oc8ih2kh5", InputError, "more than the padded input"),
        ("ic8oc8id4kd1ih4kh1", InputError, "both height and width"),
        ("ic8oc8ih9kh3ph-1", InputError, "whole number"),
        ("ic8oc8iw99999kw99999", UnsupportedProblem, "stops at"),
        ("--dir=BWD_DW ic8oc8iw9kw3", InputError, "use one of"),
        ("--dt=f32:f32 ic8oc8iw9kw3", InputError, "src:wei:dst"),
        ("--dt=f64 ic8oc8iw9kw3", UnsupportedProblem, "f64"),
        ("--dt=s8 --dir=BWD_D ic8oc8iw9kw3", UnsupportedProblem, "forward only"),
        ("--dir=BWD_D --attr-post-ops=relu ic8oc8iw9kw3", UnsupportedProblem, "forward directions"),
        ("--attr-zero-points=src:common:1 ic8oc8iw9kw3", UnsupportedProblem, "s8 or u8"),
        ("--attr-scales=src:per_dim_1 ic8oc8iw9kw3", UnsupportedProblem, "one value"),
        ("--strides=72x1x4:: ic8oc8iw9kw3", InputError, "overlap"),
        ("--strides=72x9x1:: --stag=abx ic8oc8iw9kw3", InputError, "not both"),
    ],
)
def test_bad_problems_name_their_cause(text, error, cause):
    with pytest.raises(error, match=cause):
        parse_problem(f"conv {text}")


@pytest.mark.parametrize(
    ("direction", "inputs", "outputs"),
    [
        ("FWD_B", {"src", "weights", "bias"}, {"dst"}),
        ("BWD_D", {"diff_dst", "weights"}, {"diff_src"}),
        ("BWD_WB", {"src", "diff_dst"}, {"diff_weights", "diff_bias"}),
    ],
)
def test_arguments_have_onednn_s_names(direction, inputs, outputs):
    tensors = parse_problem(f"conv --dir={direction} ic8oc8iw9kw3").tensors
    assert {each.name for each in tensors if each.role.value == "input"} == inputs
    assert {each.name for each in tensors if each.role.value == "output"} == outputs


def test_taps_in_the_padding_are_not_counted_as_work():
    assert parse_problem("mb1ic1oc1iw4kw3pw1").flops == 2 * (2 + 3 + 3 + 2)


def test_a_huge_problem_is_refused_with_its_shape():
    with pytest.raises(TooLarge, match="1x512x65536x65536"):
        parse_problem("mb1ic512oc8ih65536kh1").require_fit(Device("any"))
