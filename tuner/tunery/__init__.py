"""Finds the fastest correct kernel for a problem on a GPU, and runs it. Start with `Client`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunery.client.client import Client
    from tunery.client.compiled import CompiledPrimitive
    from tunery.client.jobs import Job
    from tunery.errors import DeviceError, InputError, TuneryError
    from tunery.primitives import parse_problem
    from tunery.records import Match, Result

__all__ = [
    "Client",
    "CompiledPrimitive",
    "DeviceError",
    "InputError",
    "Job",
    "Match",
    "Result",
    "TuneryError",
    "parse_problem",
]

# Every import of a part of Tunery passes through here, so each name is loaded on first use.
_MODULES = {
    "Client": "client.client",
    "CompiledPrimitive": "client.compiled",
    "DeviceError": "errors",
    "InputError": "errors",
    "Job": "client.jobs",
    "Match": "records",
    "Result": "records",
    "TuneryError": "errors",
    "parse_problem": "primitives",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
