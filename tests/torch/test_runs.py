"""Runs of layers, which are one autograd node."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn.utils.parametrize import register_parametrization  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import tunery.torch  # noqa: E402
from tests.torch.models import (  # noqa: E402
    Bottleneck,
    InvertedResidual,
    assert_same,
    classifier,
    images,
    step,
)
from tunery.torch.chooser import Chooser  # noqa: E402


class Pointwise(Bottleneck):
    def __init__(self, channels):
        super().__init__(channels)
        self.conv1 = nn.Conv2d(channels, channels, 1, bias=False)


@pytest.fixture(params=["launched", "replayed"])
def node(request, backend, monkeypatch):
    """The name of a run's autograd node."""
    monkeypatch.setattr("tunery.torch.replay._MOST_LAG", math.inf)  # however busy the GPU is
    if request.param == "replayed" and backend.device.backend != "cuda":
        pytest.skip("graphs need an NVIDIA GPU")
    return {"launched": "_RunBackward", "replayed": "_ReplayedBackward"}[request.param]


@pytest.fixture
def pair(optimize, node):
    """An optimized run, and PyTorch's own copy of it."""
    theirs = classifier(Bottleneck, InvertedResidual)[:2]
    depthwise = theirs[1].conv[0][0]
    theirs.append(copy.deepcopy(depthwise))
    depthwise.bias.requires_grad_(False)  # before a batch norm, its gradient is only rounding
    return optimize(copy.deepcopy(theirs), leaf(), graphs="Replayed" in node), theirs


def leaf(seed=1):
    return images(seed=seed).requires_grad_()


def loss(y):
    return (y * images(seed=9)).sum()


def state(model):
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return gradients | dict(model.named_buffers())


def test_a_run_is_one_node_with_pytorchs_results(pair, node):
    for seed in range(2):
        assert_same(*(step(model, images(seed=seed)) for model in pair))
    y = pair[0](x := leaf())
    assert y.grad_fn.name() == node
    assert y.grad_fn.next_functions[0][0].variable is x


def test_evaluation_gets_a_run_of_its_own_and_training_keeps_its(optimize, pair, node):
    ours, theirs = (model.eval() for model in pair)
    optimize(ours, images(), graphs="Replayed" in node)
    with torch.inference_mode():
        assert_same(*([model(images(seed=seed)) for seed in range(2)] for model in pair))
    assert_same(*(step(model.train(), images()) for model in (ours, theirs)))
    assert ours(leaf()).grad_fn.name() == node


def test_threads_share_a_run_in_evaluation(optimize, pair, node):
    ours, theirs = (model.eval() for model in pair)
    optimize(ours, images(), graphs="Replayed" in node)
    inputs = [images(seed=seed) for seed in range(4)]
    if is_gpu := inputs[0].is_cuda:
        torch.cuda.synchronize()

    def serve(x):
        with torch.no_grad(), torch.cuda.Stream() if is_gpu else nullcontext():
            return [each.cpu() for each in [ours(x) for _ in range(20 if is_gpu else 2)]]

    with ThreadPoolExecutor(4) as threads:
        for x, outputs in zip(inputs, threads.map(serve, inputs), strict=True):
            assert_same(outputs, [theirs(x).cpu()] * len(outputs))


def test_a_run_follows_a_loop_that_trains_validates_restores_and_moves(pair):
    def results(model):
        found, optimizer = [], torch.optim.SGD(model.parameters(), 1e-4)
        start, device = copy.deepcopy(model.state_dict()), images().device
        for interlude in (
            lambda: model(leaf(2)),  # which no backward pass follows
            lambda: step(model, images(3)),
            torch.no_grad()(lambda: model.eval()(images())),
            torch.no_grad()(lambda: model(images(seed=3))),
            lambda: loss(checkpoint(model, leaf(4), use_reentrant=True)).backward(),
            lambda: model.load_state_dict(start),
            lambda: model.double().cpu().to(device, torch.float32),
        ):
            interlude()
            found.append(copy.deepcopy(step(model.train(), images())))
            optimizer.step()
        return found

    assert_same(*map(results, pair))


def test_a_new_habit_becomes_a_run_and_its_layers_are_reported_once(pair):
    for _ in range(3):
        assert_same(*(step(model.eval(), images()) for model in pair))
    assert pair[0](leaf()).grad_fn.name() == "_RunBackward"
    rows = tunery.torch.report(pair[0]).rows
    assert all(len(set(row.layers)) == len(row.layers) for row in rows)


