"""What convolution's cost models share."""

from tunery.device import Device

LAUNCH_US = 2.0  # the least that a kernel with a pipeline takes
PASS_US = 1.3  # and one that only loads and stores


def streaming_us(device: Device, nbytes: float) -> float:
    """The time of one kernel that moves so many bytes."""
    return PASS_US + device.copying_us(nbytes)


def overlapped(sharpness: float, first: float, second: float, third: float = 0.0) -> float:
    """The longest of some times, and a little more where they are alike."""
    total: float = (first**sharpness + second**sharpness + third**sharpness) ** (1 / sharpness)
    return total
