"""Batch norm for NVIDIA in one launch. The kernel says what each parameter trades."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tunery.codegen import ceil_div, launch, writes
from tunery.device import Device
from tunery.plan import Plan, Scratch
from tunery.primitives.bnorm import cost, source
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_SOURCES = [source.KERNELS / name for name in ("formulas.h", "strip.h", "single_launch.cu")]
# The compiler delays loads through restricted pointers until after a barrier, which exposes their
# latency a second time.
_LOADED_EARLY = (
    "src",
    "diff_dst",
    "scale",
    "shift",
    "mean",
    "variance",
    "running_mean",
    "running_variance",
)
_WARP = 32
_REGISTER_FILE = 65536
_RESERVED_SHARED_BYTES = 1024  # the driver's, for each block
_MOST_STATIC_BYTES = 48 * 1024
_MOST_ROWS = 4096  # for one thread: a longer sum in f32 loses digits
_POLLED_WORDS = 24  # for one thread; more are worth it only beside many more rows


@dataclass(frozen=True)
class _Split:
    """How a problem's rows are divided among blocks, and where a thread keeps its own."""

    problem: BatchNorm
    device: Device
    tensor: source.View
    threads: int
    lanes: int
    splits: int
    resident: int
    is_grid: bool

    @property
    def strips(self) -> int:
        return self.tensor.strips(self.lanes)

    @property
    def teams(self) -> int:
        """Strips in progress at once."""
        at_once = self.device.compute_units * self.resident // self.splits
        return min(self.strips, at_once) if self.is_grid else self.strips

    @property
    def steps(self) -> int:
        """Whole rows for each thread. Some threads take one more, from the tail."""
        return self.tensor.rows * self.lanes // (self.splits * self.threads)

    @property
    def item_bytes(self) -> int:
        return self.tensor.vec * self.problem.dtype.size * (1 if self.problem.is_forward else 2)

    @property
    def batch(self) -> int:
        """Streamed rows in flight for each thread."""
        return max(2, min(8, 49152 // (self.item_bytes * self.threads * self.resident)))

    @property
    def static_shared_bytes(self) -> int:
        strip = self.lanes * self.tensor.ch
        parts = 2 * strip * self.threads // _WARP
        traded = self.threads if self.is_grid else self.splits * strip
        return 4 * (parts + 5 * strip + 2 * traded) + 64

    @property
    def shared_capacity(self) -> int:
        each = (self.device.shared_bytes + _RESERVED_SHARED_BYTES) // self.resident
        free = each - _RESERVED_SHARED_BYTES - self.static_shared_bytes
        return max(0, free) // (self.item_bytes * self.threads)

    def register_capacity(self, streams: bool) -> int:
        available = min(255, _REGISTER_FILE // (self.threads * self.resident) // 8 * 8)
        item = max(2 - self.problem.is_forward, self.item_bytes // 4)
        working = 22 + (4 - self.problem.is_forward) * self.tensor.ch
        if self.problem.is_forward and "A" in self.problem.flags and not streams:
            working += 3 * item  # vectors of src1 in flight
        return max(0, (available - working) // item - 1 - streams * self.batch)

    def placements(self) -> Iterator[tuple[int, int]]:
        """Ways to keep a thread's rows: how many in registers, and how many in shared memory."""
        overflow = max(0, self.steps - self.shared_capacity)
        streams = overflow > self.register_capacity(streams=False)
        most = min(self.steps, self.register_capacity(streams))
        for regs in sorted({most, most // 2, 0 if streams else overflow}):
            yield regs, min(self.steps - regs, self.shared_capacity)
        if overflow > 2 * self.shared_capacity:  # loads in flight need the room as L1 cache
            yield most // 2, self.shared_capacity * 2 // 3


class SingleLaunch(Implementation[BatchNorm]):
    name = "single_launch"

    def refusal(self, problem: BatchNorm, device: Device) -> str | None:
        if device.backend != "cuda" or device.compute_capability < 80:
            return "it needs CUDA on sm_80 or later"
        if not problem.reduces:
            return "nothing is summed over the batch, so any kernel reads the tensor once"
        if refusal := source.view_refusal(problem):
            return refusal
        if next(_splits(problem, device), None) is None:
            return f"a thread would sum more than {_MOST_ROWS} rows"
        return None

    def configs(self, problem: BatchNorm, device: Device) -> Iterator[Config]:
        for split in _splits(problem, device):
            for regs, slots in split.placements():
                for evict in range(1 + (regs + slots < split.steps)):
                    yield {
                        "wg": split.threads,
                        "icb": split.lanes * split.tensor.ch,
                        "splits": split.splits,
                        "sync": "grid" if split.is_grid else "cluster",
                        "resident": split.resident,
                        "regs": regs,
                        "slots": slots,
                        "evict": evict,
                    }

    def expected_us(self, problem: BatchNorm, device: Device, config: Config) -> float:
        """The constants are a least-squares fit to trials on an H100."""
        split = _split(problem, device, config)
        regs, slots, strip = (int(config[name]) for name in ("regs", "slots", "icb"))
        groups = split.strips * split.splits
        units = device.compute_units
        if not split.is_grid and split.splits > 2:  # clusters leave some multiprocessors idle
            units = max(units - split.splits - 4, 1)
        busiest = ceil_div(groups, units)
        waves = ceil_div(busiest, split.resident)
        threads_on_unit = split.threads * min(busiest, split.resident)

        again = cost.summed_bytes(problem) * (split.steps - regs - slots) / max(split.steps, 1)
        moved = problem.bytes_moved + again - waves * cost.cached_bytes(device, again / waves)
        # Strips that pass at different times share no DRAM pages, so narrow ones cost more.
        waste = 1 / cost.access_efficiency(problem, split.tensor, split.lanes) - 1
        at_bandwidth_us = moved * (1 + waste * (3 - 2 / waves)) / device.bandwidth_gbs / 1e3
        busiest_share = busiest * device.compute_units / groups
        moving_us = at_bandwidth_us * max(1, busiest_share / 1.7 * (1 + 12 / threads_on_unit))
        trade_us = 0.3 + split.splits * strip / 4200 if split.is_grid else 0.03 * split.splits
        return 1.7 + moving_us + trade_us * waves + threads_on_unit / 900 + regs / 50

    def plan(self, problem: BatchNorm, device: Device, config: Config) -> Plan:
        split = _split(problem, device, config)
        tensor, regs, in_shared = split.tensor, int(config["regs"]), int(config["slots"])
        streamed = split.steps - regs - in_shared
        tail_rows = tensor.rows - split.steps * split.splits * split.threads // split.lanes
        # Two threads' four bits make a byte if their vectors are neighbours in memory.
        is_paired = tensor.vec == 4 and tensor.run % 8 == 0 and (split.lanes > 1 or tensor.ch == 1)
        mask_bits = 8 if is_paired and problem.is_forward and problem.has_workspace else tensor.vec
        constants = {
            **source.constants(problem, tensor),
            "LANES": split.lanes,
            "SPLITS": split.splits,
            "TEAMS": split.teams,
            "RESIDENT_GROUPS": split.resident,
            "IN_REGISTERS": regs,
            "IN_SHARED": in_shared,
            "STREAMED": streamed,
            "TAIL_SHARE": 2 * ceil_div(tail_rows, 2 * split.splits),
            "BATCH": max(1, min(split.batch, streamed)),
            "EVICT": config["evict"],
            "MASK_BITS": mask_bits,
        }
        groups = split.teams * split.splits
        words = 2 * split.strips * split.splits * int(config["icb"])
        scratch = Scratch("mailboxes", 8 * words, True), Scratch("turns", 4 * groups, True)
        buffers = [writes("mailboxes", "u64", shared=True), writes("turns", "u32")]
        kernel = launch(
            device,
            _SOURCES,
            constants,
            source.parameters(problem, _LOADED_EARLY) + buffers * split.is_grid,
            groups=groups,
            threads=split.threads,
            shared_bytes=in_shared * split.item_bytes * split.threads,
            cooperative=split.is_grid,
            cluster=1 if split.is_grid else split.splits,
        )
        return source.clear_workspace(problem, mask_bits) + Plan((kernel,), scratch * split.is_grid)


def _view(problem: BatchNorm) -> source.View:
    return source.view(problem, 16 // problem.dtype.size)


def _split(problem: BatchNorm, device: Device, config: Config) -> _Split:
    tensor = _view(problem)
    threads, icb, splits, resident = (int(config[k]) for k in ("wg", "icb", "splits", "resident"))
    is_grid = config["sync"] == "grid"
    return _Split(problem, device, tensor, threads, icb // tensor.ch, splits, resident, is_grid)


def _splits(problem: BatchNorm, device: Device) -> Iterator[_Split]:
    tensor, units = _view(problem), device.compute_units
    # Clusters of more than eight are known to launch only on these.
    clusters = {90: (1, 2, 4, 8, 16), 100: (1, 2, 4, 8, 16)}.get(device.compute_capability, (1,))
    for threads, lanes in product((128, 256, 512), tensor.lane_counts(_WARP)):
        strips, strip = tensor.strips(lanes), lanes * tensor.ch
        # Runs under 64 bytes lose, unless they are what it takes to divide the columns evenly.
        is_narrow = (
            lanes * tensor.vec * problem.dtype.size < 64 and tensor.columns % (2 * lanes) == 0
        )
        if strip > threads or (is_narrow and lanes < tensor.lane_counts(_WARP)[-1]):
            continue
        most_splits = max(1, 2 * tensor.rows * lanes // threads)  # half a row for each thread
        residents = [each for each in (1, 2, 4, 8) if each * threads <= 1024]
        found = []
        for splits in clusters:
            groups = strips * splits
            if splits <= most_splits and 3 * groups >= min(units, strips * min(most_splits, 8)):
                at_once = ceil_div(groups, units)
                resident = next((each for each in residents if each >= at_once), None)
                found += [
                    (splits, each, False) for each in ([resident] if resident else residents[:2])
                ]
        for resident in residents[:2]:
            for waves in (1, 2, 4):
                splits = min(units * resident // ceil_div(strips, waves), most_splits)
                split = _Split(problem, device, tensor, threads, lanes, splits, resident, True)
                if splits < 2 or splits * strip > threads * max(_POLLED_WORDS, split.steps // 2):
                    continue
                found.append((splits, resident, True))
                if split.steps <= split.shared_capacity:  # more waves would only add waiting
                    break
        for splits, resident, is_grid in dict.fromkeys(found):
            split = _Split(problem, device, tensor, threads, lanes, splits, resident, is_grid)
            if not is_grid and 2 * strips * splits < units and split.steps > split.shared_capacity:
                continue  # it would stream rows while most of the chip stands empty
            if split.steps <= _MOST_ROWS and split.static_shared_bytes <= _MOST_STATIC_BYTES:
                yield split