def test_the_gradient_of_a_skip_is_added_by_the_first_convolution(optimize, node, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)  # which can't search in a capture

    monkeypatch.setattr("tunery.torch.program._WORTH_FOLDING", 0)

    theirs, x = classifier(Pointwise)[0], images().bfloat16()
    with torch.autocast(x.device.type, torch.bfloat16):
        ours = optimize(
            copy.deepcopy(theirs), x.clone().requires_grad_(), graphs="Replayed" in node
        )
    exact, found = step(copy.deepcopy(theirs), x.float()), step(ours, x, autocast=True)
    for name, peer in step(theirs, x, autocast=True).items():
        errors = [(each - exact[name]).float().norm() for each in (found[name], peer)]
        assert errors[0] <= 2 * errors[1] + 1e-3, name


def test_a_convolution_that_gains_little_is_swapped_only_in_a_graph(
    optimize, node, calls, monkeypatch
):
    monkeypatch.setattr(Chooser, "pays_alone", lambda self, choices: False)
    theirs, is_replayed = classifier(Bottleneck)[0], "Replayed" in node
    monkeypatch.setattr(Chooser, "_time", lambda *_: 1.0)
    ours = optimize(copy.deepcopy(theirs), leaf(), graphs=is_replayed)
    assert_same(step(ours, images()), step(theirs, images()))
    assert ours(leaf()).grad_fn.name() == node
    assert {each.kind for each in calls} == {"bnorm", *["conv"] * is_replayed}


def test_a_graph_of_the_callers_may_be_the_first_to_add_a_skips_gradient(optimize, backend):
    if backend.device.backend != "cuda":
        pytest.skip("it needs an NVIDIA GPU")
    model, x = classifier(Pointwise)[0].bfloat16(), images().bfloat16()
    optimize(model, x.clone().requires_grad_())
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        launched = step(model, x)["dx"]
    with torch.cuda.graph(graph):
        captured = step(model, x)["dx"]
    graph.replay()
    assert (captured - launched).norm() < 0.02 * launched.norm()


def test_distributed_data_parallel_gets_every_gradient(pair):
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        wrapped = [nn.parallel.DistributedDataParallel(model) for model in pair]
        for seed in range(3):
            assert_same(*(step(model, images(seed=seed)) for model in wrapped))
    finally:
        torch.distributed.destroy_process_group()


def test_a_run_follows_the_callers_streams_and_joins_its_graph(pair, backend):
    if backend.device.backend != "cuda":
        pytest.skip("it needs an NVIDIA GPU")

    def results(model):
        found, x, graph = [], images(), torch.cuda.CUDAGraph()
        for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                found.append(copy.deepcopy(step(model, x)))
        with torch.cuda.graph(graph):
            captured = step(model, x)
        x.copy_(images(seed=3))
        graph.replay()
        return found, copy.deepcopy(captured)

    assert_same(*map(results, pair))


def test_gradients_accumulate_and_earlier_results_stay(pair):
    def results(model):
        found = []
        for seed in range(3):
            y = model(x := leaf(seed))
            loss(y).backward()
            found += [y, x.grad]
        return found, state(model)

    assert_same(*map(results, pair))


def test_two_forward_passes_precede_their_backward_passes(pair):
    def results(model):
        first, second = model(leaf(2)), model(leaf(3))
        loss(first).backward(retain_graph=True)
        third = model(leaf(4))
        (loss(first) + 2 * loss(second) + 3 * loss(third)).backward()
        return state(model)

    assert_same(*map(results, pair))


def test_the_gradient_that_is_passed_in_is_left_alone(pair):
    given = images(seed=5)
    pair[0](leaf()).backward(given)
    assert torch.equal(given, images(seed=5))


def test_a_run_can_be_differentiated_twice(pair):
    def results(model):
        (slope,) = torch.autograd.grad(model(x := leaf()).square().sum(), x, create_graph=True)
        slope.square().mean().backward()
        return state(model)

    assert_same(*map(results, pair))


def test_a_parameter_that_changes_before_the_backward_pass_is_an_error(pair):
    y = pair[0](leaf())
    with torch.no_grad():
        pair[0][0].bn1.weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss(y).backward()


CHANGES = {
    "hook": lambda block: block.conv1.register_forward_hook(lambda module, x, y: y + 1),
    "momentum": lambda block: setattr(block.bn1, "momentum", 0.5),
    "mode": lambda block: block.bn2.eval(),
    "child": lambda block: setattr(block, "relu", nn.Tanh()),
    "parameter": lambda block: setattr(block.bn1, "bias", nn.Parameter(torch.ones(8))),
    "storage": lambda block: setattr(block.bn1.weight, "data", torch.ones(8)),
    "values": lambda block: block.conv2.weight.data.neg_(),
    "parametrized": lambda block: register_parametrization(block.conv2, "weight", nn.Tanh()),
    "frozen": lambda block: block.bn1.requires_grad_(False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_inside_a_run_takes_effect_at_once(pair, change):
    for model in pair:
        CHANGES[change](model[0])
    for _ in range(2):
        assert_same(*(step(model, images()) for model in pair))
