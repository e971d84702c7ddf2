"""Finds runs: modules that, all the way down, only convolve, normalize and add.

A run's first call with a new kind of input goes layer by layer, and notes each layer's step. Later
calls take those steps as one `Program`, for as long as nothing in the module has changed.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from tunery.torch import conv
from tunery.torch.case import NotCovered, Step
from tunery.torch.context import autocast_type, is_plain, saved_tensor_hooks
from tunery.torch.fusion import ADDS, IN_PLACE_ADDS, FusedForward, may_fuse
from tunery.torch.layers import BatchNormForward, ConvForward, LayerForward, is_like
from tunery.torch.program import AddStep, Instruction, Program, last_uses
from tunery.torch.replay import Replay, replay_if_faster
from tunery.torch.router import Router
from tunery.torch.tracing import has_hooks, hook_tables

_FUSED_AWAY = (nn.ReLU, nn.ReLU6, nn.Identity)
# A run's gradients arrive together, and data-parallel training wants to send some early.
_MOST_PARAMETERS = 2**24
_FINDINGS_KEPT = 6


class _Call(NamedTuple):
    """Of a layer, or else an addition. Value 0 is the run's input, and each call makes the next."""

    layer: BatchNormForward | ConvForward | None
    inputs: tuple[int | None, ...]
    constants: Sequence[Any] = ()


class _Snapshot:
    """Tells whether any attribute, child, parameter, buffer or hook in a module has changed."""

    def __init__(self, module: nn.Module) -> None:
        modules = list(module.modules())
        members = ((vars(m), m._modules, m._parameters, m._buffers) for m in modules)
        self._tables: list[Any] = [*chain.from_iterable(members), *hook_tables(modules[1:])]
        self.tensors = [*module.parameters(), *module.buffers()]
        self._values, self._facts = self._read_values(), self._read_facts()

    def holds(self) -> bool:
        values = self._read_values()
        is_same = len(values) == len(self._values) and all(map(is_, values, self._values))
        return is_same and self._read_facts() == self._facts

    def _read_values(self) -> list[Any]:
        return list(chain.from_iterable(map(dict.values, filter(None, self._tables))))

    def _read_facts(self) -> list[Any]:
        return [(t.data_ptr(), t.requires_grad, t.dtype, t.stride()) for t in self.tensors]


class _Finding(NamedTuple):
    """What a call with one kind of input showed."""

    snapshot: _Snapshot
    revision: int  # of the router's routes
    call: Callable[[Tensor], Tensor] | None
    counts: Sequence[Tensor]  # of batches, which the call leaves to its caller


class RunForward(FusedForward):
    def __init__(self, module: nn.Module, router: Router) -> None:
        super().__init__(module, router)
        self._findings: dict[object, _Finding] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or kwargs or len(args) != 1 or not self._takes(args[0]):
            return FusedForward.__call__(self, *args, **kwargs)
        x, router = args[0], self.router
        key = (
            *(x.shape, x.stride(), x.dtype, x.device, x.requires_grad, torch.is_grad_enabled()),
            *(autocast_type(x), conv.allows_tf32(), conv.is_deterministic(), self.module.training),
            torch.are_deterministic_algorithms_enabled(),
        )
        found = self._findings.get(key)
        if found is None or not found.snapshot.holds():
            return self._find(key, x)
        # New routes may give a program where there was none, and `optimize` may have better ones.
        if found.revision != router.revision and (router.is_rehearsing or found.call is None):
            return self._find(key, x)
        if found.call is None:
            return super().__call__(x)
        router.increment(found.counts)
        return found.call(x)

    def _find(self, key: object, x: Tensor) -> Any:
        snapshot, router = _Snapshot(self.module), self.router
        try:
            calls = self._calls(x)
        except NotCovered:
            calls = []
        y, program = _follow(calls, x) if calls else (super().__call__(x), None)
        if calls and not program and router.is_rehearsing:
            y = super().__call__(x)  # for the sake of the runs inside it
        replay = None
        if program and router.is_rehearsing and router.may_replay:
            replay = replay_if_faster(program, snapshot.tensors, x, y.requires_grad)
        counts = [each.layer.count() for each in calls if isinstance(each.layer, BatchNormForward)]
        counted = [each for each in counts if each is not None]
        found = _Finding(snapshot, router.revision, replay or program, counted)
        # The newest stay, and before them the replays, which only `optimize` can make again.
        kept = [(key, found), *(each for each in self._findings.items() if each[0] != key)]
        kept.sort(key=lambda each: each[0] != key and not isinstance(each[1].call, Replay))
        self._findings = dict(kept[:_FINDINGS_KEPT])
        return y

    def _takes(self, x: Any) -> bool:
        return not (saved_tensor_hooks() or self.router.is_recording) and is_plain(x, None)

    def _calls(self, x: Tensor) -> list[_Call]:
        calls: list[_Call] = []
        if has_hooks(list(self.module.modules())[1:]):
            raise NotCovered("it has hooks")
        if not all(is_plain(x, each) for each in self.module.parameters()):
            raise NotCovered("it has a tensor subclass")
        output = _flatten(self.module, 0, calls)
        used = {output, *(place for call in calls for place in call.inputs)}
        if output != len(calls) or not used.issuperset(range(output)):
            raise NotCovered("a value is not used")
        return calls

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_findings": {}}


