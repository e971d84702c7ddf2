from itertools import product

import pytest

from tunery.backends.recorded import recorded_device
from tunery.primitives import parse_problem
from tunery.primitives.conv.narrow.matrix import Grouped
from tunery.primitives.conv.narrow.patch import SLOT, Extent, Tile, channel_patch
from tunery.search.choices import Choices


@pytest.mark.parametrize("direction", ["FWD_D", "BWD_D", "BWD_W"])
@pytest.mark.parametrize(
    ("device", "shape", "expected"),
    [
        ("nvidia-sm_90/cuda", "mb64ic3oc64ih224kh7sh2ph3", "first_layer"),
        ("nvidia-sm_90/cuda", "g144mb64ic144oc144ih56kh3ph1", "depthwise"),
        ("nvidia-sm_90/cuda", "g96mb64ic96oc96ih56kh7ph3", "grouped"),
        ("nvidia-sm_90/cuda", "g32mb64ic256oc256ih56kh3sh2ph1", "grouped"),
        ("intel-pvc/opencl", "g144mb64ic144oc144ih56kh3ph1", "depthwise"),
    ],
)
def test_a_narrow_kernel_is_the_untuned_choice(device, shape, expected, direction):
    problem = parse_problem(f"conv --dir={direction} --dt=bf16 {shape}")
    assert Choices(problem, recorded_device(device)).default().implementation == expected


@pytest.mark.parametrize("direction", ["FWD_D", "BWD_D", "BWD_W"])
def test_every_resnext_layer_has_configs_that_fit(direction):
    device = recorded_device("nvidia-sm_80/cuda")
    for channels, size, stride in product((128, 1024, 2048), (7, 56), (1, 2)):
        shape = f"g32mb16ic{channels}oc{channels}ih{size}kh3sh{stride}ph1"
        problem = parse_problem(f"conv --dir={direction} --dt=bf16 {shape}")
        assert Grouped().refusal(problem, device) is None
        for design in Grouped().designs(problem, device):
            assert design.resident * design.shared_bytes <= device.shared_bytes


@pytest.mark.parametrize(("stride", "slab"), list(product((1, 2), (24, 32, 64))))
def test_neighbouring_positions_are_in_different_banks(stride, slab):
    tile, extent = Tile(images=4, bands=1, rows=7, width=7), Extent(14, -1, stride, 3)
    patch = channel_patch(tile, extent, extent, 192, slab)
    places = product(range(tile.images), range(tile.width))
    offsets = [image * patch.image_pitch + x * patch.position_pitch for image, x in places]
    for first in range(0, tile.positions - 8, 8):
        assert len({each // SLOT % 8 for each in offsets[first : first + 8]}) == 8
