"""What one thread of the portable kernels does at once. See kernels/direct.h."""

from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from tunery.codegen import Constants, ceil_div
from tunery.primitives.conv.narrow.sweep import Image, images, initializer, sweeps
from tunery.primitives.conv.problem import Conv

ACCESS_BYTES = 16


class Access(NamedTuple):
    """One load or store."""

    channels: int
    pixels: int
    nbytes: int

    @staticmethod
    def of(image: Image, channels: int, pixels: int) -> "Access":
        """The longest, where so many channels or pixels are aligned."""
        count = gcd(pixels if image.is_planar else channels, ACCESS_BYTES // image.dtype.size)
        nbytes = count * image.dtype.size
        return Access(1, count, nbytes) if image.is_planar else Access(count, 1, nbytes)


class Sizes(NamedTuple):
    """A config's parameters for one thread."""

    vec: int
    step: int
    rows: int
    width: int
    loop: int


class Tiling:
    """Worked out at once, because a search space has hundreds and its cost model reads it all."""

    def __init__(self, problem: Conv, sizes: Sizes, *, spans_groups: bool) -> None:
        self.problem, self.sizes, self.spans_groups = problem, sizes, spans_groups
        self.vec, self.step, self.rows, self.width, self.loop = vec, step, rows, width, loop = sizes
        self.axes = deep, down, across = sweeps(problem)
        self.images = first, second = images(problem)
        shape = problem.geometry

        self.pixels = 1 if loop else rows * down.up, width * across.up  # a tile's rows and columns
        self.counts = ceil_div(down.output, self.pixels[0]), ceil_div(across.output, self.pixels[1])
        self.tiles = shape.minibatch * deep.output * self.counts[0] * self.counts[1]
        self.chunks = ceil_div(second.group, vec)
        self.vectors = shape.groups // vec if spans_groups else shape.groups * self.chunks
        self.slices = deep.reach * (down.reach if loop else 1)
        self.steps = self.slices * first.group // step  # of all slices

        self.weights = vec * step * across.taps * (1 if loop else down.taps)  # of one step
        self.products = rows * width * self.weights  # likewise
        self.outputs = self.pixels[0] * self.pixels[1] * vec
        channels = vec if spans_groups else gcd(vec, second.group)
        self.store = Access.of(second, channels, gcd(across.output, self.pixels[1]))
        self.stores = self.outputs // (self.store.channels * self.store.pixels)

        channels = vec if spans_groups else step
        self.load = load = Access.of(first, channels, gcd(across.input, width * across.down))
        self.shift = across.first % load.pixels
        columns = ceil_div(self.shift + across.span(width), load.pixels)
        self.window = 1 if loop else down.span(rows), columns * load.pixels  # in whole loads
        row_loads = min(columns, width * across.taps + 1) * channels // load.channels
        self.loads = min(self.window[0], rows * down.taps) * row_loads

        loaded = min(self.window[0], 3) * row_loads * ceil_div(load.nbytes, 4)
        self.registers = 20 + self.weights + self.outputs + min(loaded, 96)
        # Staged weights are read as they are needed, if only one row of cells needs them.
        self.staged_registers = self.registers - max(0, self.weights - 24) * (rows == 1)

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(problem: Conv, sizes: Sizes, *, spans_groups: bool) -> "Tiling":
        return Tiling(problem, sizes, spans_groups=spans_groups)

    @property
    def overlap(self) -> float:
        """The window, over the tile's share of the input."""
        _, down, across = self.axes
        return prod(self.window) / (self.rows * down.down * self.width * across.down)

    def constants(self) -> Constants:
        (deep, down, _), load, store = self.axes, self.load, self.store
        first, second = self.images
        return {
            "SPANS_GROUPS": self.spans_groups,
            "VEC": self.vec,
            "STEP": self.step,
            "ROWS": self.rows,
            "TILE_W": self.width,
            "LOOPS": self.loop,
            "TILES": self.tiles,
            "TILES_H": self.counts[0],
            "TILES_W": self.counts[1],
            "SLICES": self.slices,
            "SLICES_H": self.slices // deep.reach,
            "SPACING_D": deep.spacing,
            "SPACING_H": down.spacing,
            "WINDOW_ROWS": self.window[0],
            "WINDOW_COLUMNS": self.window[1],
            "SHIFT": self.shift,
            "IS_PLANAR": second.is_planar,
            "INPUT_STRIDES": initializer(*first.strides),
            "OUTPUT_STRIDES": initializer(*second.strides),
            **dict(zip(("IN_CHANNELS", "IN_PIXELS", "INPUT_BYTES"), load, strict=True)),
            **dict(zip(("OUT_CHANNELS", "OUT_PIXELS", "OUTPUT_BYTES"), store, strict=True)),
        }
