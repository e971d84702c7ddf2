import copy
import io

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn.utils.parametrizations import spectral_norm  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

import tunery.torch  # noqa: E402
from tests.torch.models import (  # noqa: E402
    Bottleneck,
    InvertedResidual,
    assert_same,
    classifier,
    images,
    step,
)
from tunery import Client, InputError  # noqa: E402
from tunery.torch.kernel import Kernel  # noqa: E402


@pytest.fixture
def pair(optimize, calls):
    """An optimized model and PyTorch's own copy of it."""
    theirs = classifier(Bottleneck, InvertedResidual)
    ours = optimize(copy.deepcopy(theirs), images().requires_grad_())
    calls.clear()
    return ours, theirs


def test_outputs_gradients_and_running_statistics_equal_pytorchs(pair, calls):
    ours, theirs = pair
    assert_same(step(ours, images()), step(theirs, images()))
    assert sum(each.kind == "conv" for each in calls) == 12
    flags = [each.flags for each in calls if each.kind == "bnorm" and each.is_forward]
    assert flags == ["CHR", "CHA", "CHR", "CH"]


def test_optimizing_keeps_parameters_state_and_random_numbers(optimize):
    model = classifier(Bottleneck).append(nn.Dropout())
    parameters, state = list(model.parameters()), copy.deepcopy(model.state_dict())
    seed = torch.get_rng_state()
    assert optimize(model, images()) is model
    assert all(
        a is b and a.grad is None for a, b in zip(model.parameters(), parameters, strict=True)
    )
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed)


def test_fifty_training_steps_follow_the_same_loss_curve(pair):
    labels = torch.arange(4)

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.005, momentum=0.5)
        for number in range(50):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(
                model(images(seed=number % 2).requires_grad_()), labels
            )
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours, theirs = (list(losses(model)) for model in pair)
    assert ours[-1] < ours[1] / 2
    assert ours == pytest.approx(theirs, rel=0.02)


def test_under_autocast_it_is_as_close_to_float32_as_pytorch_is(optimize, calls):
    model, x = classifier(Bottleneck), images().bfloat16()
    with torch.autocast(x.device.type, torch.bfloat16):
        ours = optimize(copy.deepcopy(model), x.clone().requires_grad_())
    calls.clear()
    exact = step(copy.deepcopy(model), x.float())
    found, theirs = step(ours, x, autocast=True), step(model, x, autocast=True)

    def error(results):
        return sum((results[k] - v).float().norm() / v.float().norm() for k, v in exact.items())

    assert len(calls) == 10
    assert {k: v.dtype for k, v in found.items()} == {k: v.dtype for k, v in theirs.items()}
    assert error(found) < 1.5 * error(theirs)


def test_a_last_short_batch_runs_on_pytorch_and_compiles_nothing(pair, calls):
    ours, theirs = pair
    assert_same(step(ours, images(3)), step(theirs, images(3)))
    assert not calls


def test_a_new_habit_such_as_evaluation_gets_kernels_by_its_third_pass(optimize, calls):
    theirs = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU())
    ours = optimize(copy.deepcopy(theirs), images())
    for model in (ours, theirs):
        model(images())
        model.eval()
    calls.clear()
    with torch.inference_mode():
        for _ in range(3):
            assert not calls
            assert_same(ours(images(seed=2)), theirs(images(seed=2)))
    assert calls[-1].direction == "FWD_I"
    assert_same(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.BatchNorm1d(5, affine=False, momentum=None), (7, 5)),
        (lambda: nn.BatchNorm3d(3, track_running_stats=False), (2, 3, 2, 3, 4)),
        (lambda: nn.Sequential(nn.BatchNorm2d(3).eval(), nn.ReLU()), (2, 3, 4, 5)),
        (lambda: nn.Conv1d(4, 6, 3, padding="same", dilation=2, groups=2), (2, 4, 9)),
    ],
    ids=["cumulative", "no running statistics", "frozen", "conv1d"],
)
def test_other_ranks_and_settings_equal_pytorchs(optimize, calls, make, shape):
    torch.manual_seed(0)
    theirs, x = make(), torch.randn(shape)
    ours = optimize(copy.deepcopy(theirs), x.clone().requires_grad_())
    calls.clear()
    for _ in range(2):
        assert_same(step(ours, x), step(theirs, x))
    assert calls


