"""Works out from a `forward`'s code what it may read, so that no trace outlives what it saw.

A trace keeps only what happened to tensors. So a `forward` is traced only if all else that it can
reach is a setting of one of its modules, which each call looks at again.
"""

import builtins
import dis
import inspect
from collections.abc import Iterator
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

Read = tuple[nn.Module, str]

_SETTINGS = (bool, int, float, str, type(None), Enum, torch.dtype, torch.memory_format)
_PACKAGES = {"torch", "math", "operator", "_operator"}
# Not `isinstance` or `type`: a proxy is not a tensor, so such a test would go the wrong way.
_BUILTINS = {abs, bool, enumerate, float, int, len, list, max, min, range, reversed, round, sum}
_BUILTINS |= {super, tuple, zip, AssertionError, NotImplementedError, RuntimeError, ValueError}
_LISTING = {"children", "named_children", "items", "keys", "values"}
_UNNAMED = {"__getattr__", "__getitem__", "__iter__", "__len__"}  # which code calls by syntax
_EFFECTS = ("STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME")


class _Unknown(Exception):
    """It may change from one call to the next, or do something that a graph would leave out."""


def settings_read(module: nn.Module) -> list[Read] | None:
    """The settings that the module's own `forward` may read, or None if it may do more. Any
    attribute that the code names counts, on whichever of the modules has one of that name."""
    try:
        search = _Search(module)
        search.follow(type(module).forward)
    except (_Unknown, ValueError):  # the latter, of a closure's variable that is not set yet
        return None
    return search.reads


def is_setting(value: object) -> bool:
    return all(map(is_setting, value)) if type(value) is tuple else isinstance(value, _SETTINGS)


class _Search:
    def __init__(self, module: nn.Module) -> None:
        self.reads: list[Read] = []
        self._modules = list(module.modules())
        self._kinds = {base for each in self._modules for base in type(each).__mro__}
        self._seen: set[object] = set()  # functions and names
        for kind in self._kinds:
            for name in _UNNAMED & vars(kind).keys() if _package(kind) != "torch" else ():
                self.follow(vars(kind)[name])

    def follow(self, value: Any) -> None:
        """Into something that the code calls, or takes from outside its module."""
        # One of PyTorch's decorators may hide anything.
        is_known = _package(value) in _PACKAGES and _package(inspect.unwrap(value)) in _PACKAGES
        if is_known or any(value is each for each in _BUILTINS):
            return
        if not isinstance(value, FunctionType):
            raise _Unknown
        if value in self._seen:
            return
        self._seen.add(value)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            if name != "__class__":
                self.follow(cell.cell_contents)
        for each in _instructions(value.__code__):
            if each.opname in _EFFECTS:
                raise _Unknown
            if each.opname == "LOAD_GLOBAL":
                self.follow(value.__globals__.get(each.argval, vars(builtins).get(each.argval)))
            elif each.opcode in dis.hasname and each.argval not in self._seen:
                self._seen.add(each.argval)
                self._look_up(each.argval)

    def _look_up(self, name: str) -> None:
        owners = [each for each in self._modules if name in vars(each)]
        # Such as `is_tensor` and `is_autocast_enabled`.
        if (name.startswith("is_") and not owners) or name == "requires_grad_":
            raise _Unknown
        for owner in owners:
            if not is_setting(value := vars(owner)[name]):
                self.follow(value)
            self.reads.append((owner, name))
        # A graph looks tensors up by itself, but the code may have asked whether one is None.
        self.reads += [
            (m, name) for m in self._modules if name in m._parameters or name in m._buffers
        ]
        for kind in self._kinds:
            if name not in vars(kind):
                continue
            member = vars(kind)[name]
            if _package(kind) != "torch":
                self.follow(getattr(member, "fget", None) or getattr(member, "__func__", member))
            elif name not in _LISTING and not hasattr(torch.Tensor, name):  # such as `eval`
                raise _Unknown


def _package(value: object) -> str | None:
    """Of a Python module, a function or a class. Any other object may have a state."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    if isinstance(value, FunctionType):  # a decorator copies `__module__` from what it wraps
        return str(value.__globals__.get("__name__")).partition(".")[0]
    if isinstance(value, type) or inspect.isbuiltin(value):
        return str(value.__module__).partition(".")[0]
    return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
