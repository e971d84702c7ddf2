"""Finds this machine's devices, and opens them."""

import importlib
import logging
from collections.abc import Sequence
from importlib.util import find_spec

from tunery.backends.base import Backend
from tunery.device import Device, LocalDevice, meant_by
from tunery.errors import DeviceError, InputError

# The library that each module of this package needs, native back ends first.
_MODULES = {"cupy": "cuda", "pyopencl": "opencl"}

NO_DEVICE = (
    "no usable device was found. Install Tunery with the extra for this machine: [cuda] for an "
    "NVIDIA GPU, [rocm] for an AMD GPU, or [cpu] to run on an x86-64 processor, as in "
    "`pip install '.[cpu]'`. An Intel GPU needs its OpenCL driver (intel-opencl-icd)"
)


def local_devices() -> list[LocalDevice]:
    """Every device here: GPUs first, and a GPU's native back end before OpenCL."""
    found: list[LocalDevice] = []
    for library, module in _MODULES.items():
        if find_spec(library):
            try:
                found += importlib.import_module(f"{__name__}.{module}").discover()
            except ImportError as error:  # CuPy's ROCm build needs that release's libraries
                cause = error.__cause__ or error
                logging.getLogger("tunery").warning("Tunery can't use %s: %s", library, cause)
    return sorted(found, key=lambda local: _preference(local.device))


def default_devices(devices: Sequence[Device]) -> list[Device]:
    """Where a job goes unless told: each GPU model's native back end, or else one CPU device."""
    ranked = sorted(devices, key=_preference)
    models: dict[str, Device] = {}
    for device in ranked:
        if device.is_gpu:
            models.setdefault(device.name.rpartition("/")[0], device)
    return list(models.values()) or ranked[:1]


def find_local(name: str | None = None) -> LocalDevice:
    """The first device here that answers to a name, or else is like it, or the default one."""
    found = local_devices()
    if not found:
        raise DeviceError(NO_DEVICE)
    if meant := meant_by(name, [each.device for each in found]):
        return next(each for each in found if each.device == meant[0])
    names = ", ".join(dict.fromkeys(local.device.name for local in found))
    raise InputError(f"no such device on this machine, which has {names}", name)


def open_backend(local: LocalDevice) -> Backend:
    module = "opencl" if local.device.backend == "opencl" else "cuda"
    backend: Backend = importlib.import_module(f"{__name__}.{module}").open_backend(local)
    return backend


def _preference(device: Device) -> tuple[bool, bool, bool]:
    return not device.is_gpu, device.backend == "opencl", not device.sub_group_sizes
