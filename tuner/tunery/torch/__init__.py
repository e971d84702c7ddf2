"""Speeds up a PyTorch model's convolutions and batch norms.

model = tunery.torch.optimize(model, example_input)
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import nn

from tunery.client.client import Client
from tunery.errors import InputError
from tunery.formats.workload import Entry
from tunery.primitives import parse_problem
from tunery.torch.chooser import Chooser
from tunery.torch.fusion import FusedForward, may_fuse
from tunery.torch.layers import (
    BATCH_NORMS,
    CONVOLUTIONS,
    BatchNormForward,
    ConvForward,
    Forward,
)
from tunery.torch.router import Case, Router
from tunery.torch.runs import RunForward, may_run
from tunery.torch.summary import Report

__all__ = ["Report", "optimize", "problems", "report", "workload"]

Model = TypeVar("Model", bound=nn.Module)

_ROUTER = "_tunery_router"


def optimize(
    model: Model,
    example_input: Any,
    *,
    client: Client | None = None,
    budget: float | None = None,
    only_faster: bool = True,
    fuse: bool = True,
    graphs: bool = True,
) -> Model:
    """Swap tuned kernels into a model, in place, and return it.

    Call it as the model will be called: in its mode, and under its autocast. The example is a
    tensor, a tuple of arguments or a mapping of them. New problems are tuned for `budget` seconds
    each, and with 0 none is. A kernel that doesn't beat PyTorch's is left out unless `only_faster`
    is false. Without `fuse`, no module's `forward` is traced. Without `graphs`, no run of layers
    is replayed as a CUDA graph.
    """
    if budget is not None and not budget >= 0:
        raise InputError("the budget is a number of seconds, 0 or more", str(budget))
    if not isinstance(client, Client | None):
        raise InputError("the client is a tunery.Client, which takes a URL or a path", str(client))
    _require_runnable(model, example_input)
    if (router := vars(model).get(_ROUTER)) is None:
        router = vars(model)[_ROUTER] = Router()
        model.register_forward_pre_hook(router.start_pass)
        model.register_forward_hook(router.end_pass, always_call=True)
    router.chooser, router.may_replay = Chooser(client, only_faster), graphs
    _install(model, router, fuse)
    router.adopt(_record(model, example_input, router), budget)
    _rehearse(model, example_input, router)
    return model


def problems(model: nn.Module, example_input: Any, *, fuse: bool = True) -> list[str]:
    """The distinct problems of one pass, as `optimize` finds them. It needs no GPU, and leaves the
    model as it was."""
    return [entry.problem.text for entry in workload(model, example_input, fuse=fuse)]


def workload(model: nn.Module, example_input: Any, *, fuse: bool = True) -> list[Entry]:
    """The same problems with their layers' names and how often each runs, by which a job shares
    out a total budget."""
    _require_runnable(model, example_input)
    router = Router()
    # No backward pass follows, and a laptop may have no room for a training step's activations.
    unsaved = torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing)
    with _forwards_restored(model), unsaved:
        _install(model, router, fuse)
        cases = _record(model, example_input, router).values()
    calls: dict[str, list[str]] = {}
    for case in cases:
        for _, text in (each for part in case.parts for each in part.problems):
            calls.setdefault(text, []).extend(case.layers)
    return [
        Entry(parse_problem(text), len(layers), tuple(filter(None, dict.fromkeys(layers))))
        for text, layers in calls.items()
    ]


def report(model: nn.Module) -> Report:
    """What `optimize` swapped in and what each swap gained, and why the rest stays PyTorch's."""
    for module in _require_module(model).modules():  # it may have been wrapped since
        if router := vars(module).get(_ROUTER):
            found: Report = router.report()
            return found
    raise InputError("the model has not been through tunery.torch.optimize")


def _require_module(model: object) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(f"a torch.nn.Module was expected, not a {type(model).__name__}")
    return model


def _require_runnable(model: nn.Module, example: Any) -> None:
    if any(map(nn.parameter.is_lazy, chain(_require_module(model).parameters(), model.buffers()))):
        raise InputError("the model has lazy layers; call it once, so that they take their sizes")
    if isinstance(example, tuple) and {type(each) for each in example} == {int}:
        raise InputError("the example is an input, not its shape", str(tuple(example)))


def _install(model: nn.Module, router: Router, fuse: bool) -> None:
    """Subclasses, and modules whose `forward` another library has replaced, may compute anything,
    so they are left alone."""
    free = []
    for name, module in model.named_modules():
        if isinstance(before := vars(module).get("forward"), Forward):
            # An earlier `optimize`, for another mode or shape, may have left graphs there.
            if fuse and router.may_replay and before.router is router:
                continue
            del module.forward
        if "forward" not in vars(module):
            free.append(module)
            if type(module) in BATCH_NORMS:
                module.forward = BatchNormForward(module, name, router)
            elif type(module) in CONVOLUTIONS:
                module.forward = ConvForward(module, name, router)
    for module in free if fuse else ():
        if may_run(module):
            module.forward = RunForward(module, router)
        elif may_fuse(module):
            module.forward = FusedForward(module, router)


@contextmanager
def _forwards_restored(model: nn.Module) -> Iterator[None]:
    forwards = [(vars(module), vars(module).get("forward")) for module in model.modules()]
    try:
        yield
    finally:
        for attributes, forward in forwards:
            attributes.pop("forward", None)
            if forward is not None:
                attributes["forward"] = forward


def _record(model: nn.Module, example: Any, router: Router) -> dict[object, Case]:
    """The cases of one forward pass."""
    router.noted, router.is_recording = {}, True
    try:
        _call_without_effect(model, example)
        return router.noted
    finally:
        router.noted, router.is_recording = {}, False


def _rehearse(model: nn.Module, example: Any, router: Router) -> None:
    """Has each run make its program, and its graphs. Capturing now, and never in a later pass,
    can't disturb what the caller's other threads do with the GPU as it trains or serves."""
    router.is_rehearsing = True
    try:
        _call_without_effect(model, example)
    finally:
        router.is_rehearsing = False


def _call_without_effect(model: nn.Module, example: Any) -> None:
    """A forward pass that changes no buffer and no random state."""
    args = () if isinstance(example, Mapping) else example if type(example) is tuple else (example,)
    kwargs = example if isinstance(example, Mapping) else {}
    buffers = [(each, each.clone()) for each in model.buffers()]
    slots = [(each._buffers, *pair) for each in model.modules() for pair in each._buffers.items()]
    gpus = {each.device for each in model.parameters() if each.is_cuda}
    try:
        is_training = model.training and torch.is_grad_enabled()
        with (
            torch.random.fork_rng(list(gpus)),
            torch.set_grad_enabled(is_training),
            torch.compiler.set_stance("force_eager"),
        ):
            model(*args, **kwargs)
    finally:
        for buffer, before in buffers:
            buffer.data.copy_(before)
        for table, name, held in slots:  # a forward may also assign a buffer anew
            table[name] = held
        torch.clear_autocast_cache()  # casts made without gradients would serve the caller's pass