def test_a_layers_gradients_can_be_differentiated_again(pair):
    for module in pair[0].modules():
        if isinstance(module, nn.Conv2d):  # which keeps it out of a run
            module.register_forward_hook(lambda *_: None)

    def penalty_gradients(model):
        x = images().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    assert_same(*map(penalty_gradients, pair))


def test_a_layer_used_twice_counts_both_batches(optimize):
    layer = nn.BatchNorm2d(8)
    model = optimize(nn.Sequential(layer, layer), images().requires_grad_())
    model(images())
    assert layer.num_batches_tracked == 2


def test_a_copy_has_its_own_parameters_and_keeps_the_kernels(pair, calls):
    ours, theirs = pair
    twin = copy.deepcopy(ours)
    assert_same(step(twin, images()), step(theirs, images()))
    assert len(calls) == 20
    assert all(each.grad is None for each in ours.parameters())


def test_a_model_saved_whole_loads_and_runs(pair):
    ours, theirs = pair
    file = io.BytesIO()
    torch.save(ours, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(step(loaded, images()), step(theirs, images()))


def test_torch_compile_keeps_the_kernels_in_one_graph(pair, calls):
    ours, theirs = pair
    ours.compile(backend="aot_eager", fullgraph=True)
    assert_same(step(ours, images()), step(theirs, images()))
    assert len(calls) == 20


def test_exporters_and_transforms_get_pytorchs_operators(optimize, calls):
    theirs = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()).eval()
    ours, x = optimize(copy.deepcopy(theirs), images()), images()
    calls.clear()
    with torch.no_grad():
        assert_same(torch.export.export(ours, (x,)).module()(x), theirs(x))
        assert_same(torch.fx.symbolic_trace(ours)(x), theirs(x))
        assert_same(*(torch.func.jvp(model, (x,), (x,)) for model in (ours, theirs)))
        assert not calls
        ours(x)
    assert calls
    assert_same(torch.jit.trace(ours, x)(x), theirs(x))  # which also checks that traces agree


def test_checkpointing_recomputes_on_the_same_kernels(pair):
    def gradients(model):
        x = images().requires_grad_()
        y = checkpoint(model, x, use_reentrant=False)
        return torch.autograd.grad(y.square().sum(), [x, *model.parameters()])

    assert_same(*map(gradients, pair))


def test_no_habit_is_adopted_between_a_checkpoint_and_its_recomputation(optimize):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[0], x, use_reentrant=False)

    theirs = Checkpointed(nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()))
    ours = optimize(copy.deepcopy(theirs), images(3))
    for model in (ours, theirs):
        sum(model(images(seed=seed)).square().sum() for seed in range(3)).backward()
    assert_same(ours[0][0].weight.grad, theirs[0][0].weight.grad)


def test_a_dispatch_mode_sees_every_convolution(pair):
    def count(model):
        with FlopCounterMode(display=False) as counter:
            step(model, images())
        return counter.get_total_flops()

    assert count(pair[0]) == count(pair[1])


def test_layers_may_be_parametrized_afterwards(pair):
    for model in pair:
        torch.manual_seed(0)
        spectral_norm(model[0].conv1), spectral_norm(model[0].bn1)
        model[0].conv1.parametrizations.weight.original.data.normal_()  # far from converged
    for _ in range(3):
        assert_same(*(step(model, images()) for model in pair))


def test_an_addition_in_place_keeps_its_type(optimize):
    theirs = classifier(Bottleneck)[0]
    with torch.autocast(images().device.type, torch.bfloat16):
        ours = optimize(copy.deepcopy(theirs), images().requires_grad_())
        assert ours(images()).dtype == theirs(images()).dtype == torch.bfloat16


