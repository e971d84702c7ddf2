"""The limits of an NVIDIA multiprocessor that a device's description leaves out. Cost models take
them for other GPUs too."""

from tunery.device import Device

WARP = 32
REGISTER_FILE = 2**16
MOST_REGISTERS = 255  # of a thread
MOST_STATIC_BYTES = 48 * 1024  # in shared arrays of fixed size
RESERVED_SHARED_BYTES = 1024  # the driver's, for each work-group

_SCHEDULERS = 4  # each has a quarter of the registers
_REGISTERS_AT_ONCE = 8


def resident_by_memory(device: Device, shared_bytes: int) -> int:
    """How many work-groups a multiprocessor has the shared memory for."""
    return (device.shared_bytes + RESERVED_SHARED_BYTES) // (shared_bytes + RESERVED_SHARED_BYTES)


def resident_by_registers(warps: int, registers: int) -> int:
    """How many it has the registers for, where each thread needs so many."""
    given = registers + -registers % _REGISTERS_AT_ONCE
    return REGISTER_FILE // _SCHEDULERS // (WARP * given) * _SCHEDULERS // warps
