"""Estimates of what drivers don't report, from data sheets. They feed cost models and floors,
never results."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tunery.device import Device

# The share of the memory's peak rate that a copy reaches.
COPY_EFFICIENCY = 0.88

# By compute capability: f32 and dense 16-bit matrix operations a cycle on one multiprocessor.
_NVIDIA_RATES = {
    70: (128, 1024),
    75: (128, 1024),
    80: (128, 2048),
    90: (256, 3000),
    100: (256, 8192),
}
# Reached through OpenCL, which reports neither memory clock nor L2 size.
_NVIDIA_MEMORY = {70: (800, 6), 80: (1700, 40), 90: (2950, 50), 100: (7000, 126)}


class _Unit(NamedTuple):
    """One compute unit's operations a cycle, and its share of the memory's peak GB/s."""

    f32: int
    matrix: int
    gbs: float


# By the start of the architecture's name. On RDNA, drivers count pairs of compute units.
_AMD_UNITS = {
    "gfx908": _Unit(128, 1024, 10.2),
    "gfx90a": _Unit(256, 1024, 15.7),
    "gfx94": _Unit(256, 2048, 17.4),
    "gfx95": _Unit(256, 4096, 31.2),
    "gfx10": _Unit(256, 0, 12.8),
    "gfx11": _Unit(512, 1024, 20.0),
    "gfx12": _Unit(512, 2048, 20.0),
    "": _Unit(128, 0, 12.0),
}
# Drivers report the L2. Most parts have an Infinity Cache of up to 256 MiB behind it.
_AMD_CACHE_MIB = {"gfx908": 8, "gfx90a": 8, "gfx1030": 128, "gfx1100": 96}
# What AMD's drivers call any card that their list of names lacks.
_AMD_GENERIC_NAMES = ("", "AMD Radeon Graphics", "AMD Radeon(TM) Graphics")

# The first IP version of each architecture, and its execution unit.
_INTEL_ARCHITECTURES = {
    (0, 0): ("gen", _Unit(16, 0, 1.5)),
    (12, 0): ("xe_lp", _Unit(16, 0, 0.7)),
    (12, 50): ("xe_hp", _Unit(16, 256, 1.5)),
    (12, 55): ("xe_hpg", _Unit(16, 128, 1.1)),
    (12, 60): ("xe_hpc", _Unit(32, 512, 2.75)),
    (12, 70): ("xe_lpg", _Unit(16, 128, 0.9)),
    (20, 0): ("xe2_hpg", _Unit(32, 256, 2.85)),
    (20, 4): ("xe2_lpg", _Unit(32, 256, 2.1)),
    (30, 0): ("xe3", _Unit(32, 256, 1.6)),
}


def nvidia_gflops(capability: int, units: int, clock_mhz: float) -> tuple[float, float]:
    """The f32 rate and the matrix rate."""
    f32, matrix = _NVIDIA_RATES.get(capability, (256, 1024))
    return f32 * units * clock_mhz / 1e3, matrix * units * clock_mhz / 1e3


def nvidia_memory(capability: int) -> tuple[float, int]:
    """Copy bandwidth in GB/s and L2 bytes of the largest part of a generation."""
    bandwidth, mebibytes = _NVIDIA_MEMORY.get(capability, (900, 128))
    return bandwidth, mebibytes * 2**20


def amd_gpu(reported: Device, target: str, clock_mhz: float) -> Device:
    """Completes what HIP or OpenCL reported. `target` is such as `gfx942:sramecc+:xnack-`.

    The memory clock that HIP reports gives the bandwidth only for some kinds of memory, so it
    is not used.
    """
    architecture = target.partition(":")[0]
    unit = next(unit for start, unit in _AMD_UNITS.items() if architecture.startswith(start))
    is_generic = reported.model in _AMD_GENERIC_NAMES
    return replace(
        _with_rates(reported, unit, reported.compute_units, clock_mhz),
        model=f"AMD {architecture} {reported.compute_units}CU" if is_generic else reported.model,
        vendor="amd",
        architecture=architecture,
        # The parts with matrix instructions, but for the first, also add floats in memory.
        float_atomics=unit.matrix > 0 and architecture != "gfx908",
        matrix_instructions=unit.matrix > 0,
        cache_bytes=_AMD_CACHE_MIB.get(architecture, 256) * 2**20,
    )


def intel_gpu(reported: Device, ip_version: tuple[int, int], clock_mhz: float) -> Device:
    """Completes a description that has its execution units and `matrix_instructions`."""
    name, unit = _INTEL_ARCHITECTURES[max(v for v in _INTEL_ARCHITECTURES if v <= ip_version)]
    unit = unit._replace(matrix=unit.matrix * reported.matrix_instructions)
    rated = _with_rates(reported, unit, reported.execution_units, clock_mhz)
    return replace(rated, vendor="intel", architecture=name)


def cpu_cache_bytes() -> int:
    """The processor's last-level cache. OpenCL runtimes report an inner one."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(path.read_text().strip("K\n")) * 1024 for path in sizes), default=2**26)


def _with_rates(device: Device, unit: _Unit, units: int, clock_mhz: float) -> Device:
    return replace(
        device,
        bandwidth_gbs=unit.gbs * units * COPY_EFFICIENCY,
        f32_gflops=unit.f32 * units * clock_mhz / 1e3,
        matrix_gflops=unit.matrix * units * clock_mhz / 1e3,
    )
