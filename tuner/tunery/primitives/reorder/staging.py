"""Where a tile lies in shared memory, so that neither side's walk meets bank conflicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tunery.layout import Axis
from tunery.primitives.reorder.factors import Side
from tunery.primitives.reorder.tiles import VECTOR_BYTES, Tile, Walk, offset_at, widest

# A gap adds at most this share to the tile.
MOST_GROWTH = 0.25

_BANKS, _BANK_BYTES, _LANES = 32, 4, 32


@dataclass(frozen=True)
class Staging:
    """The tile in one side's order, with `gap` empty slots after `every` steps of one factor."""

    tile: Tile
    order: Side
    factor: int = -1
    every: int = 1
    gap: int = 0

    @property
    def slots(self) -> int:
        return self._strides[1]

    def axes(self, walk: Walk) -> list[Axis]:
        """A walk's axes, with their strides in shared memory."""
        strides, axes = self._strides[0], []
        for axis in walk.axes:
            size, stride = axis.size, strides[axis.dim]
            if axis.dim == self.factor:
                if self.every > 1:
                    axes.append(Axis(axis.dim, self.every, stride))
                size, stride = size // self.every, stride * self.every + self.gap
            if size > 1:
                axes.append(Axis(axis.dim, size, stride))
        return axes

    def piece(self, walk: Walk) -> int:
        """How many elements of the walk's vectors move to or from shared memory at once."""
        most = 1 if walk.skew else VECTOR_BYTES // self.tile.whole.item_bytes(Side.SRC)
        return widest(self.axes(walk), min(most, walk.width))

    @cached_property
    def _strides(self) -> tuple[dict[int, int], int]:
        strides, length = {}, 1
        for number in self.tile.whole.order(self.order):
            strides[number], extent = length, self.tile.extents[number]
            length *= extent
            length += extent // self.every * self.gap if number == self.factor else 0
        return strides, length


@lru_cache(maxsize=256)
def best_staging(tile: Tile, order: Side) -> Staging:
    walks = [Walk(tile, side, side) for side in Side]
    return min(
        _stagings(tile, order, walks),
        key=lambda each: (sum(_cycles(each, walk) for walk in walks), each.slots),
    )


def _stagings(tile: Tile, order: Side, walks: Sequence[Walk]) -> Iterator[Staging]:
    yield Staging(tile, order)
    item_bytes = tile.whole.item_bytes(Side.SRC)
    for factor, extent in enumerate(tile.extents):
        sizes = [axis.size for walk in walks for axis in walk.axes if axis.dim == factor]
        # A skewed row may start at any step, so all its steps are alike.
        for every in (1,) if tile.overlap(factor) else (1, 2, 4, 8, 16, 32):
            if every < extent and not any(size % every for size in sizes):
                for gap_bytes in (4, 8, 16, 32):
                    staging = Staging(tile, order, factor, every, gap_bytes // item_bytes)
                    if staging.slots <= tile.elements * (1 + MOST_GROWTH):
                        yield staging


def _cycles(staging: Staging, walk: Walk) -> float:
    """What shared memory spends on each element, judged by the walk's first sub-group."""
    axes, piece = staging.axes(walk), staging.piece(walk)
    item_bytes = staging.tile.whole.item_bytes(Side.SRC)
    # A wide access is served a few lanes at a time, and takes several neighbouring banks.
    word_bytes = max(_BANK_BYTES, piece * item_bytes)
    lanes = banks = _BANKS * _BANK_BYTES // word_bytes
    positions = range(0, min(walk.elements, lanes * walk.width), walk.width)
    words = {offset_at(axes, position) * item_bytes // word_bytes for position in positions}
    conflicts = max(Counter(word % banks for word in words).values())
    return (1 + conflicts * _LANES / lanes) / piece
