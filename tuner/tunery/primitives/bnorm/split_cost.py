"""The cost model of `single_launch`: a sum of terms, weighted by a fit to trials on an H100.

Terms that count bytes are in microseconds at the device's bandwidth.
"""

from math import log2
from operator import mul
from typing import NamedTuple

from tunery.codegen import ceil_div
from tunery.codegen.nvidia import WARP
from tunery.primitives.bnorm import cost, source
from tunery.primitives.bnorm.split import Split


class SplitTerms(NamedTuple):
    launch: float
    moved: float
    in_step: float  # bytes moved by blocks that all read, and then all write
    short_runs: float
    short_runs_in_waves: float  # strips that pass at different times share no DRAM pages
    unaligned_runs: float  # bytes in runs that start inside a sector
    split_atoms: float  # bytes in runs that start inside half a line, which DRAM reads whole
    starved: float  # bytes, by how far the busiest multiprocessor is past what one can move
    instructions: float  # thousands, on the busiest multiprocessor
    warps: float  # on it too, each of which adds up its sums
    channels: float  # in its strips
    rows_in_turn: float  # that one thread goes through
    channels_in_turn: float  # whose sums and coefficients it handles
    backward_channels_in_turn: float
    shuffles_in_turn: float
    narrow_strips: float  # each of whose loads touches many lines
    only_tail: float  # some threads have no row at all
    large_blocks: float
    grid_trades: float
    polled_words: float  # thousands
    cluster_trades: float  # which longer kernels hide
    cluster_size: float
    cluster_peers: float
    large_clusters: float  # bytes; they leave multiprocessors idle
    mask_merges: float  # bytes, and the fill before them
    shared_edges: float  # millions of planes


class PlacementTerms(NamedTuple):
    """Those that also depend on where rows are kept, and on the hints for L2."""

    read_again_from_cache: float
    read_again_from_memory: float
    cluttered_cache: float  # bytes that pass through L2 with no eviction hint
    outputs_in_cache: float  # streamed bytes that outputs push out of L2
    rows_in_slots: float
    crowded_clusters: float  # bytes, in clusters that need nearly every place on the chip


_SPLIT_WEIGHTS = SplitTerms(
    launch=1.4,
    moved=0.88,
    in_step=0.04,
    short_runs=0.26,
    short_runs_in_waves=1.6,
    unaligned_runs=0.59,
    split_atoms=0.026,
    starved=0.17,
    instructions=0.077,
    warps=0.016,
    channels=0.091,
    rows_in_turn=0.2,
    channels_in_turn=0.012,
    backward_channels_in_turn=0.022,
    shuffles_in_turn=0.036,
    narrow_strips=0.1,
    only_tail=0.091,
    large_blocks=0.12,
    grid_trades=0.68,
    polled_words=0.14,
    cluster_trades=0.1,
    cluster_size=0.13,
    cluster_peers=0.1,
    large_clusters=0.3,
    mask_merges=1.5,
    shared_edges=42.0,
)
_PLACEMENT_WEIGHTS = PlacementTerms(
    read_again_from_cache=0.46,
    read_again_from_memory=1.3,
    cluttered_cache=0.17,
    outputs_in_cache=0.17,
    rows_in_slots=0.12,
    crowded_clusters=0.2,
)


