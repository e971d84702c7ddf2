"""The device queries of extensions that PyOpenCL's `get_info` doesn't know."""

import ctypes
import struct
from enum import Enum
from typing import Any

from tunery.backends.opencl_runtime import cl

# Found through PyOpenCL's own module, so that it is the loader that made the device handles.
_get_device_info = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
_get_device_info.argtypes = (
    ctypes.c_void_p,
    ctypes.c_uint32,
    ctypes.c_size_t,
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_size_t),
)


class Query(Enum):
    """An extension, its `cl_device_info`, and the `struct` format of the answer's items."""

    UUID = "cl_khr_device_uuid", 0x106A, "B"
    PCI_ADDRESS = "cl_khr_pci_bus_info", 0x410F, "I"  # domain, bus, device, function
    F32_ATOMICS = "cl_ext_float_atomics", 0x4231, "Q"
    SUB_GROUP_SIZES = "cl_intel_required_subgroup_size", 0x4108, "N"
    IP_VERSION = "cl_intel_device_attribute_query", 0x4250, "I"
    UNITS_IN_A_CORE = "cl_intel_device_attribute_query", 0x4254, "I"
    FEATURES = "cl_intel_device_attribute_query", 0x4256, "Q"


def ask(native: Any, query: Query) -> tuple[int, ...]:
    """The answer's items, or none from a device that lacks the query."""
    extension, name, item_format = query.value
    if extension not in native.extensions.split():
        return ()
    answer, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
    if _get_device_info(native.int_ptr, name, len(answer), answer, size) != 0:
        return ()
    return tuple(item for (item,) in struct.iter_unpack(item_format, answer.raw[: size.value]))
