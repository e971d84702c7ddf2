"""Enqueues a plan on a caller's CUDA or HIP stream, and calls it on CuPy arrays."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from operator import attrgetter
from typing import Any

import cupy
from cupy.cuda import runtime

from tunery.backends.base import Stream
from tunery.backends.executor import Executable
from tunery.client.calls.device import REMEMBERED_PLACEMENTS, DeviceCall, Form, Gpu, matcher_by
from tunery.client.calls.signature import Arguments, Signature
from tunery.errors import DeviceError, InputError
from tunery.primitives.problem import Tensor

_PER_THREAD_STREAM = 2  # this one handle stands for another stream in each thread
_REMEMBERED_POINTERS = 2**14


class Launcher:
    """Owns the scratch that outlives a call.

    Runs on one stream never overlap, so each stream has a set. A graph may be replayed on any
    stream, beside other work on the one that captured it, so each capture has a set too.
    """

    def __init__(
        self,
        signature: Signature,
        executable: Executable,
        ordinal: int,
        borrow: Callable[[int], tuple[Any, int]] | None = None,
    ) -> None:
        """`borrow` gives an owner and the address of so many bytes, from an allocator that knows
        the current stream and graph. Without it, temporary scratch is kept as well."""
        self._signature, self._executable, self._ordinal = signature, executable, ordinal
        self._borrow = borrow
        scratch = executable.plan.scratch
        self._kept = tuple(each for each in scratch if each.persistent or not borrow)
        self._borrowed = tuple(each for each in scratch if each not in self._kept)
        self._sets: dict[Hashable, dict[str, Any]] = {}
        self._enqueuing = threading.Lock()  # two threads' steps on one stream must not interleave
        self._only_launches = len(executable.plan.kernels) == len(executable.plan.steps)
        self._bind = lru_cache(REMEMBERED_PLACEMENTS)(self._check_and_bind)

    def launch(self, addresses: tuple[int, ...], values: Mapping[str, Any], stream: Stream) -> None:
        """The caller has made the GPU the current one."""
        bindings = {**self._bind(addresses), **values}
        owners = []
        if self._borrow:
            for scratch in self._borrowed:
                owner, address = self._borrow(scratch.nbytes)
                owners.append(owner)
                bindings[scratch.name] = self._handle(address, scratch.nbytes)
        if not self._kept:
            return self._executable.run(bindings, stream)
        with self._enqueuing:
            bindings.update(self._scratch_for(stream))
            return self._executable.run(bindings, stream)

    def _check_and_bind(self, addresses: tuple[int, ...]) -> dict[str, Any]:
        self._signature.require_placement(addresses)
        pairs = zip(self._signature.tensors, addresses, strict=True)
        return {each.name: self._handle(at, each.nbytes) for each, at in pairs}

    def _handle(self, address: int, nbytes: int) -> Any:
        if self._only_launches:  # what CuPy would make of a memory pointer, at every launch
            return cupy.cuda.function.CIntptr(address)
        return _pointer(address, nbytes, self._ordinal)

    def _scratch_for(self, stream: Stream) -> dict[str, Any]:
        handle = stream.ptr
        capture = _capture_id(handle) if not runtime.is_hip and stream.is_capturing() else None
        key = handle, capture, handle == _PER_THREAD_STREAM and threading.get_ident()
        if key not in self._sets:
            with nullcontext() if capture is None else _beside_capture():
                self._sets[key] = self._executable.new_scratch(self._kept)
        return self._sets[key]


class CupyCall(DeviceCall):
    array_type = cupy.ndarray

    def __init__(self, signature: Signature, executable: Executable, ordinal: int) -> None:
        super().__init__(signature, Gpu(ordinal, runtime.getDevice, cupy.cuda.Device))
        self._ordinal = ordinal
        self._launcher = Launcher(signature, executable, ordinal)

    def _matcher(self, arrays: Sequence[Any]) -> Callable[..., bool]:
        return matcher_by(attrgetter("dtype", "shape", "strides", "data.device_id"), arrays)

    def _describe(self, array: Any) -> tuple[str, Form]:
        return array.dtype.name, Form(array.shape, array.strides)

    def _require_here(self, name: str, array: Any) -> None:
        require_gpu(name, array.data.device_id, self._ordinal)

    def _maker(self, tensor: Tensor, form: Form) -> Callable[[Arguments], Any]:
        (shape, strides), dtype, nbytes = form, tensor.dtype.numpy, tensor.nbytes
        is_flat = strides == (dtype.itemsize,)

        def make(beside: Arguments) -> Any:
            if is_flat:
                return cupy.ndarray(shape, dtype)
            return cupy.ndarray(shape, dtype, cupy.cuda.alloc(nbytes), strides)

        return make

    def _run(self, arrays: Sequence[Any], scalars: Mapping[str, Any]) -> None:
        stream = cupy.cuda.get_current_stream(self._ordinal)
        self._launcher.launch(tuple(map(_address, arrays)), scalars, stream)


_address = attrgetter("data.ptr")


def require_gpu(name: str, has: int, wanted: int) -> None:
    if has != wanted:
        where = f"on GPU {has}" if has >= 0 else "on the host"
        cause = (
            f"it is {where}, and the primitive is on GPU {wanted}, which was current when it was "
            "created"
        )
        raise InputError(cause, name)


@lru_cache(maxsize=1024)
def stream_at(handle: int) -> Stream:
    """Another library's stream, as CuPy takes it."""

    class Foreign:
        def __cuda_stream__(self) -> tuple[int, int]:
            return 0, handle

    return cupy.cuda.Stream.from_external(Foreign())


@lru_cache(maxsize=_REMEMBERED_POINTERS)
def _pointer(address: int, nbytes: int, ordinal: int) -> Any:
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, None, ordinal), 0)


def _capture_id(handle: int) -> int:
    from cuda.bindings import driver  # NVIDIA's only

    return int(_checked(driver.cuStreamGetCaptureInfo(handle))[1])


@contextmanager
def _beside_capture() -> Iterator[None]:
    """Lets this thread allocate, and wait for another stream, while a capture is under way.

    Zeroing scratch inside the graph instead would add a step to every replay.
    """
    from cuda.bindings import driver

    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    (before,) = _checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(before)


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0]:
        raise DeviceError(returned[0].name)
    return returned[1:]
