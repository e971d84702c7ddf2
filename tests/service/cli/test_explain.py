import json

import pytest

from tests.service.cli.running import outcome
from tunery.primitives import primitive

PROBLEM = "bnorm --dt=bf16 --tag=nhwc --flags=CHR mb32ic64ih56"


def explain(capsys, *arguments):
    status, printed = outcome(capsys, "explain", *arguments)
    return status, *printed


def test_each_implementation_has_configs_or_a_reason_in_list_order(capsys):
    code, out, _ = explain(capsys, PROBLEM, "--json")
    lines = list(map(json.loads, out.splitlines()))
    assert code == 0
    listed = [each.name for each in primitive("bnorm").implementations]
    assert [each["implementation"] for each in lines] == listed
    for each in lines:
        assert (each["refusal"] is None) == (each["configs"] > 0) == bool(each["expected_us"])
    assert sum(each["is_default"] for each in lines) == 1


def test_a_recorded_gpu_is_explained_with_no_hardware(capsys):
    _, out, _ = explain(capsys, PROBLEM, "--device", "nvidia-h100-80gb-hbm3/cuda")
    assert "single_launch *" in out
    assert "refuses: the layout is not blocked" in out


def test_an_unknown_device_is_said_to_be_one(capsys):
    code, out, err = explain(capsys, PROBLEM, "--device", "mystery")
    assert code == 0
    assert "it needs CUDA" in out
    assert "mystery/opencl is not a known device" in err


@pytest.mark.parametrize(
    ("problem", "cause"), [("bnorm mb2ic8zz3", "'zz'"), ("bnorm mb1ic512ih65536", "too large")]
)
def test_a_bad_problem_exits_with_2(capsys, problem, cause):
    code, _, err = explain(capsys, problem)
    assert code == 2
    assert cause in err