def test_a_buffer_that_a_forward_assigns_is_put_back():
    class Counter(nn.Module):
        def forward(self, x):
            self.steps = self.steps + 1

    model = Counter()
    model.register_buffer("steps", torch.zeros(()))
    tunery.torch.problems(model, images())
    assert model.steps == 0


@pytest.mark.parametrize(("saved_us", "is_worth_a_node"), [(20, False), (200, True)])
def test_what_is_not_covered_or_not_faster_stays_pytorchs_and_is_reported(
    optimize, calls, monkeypatch, saved_us, is_worth_a_node
):
    from tunery.torch.chooser import Chooser

    def time(self, part, kernels, device):
        return 300.0 - bool(kernels) * (saved_us if "CHR" in part.problems[0][1] else 0.5)

    monkeypatch.setattr(Chooser, "_time", time)
    mirrored = nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect")
    model = nn.Sequential(mirrored, nn.BatchNorm2d(8), nn.ReLU(), nn.BatchNorm2d(8))
    report = tunery.torch.report(optimize(model, images(), only_faster=True))
    assert [(row.layers, row.reason) for row in report.rows] == [
        (("0",), "its padding mode is reflect"),
        (("1",), None),
        (("3",), "Tunery is not faster"),
    ]
    assert report.saved_us == saved_us
    assert "1 of 3 swapped" in str(report)
    calls.clear()
    model(images())
    assert [each.flags for each in calls] == ["CHR"] * is_worth_a_node


def test_with_no_such_device_the_model_stays_pytorchs_with_a_warning():
    theirs = classifier(Bottleneck)
    with pytest.warns(RuntimeWarning, match="no such device"):
        ours = tunery.torch.optimize(
            copy.deepcopy(theirs), images(), client=Client(device="absent")
        )
    assert_same(step(ours, images()), step(theirs, images()))


def test_refused_tensors_are_copied_and_updates_copied_back(client, optimize):
    primitive = client.primitive(tunery.torch.problems(nn.BatchNorm2d(8), images())[0])
    x, running = images().contiguous(), torch.zeros(2, 8, dtype=torch.float16)
    arguments = {"src": x, "scale": torch.ones(1).expand(8), "shift": torch.zeros(9)[1:]}
    arguments |= {"running_mean": running[0], "running_variance": running[1], "momentum": 1}
    kernel = Kernel(primitive, x.device)
    for _ in range(2):  # after a refusal, and straight away
        assert_same(kernel(arguments)["dst"], nn.BatchNorm2d(8)(x))
        assert_same(running[1].float(), x.var((0, 2, 3)))
        running.zero_()


def test_a_model_of_16_bit_parameters_is_as_close_to_float32_as_pytorchs(optimize, calls):
    model, x = classifier(Bottleneck)[0].bfloat16(), images().bfloat16()
    ours = optimize(copy.deepcopy(model), x.clone().requires_grad_())
    calls.clear()
    exact, found, theirs = (
        step(copy.deepcopy(model).float(), x.float()),
        step(ours, x),
        step(model, x),
    )
    assert len(calls) == 10
    for name, peer in theirs.items():
        errors = [(each - exact[name]).float().norm() for each in (found[name], peer)]
        assert found[name].dtype == peer.dtype and errors[0] <= 2 * errors[1] + 1e-3, name


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="Module was expected"):
        tunery.torch.optimize(len, images())
    with pytest.raises(InputError, match="budget"):
        tunery.torch.optimize(nn.ReLU(), images(), budget=-1)
    with pytest.raises(InputError, match="not its shape"):
        tunery.torch.optimize(nn.ReLU(), images().shape)
    with pytest.raises(InputError, match="lazy layers"):
        tunery.torch.optimize(nn.LazyBatchNorm2d(), images())
    with pytest.raises(InputError, match="takes a URL"):
        tunery.torch.optimize(nn.ReLU(), images(), client="results.db")
    with pytest.raises(InputError, match="has not been through"):
        tunery.torch.report(nn.ReLU())
