"""Estimates of what drivers don't report. They feed cost models and floors, never results."""

from pathlib import Path

# AMD's Infinity Cache, up to 256 MiB, lies behind the L2 that the driver reports.
AMD_LAST_LEVEL_BYTES = 256 * 2**20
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


def nvidia_gflops(capability: int, units: int, clock_mhz: float) -> tuple[float, float]:
    """The f32 rate and the matrix rate."""
    f32, matrix = _NVIDIA_RATES.get(capability, (256, 1024))
    return f32 * units * clock_mhz / 1e3, matrix * units * clock_mhz / 1e3


def nvidia_memory(capability: int) -> tuple[float, int]:
    """Copy bandwidth in GB/s and L2 bytes of the largest part of a generation."""
    bandwidth, mebibytes = _NVIDIA_MEMORY.get(capability, (900, 128))
    return bandwidth, mebibytes * 2**20


def cpu_cache_bytes() -> int:
    """The processor's last-level cache. OpenCL runtimes report an inner one."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(path.read_text().strip("K\n")) * 1024 for path in sizes), default=2**26)
