"""OpenCL, through PyOpenCL."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.backends.base import Buffer, Runner, Stream, Timer, Work
from tunery.backends.opencl_devices import discover, native_devices
from tunery.backends.opencl_runtime import cl
from tunery.device import LocalDevice
from tunery.errors import CompileError, DeviceError
from tunery.plan import Kernel, Launch

__all__ = ["OpenClBackend", "discover", "open_backend"]

# Some compilers log every successful build.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def open_backend(local: LocalDevice) -> "OpenClBackend":
    return OpenClBackend(local)


class OpenClBackend:
    most_compiles = 3  # compilers hold a lock for much of a build

    def __init__(self, local: LocalDevice, context: Any = None) -> None:
        """Give a `context` of the device to work on its buffers."""
        self.device = local.device
        self._native = native_devices()[local.ordinal]
        with _calling():
            self.context = context or cl.Context([self._native])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self.stream = cl.CommandQueue(self.context, self._native, profiling)
        self._timed_events: list[Any] | None = None

    def compile(self, kernel: Kernel) -> bytes:
        program = cl.Program(self.context, kernel.source)
        try:
            program.build(list(kernel.options), [self._native])
        except cl.Error as error:
            raise CompileError(str(error)) from None
        return bytes(program.binaries[program.devices.index(self._native)])

    def load(self, launch: Launch, binary: bytes) -> Runner:
        with _calling():
            program = cl.Program(self.context, [self._native], [binary])
            program.build(list(launch.kernel.options), [self._native])
            kernel = cl.Kernel(program, launch.kernel.name)
        sizes = (launch.groups * launch.threads,), (launch.threads,)
        arguments_set = threading.Lock()  # a kernel object holds its arguments until enqueued

        def run(args: Sequence[Any], stream: Stream) -> None:
            try:
                with arguments_set:
                    for position, arg in enumerate(args):
                        # `set_arg` finds out that it has a number by failing, which takes 10 µs.
                        is_number = isinstance(arg, np.generic)
                        (kernel._set_arg_buf if is_number else kernel.set_arg)(position, arg)
                    self._note(cl.enqueue_nd_range_kernel(stream, kernel, *sizes))
            except cl.Error as error:
                raise DeviceError(str(error)) from None

        return run

    def allocate(self, nbytes: int) -> Buffer:
        with _calling():
            return Buffer(cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1)), nbytes)

    def view(self, buffer: Buffer, offset: int, nbytes: int) -> Buffer:
        with _calling():
            return Buffer(buffer.handle.get_sub_region(offset, max(nbytes, 1)), nbytes)

    def fill(self, buffer: Buffer, byte: int, stream: Stream = None) -> None:
        # Runtimes fill a pattern at a time, so a long one is several times faster.
        pattern = np.full(min(buffer.nbytes & -buffer.nbytes, 16), byte, np.uint8)
        if buffer.nbytes:
            with _calling():
                queue = stream or self.stream
                self._note(cl.enqueue_fill_buffer(queue, buffer.handle, pattern, 0, buffer.nbytes))

    def copy(self, target: Buffer, source: Buffer) -> None:
        if source.nbytes:
            with _calling():
                cl.enqueue_copy(self.stream, target.handle, source.handle, byte_count=source.nbytes)

    def upload(self, target: Buffer, array: NDArray[Any]) -> None:
        if array.nbytes:
            with _calling():
                cl.enqueue_copy(self.stream, target.handle, array.reshape(-1).view(np.uint8))

    def download(self, source: Buffer) -> NDArray[np.uint8]:
        array = np.empty(source.nbytes, np.uint8)
        if source.nbytes:
            with _calling():
                cl.enqueue_copy(self.stream, array, source.handle)
        return array

    def synchronize(self) -> None:
        with _calling():
            self.stream.finish()

    def timer(self, work: Work) -> Timer:
        def once(before: Work | None) -> float:
            if before:
                before(self.stream)
            events = self._timed_events = []
            try:
                work(self.stream)
            finally:
                self._timed_events = None
            self.synchronize()
            return float(sum(event.profile.end - event.profile.start for event in events)) / 1e3

        return lambda samples, before: [once(before) for _ in range(samples)]

    def _note(self, event: Any) -> None:
        if self._timed_events is not None:
            self._timed_events.append(event)


@contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(str(error)) from None
