"""Runs plans. Tuning and clients share it, so the plan that was timed is the plan that runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunery.backends import libraries
from tunery.backends.base import Backend, Buffer, Runner, Stream
from tunery.backends.compiler import Compiler
from tunery.plan import Fill, Launch, Plan, Scratch, Step

# By name: a buffer's handle, or a NumPy scalar.
Bindings = Mapping[str, Any]


class Executable:
    """A plan, compiled and loaded."""

    def __init__(self, backend: Backend, compiler: Compiler, plan: Plan) -> None:
        self.plan = plan
        self._backend = backend
        for kernel in plan.kernels:  # all at once
            compiler.submit(kernel)
        self._steps = [self._load(step, compiler) for step in plan.steps]

    def new_scratch(self, part: Sequence[Scratch] = ()) -> dict[str, Any]:
        """Bindings for all the scratch, or a part. Runs that may overlap each need their own."""
        buffers = {each: self._backend.allocate(each.nbytes) for each in part or self.plan.scratch}
        for scratch, buffer in buffers.items():
            if scratch.persistent:
                self._backend.fill(buffer, 0)
                self._backend.synchronize()  # the first run may be on another stream
        return {scratch.name: buffer.handle for scratch, buffer in buffers.items()}

    def run(self, bindings: Bindings, stream: Stream) -> None:
        """Enqueue every step. `bindings` has the problem's tensors and scalars, and scratch."""
        for runner, names in self._steps:
            runner([bindings[name] for name in names], stream)

    def _load(self, step: Step, compiler: Compiler) -> tuple[Runner, tuple[str, ...]]:
        if isinstance(step, Launch):
            return self._backend.load(step, compiler.submit(step.kernel).result()), step.args
        if isinstance(step, Fill):

            def fill(args: Sequence[Any], stream: Stream) -> None:
                self._backend.fill(Buffer(args[0], step.nbytes), 0, stream)

            return fill, (step.buffer,)
        return libraries.load(self._backend, step), step.args
