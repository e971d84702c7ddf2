"""Moves NumPy arrays in logical order to each kind of array that a primitive takes, and back."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.primitives.bnorm import cases as bnorm
from tests.primitives.conv import cases as conv
from tunery.client.calls.device import form_of

PROBLEMS = [
    "bnorm --dt=bf16 --tag=nhwc --flags=CHR --momentum=0.1 mb4ic24ih6eps1e-3",
    "conv --dir=FWD_B --dt=f32 mb2ic8oc16ih7kh3ph1",
    "reorder --sdt=f32 --ddt=f16 --stag=abcd --dtag=aBcd8b 2x11x5x3",
]
KINDS = ["numpy", "torch-cpu", "pyopencl", "cupy", "torch-cuda"]

CASES = {
    "bnorm": bnorm,
    "conv": conv,
    "reorder": SimpleNamespace(
        random_inputs=lambda problem: {
            "src": np.random.default_rng(0).random(problem.src.shape, np.float32)
        },
        assert_right=lambda problem, inputs, outputs: np.testing.assert_array_equal(
            outputs["dst"], inputs["src"].astype(np.float16), strict=True
        ),
    ),
}


class Arrays:
    """Skips the test if the device or the installation lacks this kind."""

    def __init__(self, kind, backend):
        self.kind = kind
        is_opencl = backend.device.backend == "opencl"
        if kind in (("cupy", "torch-cuda") if is_opencl else ("pyopencl",)):
            pytest.skip(f"{backend.device.name} takes no {kind} arrays")
        self.library = pytest.importorskip(kind.partition("-")[0])
        if kind == "pyopencl":  # a context that the client knows nothing of
            self.context = self.library.Context([backend.stream.device])
            self.queue = self.library.CommandQueue(self.context)

    def send(self, problem, inputs):
        return {name: self._send(problem.tensor(name), array) for name, array in inputs.items()}

    def fetch(self, problem, outputs):
        return {name: self._fetch(problem.tensor(name), array) for name, array in outputs.items()}

    def assert_right(self, primitive):
        problem = primitive.problem
        inputs = CASES[problem.kind].random_inputs(problem)
        outputs = primitive(**self.send(problem, inputs))
        CASES[problem.kind].assert_right(problem, inputs, self.fetch(problem, outputs))

    def _send(self, tensor, array):
        if self.kind == "numpy":
            return array.copy()
        library, (shape, strides) = self.library, form_of(tensor)
        raw = tensor.layout.pack(array).view(np.uint8)
        if self.kind == "pyopencl":
            from pyopencl.array import Array, to_device

            data = to_device(self.queue, raw).data
            return Array(self.queue, shape, array.dtype, strides=strides, data=data)
        if self.kind == "cupy":
            return library.ndarray(shape, array.dtype, library.asarray(raw).data, strides)
        dtype = getattr(library, tensor.dtype.numpy_name)
        if self.kind == "torch-cpu":
            return library.from_numpy(array.copy().view(np.uint8)).view(dtype)
        flat = library.from_numpy(raw).cuda().view(dtype)
        return flat.as_strided(shape, [stride // array.itemsize for stride in strides])

    def _fetch(self, tensor, array):
        library, dtype = self.library, tensor.dtype.numpy
        if self.kind == "numpy":
            return array
        if self.kind == "torch-cpu":
            return array.contiguous().view(library.uint8).numpy().view(dtype)
        assert tuple(array.shape) == form_of(tensor).shape
        if self.kind == "pyopencl":
            raw = np.empty(tensor.nbytes, np.uint8)
            library.enqueue_copy(self.queue, raw, array.data, wait_for=array.events)
        elif self.kind == "cupy":
            raw = library.ndarray(tensor.nbytes, np.uint8, array.data).get()
        else:
            raw = array.as_strided([tensor.layout.span], [1]).view(library.uint8).cpu().numpy()
        return tensor.layout.unpack(raw.view(dtype))
