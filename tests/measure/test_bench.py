from dataclasses import replace

import pytest

from tunery.errors import DeviceError
from tunery.measure.bench import Bench
from tunery.measure.health import require_healthy
from tunery.measure.instruments import Instruments
from tunery.plan import Fill, Launch
from tunery.primitives import parse_problem
from tunery.records import Candidate, Status
from tunery.search.choices import Choices

PROBLEM = "bnorm --dt=f32 --tag=nhwc --flags=CHR mb4ic16ih20"
CONFIG = {"far": 0, "icb": 16, "sspb": 4, "uspb": 4, "uspu": 1, "wg": 64, "passes": 1, "fuse": 0}
NORMALIZE = "  Channel loaded = channel_load(ARGUMENTS, channel, 0, order == 0);\n"


def bench_and_plan(backend, compiler, text=PROBLEM, **changes):
    choices = Choices(parse_problem(text), backend.device)
    candidate = choices.adapt(Candidate("channels_last", CONFIG | changes))
    return Bench(backend, compiler, choices.problem), candidate, choices.plan(candidate)


def edited(plan, old, new):
    assert any(old in kernel.source for kernel in plan.kernels)
    steps = (
        replace(step, kernel=replace(step.kernel, source=step.kernel.source.replace(old, new)))
        if isinstance(step, Launch) and old in step.kernel.source
        else step
        for step in plan.steps
    )
    return replace(plan, steps=tuple(steps))


@pytest.fixture(scope="module")
def subject(backend, compiler):
    return bench_and_plan(backend, compiler)


def test_a_right_plan_gets_a_time(subject):
    bench, candidate, plan = subject
    trial = bench.measure(candidate, plan)
    assert (trial.status, trial.digest) == (Status.OK, plan.digest)
    assert trial.time_us > 0
    [confirmed] = bench.confirm([(trial, plan)])
    assert confirmed.confirmed and confirmed.time_us > 0


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("if (row >= end) continue", "if (row >= MIN(end, ROWS - 1)) continue", "small integer"),
        ("if (needs_samples)", "if (0)", "hard random"),  # a naive sum of squares
        ("rsqrt(loaded.variance + eps)", "rsqrt(loaded.variance)", "dst"),
        ("(row < end && place.stored)", "(row < end && row != 7)", "nan should be"),
        ("= output.mask;", "= output.mask ^ (at == 64);", "workspace"),
        (NORMALIZE, NORMALIZE + "mean[CHANNELS] = 0;", "wrote outside mean"),
        (NORMALIZE, NORMALIZE + "((GLOBAL f32*)sums)[-1] = 0;", "wrote outside sums_0"),
        (NORMALIZE, NORMALIZE + "((GLOBAL f32*)src)[0] = 0;", "changed its input src"),
    ],
)
def test_a_wrong_plan_is_named_and_the_next_is_not_blamed(subject, old, new, reason):
    bench, candidate, plan = subject
    trial = bench.measure(candidate, edited(plan, old, new))
    assert (trial.status, trial.time_us) == (Status.WRONG, None)
    assert reason in trial.reason
    assert bench.measure(candidate, plan).status is Status.OK


def test_a_plan_is_wrong_even_where_the_count_of_its_errors_wraps(subject, monkeypatch):
    bench, candidate, plan = subject
    read = Instruments.read
    monkeypatch.setattr(Instruments, "read", lambda self: [[0, first] for _, first in read(self)])
    assert bench.measure(candidate, replace(plan, steps=plan.steps[:-1])).status is Status.WRONG


def test_one_dropped_row_shows_among_a_million_in_a_low_precision(backend, compiler):
    text = "bnorm --dt=bf16 --tag=nhwc mb16ic8ih250"
    bench, candidate, plan = bench_and_plan(backend, compiler, text, sspb=64, uspb=64)
    dropping = edited(plan, "if (row >= end) continue", "if (row >= end || row == 4321) continue")
    assert bench.measure(candidate, plan).status is Status.OK
    assert bench.measure(candidate, dropping).status is Status.WRONG


def test_atomics_without_their_zero_fill_are_wrong(backend, compiler):
    if not backend.device.float_atomics:
        pytest.skip("the device has no float atomics")
    bench, candidate, plan = bench_and_plan(backend, compiler, far=1)
    unfilled = replace(plan, steps=tuple(step for step in plan.steps if not isinstance(step, Fill)))
    zeroed_once = replace(
        unfilled, scratch=tuple(replace(s, persistent=True) for s in plan.scratch)
    )
    statuses = [bench.measure(candidate, each).status for each in (plan, unfilled, zeroed_once)]
    assert statuses == [Status.OK, Status.WRONG, Status.WRONG]


def test_a_compile_error_keeps_the_compiler_s_words(subject):
    bench, candidate, plan = subject
    trial = bench.measure(candidate, edited(plan, NORMALIZE, NORMALIZE + "no_such_name();"))
    assert trial.status is Status.COMPILE_ERROR
    assert "no_such_name" in trial.reason


@pytest.mark.parametrize("time_us", [0.0, float("nan"), 1e-6])
def test_an_impossible_time_is_refused(subject, backend, monkeypatch, time_us):
    bench, candidate, plan = subject
    monkeypatch.setattr(backend, "timer", lambda work: lambda samples, before: [time_us] * samples)
    trial = bench.measure(candidate, plan)
    assert (trial.status, trial.time_us) == (Status.IMPOSSIBLE_TIME, None)


def test_the_health_check_builds_and_runs_a_kernel(backend, compiler, monkeypatch):
    require_healthy(backend, compiler)
    monkeypatch.setattr(backend, "load", lambda launch, binary: lambda args, stream: None)
    with pytest.raises(DeviceError, match="wrong results"):
        require_healthy(backend, compiler)
