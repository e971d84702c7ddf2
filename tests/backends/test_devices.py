import pytest

from tunery import backends
from tunery.device import Device
from tunery.errors import DeviceError

CUDA = Device("NVIDIA H100 80GB HBM3", "cuda")
OPENCL = Device("NVIDIA H100 80GB HBM3", "opencl")
INTEL = Device("Intel(R) Arc(TM) A770 Graphics")
CPU = Device("Some CPU", architecture="cpu")


def test_a_device_answers_to_its_own_name_and_to_its_driver_s():
    assert CUDA.name == "nvidia-h100-80gb-hbm3/cuda"
    assert INTEL.name == "intel-arc-a770-graphics/opencl"
    assert CUDA.answers_to(CUDA.name) and CUDA.answers_to(CUDA.model)
    assert not CUDA.answers_to(OPENCL.name)


def test_jobs_default_to_native_back_ends_and_to_a_cpu_only_without_a_gpu():
    assert backends.default_devices([CPU, OPENCL, INTEL, CUDA]) == [CUDA, INTEL]
    assert backends.default_devices([CPU]) == [CPU]


def test_with_no_device_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(backends, "local_devices", list)
    with pytest.raises(DeviceError, match=r"pip install '\.\[cpu\]'"):
        backends.find_local()
