"""The narrow kernels' cost models, with coefficients fitted to trials on an H100.

A kernel takes about as long as the slowest of what it overlaps (memory, arithmetic, and a
thread's chain of waits), plus the ends of its pipeline, where nothing overlaps.
"""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

from tunery.codegen.nvidia import MOST_REGISTERS, REGISTER_FILE, WARP
from tunery.device import Device
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.timing import overlapped


class MatrixTile(NamedTuple):
    """What a work-group of a matrix kernel does with one tile."""

    memory_us: float  # of the whole problem, at the speed of a copy
    fetched_us: float  # the same for the input's patches, of which the cache serves the overlap
    megahertz: float
    scatter: float
    splits_sectors: bool  # whether two slabs share 32 bytes
    warps: int
    stage_kib: float
    filter_kib: float
    part_mb: float  # of one walker's part of a gradient
    reads_words: bool  # whether windows are loaded by the word, rather than by the matrix
    products: float  # matrix instructions
    finishing: float  # instructions for scales, bias and post-ops
    wavefronts: float  # of shared memory
    copies: int  # that one thread starts or stores

    def expected_us(self, walk: "Walk") -> float:
        imbalance, tiles, turns, resident, stages, parts = walk
        waste = 0.056 * self.scatter + 0.18 * self.splits_sectors
        memory_us = max(self.memory_us * (1.07 + waste) * imbalance**0.42, 0.65 * self.fetched_us)
        warps = resident * self.warps
        on_fullest_scheduler = ((warps + -warps % 4) / warps) ** 0.64
        matrix = 2.7 * self.products * on_fullest_scheduler + 0.6 * self.finishing
        tile_us = overlapped(4.2, matrix, 1.4 * self.wavefronts) / self.megahertz
        reading = (3.5 if self.reads_words else 1.1) * self.wavefronts
        issuing = (reading + 0.28 * self.products + 1.7 * self.finishing) / self.warps
        warp_us = issuing / self.megahertz + 0.0037 * self.copies
        busy_us = overlapped(1.8, tiles * tile_us, turns * (1.1 / stages + warp_us))
        starting_us = 0.55 * tile_us + 0.0005 * stages * self.stage_kib + 0.021 * self.filter_kib
        ends_us = resident * starting_us + 0.77 * warp_us
        adding_us = parts and 1.6 + 0.33 * parts * self.part_mb
        return 1.7 + overlapped(4.2, memory_us, busy_us) + ends_us + adding_us


class Walk(NamedTuple):
    """The tiles of a matrix kernel's busiest multiprocessor."""

    imbalance: float  # their number over the mean
    tiles: int
    turns: int  # of one work-group
    resident: int
    stages: int
    parts: int  # of a gradient


@dataclass(slots=True)
class Effort:
    """What a thread asks of its unit."""

    instructions: float
    words: float = 0  # between registers and the cache or shared memory
    lines: float = 0  # of the cache, that its warp looks up

    def __add__(self, other: "Effort") -> "Effort":
        instructions = self.instructions + other.instructions
        return Effort(instructions, self.words + other.words, self.lines + other.lines)

    def __mul__(self, times: float) -> "Effort":
        return Effort(times * self.instructions, times * self.words, times * self.lines)


class DirectWork(NamedTuple):
    """A portable kernel, on its busiest compute unit."""

    memory_us: float  # of the whole problem, at the speed of a copy
    megahertz: float
    scatter: float
    overlap: float  # a tile's window over its share of the input
    groups: int
    warps: int  # of one work-group
    registers: int
    turns: int  # of one thread, through steps or, for a gradient, through tiles
    turn: Effort
    once: Effort
    staged: float  # weights, by one thread
    passes: int  # of staging
    part_mb: float  # of all the parts of a gradient

    @property
    def expected_us(self) -> float:
        memory_us = self.memory_us * (
            1.07 + 0.015 * log(max(1, self.overlap)) + 0.043 * self.scatter
        )
        total = self.turn * self.turns + self.once + Effort(2, 12) * self.staged
        moving = 0.54 * total.words + 0.37 * (total.lines + 2 * self.once.lines)
        cycles = overlapped(2, 0.32 * total.instructions, moving)
        busy_us = self.groups * self.warps * cycles / self.megahertz
        fitting = REGISTER_FILE // (
            WARP * self.warps * min(max(self.registers, 32), MOST_REGISTERS)
        )
        waves = self.groups / min(max(1, fitting), self.groups)
        waits_us = 0.35 * self.turns + 0.1 * self.passes + 0.002 * self.staged
        thread_us = waits_us + 2.3 * total.instructions / self.megahertz
        overlapped_us = overlapped(3.1, memory_us, busy_us, waves * thread_us)
        adding_us = self.part_mb and 1.2 + 0.57 * self.part_mb
        return 1.5 + overlapped_us + 0.37 * thread_us / self.turns + adding_us


def megahertz(device: Device) -> float:
    """The clock of a unit that does 128 multiply-adds a cycle."""
    return device.f32_gflops * 1e3 / (2 * 128 * device.compute_units)


def scatter(run_bytes: float) -> float:
    """Grows as the runs that a work-group has of a tensor fall short of a line."""
    return min(64 / run_bytes, 8) ** 2


def finishing(problem: Conv) -> int:
    """About the instructions that one result takes for scales, bias and post-ops."""
    attributes = problem.attributes
    has_bias = bool(problem.bias) and problem.is_forward
    return 2 * (len(attributes.post_ops) + len(attributes.quantizers)) + has_bias
