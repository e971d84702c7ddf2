"""Convolution, with each direction on Tunery's kernel or on PyTorch's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunery.primitives import parse_problem
from tunery.torch.case import (
    Kernels,
    NotCovered,
    Part,
    Tensors,
    applier,
    data_type,
    is_channels_last,
    problem,
)
from tunery.torch.kernel import empty


class Settings(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int


@dataclass(frozen=True)
class ConvPart(Part):
    """One direction."""

    settings: Settings

    def sample(self, kernels: Kernels) -> Callable[[], object]:
        ((direction, text),) = self.problems
        operands: Any = parse_problem(text)
        inputs = self.random_inputs()

        def operand(name: str) -> Tensor:
            """The one whose gradient is computed gives only its shape and layout."""
            tensor = operands.operands[name]
            return inputs[tensor.name] if tensor.name in inputs else empty(tensor, self.device)

        x, master = operand("src"), operand("weights")
        master = master.flatten(0, 1).detach() if self.settings.groups > 1 else master
        bias = operand("bias") if "bias" in operands.operands else None
        if direction == "forward":
            return lambda: _forward(kernels, self.settings, x, master, bias)
        # Through autograd, whose thread has its own record of cuDNN's benchmarks.
        leaves = [x] if direction == "data" else [master, bias]
        wanted = [each.requires_grad_() for each in leaves if each is not None]
        y = apply(kernels, self.settings, x, master, bias, x.dtype)
        return lambda: torch.autograd.grad(y, wanted, inputs["diff_dst"], retain_graph=True)


def parts(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    settings: Settings,
    dtype: torch.dtype,
    is_training: bool,
) -> list[Part]:
    """`dtype` is what is multiplied: autocast's type, or else that of the tensors."""
    if x.dim() != weight.dim() or x.size(1) != weight.size(1) * settings.groups or not x.numel():
        raise NotCovered("its input is empty, has no batch dimension, or doesn't fit it")
    descriptor = f"g{settings.groups}" * (settings.groups > 1)
    descriptor += f"mb{x.size(0)}ic{x.size(1)}oc{weight.size(0)}"
    for axis, size, kernel, stride, padding, dilation in zip(
        "dhw"[5 - x.dim() :], x.shape[2:], weight.shape[2:], *settings[:3], strict=True
    ):
        if size + 2 * padding <= (kernel - 1) * dilation:
            raise NotCovered("its kernel is larger than its input")
        sizes = {"i": size, "k": kernel, "s": stride, "p": padding, "d": dilation - 1}
        descriptor += "".join(f"{key}{axis}{value}" for key, value in sizes.items())
    tag = "any" if is_channels_last(x) or is_channels_last(weight) else "abx"
    options = {
        "dt": data_type(dtype),
        "bia-dt": bias is not None and data_type(bias.dtype),
        "stag": tag,
        "wtag": "abx" if weight.is_contiguous() else "any",
        "dtag": tag,
        "attr-fpmath": allows_tf32() and "tf32",
        "attr-deterministic": is_deterministic(),
    }
    directions = {"forward": {"dir": "FWD_D" if is_training else "FWD_I"}}
    if torch.is_grad_enabled() and x.requires_grad:
        directions["data"] = {"dir": "BWD_D"}
    if torch.is_grad_enabled() and weight.requires_grad:
        # Written in the parameter's own type, the gradient needs no cast under autocast.
        types = ":".join(map(data_type, (dtype, weight.dtype, dtype)))
        directions["weights"] = {"dir": "BWD_W", "dt": types}
    problems = (
        (name, problem("conv", options | own, descriptor)) for name, own in directions.items()
    )
    return [ConvPart(x.device, (each,), settings) for each in problems]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def allows_tf32() -> bool:
    precision: str = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    return precision == "tf32"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_deterministic() -> bool:
    return torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()


