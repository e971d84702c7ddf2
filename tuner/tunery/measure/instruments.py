"""The small kernels that make inputs and inspect outputs, so that tensors stay on the device."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tunery.backends.arrays import POISON
from tunery.backends.base import VIEW_ALIGNMENT, Backend, Buffer, Runner, Stream
from tunery.backends.compiler import Compiler
from tunery.codegen import Constants, Parameter, ceil_div, launch, reads, takes, writes
from tunery.codegen.indexing import index_along, index_type, is_padding, offset_along
from tunery.dtypes import DataType
from tunery.plan import Launch
from tunery.primitives.checks import Values
from tunery.primitives.problem import Tensor

GUARD_BYTES = VIEW_ALIGNMENT
EQUAL_BITS = -1.0  # as a relative tolerance

_KERNELS = Path(__file__).with_name("kernels")
_THREADS = 256
_ITEMS = 4
_SLOTS = 256
_REPORT = (writes("report", "u32"), takes("slot", "u32"))


class Guarded:
    """A buffer between two guard bands."""

    def __init__(self, backend: Backend, nbytes: int) -> None:
        self.whole = backend.allocate(ceil_div(nbytes, 16) * 16 + 2 * GUARD_BYTES)
        self.inner = backend.view(self.whole, GUARD_BYTES, nbytes)
        backend.fill(self.whole, POISON)


class Instruments:
    """Inspections are enqueued, each into a slot of one report that `read` fetches."""

    def __init__(self, backend: Backend, compiler: Compiler) -> None:
        self.backend = backend
        self.compiler = compiler
        self._slots_used = 0
        self._launches: dict[tuple[str, DataType], Launch] = {}
        self._runners: dict[tuple[str, DataType, int], Runner] = {}

    @cached_property
    def _report(self) -> Buffer:
        return self.backend.allocate(_SLOTS * 8)

    def precompile(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[Future[bytes]]:
        launches = [self._generator(tensor) for tensor in inputs if tensor.nbytes]
        launches += [self._launch(name, DataType.U8) for name in ("compare", "guards", "copy")]
        launches += [
            self._launch(name, each.dtype) for each in outputs for name in ("compare", "largest")
        ]
        return [self.compiler.submit(each.kernel) for each in launches]

    def generate(self, tensor: Tensor, targets: Sequence[tuple[Buffer, Values]], seed: int) -> None:
        if not tensor.nbytes:
            return
        run = self._load(self._generator(tensor))
        for number, (target, values) in enumerate(targets):
            sentinel = math.nan if values.sentinel is None else values.sentinel
            shape = values.low, values.high, values.whole, values.density, sentinel, values.offset
            args = [target.handle, np.uint32(seed * 256 + number), *map(np.float32, shape)]
            run(args, self.backend.stream)
        self.backend.synchronize()  # the kernel may be unloaded once `run` is gone

    def compare(
        self,
        actual: Buffer,
        expected: Buffer,
        dtype: DataType,
        relative: float,
        absolute: float = 0,
    ) -> int:
        """A slot that will hold how many elements differ, and the first of them, inverted."""
        limits = np.float32(relative), np.float32(absolute)
        args = [actual.handle, expected.handle, np.uint64(actual.nbytes // dtype.size), *limits]
        return self._inspect("compare", dtype, _groups(actual.nbytes), args)

    def largest(self, source: Buffer, dtype: DataType) -> float:
        self.clear()
        args = [source.handle, np.uint64(source.nbytes // dtype.size)]
        slot = self._inspect("largest", dtype, _groups(source.nbytes), args)
        return float(np.uint32(self.read()[slot][0]).view(np.float32))

    def check_guards(self, buffer: Guarded) -> int:
        """A slot that will be non-zero if a guard band was written to."""
        args = [buffer.whole.handle, np.uint64(buffer.inner.nbytes)]
        return self._inspect("guards", DataType.U8, GUARD_BYTES // _THREADS, args)

    def copy(self, target: Buffer, source: Buffer, stream: Stream) -> None:
        args = [target.handle, source.handle, np.uint64(ceil_div(source.nbytes, 16))]
        self._runner("copy", DataType.U8, _groups(source.nbytes))(args, stream)

    def sweep(self, first: Buffer, second: Buffer, stream: Stream) -> None:
        """Read two buffers with equal contents through the caches, and write nothing."""
        limits = np.float32(EQUAL_BITS), np.float32(0)
        args = [first.handle, second.handle, np.uint64(first.nbytes), *limits]
        run = self._runner("compare", DataType.U8, _groups(first.nbytes))
        run([*args, self._report.handle, np.uint32(_SLOTS - 1)], stream)

    def clear(self) -> None:
        self.backend.fill(self._report, 0)
        self._slots_used = 0

    def read(self) -> list[list[int]]:
        slots: list[list[int]] = (
            self.backend.download(self._report).view(np.uint32).reshape(-1, 2).tolist()
        )
        return slots

    def _inspect(self, name: str, dtype: DataType, groups: int, args: list[Any]) -> int:
        slot = self._slots_used
        self._slots_used += 1
        run = self._runner(name, dtype, groups)
        run([*args, self._report.handle, np.uint32(slot)], self.backend.stream)
        return slot

    def _runner(self, name: str, dtype: DataType, groups: int) -> Runner:
        key = name, dtype, groups
        if key not in self._runners:
            self._runners[key] = self._load(replace(self._launch(name, dtype), groups=groups))
        return self._runners[key]

    def _load(self, step: Launch) -> Runner:
        return self.backend.load(step, self.compiler.submit(step.kernel).result())

    def _launch(self, name: str, dtype: DataType) -> Launch:
        if (name, dtype) not in self._launches:
            elements = takes("elements", "u64")
            pair = reads("actual", dtype), reads("expected", dtype)
            parameters = {
                "compare": [*pair, elements, takes("relative"), takes("absolute"), *_REPORT],
                "largest": [reads("source", dtype), elements, *_REPORT],
                "guards": [reads("whole", "u8"), takes("nbytes", "u64"), *_REPORT],
                "copy": [
                    writes("target", "uint4"),
                    reads("source", "uint4"),
                    takes("vectors", "u64"),
                ],
            }
            constants: Constants = {
                "TYPE": dtype,
                "WIDTH": 16 // dtype.size,
                "IS_INTEGER": dtype.is_integer,
                "GUARD_BYTES": GUARD_BYTES,
                "POISON": POISON,
            }
            self._launches[name, dtype] = self._render(name, constants, parameters[name], 1)
        return self._launches[name, dtype]

    def _generator(self, tensor: Tensor) -> Launch:
        layout, axes = tensor.layout, tensor.layout.moving_axes
        elements = math.prod(layout.padded_shape)
        indices = [index_along(axes, "at", dim) for dim in range(len(layout.shape))]
        channel = min(1, len(indices) - 1)
        extents = zip(indices, layout.shape, strict=True)
        edges = [f"({index} == 0 || {index} == {size - 1})" for index, size in extents]
        constants: Constants = {
            "TYPE": tensor.dtype,
            "INDEX": index_type(layout.span, elements),
            "ELEMENTS": elements,
            "OFFSET(at)": f"({layout.offset} + {offset_along(axes, 'at')})",
            "CHANNEL(at)": indices[channel],
            "IS_CORNER(at)": f"({' && '.join(edges[:channel] + edges[channel + 1 :]) or 0})",
            "IS_PADDING(at)": is_padding(layout, indices),
        }
        shape = map(takes, ("low", "high", "whole", "density", "sentinel", "offset"))
        parameters = [writes("target", tensor.dtype), takes("seed", "u32"), *shape]
        return self._render(
            "generate", constants, parameters, ceil_div(elements, _THREADS * _ITEMS)
        )

    def _render(
        self, name: str, constants: Constants, parameters: Sequence[Parameter], groups: int
    ) -> Launch:
        source = _KERNELS / f"{name}.cl"
        constants = {**constants, "ITEMS": _ITEMS}
        return launch(
            self.backend.device, [source], constants, parameters, groups=groups, threads=_THREADS
        )


def _groups(nbytes: int) -> int:
    return max(1, ceil_div(nbytes, 16 * _THREADS * _ITEMS))
