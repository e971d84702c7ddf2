"""Batch norm for NVIDIA in one launch. The kernel says what each parameter trades."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any

from tunery.codegen import ceil_div, launch, writes
from tunery.device import Device
from tunery.plan import Plan, Scratch
from tunery.primitives.bnorm import source
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.split import Block, Split, all_splits, view_of
from tunery.primitives.bnorm.split_cost import Costs
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_SOURCES = [
    *source.FORMULAS,
    *(source.KERNELS / name for name in ("strip.h", "trade.h", "single_launch.cu")),
]
_SIZED = ("splits", "regs", "slots")  # these follow from the number of rows
_split_values: Callable[[Config], tuple[Any, ...]] = itemgetter(
    "wg", "icb", "mv", "fold", "splits", "resident", "sync"
)


class SingleLaunch(Implementation[BatchNorm]):
    name = "single_launch"

    def refusal(self, problem: BatchNorm, device: Device) -> str | None:
        if device.backend != "cuda" or device.compute_capability < 80:
            return "it needs CUDA on sm_80 or later"
        if not problem.reduces:
            return "nothing is summed over the batch, so any kernel reads the tensor once"
        if 0 in problem.shape:
            return "the tensor is empty"
        if not any(self.configs(problem, device)):
            return "a thread would have more rows than it can keep or sum"
        return None

    def configs(self, problem: BatchNorm, device: Device) -> Iterator[Config]:
        evictions = {is_kept: _evictions(problem, device, is_kept) for is_kept in (False, True)}
        for split in all_splits(problem, device):
            block = split.block
            for regs, slots in split.placements():
                for evict in evictions[regs + slots == split.steps]:
                    yield {
                        "wg": block.threads,
                        "icb": block.channels,
                        "mv": block.tensor.vec,
                        "fold": block.tensor.fold,
                        "splits": split.splits,
                        "sync": "grid" if split.is_grid else "cluster",
                        "resident": split.resident,
                        "regs": regs,
                        "slots": slots,
                        "evict": evict,
                    }

    def expected_us(self, problem: BatchNorm, device: Device, config: Config) -> float:
        costs = _costs(problem, device, *_split_values(config))
        return costs.expected_us(int(config["regs"]), int(config["slots"]), int(config["evict"]))

    def transferable(self, config: Config) -> Config:
        return {name: value for name, value in config.items() if name not in _SIZED}

    def plan(self, problem: BatchNorm, device: Device, config: Config) -> Plan:
        split = _split(problem, device, *_split_values(config))
        block, regs, in_shared = split.block, int(config["regs"]), int(config["slots"])
        streamed = split.steps - regs - in_shared
        tail_rows = block.tensor.rows - split.steps * split.step
        constants = {
            **source.constants(problem, block.tensor, block.lanes, block.mask_bits),
            "SPLITS": split.splits,
            "STEP": split.step,
            "STEADY": split.steady_step > 0,
            "TEAMS": split.teams,
            "RESIDENT_GROUPS": split.resident,
            "IN_REGISTERS": regs,
            "IN_SHARED": in_shared,
            "STREAMED": streamed,
            "TAIL_SHARE": 2 * ceil_div(tail_rows, 2 * split.splits),
            "EVICT": config["evict"],
        }
        groups = split.teams * split.splits
        words = 2 * block.strips * split.splits * block.channels
        scratch = Scratch("mailboxes", 8 * words, True), Scratch("turns", 4 * groups, True)
        buffers = [writes("mailboxes", "u64", shared=True), writes("turns", "u32")]
        kernel = launch(
            device,
            _SOURCES,
            constants,
            source.parameters(problem, loads_early=True) + buffers * split.is_grid,
            groups=groups,
            threads=block.threads,
            shared_bytes=in_shared * block.item_bytes * block.threads,
            cooperative=split.is_grid,
            cluster=1 if split.is_grid else split.splits,
        )
        return source.clear_workspace(problem, constants) + Plan((kernel,), scratch * split.is_grid)


def _evictions(problem: BatchNorm, device: Device, is_kept: bool) -> list[int]:
    """Marked inputs always pay on a large tensor, and on a small one the compiler delays unmarked
    loads. Marked outputs may be faster too, but are left unmarked while L2 could hand most of them
    to the next layer, which no trial would show."""
    share = problem.tensors[0].nbytes / device.cache_bytes
    return [0] * (0.02 < share < 0.1) + [1] + [2] * (share > 0.75 or not is_kept)


def _split(
    problem: BatchNorm,
    device: Device,
    wg: int,
    icb: int,
    mv: int,
    fold: int,
    splits: int,
    resident: int,
    sync: str,
) -> Split:
    return Split(_block(problem, device, wg, icb, mv, fold), splits, resident, sync == "grid")


@lru_cache(maxsize=64)
def _block(problem: BatchNorm, device: Device, wg: int, icb: int, mv: int, fold: int) -> Block:
    tensor = view_of(problem, mv, fold)
    return Block(problem, device, tensor, wg, icb // tensor.ch)


@lru_cache(maxsize=64)
def _costs(problem: BatchNorm, device: Device, *values: Any) -> Costs:
    """Configs that follow one another in the list mostly share a split."""
    return Costs(_split(problem, device, *values))
