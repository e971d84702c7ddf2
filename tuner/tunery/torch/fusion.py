"""Finds, with FX, each batch norm that a ReLU, a ReLU6, or an addition and one of them follows.

Only one module's own `forward` is traced at a time, with its children left opaque. So a model
needn't be traceable as a whole, and keeps its classes, its attributes and its other methods.
"""

import operator
from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional

from tunery.torch.context import is_plain
from tunery.torch.layers import BatchNormForward, Forward
from tunery.torch.reads import Read, is_setting, settings_read
from tunery.torch.router import Router
from tunery.torch.tracing import has_hooks, trace

_LIMITS: dict[Any, float] = {
    **dict.fromkeys([nn.ReLU, functional.relu, torch.relu, torch.relu_, "relu", "relu_"], inf),
    **dict.fromkeys([nn.ReLU6, functional.relu6], 6.0),
}
IN_PLACE_ADDS = (operator.iadd, "add_")
ADDS = (operator.add, torch.add, "add", *IN_PLACE_ADDS)
_MOST_TRACES = 8  # a module that changes its settings all the time is left as it is

# The settings that a trace may have read, and the modules whose children it may have seen.
_Watched = tuple[list[Read], list[nn.Module]]


class Trace(NamedTuple):
    graph: fx.Graph | None = None
    forward: Any = None  # the graph as a method, if anything was fused
    bypassed: Sequence[nn.Module] = ()  # the children that it doesn't call as modules
    seen: Sequence[object] = ()  # kept, so that nothing else comes to have their identities


class FusedForward(Forward):
    """A module's `forward` with its batch norms fused, traced again whenever a setting such as
    `training`, or a child, has changed."""

    def __init__(self, module: nn.Module, router: Router) -> None:
        self.module, self.router = module, router
        self._watched: _Watched = [], []
        self._traces: dict[Any, Trace] = {}  # by state

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        if not kwargs and all([is_plain(each, None) for each in args]):  # noqa: C419 (faster)
            _, forward, bypassed, _ = self.traced(len(args))
            if forward and not has_hooks(bypassed):
                return forward(module, *args)
        return type(module).forward(module, *args, **kwargs)

    def traced(self, count: int) -> Trace:
        """The trace of a call with so many tensors, in the module's present state."""
        return self._traces.get(_state(count, self._watched)) or self._trace(count)

    def _trace(self, count: int) -> Trace:
        if torch.compiler.is_compiling() or len(self._traces) >= _MOST_TRACES:
            return Trace()
        module, forward = self.module, None
        inlined = [c for c in module.children() if _ends_with_batch_norm(c) and not has_hooks([c])]
        reads = settings_read(module)
        graph = None if reads is None else trace(module, count, inlined)
        bypassed = _fuse(module, graph) if graph else []
        if graph and bypassed:
            # The generated method finds everything through `self`, so it runs on the module too.
            forward = type(fx.GraphModule(module, graph)).forward
        parents = [each for each in module.modules() if each._modules]
        # With no graph there is nothing to go stale, so one failure of this kind stands for all.
        watched = self._watched = ([], []) if reads is None else (reads, parents)
        seen = [*module.modules(), *(getattr(*each) for each in watched[0])]
        found = Trace(graph, forward, bypassed + inlined, seen)
        self._traces[_state(count, watched)] = found
        return found

    def __getstate__(self) -> dict[str, Any]:
        """Traces name children by identity, so a copy of the model makes its own."""
        return {**vars(self), "_watched": ([], []), "_traces": {}}


def _state(count: int, watched: _Watched) -> object:
    reads, parents = watched
    values = [getattr(owner, name, None) for owner, name in reads]
    return (
        *(count, torch.is_grad_enabled()),
        *map(_as_key, values),
        *[id(child) for each in parents for child in each._modules.values()],
    )


def _as_key(value: object) -> object:
    return value if is_setting(value) else "a tensor" if torch.is_tensor(value) else id(value)


def may_fuse(module: nn.Module) -> bool:
    return any(_is_batch_norm(each) or _ends_with_batch_norm(each) for each in module.children())


def _is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module.forward, BatchNormForward)


def _ends_with_batch_norm(module: nn.Module) -> bool:
    """Such a sequence is traced as part of its parent, where the addition is."""
    is_sequence = type(module).forward is nn.Sequential.forward
    is_wrapped = "forward" in vars(module) and not isinstance(module.forward, Forward)
    return is_sequence and not is_wrapped and any(map(_is_batch_norm, list(module.children())[-1:]))


def _fuse(module: nn.Module, graph: fx.Graph) -> list[nn.Module]:
    """Rewrite the graph, and give the modules that it then no longer calls as modules."""
    bypassed, erased = [], set()
    for node in list(graph.nodes):
        if node in erased or node.op != "call_module" or len(node.args) != 1 or node.kwargs:
            continue
        if not _is_batch_norm(module.get_submodule(node.target)):
            continue
        add = _sole_user(node)
        residual = add and _residual(node, add)
        last = add if add and residual else node
        relu = _sole_user(last)
        if relu is None or (limit := _limit(module, relu)) is None:
            continue
        # The residual may be computed after the batch norm, so the fused call stands at the add.
        with graph.inserting_before(last):
            layer = graph.create_node("get_attr", node.target)
            operands = node.args[0], residual or None, limit, last.target in IN_PLACE_ADDS
            fused = graph.call_method("forward", (layer, *operands))
        fused.meta["is_fused"] = True
        relu.replace_all_uses_with(fused)
        for each in dict.fromkeys([relu, last, node]):
            bypassed += [module.get_submodule(str(each.target))] if each.op == "call_module" else []
            graph.erase_node(each)
            erased.add(each)
    return bypassed


def _sole_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _limit(module: nn.Module, node: fx.Node) -> float | None:
    """The upper limit of the ReLU that a node applies, if it is one."""
    if node.op == "call_module":
        return _LIMITS.get(type(module.get_submodule(str(node.target))))
    return _LIMITS.get(node.target) if node.op in ("call_function", "call_method") else None


def _residual(norm: fx.Node, add: fx.Node) -> fx.Node | None:
    """What a node adds to a batch norm's output, if the batch norm can wait until then."""
    if add.op not in ("call_function", "call_method") or add.target not in ADDS or add.kwargs:
        return None
    others = [each for each in add.args if each is not norm]
    if len(add.args) != 2 or len(others) != 1 or not isinstance(others[0], fx.Node):
        return None
    if add.target in IN_PLACE_ADDS and add.args[0] is not norm:
        return None  # it changes the residual, which others may read
    source, between = norm.args[0], norm.next
    while between is not add:
        is_reused = isinstance(source, fx.Node) and between in source.users
        if is_reused or between.target == norm.target:
            return None
        between = between.next
    return others[0]
