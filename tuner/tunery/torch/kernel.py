"""A compiled primitive as a step of a PyTorch program, eager or under `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tunery.client.compiled import CompiledPrimitive
from tunery.errors import InputError
from tunery.primitives import parse_problem
from tunery.primitives import problem as described
from tunery.primitives.problem import Role

# By problem and device, since an operator's arguments can only name a kernel. None is ever
# dropped: a CUDA graph may hold its code and scratch.
_KERNELS: dict[tuple[str, torch.device], list["Kernel"]] = {}


class Kernel:
    def __init__(self, primitive: CompiledPrimitive, device: torch.device) -> None:
        self.primitive = primitive
        self.problem = problem = primitive.problem
        self._text = problem.text
        self._inputs = [each.name for each in problem.inputs]
        self._outputs = [each.name for each in problem.outputs]
        self._open = [each.name for each in problem.scalars if each.value is None]
        self._forms = [(each, _dtype(each), each.layout.strides) for each in problem.inputs]
        self._has_copied = False  # in the last call
        _KERNELS.setdefault((self._text, device), []).append(self)

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        if not torch.compiler.is_compiling():
            return self.run(arguments)
        tensors = [arguments[name] for name in self._inputs]
        values = [arguments[name] for name in self._open]
        outputs = dict(zip(self._outputs, _run(self._text, tensors, values), strict=True))
        for name in self._outputs:
            if name in self._inputs:
                arguments[name].copy_(outputs[name])
        return outputs

    def run(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        """The primitive looks at every argument, so they are not looked at beforehand too, unless
        the last call needed copies: a refusal takes as long as several calls."""
        if not self._has_copied:
            try:
                return self.primitive(**arguments)
            except InputError:
                pass  # an expanded gradient, a slice of a larger tensor, statistics in 16 bits
        return self._run_on_copies(arguments)

    def _run_on_copies(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        """With copies of the inputs whose type, strides or address the primitive refuses."""
        copies = {}
        for tensor, dtype, strides in self._forms:
            given = arguments[tensor.name]
            steps = zip(given.shape, given.stride(), strides or (), strict=False)
            fits = given.dtype is dtype and all(has == wants or n == 1 for n, has, wants in steps)
            is_usable = fits and not given.data_ptr() % described.ALIGNMENT
            if not is_usable and given.shape == tensor.layout.shape:
                copies[tensor.name] = empty(tensor, given.device).copy_(given)
        self._has_copied = bool(copies)
        outputs = self.primitive(**arguments | copies)
        for name in copies.keys() & outputs.keys():
            outputs[name] = arguments[name].copy_(outputs[name])
        return outputs


def empty(tensor: described.Tensor, device: torch.device) -> Tensor:
    """A tensor of the shape, strides and type that a problem wants."""
    shape, strides = tensor.layout.shape, tensor.layout.strides or ()
    return torch.empty_strided(shape, strides, dtype=_dtype(tensor), device=device)


def _dtype(tensor: described.Tensor) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, tensor.dtype.numpy_name)
    return dtype


@torch.library.custom_op("tunery::run", mutates_args=())
def _run(problem: str, tensors: Sequence[Tensor], values: Sequence[float]) -> list[Tensor]:
    """A problem's outputs for its inputs and open values, each in the problem's order. What the
    problem updates is returned as a new tensor."""
    kernel = _KERNELS[problem, tensors[0].device][-1]
    wanted, given = kernel.problem, iter(tensors)
    open_names = (each.name for each in wanted.scalars if each.value is None)
    arguments: dict[str, Any] = dict(zip(open_names, values, strict=True))
    for tensor in wanted.tensors:
        if tensor.role is Role.INPUT:
            arguments[tensor.name] = next(given)
        else:
            output = arguments[tensor.name] = empty(tensor, tensors[0].device)
            if tensor.role is Role.UPDATED:
                output.copy_(next(given))
    return list(kernel.run(arguments).values())


@_run.register_fake
def _outputs_of(problem: str, tensors: Sequence[Tensor], values: Sequence[float]) -> list[Tensor]:
    return [empty(each, tensors[0].device) for each in parse_problem(problem).outputs]
