"""Lists OpenCL devices and reads their capabilities."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tunery.backends import hardware
from tunery.backends.opencl_runtime import cl
from tunery.device import Device, LocalDevice

_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}


def native_devices() -> list[Any]:
    """PyOpenCL's devices, in the order that ordinals count."""
    found = []
    with suppress(cl.Error):  # no platform is installed
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver without its hardware
                found += platform.get_devices(cl.device_type.GPU | cl.device_type.CPU)
    return found


def discover() -> list[LocalDevice]:
    return [
        LocalDevice(_describe(native), ordinal, _hardware_id(native, ordinal))
        for ordinal, native in enumerate(native_devices())
    ]


def _describe(native: Any) -> Device:
    extensions = set(native.extensions.split())
    is_intel_runtime = native.platform.vendor.startswith("Intel")
    device = Device(
        model=native.name.strip(),
        vendor=_VENDORS.get(native.vendor_id, "unknown"),
        driver=native.driver_version,
        compiler=native.platform.version,
        compute_units=native.max_compute_units,
        max_threads=min(native.max_work_group_size, 1024),
        shared_bytes=native.local_mem_size,
        sub_group_sizes=(16, 32) if is_intel_runtime else (),
        float_atomics="cl_ext_float_atomics" in extensions,
        fp16="cl_khr_fp16" in extensions,
        memory_bytes=native.global_mem_size,
        max_buffer_bytes=native.max_mem_alloc_size,
        cache_bytes=max(native.global_mem_cache_size, Device.cache_bytes),
    )
    if not native.type & cl.device_type.GPU:
        return replace(
            device,
            vendor="intel" if is_intel_runtime else "unknown",
            architecture="cpu",
            sub_group_sizes=(1, 8, 16, 32) if is_intel_runtime else (),
            cache_bytes=hardware.cpu_cache_bytes(),
            bandwidth_gbs=min(15.0 * device.compute_units, 200.0),
            f32_gflops=60.0 * device.compute_units,
        )
    if "cl_nv_device_attribute_query" in extensions:
        capability = native.compute_capability_major_nv * 10 + native.compute_capability_minor_nv
        bandwidth, cache_bytes = hardware.nvidia_memory(capability)
        rates = hardware.nvidia_gflops(capability, device.compute_units, native.max_clock_frequency)
        # NVIDIA's compiler takes inline PTX, through which the prelude shuffles and adds.
        return replace(
            device,
            architecture=f"sm_{capability}",
            sub_group_sizes=(native.warp_size_nv,),
            float_atomics=True,
            cache_bytes=cache_bytes,
            bandwidth_gbs=bandwidth,
            f32_gflops=rates[0],
        )
    if "cl_amd_device_attribute_query" in extensions:
        return replace(
            device,
            model=native.board_name_amd or device.model,
            architecture=device.model.partition(":")[0],
            cache_bytes=hardware.AMD_LAST_LEVEL_BYTES,
        )
    return device


def _hardware_id(native: Any, ordinal: int) -> str:
    if not native.type & cl.device_type.GPU:
        return "cpu"
    if "cl_nv_device_attribute_query" in native.extensions:
        address = native.pci_domain_id_nv, native.pci_bus_id_nv, native.pci_slot_id_nv, 0
    elif "cl_amd_device_attribute_query" in native.extensions:
        topology = native.topology_amd
        address = 0, topology.bus & 0xFF, topology.device, topology.function
    else:
        return f"opencl-{ordinal}"
    return "pci-{:04x}:{:02x}:{:02x}.{:x}".format(*address)
