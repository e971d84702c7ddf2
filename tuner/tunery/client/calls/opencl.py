"""PyOpenCL arrays."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from pyopencl.array import Array, empty_like

from tunery.backends.executor import Executable
from tunery.backends.opencl import OpenClBackend
from tunery.backends.opencl_runtime import cl
from tunery.client.calls.device import REMEMBERED_PLACEMENTS, DeviceCall, Form, matcher_by
from tunery.client.calls.signature import Arguments, Signature
from tunery.errors import InputError
from tunery.primitives.problem import Role, Tensor

_QUEUE = cl.event_info.COMMAND_QUEUE
_PARENT, _OFFSET = cl.mem_info.ASSOCIATED_MEMOBJECT, cl.mem_info.OFFSET


class OpenClCall(DeviceCall):
    """Works in one context, on the queue of each call's first array."""

    array_type = Array

    def __init__(self, signature: Signature, backend: OpenClBackend, executable: Executable):
        super().__init__(signature)
        self._backend, self._executable = backend, executable
        self._scratch: dict[Any, dict[str, Any]] = {}  # runs on one queue never overlap
        self._enqueuing = threading.Lock()
        self._written = [at for at, t in enumerate(signature.tensors) if t.role is not Role.INPUT]
        self._require_placement = lru_cache(REMEMBERED_PLACEMENTS)(signature.require_placement)

    def _matcher(self, arrays: Sequence[Any]) -> Callable[..., bool]:
        return matcher_by(attrgetter("dtype", "shape", "strides", "context"), arrays)

    def _describe(self, array: Any) -> tuple[str, Form]:
        return array.dtype.name, Form(array.shape, array.strides)

    def _require_here(self, name: str, array: Any) -> None:
        if array.context != self._backend.context:
            raise InputError("its OpenCL context is not that of the call's first array", name)

    def _maker(self, tensor: Tensor, form: Form) -> Callable[[Arguments], Any]:
        def construct(queue: Any, nbytes: int) -> Any:
            data = self._backend.allocate(nbytes).handle
            return Array(queue, form.shape, tensor.dtype.numpy, strides=form.strides, data=data)

        # The constructor's checks take longer than all the rest of a call. `empty_like` makes
        # none, but leaves no room for gaps.
        model = construct(self._backend.stream, 0)

        def make(beside: Arguments) -> Any:
            first = beside[self._signature.first]
            queue = first.queue or self._queue(map(beside.get, self._names))
            if model.nbytes == tensor.nbytes:
                return empty_like(model, queue, first.allocator)
            return construct(queue, tensor.nbytes)

        return make

    def _run(self, arrays: Sequence[Any], scalars: Mapping[str, Any]) -> None:
        queue = arrays[0].queue or self._queue(arrays)
        buffers, addresses = zip(*map(self._place, self._names, arrays), strict=True)
        self._require_placement(addresses)
        events = {id(event): event for array in arrays for event in array.events}
        elsewhere = [each for each in events.values() if each.get_info(_QUEUE) != queue]
        with self._enqueuing:
            if (scratch := self._scratch.get(queue)) is None:
                self._require_fit(queue)
                scratch = self._scratch[queue] = self._executable.new_scratch()
            if elsewhere:
                cl.enqueue_barrier(queue, wait_for=elsewhere)
            bindings = dict(zip(self._names, buffers, strict=True), **scalars, **scratch)
            self._executable.run(bindings, queue)
            done = cl.enqueue_marker(queue)
        for place in self._written:
            arrays[place].events[:] = [done]  # it follows all the earlier ones

    def _queue(self, arrays: Iterable[Any]) -> Any:
        queues = (array.queue for array in arrays if array is not None and array.queue is not None)
        return next(queues, self._backend.stream)

    def _require_fit(self, queue: Any) -> None:
        if queue.device != self._backend.stream.device:
            raise InputError(f"the arrays' queue is not on {self._backend.device.name}")
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError("the arrays' queue is out of order, and a plan's steps are not")

    def _place(self, name: str, array: Any) -> tuple[Any, int]:
        """A buffer that starts at the array, and an address that is unique across buffers."""
        data = array.base_data
        if type(data) is cl.Buffer and not array.offset and data.get_info(_PARENT) is None:
            return data, data.int_ptr << 64
        if not array.size:
            return self._backend.allocate(0).handle, 0
        if not isinstance(data, cl.MemoryObjectHolder):
            raise InputError("its memory is not an OpenCL buffer", name)
        whole, start = data.get_info(_PARENT), array.offset
        if whole is None:
            whole = data
        else:
            start += data.get_info(_OFFSET)
        if array.offset:
            alignment = self._backend.stream.device.mem_base_addr_align // 8
            if start % alignment:
                cause = f"its offset in its buffer must be a multiple of {alignment} bytes"
                raise InputError(cause, name)
            parent = cl.Buffer.from_int_ptr(whole.int_ptr)
            data = parent.get_sub_region(start, parent.size - start)
        return data, (whole.int_ptr << 64) + start
