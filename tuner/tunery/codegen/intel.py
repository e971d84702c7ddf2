"""What kernels for Intel's extensions need of a device, and their headers."""

from dataclasses import replace
from pathlib import Path

from tunery.device import Device
from tunery.plan import Launch, Plan

BLOCK_IO = Path(__file__).with_name("block_io.h")

# Every Intel GPU has sub-groups of 16, and a block of so many elements is a multiple of 16 bytes.
BLOCK_LANES = 16
# With more sums than this in each lane, a kernel spills unless its threads have twice the usual
# registers. An Xe-core then holds half as many threads, and so a work-group at most 512 items.
_XMX_FEW_SUMS = 32
XMX_MOST_THREADS = 512

_XMX_FLAG = "#define XMX_EMULATED"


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


def xmx_headers(device: Device) -> list[Path | str]:
    """A processor never reports XMX. Tests say that it has it, and then it runs the emulation."""
    return [f"{_XMX_FLAG} {int(not device.is_gpu)}\n", Path(__file__).with_name("xmx.h")]


def with_room_for(sums: int, plan: Plan, device: Device) -> Plan:
    """The plan, with the registers that its XMX kernel needs for so many sums in each lane."""
    if sums <= _XMX_FEW_SUMS or not device.is_gpu:
        return plan
    steps = list(plan.steps)
    for number, step in enumerate(steps):
        if isinstance(step, Launch) and _XMX_FLAG in step.kernel.source:
            options = *step.kernel.options, "-cl-intel-256-GRF-per-thread"
            steps[number] = replace(step, kernel=replace(step.kernel, options=options))
    return replace(plan, steps=tuple(steps))


def at_sub_group(device: Device, size: int) -> Device:
    """The device with another of its sub-group sizes as the default."""
    assert size in device.sub_group_sizes, f"{device.name} has no sub-groups of {size}"
    return replace(device, sub_group_sizes=tuple(dict.fromkeys((size, *device.sub_group_sizes))))