def may_run(module: nn.Module) -> bool:
    """Whether a module has the parts of a run, and no others."""
    leaves = [each for each in module.modules() if not each._modules]
    layers = [each for each in leaves if type(each) not in _FUSED_AWAY]
    return (
        len(layers) > 1
        and all(isinstance(each.forward, LayerForward) for each in layers)
        and (may_fuse(module) or type(module).forward is nn.Sequential.forward)
        and sum(each.numel() for each in module.parameters()) <= _MOST_PARAMETERS
    )


def _flatten(module: nn.Module, source: int, calls: list[_Call]) -> int:
    """Append the calls that a module makes on a value, and give its output's place."""
    forward = module.forward
    if isinstance(forward, ConvForward):
        calls.append(_Call(_layer(module), (source,)))
    elif isinstance(forward, BatchNormForward):
        calls.append(_Call(_layer(module), (source, None), (None, False)))
    elif type(module) is nn.Identity and "forward" not in vars(module):
        return source
    elif isinstance(forward, FusedForward) and (graph := forward.traced(1).graph):
        return _flatten_graph(module, graph.nodes, source, calls)
    else:
        raise NotCovered("it is not traced")
    return len(calls)


def _layer(module: nn.Module) -> BatchNormForward | ConvForward:
    forward = module.forward
    if not isinstance(forward, BatchNormForward | ConvForward):
        raise NotCovered("another library has wrapped a layer")
    if not {"weight", "bias"} <= module._parameters.keys():
        raise NotCovered("a parameter is computed for each call")
    return forward


def _flatten_graph(module: Any, nodes: Iterable[Any], source: int, calls: list[_Call]) -> int:
    places: dict[fx.Node, int] = {}

    def place(value: Any) -> int:
        if not isinstance(value, fx.Node) or value not in places:
            raise NotCovered("an argument is not a layer's output")
        return places[value]

    for node in nodes:
        if node.op == "placeholder":
            places[node] = source
        elif node.op == "output":
            return place(node.args[0])
        elif node.op == "get_attr":
            continue
        elif node.op == "call_module" and len(node.args) == 1 and not node.kwargs:
            places[node] = _flatten(module.get_submodule(node.target), place(node.args[0]), calls)
        elif node.meta.get("is_fused"):
            layer, x, residual, *constants = node.args
            inputs = place(x), residual and place(residual)
            calls.append(_Call(_layer(module.get_submodule(layer.target)), inputs, constants))
            places[node] = len(calls)
        elif node.target in ADDS and len(node.args) == 2 and not node.kwargs:
            first, second = map(place, node.args)
            is_shared = len(node.args[0].users) > 1 or list(places.values()).count(first) > 1
            if node.target in IN_PLACE_ADDS and (is_shared or first == source):
                raise NotCovered("it changes a value that others may read")
            calls.append(_Call(None, (first, second), [node.target in IN_PLACE_ADDS]))
            places[node] = len(calls)
        else:
            break
    raise NotCovered("it has other operations")


def _follow(calls: list[_Call], x: Tensor) -> tuple[Tensor, Program | None]:
    """Make the calls one by one. There is a program if every one of them has a step."""
    values: dict[int | None, Any] = {None: None, 0: x}
    instructions, types = [], set()
    for (layer, inputs, constants), dead in zip(
        calls, last_uses([each.inputs for each in calls]), strict=True
    ):
        given = [values[each] for each in inputs]
        step: Step | None
        if layer is None:
            step, y = AddStep() if is_like(*given) else None, given[0] + given[1]
            if constants[0]:  # in place, where the first operand keeps its type
                y = y.to(given[0].dtype)
        else:
            step, y = layer.step(*given, *constants), layer(*given, *constants)
        if step is not None:
            instructions.append(Instruction(step, inputs, layer.parameters() if layer else ()))
        # A program casts its input once, which serves only if convolutions alone read it.
        types |= {
            y.dtype,
            y.dtype if isinstance(layer, ConvForward) or 0 not in inputs else x.dtype,
        }
        values[len(values) - 1] = y
        values.update(dict.fromkeys(dead))
    is_whole = len(instructions) == len(calls) and len(types) == 1
    return y, Program(instructions, y.dtype) if is_whole else None
