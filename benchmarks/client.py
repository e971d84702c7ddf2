"""The host's cost of the client: importing it, a cached look-up, and a primitive's call.

    python -m benchmarks.client

A call's cost is its time less that of the same launches on arguments that are already bound.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from tunery import Client, CompiledPrimitive
from tunery.backends import open_backend
from tunery.backends.arrays import scalar_bindings
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.client.calls.device import Form, form_of
from tunery.primitives.problem import Tensor

# Each on a small input, and on ten times a usual layer's.
PROBLEMS = [
    text
    for mb, ic, side in ((2, 64, 8), (320, 64, 14))
    for text in (
        f"reorder --stag=nchw --dtag=nhwc {mb}x{ic}x{side}x{side}",
        f"bnorm --tag=nhwc --flags=CH mb{mb}ic{ic}ih{side}",
        f"bnorm --tag=nhwc --flags=CHA --momentum=0.1 mb{mb}ic{ic}ih{side}",
    )
]
ROUNDS, CALLS = 21, 100
MOST_QUEUED_BYTES = 2**29  # for OpenCL, which frees no output until its kernel has run

Round = Callable[[], AbstractContextManager[object]]


def median_us(call: Callable[[], object], calls: int, each_round: Round = nullcontext) -> float:
    """Few enough calls go into a round that the device's queue never fills."""
    samples = []
    for _ in range(ROUNDS):
        with each_round():
            call()  # the last round's kernels may have emptied the processor's caches
            started = time.perf_counter()
            for _ in range(calls):
                call()
            samples.append((time.perf_counter() - started) * 1e6 / calls)
    return statistics.median(samples)


@contextmanager
def drained(backend: Any) -> Iterator[None]:
    """A round that leaves the device idle. OpenCL's kernels wait for its end, because on a
    processor they would take the caller's cores."""
    if backend.device.backend == "opencl":
        import pyopencl as cl

        gate = cl.UserEvent(backend.context)
        cl.enqueue_barrier(backend.stream, wait_for=[gate])
        yield
        gate.set_status(cl.command_execution_status.COMPLETE)
        backend.synchronize()
    else:
        import cupy

        yield
        cupy.cuda.runtime.deviceSynchronize()


def fresh_process_ms(statement: str) -> float:
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    runs = (float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))
    return statistics.median(runs) * 1e3


def array_makers(backend: Any) -> Iterator[tuple[str, Callable[[Tensor, Form], Any]]]:
    """Each library's name, and how it makes an array."""
    if backend.device.backend == "opencl":
        from pyopencl.array import Array

        def make(tensor: Tensor, form: Form) -> Any:
            return Array(backend.stream, form.shape, tensor.dtype.numpy, strides=form.strides)

        yield "PyOpenCL", make
        return
    import cupy
    import torch

    def in_cupy(tensor: Tensor, form: Form) -> Any:
        memory = cupy.cuda.alloc(tensor.nbytes)
        return cupy.ndarray(form.shape, tensor.dtype.numpy, memory, form.strides)

    yield "CuPy", in_cupy
    yield "PyTorch", lambda *parts: torch.from_dlpack(in_cupy(*parts))


def time_calls(primitive: CompiledPrimitive, backend: Any) -> None:
    problem, calls = primitive.problem, CALLS
    if backend.device.backend == "opencl":
        calls = max(1, min(calls, MOST_QUEUED_BYTES // problem.bytes_moved))
    time_us = partial(median_us, calls=calls, each_round=partial(drained, backend))
    executable = Executable(backend, Compiler(backend), primitive.plan)
    bindings = {each.name: backend.allocate(each.nbytes).handle for each in problem.tensors}
    bindings |= scalar_bindings(problem, {}) | executable.new_scratch()
    bare_us = time_us(partial(executable.run, bindings, backend.stream))
    print(f"{problem}\n  {len(problem.tensors)} tensors; the launches alone take {bare_us:.1f} µs")
    for library, make in array_makers(backend):
        every = {each.name: make(each, form_of(each)) for each in problem.tensors}
        inputs = {each.name: every[each.name] for each in problem.inputs}
        passed_us, allocated_us = (
            time_us(partial(primitive, **arguments)) - bare_us for arguments in (every, inputs)
        )
        print(f"  {library} adds {passed_us:.1f} µs, or {allocated_us:.1f} µs with new outputs")


def main() -> None:
    client = Client()
    backend = open_backend(client.local_device())
    print(backend.device.name)
    client.best(PROBLEMS[1])
    print(f"cached best(): {median_us(partial(client.best, PROBLEMS[1]), 1000):.2f} µs (target 2)")
    for primitive in client.warm(PROBLEMS):
        time_calls(primitive, backend)
    print(f"import tunery: {fresh_process_ms('import tunery'):.1f} ms (target 200)")
    print(f"and Client(): {fresh_process_ms('import tunery; tunery.Client()'):.0f} ms")


if __name__ == "__main__":
    main()
