"""Descriptions of common GPUs, so that plans can be explained, looked up and compiled without one.

The H100's were read from the card. The others come from data sheets, completed by the estimates
that discovery uses. None names a driver or a compiler, so no stored result is exact for one.
"""

from collections.abc import Iterator
from dataclasses import replace

from tunery.backends import hardware
from tunery.device import Device

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30


def recorded_device(name: str) -> Device | None:
    """The description that answers to an architecture's name, such as `amd-gfx942/hip`, or to the
    name of the card that it was taken from, or words of one card's alone. With no back end in the
    name, it is the native one."""
    named = (each for pair in zip(RECORDED, _CARDS, strict=True) for each in pair)
    alike = [card for card in _CARDS if card.is_like(name)]
    only = alike[0] if len({card.model for card in alike}) == 1 else None
    return next((device for device in named if device.answers_to(name)), only)


def _card(model: str, units: int, shared_kib: int, memory_gib: int) -> Device:
    return Device(
        model,
        compute_units=units,
        max_threads=1024,
        shared_bytes=shared_kib * _KIB,
        float_atomics=True,
        fp16=True,
        matrix_instructions=True,
        memory_bytes=memory_gib * _GIB,
        max_buffer_bytes=memory_gib * _GIB,
    )


def _intel() -> Iterator[tuple[str, Device]]:
    arc = replace(
        _card("Intel(R) Arc(TM) A770 Graphics", units=32, shared_kib=64, memory_gib=16),
        execution_units=512,
        sub_group_sizes=(16, 8, 32),
        max_buffer_bytes=4 * _GIB - 8 * _KIB,
    )
    yield "intel-dg2", hardware.intel_gpu(arc, (12, 55), clock_mhz=2400)
    data_center = replace(
        _card("Intel(R) Data Center GPU Max 1100", units=56, shared_kib=128, memory_gib=48),
        execution_units=448,
        sub_group_sizes=(16, 32),
        cache_bytes=192 * _MIB,
    )
    yield "intel-pvc", hardware.intel_gpu(data_center, (12, 60), clock_mhz=1550)


def _amd() -> Iterator[tuple[str, Device]]:
    for architecture, model, units, wavefront, memory_gib, clock_mhz in (
        ("gfx90a", "AMD Instinct MI210", 104, 64, 64, 1700),
        ("gfx942", "AMD Instinct MI300X", 304, 64, 192, 2100),
        ("gfx1100", "Radeon RX 7900 XTX", 48, 32, 24, 2500),
    ):
        card = replace(_card(model, units, 64, memory_gib), sub_group_sizes=(wavefront,))
        card = hardware.amd_gpu(card, architecture, clock_mhz)
        yield f"amd-{architecture}", replace(card, backend="hip", libraries={"miopen": "3.5.0"})
        # AMD's OpenCL takes work-groups of up to 256, and buffers of up to 85% of the memory.
        largest = card.memory_bytes * 85 // 100
        yield f"amd-{architecture}", replace(card, max_threads=256, max_buffer_bytes=largest)


def _nvidia() -> Iterator[tuple[str, Device]]:
    for capability, model, units, shared_kib, memory_bytes, clock_mhz, peak_gbs in (
        (80, "NVIDIA A100-SXM4-80GB", 108, 163, 80 * _GIB, 1410, 2039.0),
        (90, "NVIDIA H100 80GB HBM3", 132, 227, 85_017_493_504, 1980, 3352.32),
        (100, "NVIDIA B200", 148, 227, 178 * _GIB, 1965, 7700.0),
    ):
        f32_gflops, matrix_gflops = hardware.nvidia_gflops(capability, units, clock_mhz)
        opencl_gbs, cache_bytes = hardware.nvidia_memory(capability)
        card = replace(
            _card(model, units, shared_kib, 0),
            vendor="nvidia",
            architecture=f"sm_{capability}",
            sub_group_sizes=(32,),
            memory_bytes=memory_bytes,
            cache_bytes=cache_bytes,
            f32_gflops=f32_gflops,
        )
        through_cuda = replace(
            card,
            backend="cuda",
            libraries={"cudnn": "9.19.0"},
            max_buffer_bytes=memory_bytes,
            bandwidth_gbs=peak_gbs * hardware.COPY_EFFICIENCY,
            peak_bandwidth_gbs=peak_gbs,
            matrix_gflops=matrix_gflops,
        )
        through_opencl = replace(
            card,
            shared_bytes=48 * _KIB,
            fp16=False,
            matrix_instructions=False,
            max_buffer_bytes=memory_bytes // 4,
            bandwidth_gbs=opencl_gbs,
        )
        yield f"nvidia-sm_{capability}", through_cuda
        yield f"nvidia-sm_{capability}", through_opencl


_NAMED = (*_intel(), *_amd(), *_nvidia())
_CARDS = tuple(card for _, card in _NAMED)
RECORDED = tuple(replace(card, model=name) for name, card in _NAMED)
