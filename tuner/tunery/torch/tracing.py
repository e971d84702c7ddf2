"""Traces one module's own `forward`, and refuses one that does more than a graph can say."""

import inspect
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.nn.modules import module as hooks
from torch.overrides import TorchFunctionMode

from tunery.torch.context import saved_tensor_hooks

# FX patches `nn.Module` for as long as it traces, and two traces would undo each other's patches.
_tracing = threading.Lock()


def trace(module: nn.Module, count: int, inlined: Sequence[nn.Module]) -> fx.Graph | None:
    """The graph of a call with so many tensors, or None. Only `inlined` children are entered.
    The caller has made sure, by `settings_read`, that the code has no effects of its own."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    if code is None or code.co_argcount != count + 1:
        return None
    if code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return None
    try:
        with _tracing, _OnlyProxies():
            return _Tracer(inlined).trace(module)
    except Exception:  # the user's code, on proxies, may raise anything
        return None


def has_hooks(modules: Iterable[nn.Module]) -> bool:
    """Whether calling these modules does more than run their `forward`."""
    return any(hook_tables(modules))


def hook_tables(modules: Iterable[nn.Module]) -> list[dict[int, Any]]:
    tables = [hooks._global_forward_hooks, hooks._global_forward_pre_hooks]
    tables += [hooks._global_backward_hooks, hooks._global_backward_pre_hooks]
    for each in modules:
        tables += [each._forward_hooks, each._forward_pre_hooks]
        tables += [each._backward_hooks, each._backward_pre_hooks]
    return tables


class _Proxy(fx.Proxy):
    """FX would record `a += b` as `a + b`, which leaves `a` as it was for its other readers."""


def _record_in_place(name: str) -> None:
    def method(self: fx.Proxy, other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", getattr(operator, name), (self, other), {})

    setattr(_Proxy, f"__{name}__", method)


for _name in ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior"):
    _record_in_place(_name)


class _OnlyProxies(TorchFunctionMode):
    """What is computed for real, such as a random number, would be a constant in the graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not any(issubclass(each, fx.Proxy) for each in types):
            raise fx.proxy.TraceError("it computes without its input")
        return func(*args, **kwargs or {})


class _Tracer(fx.Tracer):
    """Other threads' modules come here too, through FX's patches, and must run as ever."""

    proxy_buffer_attributes = True

    def __init__(self, inlined: Sequence[nn.Module]) -> None:
        super().__init__()
        self._inlined = inlined
        self._modes = _modes()
        self._thread = threading.get_ident()

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: Any) -> Any:
        if threading.get_ident() != self._thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return m not in self._inlined

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if _modes() != self._modes:
            raise fx.proxy.TraceError("a graph has no place for no_grad, autocast or a checkpoint")
        return _Proxy(node, self)


def _modes() -> object:
    depth = torch.autocast_increment_nesting()
    torch.autocast_decrement_nesting()
    return torch.is_grad_enabled(), depth, saved_tensor_hooks()
