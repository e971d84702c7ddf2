"""What every kind of problem offers to the rest of Tunery."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from math import prod
from typing import ClassVar, Self

from tunery.device import Device
from tunery.dtypes import DataType
from tunery.errors import TooLarge
from tunery.layout import Layout

# The address of every buffer that a plan is given is a multiple of this.
ALIGNMENT = 16


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    UPDATED = "updated"  # read, then written: running statistics, a destination under `sum`


@dataclass(frozen=True)
class Tensor:
    name: str
    role: Role
    dtype: DataType
    layout: Layout
    overwrites: str | None = None  # the input whose buffer this output shares

    @cached_property
    def nbytes(self) -> int:
        return self.layout.span * self.dtype.size


@dataclass(frozen=True)
class Scalar:
    """A value that kernels take at run time. None where the problem's source never gave it."""

    name: str
    value: float | None
    dtype: DataType = DataType.F32


class Problem(ABC):
    """A validated descriptor. Subclasses are frozen dataclasses."""

    kind: ClassVar[str]
    # The options that `parse` reads, without dashes, and the keys of the descriptor.
    option_names: ClassVar[tuple[str, ...]]
    descriptor_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def claims(cls, descriptor: str) -> bool:
        """Whether a descriptor, without its name, looks like one of this kind."""

    @classmethod
    @abstractmethod
    def parse(cls, options: Mapping[str, str], descriptor: str) -> Self:
        """Build a problem from single, non-empty option values and a descriptor with no name."""

    @property
    @abstractmethod
    def text(self) -> str:
        """The canonical text, which parses back to an equal problem."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The text without run-time values. It parses to a problem with the same key and plans."""

    @property
    @abstractmethod
    def tensors(self) -> tuple[Tensor, ...]: ...

    @property
    @abstractmethod
    def scalars(self) -> tuple[Scalar, ...]: ...

    @property
    @abstractmethod
    def facets(self) -> Mapping[str, str]:
        """Everything in the key but sizes, by option name. `dir` and `dt` are always there."""

    @property
    @abstractmethod
    def sizes(self) -> Mapping[str, int]:
        """The sizes that decide which config is fast. Similar problems have similar ones."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The problem in words."""

    @property
    def table_key(self) -> str:
        """Equal for all the problems that one entry of a lookup table serves."""
        return self.key

    @property
    def flops(self) -> int:
        """Arithmetic that may take longer than moving the bytes."""
        return 0

    @property
    def is_deterministic(self) -> bool:
        """Whether the caller demands the same bits from every run."""
        return False

    def __str__(self) -> str:
        return self.text

    def tensor(self, name: str) -> Tensor:
        return next(tensor for tensor in self.tensors if tensor.name == name)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that are read, which include the updated ones."""
        return [tensor for tensor in self.tensors if tensor.role is not Role.OUTPUT]

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that are written, which include the updated ones."""
        return [tensor for tensor in self.tensors if tensor.role is not Role.INPUT]

    @cached_property
    def bytes_moved(self) -> int:
        """Each input read once and each output written once."""
        return sum(
            prod(tensor.layout.padded_shape)
            * tensor.dtype.size
            * (1 + (tensor.role is Role.UPDATED))
            for tensor in self.tensors
        )

    def arithmetic_us(self, device: Device) -> float:
        """The time of `flops` at the device's best rate for this problem's types."""
        return self.flops / device.f32_gflops / 1e3

    def floor_us(self, device: Device) -> float:
        """An estimate of the best possible time, from the device's description alone."""
        return max(device.copying_us(self.bytes_moved), self.arithmetic_us(device))

    def require_fit(self, device: Device, copies: int = 1) -> None:
        """Refuse a problem if the device can't hold `copies` sets of its tensors."""
        largest = max(self.tensors, key=lambda tensor: tensor.nbytes)
        total = copies * sum(tensor.nbytes for tensor in self.tensors)
        if largest.nbytes > device.max_buffer_bytes:
            shortfall = f"its largest buffer is {_gib(device.max_buffer_bytes)}"
        elif total > device.memory_bytes:
            shortfall = f"it has {_gib(device.memory_bytes)} where {_gib(total)} are needed"
        else:
            return
        shape = "x".join(map(str, largest.layout.shape))
        raise TooLarge(
            f"too large for {device.name}: {largest.name} is {shape} {largest.dtype} "
            f"({_gib(largest.nbytes)}), and {shortfall}",
            self.text,
        )


def _gib(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB"
