"""What is found in a model, and what is fused. Nothing here needs a device."""

import copy
import math
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from tests.torch.models import Bottleneck, assert_same, classifier, images, step  # noqa: E402
from tunery import parse_problem  # noqa: E402
from tunery.torch import problems, workload  # noqa: E402


def block(forward):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.bn, self.relu = nn.BatchNorm2d(8), nn.ReLU()
            self.body = nn.Sequential(nn.Tanh(), nn.BatchNorm2d(8))
            self.kept, self.gain = [], 1.0

    Block.forward = forward
    return Block()


def fused_flags(model):
    found = map(parse_problem, problems(model, images()))
    forward = [each for each in found if each.kind == "bnorm" and each.is_forward]
    return [each.flags[2:] + "6" * each.has("relu_limit") for each in forward]


def without_gradient(self, x):
    with torch.no_grad():
        scale = x.mean()
    return self.relu(self.bn(x)) * scale


def stores_its_input(self, x):
    self.kept.append(x)
    return self.relu(self.bn(x))


def adds_into_the_residual(self, x):
    y = x * 2
    y += self.bn(x)
    return self.relu(y)


def checks_types_in_a_helper(self, x):
    def normalize(x):
        return self.bn(x if isinstance(x, torch.Tensor) else x[0])

    return self.relu(normalize(x))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, dy: -dy)


def freezes_a_child(self, x):
    self.body.eval()
    return self.relu(self.bn(x))


def changes_the_input_meanwhile(self, x):
    y = x * 2
    normal = self.bn(y)
    return self.relu(normal + y.mul_(3))


@pytest.mark.parametrize(
    ("forward", "flags"),
    [
        (lambda self, x: functional.relu(self.bn(x), inplace=True), ["R"]),
        (lambda self, x: functional.relu6(self.bn(x)), ["R6"]),
        (lambda self, x: torch.add(x, self.bn(x)).relu(), ["A"]),
        (lambda self, x: self.relu(self.body(x) + x), ["A"]),
        (lambda self, x: self.relu(self.body(x) + self.bn(x)), ["", "A"]),
        (lambda self, x: self.relu(self.bn(x) + x.mean(0)), [""]),
        (lambda self, x: self.relu(torch.add(self.bn(x), x, alpha=2)), [""]),
        (lambda self, x: self.relu(y := self.bn(x)) + y, [""]),
        (lambda self, x: self.relu(self.bn(x)) if x.sum() > -1e9 else x, [""]),
        (lambda self, x: self.relu(self.bn(x)) if random.random() < 2 else x, [""]),
        (lambda self, x: self.relu(self.bn(x if isinstance(x, torch.Tensor) else x[0])), [""]),
        (lambda self, x: self.relu(self.bn(x)) * math.sqrt(self.gain), ["R"]),
        (lambda self, x: self.relu(self.bn(x)) * float(torch.rand(())), [""]),
        (lambda self, x: self.relu(self.bn(x)) * (1 + torch.is_autocast_enabled()), [""]),
        (lambda self, x: self.relu(self.bn(Reversal.apply(x))), [""]),
        (lambda self, x: self.relu(self.bn(checkpoint(torch.sin, x, use_reentrant=False))), [""]),
        (freezes_a_child, [""]),
        (checks_types_in_a_helper, [""]),
        (without_gradient, [""]),
        (stores_its_input, [""]),
        (adds_into_the_residual, [""]),
        (changes_the_input_meanwhile, [""]),
    ],
)
def test_only_what_keeps_the_meaning_is_fused(forward, flags):
    model = block(forward)
    assert fused_flags(model) == flags
    assert all(type(each) is torch.Tensor for each in model.kept)


def test_a_fused_module_follows_its_settings_children_and_hooks(optimize):
    theirs = block(lambda self, x: self.relu(self.bn(x)) * self.gain + self.training)
    ours, seen = optimize(copy.deepcopy(theirs), images().requires_grad_()), []
    changes = [
        lambda model: setattr(model, "gain", 3.0),
        lambda model: model.eval(),
        lambda model: setattr(model.train(), "relu", nn.Tanh()),
        lambda model: setattr(model, "relu", nn.ReLU()),
        lambda model: model.bn.register_forward_hook(lambda _, x, y: seen.append(y.min() < 0)),
    ]
    for change in changes:
        change(ours), change(theirs)
        assert_same(step(ours, images()), step(theirs, images()))
    assert seen == [True, True]


