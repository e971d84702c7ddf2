"""Where each element of a tensor lies in memory, from a oneDNN tag or explicit strides."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

from tunery.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

LETTERS = "abcdefghijkl"
_MOST_BLOCKS = 12  # as in oneDNN
_TAG = re.compile(r"([a-zA-Z]+)((?:[1-9][0-9]{0,5}[a-w])*)")
_BLOCK = re.compile(r"([0-9]+)([a-z])")
_ALIAS_ORDERS = ("ncdhw", "goidhw")


@dataclass(frozen=True)
class Axis:
    """One digit of a memory offset: `index[dim] // weight % size`, times `stride`."""

    dim: int
    size: int
    stride: int
    weight: int = 1


@dataclass(frozen=True)
class Layout:
    """A logical shape and its axes in memory, outermost first. Units are elements."""

    shape: tuple[int, ...]
    axes: tuple[Axis, ...]
    offset: int = 0

    @staticmethod
    def from_tag(tag: str, shape: Sequence[int]) -> Layout:
        order, blocks = _split(expand_tag(tag, len(shape)))
        weights = [1] * len(shape)
        axes = []
        stride = 1
        for size, dim in [*reversed(blocks), *((None, dim) for dim in reversed(order))]:
            extent = -(-shape[dim] // weights[dim]) if size is None else size
            axes.append(Axis(dim, extent, stride, weights[dim]))
            weights[dim] *= extent
            stride *= max(extent, 1)
        return Layout(tuple(shape), tuple(reversed(axes)))

    @staticmethod
    def from_strides(strides: Sequence[int], shape: Sequence[int], offset: int = 0) -> Layout:
        axes = [Axis(dim, *pair) for dim, pair in enumerate(zip(shape, strides, strict=True))]
        axes.sort(key=lambda axis: (axis.stride, axis.size), reverse=True)
        return Layout(tuple(shape), tuple(axes), offset)

    @staticmethod
    def plain(shape: Sequence[int]) -> Layout:
        """Row-major order."""
        return Layout.from_tag(LETTERS[: len(shape)], shape)

    @cached_property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(
            prod(axis.size for axis in self.axes if axis.dim == dim)
            for dim in range(len(self.shape))
        )

    @cached_property
    def span(self) -> int:
        """How many elements a buffer needs, with padding, gaps and the base offset."""
        if 0 in self.shape:
            return 0
        return self.offset + 1 + sum((axis.size - 1) * axis.stride for axis in self.axes)

    @cached_property
    def strides(self) -> tuple[int, ...] | None:
        """One stride for each logical dimension, or None for a blocked layout."""
        if len(self.axes) > len(self.shape):
            return None
        return tuple(axis.stride for axis in sorted(self.axes, key=lambda axis: axis.dim))

    @cached_property
    def moving_axes(self) -> tuple[Axis, ...]:
        """The axes that affect an offset: those longer than one."""
        return tuple(axis for axis in self.axes if axis.size != 1)

    def same_memory(self, other: Layout) -> bool:
        return (self.moving_axes, self.offset) == (other.moving_axes, other.offset)

    def pack(self, array: NDArray[Any]) -> NDArray[Any]:
        """A flat buffer holding an array given in logical order, with zeros in the padding."""
        import numpy as np

        buffer = np.zeros(self.span, array.dtype)
        if self.span:
            if self.padded_shape != self.shape:
                padded = np.zeros(self.padded_shape, array.dtype)
                padded[tuple(map(slice, self.shape))] = array
                array = padded
            digits = self._digits(buffer)
            digits[...] = array.reshape(digits.shape)
        return buffer

    def unpack(self, buffer: NDArray[Any]) -> NDArray[Any]:
        """The array, in logical order, that a flat buffer holds."""
        if not self.span:
            return buffer[:0].reshape(self.shape)
        return self._digits(buffer).reshape(self.padded_shape)[tuple(map(slice, self.shape))]

    def _digits(self, buffer: NDArray[Any]) -> NDArray[Any]:
        import numpy as np

        axes = sorted(self.moving_axes, key=lambda axis: (axis.dim, -axis.weight))
        shape = [axis.size for axis in axes]
        strides = [axis.stride * buffer.itemsize for axis in axes]
        return np.ndarray(shape, buffer.dtype, buffer, self.offset * buffer.itemsize, strides)


def merge_axes(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Join neighbours that are contiguous in memory. Only sizes and strides stay meaningful."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and merged[-1].stride == axis.size * axis.stride:
            axis = replace(axis, size=axis.size * merged.pop().size)
        merged.append(axis)
    return tuple(merged)


def canonical_tag(tag: str, shape: Sequence[int]) -> str:
    """One spelling for a layout. `any` is channels-last.

    Dimensions of size one can stand anywhere in a tag, so a tag that gives the same memory as
    channels-last, or else as row-major, is spelled as that one.
    """
    expanded = expand_tag("axb" if tag == "any" else tag, len(shape))
    if 1 in shape and expanded.islower():
        layout = Layout.from_tag(expanded, shape)
        for usual in ("axb", "abx"):
            if layout.same_memory(Layout.from_tag(usual, shape)):
                return expand_tag(usual, len(shape))
    return expanded


@lru_cache(maxsize=1024)
def expand_tag(tag: str, rank: int) -> str:
    """Spell a tag, an alias such as `nChw16c` or a pattern such as `axb` in a, b, c… letters."""
    if not _TAG.fullmatch(tag):
        raise InputError("not a memory tag, such as abcd, nhwc, axb or aBcd16b", tag)
    if len(_BLOCK.findall(tag)) > _MOST_BLOCKS:
        raise InputError(f"a tag has at most {_MOST_BLOCKS} inner blocks", tag)
    used = set(tag.lower()) - set("0123456789")
    letters = tag
    if "x" in used:
        letters = _expand_pattern(tag, rank)
    elif used != set(LETTERS[: len(used)]):
        for order in _ALIAS_ORDERS:
            if used <= set(order):
                alias = "".join(letter for letter in order if letter in used)
                plain = LETTERS[: len(alias)]
                letters = tag.translate(str.maketrans(alias + alias.upper(), plain + plain.upper()))
                break
    outer = _outer(letters)
    if sorted(outer.lower()) != list(LETTERS[:rank]):
        raise InputError(f"the tag must name each of the tensor's {rank} dimensions once", tag)
    blocked = {letter for _, letter in _BLOCK.findall(letters)}
    if blocked != {letter.lower() for letter in outer if letter.isupper()}:
        raise InputError("upper-case letters and inner blocks must name the same dimensions", tag)
    return letters


def _expand_pattern(tag: str, rank: int) -> str:
    if tag == "x":
        return "a"
    start = max(2, *(LETTERS.find(letter) + 1 for letter in tag.lower()))
    letters = tag.replace("x", LETTERS[start:rank])
    beyond = LETTERS[rank:]
    return re.sub(f"[0-9]*[{beyond}]", "", letters, flags=re.IGNORECASE) if beyond else letters


def _outer(tag: str) -> str:
    return re.split("[0-9]", tag, maxsplit=1)[0]


def _split(tag: str) -> tuple[list[int], list[tuple[int, int]]]:
    order = [LETTERS.index(letter) for letter in _outer(tag).lower()]
    return order, [(int(size), LETTERS.index(letter)) for size, letter in _BLOCK.findall(tag)]
