"""What the narrow implementations share: limits, layouts, and the sum of a gradient's parts."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

from tunery.codegen import Constants, launch, writes
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.layout import Layout
from tunery.plan import Plan, Scratch
from tunery.primitives.conv import source
from tunery.primitives.conv.narrow.sweep import sweep_constants
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.reductions import column_sums, combine, partial_layout
from tunery.primitives.conv.staging import Staging, stored_as
from tunery.primitives.implementation import Implementation
from tunery.primitives.problem import Role, Tensor
from tunery.records import Config

KERNELS = Path(__file__).with_name("kernels")

# Strides are unrolled, and positions and tile numbers are 32-bit.
_LONGEST_STRIDE = 32
_MOST_PIXELS = 2**29


class Grid(NamedTuple):
    groups: int
    threads: int
    sub_group: int | None = None
    shared_bytes: int = 0


class Design(Protocol):
    """A config, worked out for a problem whose layouts suit it."""

    @property
    def config(self) -> Config: ...

    @property
    def expected_us(self) -> float: ...

    def plan(self) -> Plan: ...


class Narrow(Implementation[Conv]):
    most_axes = 2
    longest_window = 32

    @abstractmethod
    def shape_refusal(self, problem: Conv, device: Device) -> str | None: ...

    @abstractmethod
    def designs(self, problem: Conv, device: Device) -> Iterable[Design]:
        """Those that fit the device."""

    @abstractmethod
    def design(self, problem: Conv, device: Device, config: Config) -> Design: ...

    def wanted(self, problem: Conv) -> Conv:
        """The problem that the kernels get. Nested reorders make up any difference."""
        return self.with_images(problem, "any", "any")

    @staticmethod
    def planar_or_any(problem: Conv, image: str) -> str | None:
        """The tag that keeps a planar image as it is, and makes any other channels-last."""
        planar = stored_as(problem, src="abx", dst="abx")
        return None if planar.storages[image] == problem.storages[image] else "any"

    @staticmethod
    def with_images(problem: Conv, src: str | None, dst: str | None) -> Conv:
        """With these tags for the images, and weights that are channels-last or row-major."""
        is_row_major = stored_as(problem, weights="abx").weights == problem.weights
        keeps = problem.is_backward_weights or is_row_major
        return stored_as(problem, src=src, weights=None if keeps else "any", dst=dst)

    def refusal(self, problem: Conv, device: Device) -> str | None:
        shape = problem.geometry
        if refusal := self.shape_refusal(problem, device):
            return refusal
        if problem.is_empty:
            return "the minibatch is empty"
        if len(shape.windows) > self.most_axes:
            return "it takes one or two spatial axes"
        if any(each.extent > self.longest_window for each in shape.windows):
            return f"a kernel's extents stop at {self.longest_window}"
        if any(each.stride > _LONGEST_STRIDE for each in shape.windows):
            return f"strides stop at {_LONGEST_STRIDE}"
        reach = (each.output * each.stride + abs(each.padding) for each in shape.windows)
        channels = shape.src_shape[1], shape.dst_shape[1]
        if max(shape.input_points, shape.output_points, *channels, *reach) > _MOST_PIXELS:
            return f"pixels and channels stop at {_MOST_PIXELS:,}"
        if next(iter(self.designs(_staging(self, problem, device).problem, device)), None) is None:
            return "the filter and a tile don't fit in registers and shared memory"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        staged = _staging(self, problem, device).problem
        return (each.config for each in self.designs(staged, device))

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        staging = _staging(self, problem, device)
        return staging.expected_us + self.design(staging.problem, device, config).expected_us

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        staging = _staging(self, problem, device)
        return staging.around(self.design(staging.problem, device, config).plan())


def render(
    problem: Conv,
    device: Device,
    files: Sequence[Path | str],
    constants: Constants,
    parts: int,
    grid: Grid,
) -> Plan:
    """The plan for a kernel, which may leave `parts` parts of the gradients to be added."""
    sources = [*source.headers(problem), KERNELS / "sweep.h", *files]
    constants = {
        **source.constants(problem),
        **sweep_constants(problem),
        **constants,
        "PARTS": parts,
    }
    parameters, later = source.parameters(problem), Plan()
    if parts:
        later = _add_parts(problem, device, parts)
        parameters = source.parameters(problem, without=("weights", "bias"))
        parameters += [writes(each.name, DataType.F32) for each in later.scratch]
    return Plan((launch(device, sources, constants, parameters, **grid._asdict()),)) + later


def part_count(problem: Conv, walkers: int) -> int:
    """The parts of a gradient that are left for a second kernel. A lone walker needs none, except
    to zero the padding of blocked weights."""
    if not problem.is_backward_weights:
        return 0
    layout = problem.operands["weights"].layout
    return walkers if walkers > 1 or layout.padded_shape != layout.shape else 0


def _add_parts(problem: Conv, device: Device, count: int) -> Plan:
    parts = Scratch("parts", 4 * count * partial_layout(problem).span)
    plan = Plan(scratch=(parts,)) + combine(problem, device, parts.name, count)
    if bias := problem.operands.get("bias"):
        layout = Layout.plain([count, bias.layout.span])
        rows = Tensor("bias_parts", Role.INPUT, DataType.F32, layout)
        plan += Plan((column_sums(device, rows, bias, 1),), (Scratch(rows.name, rows.nbytes),))
    return plan


def filter_strides(problem: Conv) -> tuple[int, int]:
    """Between the input channels of one filter, and between its taps."""
    is_row_major = list(problem.weights.tag) == sorted(problem.weights.tag)
    return (problem.geometry.taps, 1) if is_row_major else (1, problem.geometry.ic)


@lru_cache(maxsize=256)
def _staging(implementation: Narrow, problem: Conv, device: Device) -> Staging:
    return Staging(problem, implementation.wanted(problem), device)