SCHEDULE = {"gain": 1.0}
READS = {
    "global": (lambda self: SCHEDULE["gain"], lambda _: SCHEDULE.update(gain=3.0)),
    "list": (lambda self: self.gains[0], lambda model: model.gains.insert(0, 3.0)),
    "tuple": (lambda self: self.pair[0], lambda model: setattr(model, "pair", (3.0, 1.0))),
    "object": (lambda self: self.config.gain, lambda model: setattr(model.config, "gain", 3.0)),
    "child": (lambda self: 1 + self.body.training, lambda model: model.body.eval()),
    "now a list": (lambda self: len(self.tags), lambda model: setattr(model, "tags", [1, 2])),
    "buffer": (
        lambda self: 1 if self.mask is None else self.mask,
        lambda model: setattr(model, "mask", torch.tensor(3.0)),
    ),
}


@pytest.mark.parametrize("read", READS)
def test_whatever_a_forward_reads_may_change_later(optimize, monkeypatch, read):
    gain, change = READS[read]
    monkeypatch.setitem(SCHEDULE, "gain", 1.0)
    theirs = block(lambda self, x: self.relu(self.bn(x)) * gain(self))
    theirs.gains, theirs.pair, theirs.config = [1.0], (1.0, 1.0), SimpleNamespace(gain=1.0)
    theirs.tags = "a"
    theirs.register_buffer("mask", None)
    ours = optimize(copy.deepcopy(theirs), images().requires_grad_())
    change(ours), change(theirs)
    assert_same(step(ours, images()), step(theirs, images()))


def test_other_threads_models_run_while_a_forward_is_traced(monkeypatch):
    other, found, record = nn.Linear(2, 2), [], torch.fx.Tracer.create_proxy

    def meanwhile(*arguments, **options):
        with ThreadPoolExecutor(1) as thread:
            found.append(thread.submit(lambda: other(other.bias)).result())
        return record(*arguments, **options)

    monkeypatch.setattr(torch.fx.Tracer, "create_proxy", meanwhile)
    assert fused_flags(block(lambda self, x: self.relu(self.bn(x)))) == ["R"]
    assert found
    assert all(torch.equal(each, other(other.bias)) for each in found)


def test_a_convolution_gives_the_layout_that_pytorchs_would():
    (text,) = problems(nn.Conv2d(1, 8, 1).eval(), torch.ones(2, 1, 4, 4))
    assert parse_problem(text).tensor("dst").layout.strides == (128, 16, 4, 1)


def test_problems_lists_a_training_pass_and_leaves_the_model_alone():
    model = classifier(Bottleneck)
    state = copy.deepcopy(model.state_dict())
    with torch.autocast("cpu", torch.bfloat16):
        found = problems(model, images().bfloat16())
    conv = "--stag=acdb --wtag=acdb --dtag=acdb mb4ic8oc8ih6kh3ph1"
    bnorm = "--dt=bf16 --tag=nhwc mb4ic8ih6eps1e-5"
    expected = [
        f"conv --dir=FWD_D --dt=bf16 {conv}",
        f"conv --dir=BWD_D --dt=bf16 {conv}",
        f"conv --dir=BWD_W --dt=bf16:f32:bf16 {conv}",
        *(f"bnorm --dir=FWD_D --flags={each} --momentum=* {bnorm}" for each in ("CHR", "CHA")),
        *(f"bnorm --dir=BWD_DW --flags={each} {bnorm}" for each in ("CHR", "CHA")),
    ]
    assert sorted(found) == sorted(parse_problem(each).text for each in expected)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert not any("forward" in vars(each) for each in model.modules())


def test_a_workload_names_and_counts_the_layers_of_each_problem():
    entry = workload(classifier(Bottleneck, Bottleneck).eval(), images())[0]
    assert (entry.count, entry.names) == (4, ("0.conv1", "0.conv2", "1.conv1", "1.conv2"))


def test_a_model_in_evaluation_has_only_inference_problems():
    found = problems(classifier(Bottleneck).eval().to("meta"), images().to("meta"))
    assert [parse_problem(each).direction for each in found] == ["FWD_I"] * 3


def test_problems_follow_pytorchs_tf32_and_determinism_settings():
    model = nn.Conv2d(8, 8, 1).eval()
    for allows, is_deterministic in ((True, False), (False, True)):
        with torch.backends.cudnn.flags(allow_tf32=allows, deterministic=is_deterministic):
            (text,) = problems(model, images())
        assert ("fpmath=tf32" in text, "deterministic" in text) == (allows, is_deterministic)
    torch.use_deterministic_algorithms(True)
    try:
        assert all("deterministic" in text for text in problems(classifier(Bottleneck), images()))
    finally:
        torch.use_deterministic_algorithms(False)
