import pytest

from tunery.backends.recorded import RECORDED, recorded_device
from tunery.device import Device
from tunery.search.lookup import Sighting, resolve_device


@pytest.mark.parametrize("device", RECORDED, ids=lambda device: device.name)
def test_a_look_up_finds_a_recorded_device_with_no_hardware(device):
    assert resolve_device([], device.name) == device


def test_a_recorded_device_answers_to_its_card_s_name_with_the_native_back_end():
    assert recorded_device("AMD Instinct MI300X").name == "amd-instinct-mi300x/hip"
    assert recorded_device("nvidia-sm_90/opencl").architecture == "sm_90"
    assert recorded_device("intel-pvc/hip") is None


def test_a_worker_s_description_comes_before_a_recorded_one():
    seen = Device("AMD Instinct MI300X", "hip", driver="1")
    assert resolve_device([Sighting(seen, 1.0)], seen.name) == seen