class Costs:
    """Of one split, whose own terms are added up once for all its placements."""

    def __init__(self, split: Split) -> None:
        block, device = split.block, split.block.device
        per_us, teams = device.bandwidth_gbs * 1e3, split.teams
        self._split, self._groups = split, block.strips * split.splits
        self._moved = block.problem.bytes_moved / per_us
        self._summed = cost.summed_bytes(block.problem) / per_us
        turns = ceil_div(block.strips, teams)
        self._busiest = ceil_div(teams * split.splits, device.compute_units) * turns
        self._waves = turns if split.is_grid else max(1, self._busiest / split.resident)
        self._most_cached = self._waves * 0.4 * device.cache_bytes / per_us
        # Clusters of four and more can't use every multiprocessor, so the last ones run late.
        places = device.compute_units * split.resident
        is_crowded = split.splits > 2 and 0.9 * places < self._groups <= places
        self._crowded = min(self._moved, 10) * (is_crowded and not split.is_grid)
        self._split_us = sum(map(mul, _SPLIT_WEIGHTS, self.split_terms()), 0.0)

    def expected_us(self, regs: int, slots: int, evict: int) -> float:
        terms = self.placement_terms(regs, slots, evict)
        return sum(map(mul, _PLACEMENT_WEIGHTS, terms), self._split_us)

    def split_terms(self) -> SplitTerms:
        split, moved, busiest, waves = self._split, self._moved, self._busiest, self._waves
        block = split.block
        problem, tensor, lanes = block.problem, block.tensor, block.lanes
        warps = busiest * block.threads / WARP
        is_cluster = not split.is_grid and split.splits > 1
        # Blocks that come and go on their own overlap one another's phases.
        in_step = 1 if split.is_grid else 1 / max(1, busiest) ** 0.5
        run_bytes = lanes * block.vector_bytes
        is_broken = not tensor.is_planar and lanes * tensor.vec < tensor.run
        row_bytes = tensor.run * problem.dtype.size
        short = moved * is_broken * (32 / run_bytes) ** 1.5
        share = busiest * block.device.compute_units / split.splits * lanes / tensor.columns
        rows = split.steps + 1
        # Instructions, roughly.
        per_element = 1 + 0.5 * (not problem.is_forward) + 0.2 * problem.has_workspace
        per_row = 10 + tensor.vec * per_element + 14 * (tensor.grain > 0 and not split.steady_step)
        merges = source.merges_mask(problem, tensor, lanes, block.mask_bits)
        planes = problem.points * problem.channels / tensor.run
        return SplitTerms(
            launch=1,
            moved=moved,
            in_step=min(moved, 12 * waves) * in_step,
            short_runs=short,
            short_runs_in_waves=short * (1 - 1 / waves),
            unaligned_runs=moved * is_broken * (row_bytes % 32 > 0) * min(1, 64 / run_bytes),
            split_atoms=moved * is_broken * (row_bytes % 64 > 0) * min(1, 128 / run_bytes),
            starved=moved * max(0, share - 1.5),
            instructions=warps * rows * per_row / 1e3,
            warps=warps,
            channels=busiest * block.channels / 100,
            rows_in_turn=waves * rows * per_row / 100,
            channels_in_turn=tensor.ch,
            backward_channels_in_turn=tensor.ch * (not problem.is_forward),
            shuffles_in_turn=0 if tensor.is_planar else log2(WARP / lanes),
            narrow_strips=is_broken * 32 / run_bytes,
            only_tail=split.steps == 0,
            large_blocks=min(moved, 10) * block.threads / 512,
            grid_trades=waves * split.is_grid,
            polled_words=busiest * split.traded_words * split.is_grid / 1e3,
            cluster_trades=is_cluster / max(1, moved),
            cluster_size=is_cluster * split.splits / 16,
            cluster_peers=busiest * split.splits * block.channels * is_cluster / 1e3,
            large_clusters=moved * is_cluster * (split.splits / 16) / split.resident**0.5,
            mask_merges=merges * (moved + 0.6),
            shared_edges=tensor.shares_vectors(lanes) * planes / 1e6,
        )

    def placement_terms(self, regs: int, slots: int, evict: int) -> PlacementTerms:
        split, block, waves = self._split, self._split.block, self._waves
        again = self._summed * (split.steps - regs - slots) / max(split.steps, 1)
        cached = min(again, self._most_cached)
        kept_bytes = split.resident * block.threads * (split.steps + 2 * regs) * block.item_bytes
        return PlacementTerms(
            read_again_from_cache=cached,
            read_again_from_memory=again - cached,
            cluttered_cache=0 if evict else max(0, min(self._moved, 20 * waves) - 0.5) ** 0.5,
            outputs_in_cache=(evict < 2) * cached,
            rows_in_slots=waves * (slots > 0),
            crowded_clusters=self._crowded * min(1, kept_bytes / 1e5),
        )
