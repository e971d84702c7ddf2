"""A convolution's sizes, and the descriptor that spells them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from tunery.errors import InputError, UnsupportedProblem
from tunery.primitives.syntax import parse_size, read_pairs

AXES = "dhw"
KEYS = ("g", "mb", "ic", "oc", *(f"{size}{axis}" for size in "ioksdp" for axis in AXES))
MAX_KERNEL = 2**16


@dataclass(frozen=True)
class Window:
    """One spatial axis: output `o` and tap `k` read input `o * stride - padding + k * dilation`.
    The default is an axis that the problem lacks."""

    input: int = 1
    output: int = 1
    kernel: int = 1
    stride: int = 1
    padding: int = 0  # in front; may be negative
    dilation: int = 1  # 1 is dense, where a descriptor writes 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def end_padding(self) -> int:
        """Negative if the last inputs are never read."""
        return (self.output - 1) * self.stride - self.input + self.extent - self.padding

    @cached_property
    def pairs(self) -> int:
        """How many pairs of an output and a tap lie outside the padding."""
        total = 0
        for tap in range(self.kernel):
            shift = self.padding - tap * self.dilation
            first = max(0, -(-shift // self.stride))
            last = min(self.output - 1, (self.input - 1 + shift) // self.stride)
            total += max(0, last - first + 1)
        return total

    def text(self, axis: str) -> str:
        # A negative padding can't be written, and is deduced again from the output size.
        sizes = {
            "i": self.input,
            "o": self.output,
            "k": self.kernel,
            "s": self.stride if self.stride != 1 else None,
            "p": self.padding if self.padding >= 0 else None,
            "d": self.dilation - 1 or None,
        }
        return "".join(f"{key}{axis}{size}" for key, size in sizes.items() if size is not None)


@dataclass(frozen=True)
class Geometry:
    minibatch: int
    groups: int
    ic: int  # in one group
    oc: int  # in one group
    windows: tuple[Window, ...]  # one to three, outermost first
    has_group_dim: bool = False  # whether the weights have one, even of size 1

    @classmethod
    def parse(cls, descriptor: str, minibatch: int = 0) -> Self:
        """A non-zero `minibatch` replaces the descriptor's."""
        pairs = read_pairs(descriptor, KEYS)
        sizes = {key: parse_size(value, key + value) for key, value in pairs.items()}
        groups = sizes.get("g", 1)
        for key in ("g", "ic", "oc", *(f"s{axis}" for axis in AXES)):
            if sizes.get(key) == 0:
                raise InputError(f"{key} must be 1 or more", descriptor)
        for key in ("ic", "oc"):
            if key not in sizes:
                raise InputError(f"the channel count {key} is missing", descriptor)
            if sizes[key] % groups:
                cause = f"{key} counts the channels of all groups, so g must divide it"
                raise InputError(cause, descriptor)
        depth, height, width = (_window(sizes, axis, descriptor) for axis in AXES)
        if depth and (height is None) != (width is None):
            raise InputError("with a depth, give both height and width or neither", descriptor)
        height = height or depth
        windows = tuple(filter(None, (depth, height, width or height)))
        if not windows:
            raise InputError("there is no spatial axis; give at least iw and kw", descriptor)
        minibatch = minibatch or sizes.get("mb", 2)
        return cls(
            minibatch, groups, sizes["ic"] // groups, sizes["oc"] // groups, windows, "g" in sizes
        )

    @property
    def text(self) -> str:
        """benchdnn's short form, but always with the minibatch."""
        windows = self.windows[:1] if len(set(self.windows)) == 1 else self.windows
        axes = AXES[3 - len(self.windows) :]
        return (
            f"g{self.groups}" * self.has_group_dim
            + f"mb{self.minibatch}ic{self.groups * self.ic}oc{self.groups * self.oc}"
            + "".join(window.text(axis) for window, axis in zip(windows, axes, strict=False))
        )

    @cached_property
    def checksum(self) -> int:
        """Made of integers alone, so it is the same in every process."""
        return hash(self)

    @property
    def dhw(self) -> tuple[Window, ...]:
        """Always three axes."""
        return (Window(),) * (3 - len(self.windows)) + self.windows

    @cached_property
    def src_shape(self) -> tuple[int, ...]:
        return self.minibatch, self.groups * self.ic, *(each.input for each in self.windows)

    @cached_property
    def weights_shape(self) -> tuple[int, ...]:
        kernel = (each.kernel for each in self.windows)
        return *[self.groups] * self.has_group_dim, self.oc, self.ic, *kernel

    @cached_property
    def dst_shape(self) -> tuple[int, ...]:
        return self.minibatch, self.groups * self.oc, *(each.output for each in self.windows)

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {"src": self.src_shape, "weights": self.weights_shape, "dst": self.dst_shape}

    @property
    def library_windows(self) -> tuple[Window, ...]:
        """Vendors' libraries have no 1D convolution, so such a problem gains a height of 1."""
        return self.dhw[-max(2, len(self.windows)) :]

    @property
    def library_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """With those axes, and with the groups among the weights' output channels."""
        shapes = replace(self, windows=self.library_windows).shapes
        kernel = (each.kernel for each in self.library_windows)
        return {**shapes, "weights": (self.groups * self.oc, self.ic, *kernel)}

    @cached_property
    def taps(self) -> int:
        return prod(each.kernel for each in self.windows)

    @cached_property
    def input_points(self) -> int:
        """Over the whole minibatch."""
        return self.minibatch * prod(each.input for each in self.windows)

    @cached_property
    def output_points(self) -> int:
        """Over the whole minibatch."""
        return self.minibatch * prod(each.output for each in self.windows)

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads the one input in its own place."""
        return all(each == Window(each.input, each.input) for each in self.windows)

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.ic == self.oc == 1


def _window(sizes: Mapping[str, int], axis: str, descriptor: str) -> Window | None:
    size, output, kernel, gaps = (sizes.get(key + axis, 0) for key in "iokd")
    stride, padding = sizes.get(f"s{axis}", 1), sizes.get(f"p{axis}")
    if not (size or output or kernel or gaps or stride != 1 or padding):
        return None
    if not (size and kernel):
        missing = f"{'k' if size else 'i'}{axis}"
        raise InputError(f"axis {axis} is present, so {missing} must be 1 or more", descriptor)
    if kernel > MAX_KERNEL:
        raise UnsupportedProblem(f"a kernel's size stops at {MAX_KERNEL}", descriptor)
    extent = (kernel - 1) * (gaps + 1) + 1
    if not output:
        output = _truncated(size - extent + 2 * (padding or 0), stride) + 1
        if output <= 0:
            cause = f"on axis {axis} the kernel spans {extent}, more than the padded input"
            raise InputError(cause, descriptor)
        parse_size(str(output), descriptor)
    elif padding is None:
        padding = _truncated((output - 1) * stride - size + extent, 2)
    parse_size(str(abs(padding or 0)), descriptor)
    return Window(size, output, kernel, stride, padding or 0, gaps + 1)


def _truncated(numerator: int, denominator: int) -> int:
    """C's division, which benchdnn's rules are written in."""
    return -(-numerator // denominator) if numerator < 0 else numerator // denominator