class ConvStep(NamedTuple):
    kernels: Kernels
    settings: Settings
    dtype: torch.dtype
    wanted: tuple[bool, bool, bool]  # the gradients of the input, the weight and the bias
    pays_alone: bool = True  # whether its kernels are worth their cost to the host

    def forward(self, x: Tensor, weight: Tensor, bias: Any) -> tuple[Tensor, Tensors]:
        return _forward(self.kernels, self.settings, x, weight, bias), (x, weight)

    def backward(self, saved: Tensors, dy: Tensor) -> Tensors:
        return _backward(self.kernels, self.settings, saved[0], saved[1], dy, self.wanted)

    def differentiable(self, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
        return _forward({}, self.settings, x, weight.to(self.dtype), bias)

    def only(self, *wanted: Any) -> "ConvStep":
        return ConvStep(self.kernels, self.settings, self.dtype, wanted)

    def add_data_gradient(self, saved: Tensors, dy: Tensor, total: Tensor) -> bool:
        """Add the input's gradient to a total in one pass, if it is a plain matrix product."""
        weight, (stride, padding, _, groups) = saved[1], self.settings
        is_product = groups == 1 and weight.numel() == weight.size(0) * weight.size(1)
        # For float32 and for determinism, matrix products follow other settings than convolutions.
        if not is_product or max(stride) > 1 or any(padding) or dy.itemsize > 2:
            return False
        rows, sums = dy.movedim(1, -1), total.movedim(1, -1)
        if is_deterministic() or not (rows.is_contiguous() and sums.is_contiguous()):
            return False
        sums.view(-1, weight.size(1)).addmm_(rows.view(-1, weight.size(0)), weight.flatten(1))
        return True


def apply(
    kernels: Kernels,
    settings: Settings,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    if x.dtype != dtype:
        x = x.to(dtype)
    if not torch.is_grad_enabled():
        return _forward(kernels, settings, x, weight.to(dtype), bias)
    return _apply(x, weight, bias, kernels, settings)


def _forward(
    kernels: Kernels, settings: Settings, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    if "forward" not in kernels:
        bias = None if bias is None else bias.to(x.dtype)
        return torch.convolution(x, weight, bias, *_aten_arguments(settings))
    arguments = {"src": x, "weights": _grouped(weight, settings.groups)}
    if bias is not None:
        arguments["bias"] = bias
    return kernels["forward"](arguments)["dst"]


def _backward(
    kernels: Kernels, settings: Settings, x: Tensor, weight: Tensor, dy: Tensor, wanted: Any
) -> list[Tensor | None]:
    """The wanted gradients of the input, the weight and the bias."""
    found: list[Tensor | None] = [None, None, None]
    left = list(wanted)
    if wanted[0] and "data" in kernels:
        arguments = {"weights": _grouped(weight, settings.groups), "diff_dst": dy}
        found[0], left[0] = kernels["data"](arguments)["diff_src"], False
    if wanted[1] and "weights" in kernels:
        outputs = kernels["weights"]({"src": x, "diff_dst": dy})
        gradient = outputs["diff_weights"]
        if weight.is_contiguous():  # DDP wants the parameter's strides on axes of size 1 too
            found[1] = gradient.as_strided(weight.shape, weight.stride())
        else:
            found[1] = gradient.flatten(0, 1) if settings.groups > 1 else gradient
        found[2] = outputs.get("diff_bias")
        left[1] = left[2] = False
    if any(left):
        theirs = torch.ops.aten.convolution_backward.default(
            dy, x, weight, [weight.size(0)], *_aten_arguments(settings), left
        )
        found = [theirs[place] if left[place] else found[place] for place in range(3)]
    return found


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, master: Tensor, bias: Tensor | None, kernels: Kernels, settings: Any
    ) -> Tensor:
        weight = master if master.dtype == x.dtype else master.to(x.dtype)
        ctx.save_for_backward(x, weight)
        ctx.kernels, ctx.settings, ctx.master = kernels, settings, master
        return _forward(kernels, settings, x, weight, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        kernels = ctx.kernels
        if torch.is_grad_enabled():  # only PyTorch's gradients can be differentiated again
            kernels, weight = {}, ctx.master.to(x.dtype)
        wanted = ctx.needs_input_grad[:3]
        return *_backward(kernels, ctx.settings, x, weight, dy, wanted), None, None


_apply = applier(_Conv)


def _grouped(weight: Tensor, groups: int) -> Tensor:
    return torch.unflatten(weight, 0, (groups, -1)) if groups > 1 else weight


def _aten_arguments(settings: Settings) -> tuple[Any, ...]:
    stride, padding, dilation, groups = settings
    return stride, padding, dilation, False, [0] * len(stride), groups
