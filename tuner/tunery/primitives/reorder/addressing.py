"""A walk through a tile as C macros of a work item's `item`th vector and its `element`th element.

Offsets, coordinates and logical indices are all linear in the walk's axes. Where the axes allow,
each is written as one term for the element, one for the work item and one for the item. Once
loops are unrolled, only the middle term is left to compute, and only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tunery.codegen import ceil_div
from tunery.codegen.indexing import offset_along
from tunery.layout import Axis, merge_axes
from tunery.primitives.reorder.factors import Side
from tunery.primitives.reorder.tiles import Walk, split


@dataclass(frozen=True)
class Addressing:
    walk: Walk
    width: int
    threads: int
    group_order: Side  # neighbouring work-groups take neighbouring tiles of this side
    worker: str = "THREAD_ID"  # which of the `threads` this is; it may be a whole sub-group

    @property
    def items(self) -> int:
        return ceil_div(self.walk.elements, self.width * self.threads)

    def constants(self) -> dict[str, int | str]:
        """Each name starts with the side's."""
        walk, whole = self.walk, self.walk.tile.whole
        vectors = walk.elements // self.width
        strides = [factor.strides[walk.side] for factor in whole.factors]
        start = [walk.side.name.lower(), str(whole.layout(walk.side).offset)]
        # Each term is added to the pointer, so that constant ones fold into the instruction.
        address = [*start, self._origin(strides), *self.terms(walk.axes, "0u", cast="(INDEX)")]
        number = f"(item) * {self.threads} + {self.worker}"
        in_tile = f"{number} < {vectors}" if vectors % self.threads else "1"
        constants: dict[str, int | str] = {
            "WIDTH": self.width,
            "BYTES": self.width * walk.item_bytes,
            "ITEMS": self.items,
            "HAS_TAILS": walk.has_tails(self.width),
            "ADDRESS(item)": f"({' + '.join(address)})",
            "IN_TILE(item)": f"({in_tile})",
            "IN_TENSOR(item, element)": f"({' && '.join(self._bounds()) or 1})",
        }
        return {f"{walk.side.name}_{name}": value for name, value in constants.items()}

    def index(self, dim: int) -> str:
        """The logical index. It is 0 in a dimension whose index nothing needs."""
        factors = self.walk.tile.whole.factors
        return self._form(lambda number: factors[number].weight * (factors[number].dim == dim))

    def terms(self, axes: Sequence[Axis], element: str = "(element)", cast: str = "") -> list[str]:
        """The terms of an offset along axes that are the walk's, or cut from them."""
        rest = list(reversed(merge_axes(reversed(axes))))
        terms = []
        position, count = "", 1
        for name, size in ((element, self.width), (self.worker, self.threads), ("(item)", 0)):
            position = f"{name} * {count} + {position}" if position else name
            count *= size
            if parts := split(rest, count) if count else (rest, []):
                low, rest = parts
                if any(axis.stride for axis in low):
                    terms.append(offset_along(low[::-1], f"{cast}({position})"))
                position, count = "", 1
        return terms

    def _bounds(self) -> list[str]:
        walk, tile = self.walk, self.walk.tile
        walked = {axis.dim: axis.size for axis in walk.axes}
        last_indices: dict[int, int] = {}
        bounds = []
        for number, factor in enumerate(tile.whole.factors):
            reached = (tile.counts[number] - 1) * tile.extents[number] + walked.get(number, 1)
            if reached > factor.size:
                bounds.append(f"{self._form(number.__eq__)} < {factor.size}")
            if factor.dim is not None:
                last = (min(reached, factor.size) - 1) * factor.weight
                last_indices[factor.dim] = last_indices.get(factor.dim, 0) + last
        padded = tile.whole.layout(walk.side).padded_shape
        beyond = [dim for dim, last in last_indices.items() if last >= padded[dim]]
        return bounds + [f"{self.index(dim)} < {padded[dim]}" for dim in beyond]

    def _form(self, coefficient: Callable[[int], int]) -> str:
        """A sum over the factors of each one's coordinate times its coefficient."""
        coefficients = [int(coefficient(number)) for number in range(len(self.walk.tile.extents))]
        axes = [replace(axis, stride=coefficients[axis.dim]) for axis in self.walk.axes]
        return f"({' + '.join([self._origin(coefficients), *self.terms(axes, cast='(INDEX)')])})"

    def _origin(self, coefficients: Sequence[int]) -> str:
        tile = self.walk.tile
        axes = [
            Axis(number, tile.counts[number], coefficients[number] * tile.extents[number])
            for number in reversed(tile.whole.order(self.group_order))
            if tile.counts[number] > 1
        ]
        return offset_along(merge_axes(axes), "(INDEX)GROUP_ID")
