"""Images and their axes as the narrow kernels walk them, in any direction. See kernels/sweep.h."""

from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from tunery.codegen import Constants, ceil_div
from tunery.dtypes import DataType
from tunery.primitives.conv.geometry import Window
from tunery.primitives.conv.problem import Conv


@dataclass(frozen=True)
class Sweep:
    """The fields of the kernels' structure, in its order. `input` is the image that windows are
    read from, which is diff_dst for backward data."""

    input: int
    output: int
    taps: int
    dilation: int
    down: int  # input pixels from one cell to the next
    up: int  # output pixels in a cell
    first: int  # the input pixel at which the first cell's window starts
    window: int
    origin: int
    sign: int

    @staticmethod
    def forward(axis: Window) -> "Sweep":
        sizes = axis.input, axis.output, axis.kernel, axis.dilation
        return Sweep(*sizes, axis.stride, 1, -axis.padding, axis.extent, 0, 1)

    @staticmethod
    def backward(axis: Window) -> "Sweep":
        sizes = axis.output, axis.input, axis.kernel, axis.dilation
        last = (axis.padding + axis.stride - 1) // axis.stride
        first = ceil_div(axis.padding - axis.extent + 1, axis.stride)
        origin = axis.padding - first * axis.stride
        return Sweep(*sizes, 1, axis.stride, first, last - first + 1, origin, -axis.stride)

    @cached_property
    def cells(self) -> int:
        return ceil_div(self.output, self.up)

    @property
    def spacing(self) -> int:
        """Between the pixels of a window that may have a tap."""
        return self.dilation if self.up == 1 else 1

    @cached_property
    def reach(self) -> int:
        """How many such pixels a window has."""
        return ceil_div(self.window, self.spacing)

    def span(self, cells: int) -> int:
        """The input pixels under the windows of a run of cells."""
        return (cells - 1) * self.down + self.window

    def runs(self, lengths: tuple[int, ...]) -> list[int]:
        """For each length, the shortest run of cells that covers the axis in as few runs."""
        return sorted({ceil_div(self.cells, ceil_div(self.cells, each)) for each in lengths})


@lru_cache(maxsize=256)
def sweeps(problem: Conv) -> tuple[Sweep, Sweep, Sweep]:
    """Through the image's depth, down it, and across it."""
    make = Sweep.backward if problem.is_backward_data else Sweep.forward
    depth, height, width = problem.geometry.dhw
    return make(depth), make(height), make(width)


class Image(NamedTuple):
    """The input or the output, dense and either channels-last or planar."""

    dtype: DataType
    group: int  # channels
    strides: tuple[int, ...]  # of n, c, z, y and x
    is_planar: bool

    @staticmethod
    def of(problem: Conv, name: str) -> "Image":
        tensor = problem.operands[name]
        assert tensor.layout.strides
        n, c, *spatial = tensor.layout.strides
        channels = tensor.layout.shape[1]
        # A single channel is both, and its rows make longer accesses.
        is_planar = c > 1 or channels == 1
        strides = n, c, *[0] * (3 - len(spatial)), *spatial
        return Image(tensor.dtype, channels // problem.geometry.groups, strides, is_planar)


@lru_cache(maxsize=256)
def images(problem: Conv) -> tuple[Image, Image]:
    src, dst = Image.of(problem, "src"), Image.of(problem, "dst")
    return (dst, src) if problem.is_backward_data else (src, dst)


def sweep_constants(problem: Conv) -> Constants:
    deep, down, across = sweeps(problem)
    return {
        "DEEP": initializer(*astuple(deep)),
        "DOWN": initializer(*astuple(down)),
        "ACROSS": initializer(*astuple(across)),
        "UP_H": down.up,
        "UP_W": across.up,
    }


def initializer(*numbers: int) -> str:
    return f"{{{', '.join(map(str, numbers))}}}"
