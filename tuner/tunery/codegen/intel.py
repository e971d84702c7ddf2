"""What kernels for Intel's extensions need of a device, and their headers."""

from dataclasses import replace
from pathlib import Path

from tunery.device import Device

BLOCK_IO = Path(__file__).with_name("block_io.h")
XMX = Path(__file__).with_name("xmx.h")

# Every Intel GPU has sub-groups of 16, and a block of so many elements is a multiple of 16 bytes.
BLOCK_LANES = 16


def block_io_refusal(device: Device) -> str | None:
    if device.vendor != "intel" or BLOCK_LANES not in device.sub_group_sizes:
        return "it needs the sub-group block reads and writes of Intel's OpenCL runtimes"
    return None


def block_io_factor(device: Device) -> float:
    """The share of a portable kernel's expected time that its variant with blocks claims. It is
    a preference and no measurement. On a processor, the variant is slow to build."""
    return 0.95 if device.is_gpu else 1.5


def xmx_refusal(device: Device) -> str | None:
    if device.vendor != "intel" or not (device.matrix_instructions and device.sub_group_sizes):
        return "it needs an Intel GPU with XMX matrix instructions"
    return None


def xmx_lanes(device: Device) -> int:
    """The one sub-group size at which the matrix built-ins work: the device's smallest."""
    return min(device.sub_group_sizes)


def at_sub_group(device: Device, size: int) -> Device:
    """The device with another of its sub-group sizes as the default."""
    assert size in device.sub_group_sizes, f"{device.name} has no sub-groups of {size}"
    return replace(device, sub_group_sizes=tuple(dict.fromkeys((size, *device.sub_group_sizes))))
