"""Whether a device can build and run a kernel. Some runtimes list devices that can't."""

import numpy as np

from tunery.backends.base import Backend
from tunery.backends.compiler import Compiler
from tunery.errors import CompileError, DeviceError
from tunery.measure.instruments import Instruments


def require_healthy(backend: Backend, compiler: Compiler) -> None:
    """Raise `DeviceError` unless a small copy kernel gives the right answer."""
    sent = np.arange(1024, dtype=np.int32)
    source, target = backend.allocate(sent.nbytes), backend.allocate(sent.nbytes)
    backend.upload(source, sent)
    backend.fill(target, 0)
    instruments = Instruments(backend, compiler)
    try:
        instruments.copy(target, source, backend.stream)
    except CompileError as error:
        raise DeviceError(f"{backend.device.name} can't build a kernel: {error}") from None
    if not np.array_equal(backend.download(target).view(np.int32), sent):
        raise DeviceError(f"{backend.device.name} gives wrong results for a plain copy")
