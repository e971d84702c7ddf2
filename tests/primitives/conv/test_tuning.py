from itertools import islice

import pytest

from tests.tuning import tune
from tunery.primitives import parse_problem
from tunery.primitives.conv.implicit_gemm import ImplicitGemm
from tunery.records import Match, Trial
from tunery.search.choices import Selection
from tunery.search.request import Request

LAYER = "mb1ic64oc256ih14kh1"


@pytest.mark.parametrize("direction", ["FWD_B", "BWD_D", "BWD_WB"])
def test_a_layer_tunes_in_every_direction(backend, compiler, direction):
    *_, result = tune(Request(f"--dir={direction} --dt=bf16 {LAYER}", 0), backend, compiler)
    assert result.match is Match.EXACT
    assert result.implementation != "reference"


def test_an_implementation_s_openers_come_before_the_search(backend, compiler, monkeypatch):
    problem, gemm = parse_problem(f"--dt=bf16 {LAYER}"), ImplicitGemm()
    configs = gemm.configs(problem, backend.device)
    worst = max(configs, key=lambda each: gemm.expected_us(problem, backend.device, each))
    monkeypatch.setattr(ImplicitGemm, "openers", lambda *_: [worst])
    request = Request(problem.text, 600, selection=Selection(only=(gemm.name,)))
    trials = (each for each in tune(request, backend, compiler) if isinstance(each, Trial))
    tried = islice(trials, 4 * compiler.width if backend.device.is_gpu else 2)
    assert worst in [each.candidate.config for each in tried]
