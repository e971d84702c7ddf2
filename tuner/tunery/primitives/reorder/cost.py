"""Reorder's cost model."""

from collections.abc import Sequence
from math import log2

from tunery.device import Device
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.tiles import Walk
from tunery.records import Config


def expected_us(
    problem: Reorder, device: Device, sides: Sequence[tuple[Walk, int]], config: Config
) -> float:
    tile, threads = sides[0][0].tile, int(config["threads"])
    slowdown = 1.0
    for walk, width in sides:
        run_bytes = Walk(tile, walk.side, walk.side).run_bytes
        slowdown += 8 / run_bytes + (8 / run_bytes) ** 2 * 8 + 0.2 / (width * walk.item_bytes)
        is_pieced = config.get("staging", walk.side.name.lower()) != walk.side.name.lower()
        slowdown += 0.02 * (is_pieced and not walk.is_regular(width))
    loaded = sides[0][0].elements * sides[0][0].item_bytes
    slowdown += 0.02 * abs(log2(loaded / threads / 48)) + 0.01 * abs(log2(threads / 200))
    slowdown += 0.3 * device.compute_units / tile.groups + 0.01 * ("staging" in config)
    return 2 + problem.floor_us(device) * slowdown
