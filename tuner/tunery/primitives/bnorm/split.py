"""The ways that `single_launch` can divide a problem among blocks and threads."""

from collections.abc import Iterator
from itertools import product

from tunery.codegen import ceil_div
from tunery.codegen.nvidia import (
    MOST_REGISTERS,
    MOST_STATIC_BYTES,
    REGISTER_FILE,
    RESERVED_SHARED_BYTES,
    WARP,
)
from tunery.device import Device
from tunery.primitives.bnorm import source
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.view import MOST_ROWS, SMALL_TENSOR, View, exact_view, wide_view

_LEAST_BUSY = 0.75  # the share of threads that must have rows
_SMALL_STRIP = 8192  # vectors: planes are worth putting side by side up to so many
_FEW_ROWS = 12  # for one thread, which then keeps them all in registers
_POLLED_WORDS = 36  # for one thread; more are worth it only beside many more rows


class Block:
    """A shape of thread block, which takes `lanes` columns of a view of the problem.

    Every untuned look-up lists a hundred of these and their splits, so each works out its figures
    once, when it is made."""

    def __init__(
        self, problem: BatchNorm, device: Device, tensor: View, threads: int, lanes: int
    ) -> None:
        self.problem, self.device, self.tensor = problem, device, tensor
        self.threads, self.lanes = threads, lanes
        self.strips, self.channels = tensor.strips(lanes), lanes * tensor.ch
        self.most_splits = max(1, 2 * tensor.rows * lanes // threads)  # half a row a thread
        self.vector_bytes = tensor.vec * problem.dtype.size
        self.item_bytes = self.vector_bytes * (1 if problem.is_forward else 2)
        adjacent = source.adjacent_lanes(problem, tensor, lanes)
        parts = 2 * adjacent * tensor.ch * threads // WARP
        self.static_shared_bytes = 4 * (parts + 5 * self.channels) + 64

        self.item_registers = item = max(2 - problem.is_forward, self.item_bytes // 4)
        working = 24 + (4 - problem.is_forward) * tensor.ch + 2 * item
        working += 8 * tensor.is_planar + 28 * bool(tensor.grain)  # offsets and edges
        if problem.is_forward:
            working += 4 * item * ("A" in problem.flags)  # vectors of src1 in flight
        else:
            working += 4 + 6 * problem.has_workspace
        self.working_registers = working

    @property
    def mask_bits(self) -> int:
        """Two threads' four bits make a byte if their vectors are neighbours in memory."""
        tensor = self.tensor
        neighbours = self.threads // self.lanes if tensor.is_planar else self.lanes
        is_paired = tensor.vec == 4 and (tensor.grain or tensor.run) % 8 == 0 and neighbours > 1
        return 8 if is_paired else tensor.vec


class Split:
    """How a strip's rows are divided among blocks, and where a thread keeps its own."""

    def __init__(self, block: Block, splits: int, resident: int, is_grid: bool) -> None:
        self.block, self.splits, self.resident, self.is_grid = block, splits, resident, is_grid
        tensor, row_threads = block.tensor, splits * block.threads // block.lanes
        self.steady_step = _steady_step(tensor, row_threads) if tensor.grain else 0
        self.step = self.steady_step or row_threads
        # Whole rows for each thread. Some threads take one more, from the tail.
        self.steps = (tensor.rows - tensor.overhangs) // self.step

        traded = block.threads if is_grid else splits * block.channels
        self.static_shared_bytes = block.static_shared_bytes + 8 * traded
        each = (block.device.shared_bytes + RESERVED_SHARED_BYTES) // resident
        free = max(0, each - RESERVED_SHARED_BYTES - self.static_shared_bytes)
        can_copy = block.vector_bytes >= 4  # asynchronously
        self.shared_capacity = can_copy * free // (block.item_bytes * block.threads)

    @property
    def teams(self) -> int:
        """Strips in progress at once."""
        at_once = self.block.device.compute_units * self.resident // self.splits
        return min(self.block.strips, at_once) if self.is_grid else self.block.strips

    @property
    def traded_words(self) -> int:
        """The partial sums that a block adds up."""
        strip, fold = self.block.channels, self.block.tensor.fold
        return self.splits * fold * (min(strip, self.block.problem.channels) if fold > 1 else strip)

    def placements(self) -> Iterator[tuple[int, int]]:
        """Ways to keep a thread's rows: how many in registers, and how many in shared memory."""
        block, steps = self.block, self.steps
        if self.static_shared_bytes > MOST_STATIC_BYTES or steps > MOST_ROWS:
            return
        available = min(MOST_REGISTERS, REGISTER_FILE // (block.threads * self.resident) // 8 * 8)
        most = min(steps, max(0, available - block.working_registers) // block.item_registers)
        if block.vector_bytes < 16 and steps <= min(most, _FEW_ROWS):
            yield steps, 0
            return
        overflow = max(0, steps - self.shared_capacity)
        fewest = overflow if overflow <= most else 0
        for regs in sorted({fewest, max(fewest, most // 2), most}):
            slots = min(steps - regs, self.shared_capacity)
            if slots or regs == steps:  # streamed rows need slots to pass through
                yield regs, slots


def _steady_step(tensor: View, row_threads: int) -> int:
    """The whole ragged planes' worth of rows that the threads can take at once, or 0 if that
    leaves too many idle or planes start in different places."""
    step = row_threads - row_threads % tensor.run_vectors
    is_steady = step >= _LEAST_BUSY * row_threads and not tensor.shares_vectors(tensor.grain)
    return step * is_steady


def view_of(problem: BatchNorm, vec: int, fold: int) -> View:
    """The view that a config's `mv` and `fold` stand for."""
    exact = exact_view(problem, vec)
    if fold > 1:
        return wide_view(problem, vec, fold * (exact.run & -exact.run))
    if not exact.is_planar or vec * problem.dtype.size < 16:
        return exact
    # Pieces of eight keep the mask's bytes whole, if a strip can start on one.
    in_bytes = wide_view(problem, vec, 8)
    writes_mask = problem.is_forward and problem.has_workspace
    if writes_mask and in_bytes.vec == vec and not in_bytes.shares_vectors(8):
        return in_bytes
    return wide_view(problem, vec, vec)


def _strips(problem: BatchNorm) -> Iterator[tuple[View, int]]:
    """The views worth trying, each with the columns in a strip."""
    size = problem.dtype.size
    full = 16 // size
    exact = exact_view(problem, full)
    if exact.is_planar:
        for tensor in dict.fromkeys((view_of(problem, full, 1), view_of(problem, exact.vec, 1))):
            for lanes in tensor.lane_counts(WARP):
                if tensor.suits_planes(lanes, _SMALL_STRIP):
                    yield tensor, lanes
        return
    counts = exact.lane_counts(WARP)
    for lanes in counts:
        # Runs under 64 bytes lose, unless they are what it takes to divide the columns evenly.
        is_narrow = lanes * exact.vec * size < 64 and (
            exact.columns % (2 * lanes) == 0 or exact.vec < full
        )
        if not is_narrow or lanes == counts[-1]:
            yield exact, lanes
    for lanes in (4, 8, 16, 32):
        if exact.run % (lanes * full) == 0 or (lanes * full % exact.run == 0 and exact.vec == full):
            continue
        # Rows start on a vector, a sector, half a line, a line, or a strip.
        alignments = (8, *(full * min(lanes, each) for each in (2, 4, 8, lanes)))
        for tensor in dict.fromkeys(wide_view(problem, full, each) for each in alignments):
            if tensor.fold > 1 and tensor.columns >= 0.7 * lanes * tensor.strips(lanes):
                yield tensor, lanes


def _narrow_strips(problem: BatchNorm) -> Iterator[tuple[View, int]]:
    """Short vectors share a small tensor among more threads, each of which ends sooner."""
    shortest = 4 if problem.is_forward and problem.has_workspace else 1  # for a mask's whole bytes
    widths = (vec for vec in (1, 2, 4, 8) if shortest <= vec < 16 // problem.dtype.size)
    for tensor in dict.fromkeys(exact_view(problem, vec) for vec in widths):
        for lanes in tensor.lane_counts(2 if tensor.is_planar else WARP // tensor.ch)[-3:]:
            yield tensor, lanes


def all_splits(problem: BatchNorm, device: Device) -> Iterator[Split]:
    """Some have no placement."""
    wide = list(_strips(problem))
    narrow = list(_narrow_strips(problem)) if problem.layout.span <= SMALL_TENSOR else []
    for threads, (tensor, lanes) in product((128, 256, 512), dict.fromkeys(wide + narrow)):
        if lanes * tensor.ch > threads:
            continue
        block = Block(problem, device, tensor, threads, lanes)
        if (tensor, lanes) in narrow and (quick := list(_in_one_wave(block))):
            yield from quick
        elif (tensor, lanes) in wide:
            yield from _in_clusters(block)
            yield from _in_grid(block)


def _in_one_wave(block: Block) -> Iterator[Split]:
    """Splits whose blocks all start at once, and whose threads have a few rows each."""
    units = block.device.compute_units
    for splits in _cluster_sizes(block.device):
        groups = block.strips * splits
        if groups * block.threads <= 256 * units or groups <= units:
            split = Split(block, splits, ceil_div(groups, units), is_grid=False)
            if (splits > 1) <= split.steps <= _FEW_ROWS:
                yield split


def _cluster_sizes(device: Device) -> tuple[int, ...]:
    """Clusters of more than eight are known to launch only on these two architectures."""
    return (1, 2, 4, 8, 16) if device.compute_capability in (90, 100) else (1,)


def _in_clusters(block: Block) -> Iterator[Split]:
    if block.tensor.fold > 1:  # a channel's copies lie in several strips
        return
    units = block.device.compute_units
    wanted_groups = min(units, block.strips * min(block.most_splits, 8))
    residents = [each for each in (1, 2, 4, 8) if each * block.threads <= 1024]
    for splits in _cluster_sizes(block.device):
        groups = block.strips * splits
        if splits > block.most_splits or 3 * groups < wanted_groups:
            continue
        enough = [each for each in residents if each * units >= groups]
        # Clusters of four and more miss some multiprocessors, so the rest need spare room.
        for resident in enough[: 1 + (splits > 2)] or residents:
            split = Split(block, splits, resident, is_grid=False)
            # Rows aren't streamed while most of the chip stands empty.
            if 2 * groups >= units or split.steps <= split.shared_capacity:
                yield split


def _in_grid(block: Block) -> Iterator[Split]:
    fold = block.tensor.fold
    # Clusters do the same as waves, and need not keep in step.
    clustered = max(_cluster_sizes(block.device)) * block.tensor.is_planar
    for resident in (1, 2):
        places, last = block.device.compute_units * resident, 0
        # A channel's copies lie in several strips, which must then all run at once.
        for waves in (1, 2, 3, 4, 6, 8) if fold == 1 else (1,):
            splits = min(places // ceil_div(block.strips, waves), block.most_splits)
            if splits == last or splits * fold < 2 or (waves > 1 and splits <= clustered):
                continue
            split, last = Split(block, splits, resident, is_grid=True), splits
            if split.traded_words > block.threads * max(_POLLED_WORDS, split.steps // 2):
                break
            yield split
            if split.steps <= split.shared_capacity:  # more waves would only add waiting
                break
