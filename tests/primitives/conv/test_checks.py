from dataclasses import replace

import pytest

from tunery.backends.executor import Executable
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.plan import Plan
from tunery.primitives import parse_problem
from tunery.primitives.conv import PRIMITIVE


def fault_of_edited_reference(backend, compiler, text, before, after):
    problem = parse_problem(text)
    [step] = PRIMITIVE.reference.plan(problem, backend.device, {}).steps
    assert before in step.kernel.source
    kernel = replace(step.kernel, source=step.kernel.source.replace(before, after))
    executable = Executable(backend, compiler, Plan((replace(step, kernel=kernel),)))
    return Verifier(Instruments(backend, compiler), problem).fault(executable)


@pytest.mark.parametrize(
    "text",
    [
        "--dir=BWD_W --dt=bf16 mb1ic8oc8ih200kh1",
        "--dir=FWD_I --dt=u8:s8:s8 mb1ic256oc8ih9kh7ph3",
    ],
)
def test_one_dropped_point_or_tap_of_a_long_sum_shows(backend, compiler, text):
    fault = fault_of_edited_reference(
        backend, compiler, text, "place < PLACES", "place < PLACES - 1"
    )
    assert "small integer" in fault


def test_operands_cut_to_tf32_pass_only_where_the_math_mode_allows(backend, compiler):
    whole = "#define WEIGHTS_VALUE(stored) TO_FLOAT(WEIGHTS_TYPE, stored)"
    cut = "#define WEIGHTS_VALUE(stored) bits_float(float_bits(stored) & ~0x1fffu)"
    strict, allowed = (
        fault_of_edited_reference(backend, compiler, f"{mode} ic64oc16ih8kh3ph1", whole, cut)
        for mode in ("--attr-fpmath=strict", "--attr-fpmath=tf32")
    )
    assert "hard random" in strict
    assert allowed is None


def test_a_kernel_that_ignores_a_run_time_value_fails(backend, compiler):
    text = "--attr-post-ops=relu ic4oc4ih6kh3"
    assert fault_of_edited_reference(backend, compiler, text, "post_op_0_alpha * v", "0.0f")
