"""A walk through a tile as C macros of a work item's `item`th vector and its `element`th element.

Offsets, coordinates and logical indices are all linear in the walk's axes. Where the axes allow,
each is written as one term for the element, one for the work item and one for the item. Once
loops are unrolled, only the middle term is left to compute, and only once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tunery.codegen import ceil_div
from tunery.codegen.indexing import offset_along
from tunery.layout import Axis, merge_axes
from tunery.primitives.reorder.factors import Side
from tunery.primitives.reorder.staging import Staging
from tunery.primitives.reorder.tiles import Skew, Walk, split

_LEAST_SAVED_CHECKS = 8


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
        walk = self.walk
        rounds, rest = divmod(walk.elements // self.width, self.threads)
        # Compilers don't know the worker's range, and would check it in the full rounds too.
        in_tile = f"(item) < {rounds} || {self.worker} < {rest}" if rest else "1"
        constants: dict[str, int | str] = {
            "WIDTH": self.width,
            "BYTES": self.width * walk.item_bytes,
            "ITEMS": self.items,
            "HAS_TAILS": walk.has_tails(self.width),
            "ADDRESS(item)": self.address("0u"),
            "IN_TILE(item)": f"({in_tile})",
            "IN_TENSOR(item, element)": _all(
                f"{self._form(c)} < {end}" for c, end in self._bounds()
            ),
            "IS_INNER": self._is_inner(),
        }
        return {f"{walk.side.name}_{name}": value for name, value in constants.items()}

    def address(self, element: str) -> str:
        side, whole = self.walk.side, self.walk.tile.whole
        strides = [factor.strides[side] for factor in whole.factors]
        start = [side.name.lower(), str(whole.layout(side).offset), self._origin(strides)]
        # Each term is added to the pointer, so that constant ones fold into the instruction.
        terms = [*start, *self.terms(self.walk.axes, element, cast="(INDEX)")]
        return f"({' + '.join(terms)}{self._less_lag(strides)})"

    def index(self, dim: int) -> str:
        """The logical index. It is 0 in a dimension whose index nothing needs."""
        return self._form(self._weights(dim))

    def slot(self, staging: Staging) -> str:
        """Where an element lies in shared memory."""
        axes, skew = staging.axes(self.walk), self.walk.skew
        terms = self.terms(axes)
        if skew:
            terms.append(f"({skew.sector} - {self._lag(skew)}) * {axes[0].stride}")
        return f"({' + '.join(terms) or 0})"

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

    def _is_inner(self) -> str:
        """Whether no edge of the tensor cuts the group's tile, which then needs no checks. It is
        0 where they cost less than a second copy of the code."""
        walk, tile = self.walk, self.walk.tile
        lasts = {a.dim: a.size - 1 + (tile.overlap(a.dim) if walk.skew else 0) for a in walk.axes}
        rooms = [
            (coefficients, end - sum(coefficients[number] * lasts[number] for number in lasts))
            for coefficients, end in self._bounds()
        ]
        checks = self.items * (self.width if walk.has_tails(self.width) else 1)
        if rooms and (checks < _LEAST_SAVED_CHECKS or any(room <= 0 for _, room in rooms)):
            return "0"
        early = self._less_overlap
        return _all(f"{self._origin(each)}{early(each)} < {room}" for each, room in rooms)

    def _bounds(self) -> list[tuple[list[int], int]]:
        """Inside the tensor, the coordinates times each list's coefficients sum to less than the
        number beside it. Those before its start wrap round, as indices are unsigned."""
        walk, tile = self.walk, self.walk.tile
        walked = {axis.dim: axis.size for axis in walk.axes}
        last_indices: dict[int, int] = {}
        bounds = []
        for number, factor in enumerate(tile.whole.factors):
            reached = (tile.counts[number] - 1) * tile.pitches[number] + walked.get(number, 1)
            if reached > factor.size or tile.overlap(number):
                alone = [int(each == number) for each in range(len(tile.extents))]
                bounds.append((alone, factor.size))
            if factor.dim is not None:
                last = (min(reached, factor.size) - 1) * factor.weight
                last_indices[factor.dim] = last_indices.get(factor.dim, 0) + last
        padded = tile.whole.layout(walk.side).padded_shape
        beyond = [dim for dim, last in last_indices.items() if last >= padded[dim]]
        return bounds + [(self._weights(dim), padded[dim]) for dim in beyond]

    def _weights(self, dim: int) -> list[int]:
        return [factor.weight * (factor.dim == dim) for factor in self.walk.tile.whole.factors]

    def _form(self, coefficients: Sequence[int]) -> str:
        """A sum over the factors of each one's coordinate times its coefficient."""
        return f"({self._unskewed(coefficients)}{self._less_lag(coefficients)})"

    def _unskewed(self, coefficients: Sequence[int]) -> str:
        axes = [replace(axis, stride=coefficients[axis.dim]) for axis in self.walk.axes]
        return " + ".join([self._origin(coefficients), *self.terms(axes, cast="(INDEX)")])

    def _lag(self, skew: Skew) -> str:
        """How far into a sector of the destination the item's row starts."""
        whole = self.walk.tile.whole
        strides = [factor.strides[Side.DST] % skew.sector for factor in whole.factors]
        strides[skew.factor] = 0
        return f"(u32)({whole.problem.dst.offset} + {self._unskewed(strides)}) % {skew.sector}"

    def _less_lag(self, coefficients: Sequence[int]) -> str:
        """What a skew takes off a sum over the factors."""
        skew = self.walk.skew
        if skew and coefficients[skew.factor]:
            return f" - {self._lag(skew)} * {coefficients[skew.factor]}"
        return self._less_overlap(coefficients)

    def _less_overlap(self, coefficients: Sequence[int]) -> str:
        early = sum(self.walk.tile.overlap(f) * each for f, each in enumerate(coefficients))
        return f" - {early}" * (early > 0)

    def _origin(self, coefficients: Sequence[int]) -> str:
        tile = self.walk.tile
        axes = [
            Axis(number, tile.counts[number], coefficients[number] * tile.pitches[number])
            for number in reversed(tile.whole.order(self.group_order))
            if tile.counts[number] > 1
        ]
        return offset_along(merge_axes(axes), "(INDEX)GROUP_ID")


def _all(conditions: Iterable[str]) -> str:
    return f"({' && '.join(conditions) or 1})"
