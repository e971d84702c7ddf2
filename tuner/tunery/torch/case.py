"""A case is one layer's call with all that decides which problems it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from tunery.dtypes import DataType
from tunery.primitives import parse_problem
from tunery.torch.kernel import Kernel, empty

TYPES = {torch.float32: DataType.F32, torch.bfloat16: DataType.BF16, torch.float16: DataType.F16}

# By direction. What is absent is left to PyTorch.
Kernels = dict[str, Kernel]
# A step's operands, or what it keeps, or its gradients. What a layer lacks is None.
Tensors = Sequence[Any]


class NotCovered(Exception):
    """A call that stays PyTorch's, and why."""


@dataclass(frozen=True)
class Part(ABC):
    """Problems that are swapped in together or not at all."""

    device: torch.device
    problems: tuple[tuple[str, str], ...]  # each direction's name and canonical text

    @abstractmethod
    def sample(self, kernels: Kernels) -> Callable[[], object]:
        """A call that does this work on random tensors, with these kernels or else PyTorch's."""

    def random_inputs(self) -> dict[str, Tensor]:
        """The floating-point inputs of all the problems, by name. The global seed is left alone."""
        generator = torch.Generator(self.device)
        return {
            each.name: empty(each, self.device).uniform_(0.5, 1.5, generator=generator)
            for _, text in self.problems
            for each in parse_problem(text).inputs
            if not each.dtype.is_integer
        }


class Step(Protocol):
    """A layer's call outside autograd. Its operands are its inputs and then its parameters."""

    def forward(self, *operands: Any) -> tuple[Tensor, Tensors]:
        """The output, and what `backward` needs."""

    def backward(self, saved: Tensors, dy: Tensor) -> Tensors:
        """Each operand's gradient."""

    def differentiable(self, *operands: Any) -> Tensor:
        """The output by PyTorch's operators, with no effect on the layer's buffers."""


def applier(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """A function's `apply`. Outside a compiler it skips PyTorch's Python wrapper, which costs as
    much as a launch and serves only the transforms that never get this far."""
    classed: Any = function
    direct = super(torch.autograd.Function, classed).apply

    def apply(*arguments: Any) -> Tensor:
        output: Tensor = (classed.apply if torch.compiler.is_compiling() else direct)(*arguments)
        return output

    return apply


def problem(kind: str, options: Mapping[str, object], descriptor: str) -> str:
    words = [f"--{name}={value}" for name, value in options.items() if value]
    return parse_problem(" ".join([kind, *words, descriptor])).text


def data_type(dtype: torch.dtype) -> DataType:
    if dtype not in TYPES:
        raise NotCovered(f"its type is {dtype}")
    return TYPES[dtype]


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would make a result channels-last for this tensor's sake."""
    return suggest_memory_format(tensor) is not torch.contiguous_format
