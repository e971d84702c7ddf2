"""Index arithmetic as C expressions. Sizes are constants, so compilers turn the divisions into
multiplications."""

from collections.abc import Sequence

from tunery.layout import Axis, Layout


def index_type(*spans: int) -> str:
    """The narrowest unsigned type for offsets, with room for a grid to overshoot the end."""
    return "u32" if max(spans) < 2**31 else "u64"


def offset_of(layout: Layout, indices: Sequence[str]) -> str:
    """The memory offset of the element at logical `indices`, which lie in the padded shape."""
    padded = layout.padded_shape
    terms = [
        _times(_digit(indices[axis.dim], axis.weight, axis.size, padded[axis.dim]), axis.stride)
        for axis in layout.moving_axes
    ]
    return _sum([str(layout.offset), *terms] if layout.offset else terms)


def is_padding(layout: Layout, indices: Sequence[str]) -> str:
    """A condition that holds where `indices` lie outside the logical shape."""
    extents = zip(indices, layout.shape, layout.padded_shape, strict=True)
    beyond = [f"{index} >= {size}" for index, size, padded in extents if padded > size]
    return f"({' || '.join(beyond) or 0})"


def offset_along(axes: Sequence[Axis], position: str) -> str:
    """The memory offset of the `position`th element of a walk over `axes`, last axis fastest."""
    digits = _walk(axes, position)
    return _sum([_times(digit, axis.stride) for axis, digit in zip(axes, digits, strict=True)])


def index_along(axes: Sequence[Axis], position: str, dim: int) -> str:
    """The logical index in `dim` of the `position`th element of the same walk."""
    pairs = zip(axes, _walk(axes, position), strict=True)
    return _sum([_times(digit, axis.weight) for axis, digit in pairs if axis.dim == dim])


def _walk(axes: Sequence[Axis], position: str) -> list[str]:
    total = 1
    weights = []
    for axis in reversed(axes):
        weights.append(total)
        total *= axis.size
    return [
        _digit(position, weight, axis.size, total)
        for axis, weight in zip(axes, reversed(weights), strict=True)
    ]


def _digit(number: str, weight: int, size: int, limit: int) -> str:
    quotient = f"({number})" if weight == 1 else f"({number}) / {weight}"
    return quotient if weight * size >= limit else f"{quotient} % {size}"


def _times(term: str, factor: int) -> str:
    return term if factor == 1 else f"{term} * {factor}"


def _sum(terms: Sequence[str]) -> str:
    return f"({' + '.join(terms) or 0})"
