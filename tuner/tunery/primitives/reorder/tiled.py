"""The tiled reorders. Each work-group moves one tile, straight or through shared memory."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

from tunery.codegen import Constants, ceil_div
from tunery.codegen.nvidia import MOST_STATIC_BYTES
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.implementation import Implementation
from tunery.primitives.reorder import cost
from tunery.primitives.reorder.addressing import Addressing
from tunery.primitives.reorder.factors import Factored, Side, factored, factoring_refusal
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.source import vector_launch
from tunery.primitives.reorder.staging import MOST_GROWTH, best_staging
from tunery.primitives.reorder.tiles import VECTOR_BYTES, Tile, Walk, reach
from tunery.records import Config

_RUNS = tuple(2**power for power in range(3, 15))
_THREADS = (64, 128, 256, 512)
_SMALLEST_TILE_BYTES = 2048
# What a work item holds at once.
_MOST_ITEMS, _MOST_BYTES = 36, 128

Walks = tuple[Walk, Walk]  # by side
Tiles = dict[tuple[int, ...], Walks]  # by the values of `tile_parameters`


class _Tiled(Implementation[Reorder]):
    """`src_run` and `dst_run` are about how many neighbouring elements a tile has on each side,
    and `order` is the side on which consecutive tiles are neighbours."""

    kernel: str
    tile_parameters: tuple[str, ...] = ("src_run", "dst_run")

    def refusal(self, problem: Reorder, device: Device) -> str | None:
        if refusal := factoring_refusal(problem):
            return refusal
        whole = factored(problem)
        assert whole
        return self._layout_refusal(whole) or (
            None if any(self.configs(problem, device)) else "no tile fits the device"
        )

    def configs(self, problem: Reorder, device: Device) -> Iterable[Config]:
        tiles, extras = self.tiles(problem).items(), self._extras()
        large = [(runs, walks) for runs, walks in tiles if _nbytes(walks) >= _SMALLEST_TILE_BYTES]
        has_large = any(any(self._threads(walks, device)) for _, walks in large)
        for key, walks in large if has_large else tiles:
            if counts := list(self._threads(walks, device)):
                orders = [side.name.lower() for side in walks[0].tile.orders]
                runs = dict(zip(self.tile_parameters, key, strict=True))
                for threads, order, extra in product(counts, orders, extras):
                    yield {**runs, "threads": threads, "order": order, **extra}

    def expected_us(self, problem: Reorder, device: Device, config: Config) -> float:
        staging = side_of(config, "staging") if "staging" in config else None
        tile = _tile_cost(self, problem, device, self._key(config))
        return tile.expected_us(int(config["threads"]), side_of(config, "order"), staging)

    def plan(self, problem: Reorder, device: Device, config: Config) -> Plan:
        walks, threads = self.tiles(problem)[self._key(config)], int(config["threads"])
        order = side_of(config, "order")
        src, dst = (Addressing(walk, width, threads, order) for walk, width in self.sides(walks))
        constants, groups = self._constants(src, dst, config), walks[0].tile.groups
        return vector_launch(device, self.kernel, (src, dst), constants, groups, threads)

    def tiles(self, problem: Reorder) -> Tiles:
        return tiles_of(problem)

    @abstractmethod
    def _layout_refusal(self, whole: Factored) -> str | None: ...

    @abstractmethod
    def sides(self, walks: Walks) -> list[tuple[Walk, int]]:
        """The walk that each side is accessed in, and the width of its vectors."""

    @abstractmethod
    def _constants(self, src: Addressing, dst: Addressing, config: Config) -> Constants: ...

    def _key(self, config: Config) -> tuple[int, ...]:
        return tuple(int(config[name]) for name in self.tile_parameters)

    def _extras(self) -> list[Config]:
        return [{}]

    def _threads(self, walks: Walks, device: Device) -> Iterator[int]:
        """The sizes of work-group that suit a tile, if any do."""
        sides = [
            (walk.elements // width, width * walk.item_bytes) for walk, width in self.sides(walks)
        ]
        fewest = max(ceil_div(n, min(_MOST_ITEMS, _MOST_BYTES // nbytes)) for n, nbytes in sides)
        vectors, _ = max(sides)
        most = min(device.max_threads, max(_THREADS[0], 1.4 * vectors))
        # The vectors of 3x3 kernels and 7x7 planes leave a power of two's last round mostly idle.
        exact = [count for count in range(96, 256, 32) if vectors % count == 0 and vectors % 128]
        return (threads for threads in sorted({*_THREADS, *exact}) if fewest <= threads <= most)


class Copy(_Tiled):
    name, kernel = "copy", "copy.cl"

    def _layout_refusal(self, whole: Factored) -> str | None:
        if whole.order(Side.SRC)[:1] != whole.order(Side.DST)[:1]:
            return "the layouts have different innermost dimensions"
        return None

    def sides(self, walks: Walks) -> list[tuple[Walk, int]]:
        dst = walks[Side.DST]
        return [(walk, min(dst.width, dst.across.width)) for walk in (dst.across, dst)]

    def _constants(self, src: Addressing, dst: Addressing, config: Config) -> Constants:
        return {"DST_PIECE": src.width, "DST_PIECE_TYPE": f"bytes{src.width * src.walk.item_bytes}"}


class Transpose(_Tiled):
    """`staging` is the side in whose order the tile lies in shared memory. That side moves whole
    vectors there, and the other one moves them in pieces."""

    name, kernel = "transpose", "transpose.cl"

    def _layout_refusal(self, whole: Factored) -> str | None:
        is_same = whole.order(Side.SRC) == whole.order(Side.DST)
        is_padded = any(whole.held(Side.SRC, each) < each.size for each in whole.factors)
        return "both layouts have the same order" if is_same and not is_padded else None

    def sides(self, walks: Walks) -> list[tuple[Walk, int]]:
        return [(walk, walk.width) for walk in walks]

    def _extras(self) -> list[Config]:
        return [{"staging": side.name.lower()} for side in Side]

    def _threads(self, walks: Walks, device: Device) -> Iterator[int]:
        nbytes = walks[0].tile.elements * walks[0].item_bytes * (1 + MOST_GROWTH) + VECTOR_BYTES
        limit = min(device.shared_bytes, MOST_STATIC_BYTES)
        return super()._threads(walks, device) if nbytes <= limit else iter(())

    def _constants(self, src: Addressing, dst: Addressing, config: Config) -> Constants:
        staging = best_staging(src.walk.tile, side_of(config, "staging"))
        item_bytes = src.walk.item_bytes
        constants: dict[str, int | str] = {
            "STAGED_VECTORS": ceil_div(staging.slots * item_bytes, VECTOR_BYTES)
        }
        for each in (src, dst):
            name, piece = each.walk.side.name, staging.piece(each.walk)
            constants[f"{name}_SLOT(item, element)"] = each.slot(staging)
            constants[f"{name}_PIECE"] = piece
            constants[f"{name}_PIECE_TYPE"] = f"bytes{piece * item_bytes}"
        return constants


@lru_cache(maxsize=64)
def tiles_of(problem: Reorder) -> Tiles:
    """Each distinct tile, under the longest runs that give it."""
    whole = factored(problem)
    assert whole
    reaches = [{run: reach(whole, side, run) for run in _RUNS} for side in Side]
    runs_of: dict[tuple[int, ...], tuple[int, int]] = {}
    for src_run, dst_run in product(_RUNS, _RUNS):
        extents = tuple(map(max, reaches[Side.SRC][src_run], reaches[Side.DST][dst_run]))
        runs_of[extents] = src_run, dst_run
    tiles = {runs: Tile(whole, extents) for extents, runs in runs_of.items()}
    return {
        runs: walks_through(tile)
        for runs, tile in tiles.items()
        if tile.elements <= _THREADS[-1] * _MOST_BYTES
    }


@lru_cache(maxsize=64)
def _tile_cost(
    owner: _Tiled, problem: Reorder, device: Device, key: tuple[int, ...]
) -> cost.TileCost:
    """Configs that follow one another in the list mostly share a tile."""
    return cost.TileCost(device, owner.sides(owner.tiles(problem)[key]))


def _nbytes(walks: Walks) -> int:
    return max(walk.elements * walk.item_bytes for walk in walks)


def walks_through(tile: Tile) -> Walks:
    return Walk(tile, Side.SRC, Side.SRC), Walk(tile, Side.DST, Side.DST)


def side_of(config: Config, name: str) -> Side:
    return Side[str(config[name]).upper()]
