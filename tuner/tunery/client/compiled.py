"""A problem's plan, compiled for a device and ready to call."""

import sys
import threading
from collections.abc import Callable
from typing import Any, Never

import numpy as np

from tunery.backends.base import Backend
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.client.calls.host import HostCall
from tunery.client.calls.signature import Arguments, Signature
from tunery.device import LocalDevice
from tunery.errors import InputError
from tunery.primitives.problem import Problem
from tunery.records import Result

Call = Callable[[Arguments], dict[str, Any]]


class CompiledPrimitive:
    """Call it with the problem's tensors and run-time values by name. It returns the outputs by
    name, and allocates those that were not passed.

    Device arrays are used in place, on the caller's stream, without waiting. NumPy arrays and
    CPU tensors are copied in and out. Any number of threads and streams may share it.
    """

    def __init__(
        self,
        problem: Problem,
        result: Result,
        local: LocalDevice,
        backend: Backend,
        compiler: Compiler,
        executable: Executable,
    ) -> None:
        self.problem = problem
        self.result = result  # what runs, which after a failed check is not what was looked up
        self.plan = executable.plan
        self._local, self._backend, self._compiler = local, backend, compiler
        self._executable = executable
        self._signature = Signature(problem)
        self._first = self._signature.first
        self._calls: dict[object, Call] = {}
        self._adding = threading.Lock()

    def __repr__(self) -> str:
        return f"<{self.problem.text} on {self.result.device}: {self.result.candidate}>"

    def __call__(self, /, *unnamed: Never, **arguments: Any) -> dict[str, Any]:
        if unnamed:
            self._signature.refuse("arguments go by name", f"{self._first}=…")
        first = arguments.get(self._first)
        # A torch.Tensor may be on either side, and a PyOpenCL array in any context.
        key = type(first), getattr(first, "is_cuda", None) or getattr(first, "context", None)
        call = self._calls.get(key)
        if call is None:
            with self._adding:
                if key not in self._calls:  # a bound method is quicker to call than its object
                    self._calls[key] = self._call_for(first).__call__  # type: ignore[operator]
                call = self._calls[key]
        return call(arguments)

    def _call_for(self, array: Any) -> Call:
        signature, executable, ordinal = self._signature, self._executable, self._local.ordinal
        if array is None:
            signature.refuse("this argument is missing", self._first)
        if isinstance(array, np.ndarray):
            return HostCall(signature, self._backend, executable)
        if _is_instance(array, "torch", "Tensor") and array.is_cpu:
            from tunery.client.calls.torch_host import TorchHostCall

            return TorchHostCall(signature, self._backend, executable)
        is_opencl = self._local.device.backend == "opencl"
        if _is_instance(array, "torch", "Tensor") and array.is_cuda and not is_opencl:
            from tunery.client.calls.torch_cuda import TorchCudaCall

            return TorchCudaCall(signature, executable, ordinal)
        if _is_instance(array, "cupy", "ndarray") and not is_opencl:
            from tunery.client.calls.cuda import CupyCall

            return CupyCall(signature, executable, ordinal)
        if _is_instance(array, "pyopencl.array", "Array") and is_opencl:
            return self._call_in(array.context)
        own = "PyOpenCL arrays" if is_opencl else "CuPy arrays, GPU tensors"
        cause = (
            f"it is a {type(array).__module__}.{type(array).__name__}, and a primitive on "
            f"{self._local.device.name} takes {own}, NumPy arrays and CPU tensors"
        )
        raise InputError(cause, self._first)

    def _call_in(self, context: Any) -> Call:
        """OpenCL programs belong to a context, so the binaries are loaded into the caller's."""
        from tunery.backends.opencl import OpenClBackend
        from tunery.client.calls.opencl import OpenClCall

        if self._backend.stream.device not in context.devices:
            raise InputError(f"its context lacks {self._local.device.name}", self._first)
        backend = OpenClBackend(self._local, context)
        return OpenClCall(self._signature, backend, Executable(backend, self._compiler, self.plan))


def _is_instance(value: Any, module: str, name: str) -> bool:
    """A library that was never imported made no array."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
