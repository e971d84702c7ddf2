"""Plans: plain data that says how to compute a problem on a device.

Steps refer to buffers and run-time values by name: a problem's tensors and scalars, or the
plan's own scratch.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property


@dataclass(frozen=True)
class Kernel:
    """A whole translation unit and its entry point."""

    name: str
    source: str
    options: tuple[str, ...] = ()
    # Empty for the device's own. An NVIDIA kernel with architecture-specific instructions
    # names its target, such as sm_90a.
    target: str = ""

    def __repr__(self) -> str:
        return f"Kernel({self.digest})"

    @cached_property
    def digest(self) -> str:
        return _digest(repr((self.name, self.options, self.target)) + self.source)


@dataclass(frozen=True)
class Launch:
    """Run a kernel on a one-dimensional grid, which has no small limit on any device."""

    kernel: Kernel
    args: tuple[str, ...]
    groups: int
    threads: int
    shared_bytes: int = 0  # dynamic; CUDA and HIP only
    cooperative: bool = False  # every group is resident at once
    cluster: int = 1  # groups in a cluster; the source declares the same


@dataclass(frozen=True)
class Fill:
    """Set every byte of a buffer to zero."""

    buffer: str
    nbytes: int


@dataclass(frozen=True)
class LibraryCall:
    """Call a vendor library. `request` is JSON that the library's module reads."""

    library: str
    version: str
    request: str
    args: tuple[str, ...]


Step = Launch | Fill | LibraryCall


@dataclass(frozen=True)
class Scratch:
    """A temporary buffer. It holds garbage when a run starts, unless it is `persistent`: then
    it is zeroed once, when allocated, and each run leaves it ready for the next."""

    name: str
    nbytes: int
    persistent: bool = False


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...] = ()
    scratch: tuple[Scratch, ...] = ()

    def __add__(self, later: Plan) -> Plan:
        return Plan(self.steps + later.steps, self.scratch + later.scratch)

    @cached_property
    def digest(self) -> str:
        return _digest(repr(self))

    @property
    def scratch_bytes(self) -> int:
        return sum(scratch.nbytes for scratch in self.scratch)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(step.kernel for step in self.steps if isinstance(step, Launch))

    @property
    def libraries(self) -> frozenset[str]:
        return frozenset(step.library for step in self.steps if isinstance(step, LibraryCall))

    def nested(self, prefix: str, names: Mapping[str, str]) -> Plan:
        """This plan as part of another: arguments renamed by `names`, scratch under `prefix`."""
        names = {**names, **{each.name: f"{prefix}_{each.name}" for each in self.scratch}}
        steps = tuple(
            replace(step, buffer=names.get(step.buffer, step.buffer))
            if isinstance(step, Fill)
            else replace(step, args=tuple(names.get(arg, arg) for arg in step.args))
            for step in self.steps
        )
        return Plan(steps, tuple(replace(each, name=names[each.name]) for each in self.scratch))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
