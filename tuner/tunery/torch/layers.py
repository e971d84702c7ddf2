"""The `forward` that an optimized layer gets. The module and its parameters stay as they are.

Each looks its call up by a key that is cheap to build, and runs PyTorch's own `forward` unless
kernels are ready for that key.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from tunery.torch import bnorm, conv
from tunery.torch.case import TYPES, NotCovered, Part
from tunery.torch.router import Router

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)

_RANKS = {nn.BatchNorm1d: (2, 3), nn.BatchNorm2d: (4,), nn.BatchNorm3d: (5,)}
_PLAIN = (Tensor, nn.Parameter, type(None))


class Forward:
    """Stands in for a module's `forward`. Exporters and trainers inspect that, and see the
    original."""

    module: Any

    @property
    def __wrapped__(self) -> Any:
        return type(self.module).forward.__get__(self.module)

    @property
    def __code__(self) -> Any:
        return type(self.module).forward.__code__


class LayerForward(Forward):
    def __init__(self, module: Any, name: str, router: Router) -> None:
        self.module, self.name, self.router = module, name, router


class BatchNormForward(LayerForward):
    def __call__(self, input: Tensor, residual: Any = None, limit: float | None = None) -> Tensor:
        """With a limit, also adds any residual and clamps to between zero and that."""
        x, module = input, self.module
        scale, shift = _members(module, module._parameters, "weight", "bias")
        kernels = None
        if _is_plain(x, scale):
            if residual is not None and not _is_like(residual, x):
                return bnorm.finish(self(x), residual, limit)
            mean, variance = _members(module, module._buffers, "running_mean", "running_var")
            is_given = not module.training and mean is not None
            updates = module.training and module.track_running_stats and mean is not None
            needs_gradients = torch.is_grad_enabled() and (
                x.requires_grad
                or (scale is not None and scale.requires_grad)
                or (shift is not None and shift.requires_grad)
                or (residual is not None and residual.requires_grad)
            )
            key = (
                *(x.shape, x.stride(), x.dtype, x.device, type(module), module.num_features),
                *(scale is None, shift is None, module.eps, is_given, updates, residual is None),
                *(limit, needs_gradients, torch.are_deterministic_algorithms_enabled()),
            )
            kernels = self.router.routes.get(key)
            if self.router.is_curious(kernels):

                def parts() -> list[Part]:
                    if x.dim() not in _RANKS[type(module)] or x.size(1) != module.num_features:
                        raise NotCovered("its input doesn't fit it")
                    return bnorm.parts(
                        *(x, scale, shift),
                        eps=module.eps,
                        is_given=is_given,
                        updates=updates,
                        adds=residual is not None,
                        limit=limit,
                        needs_gradients=needs_gradients,
                    )

                self.router.note(key, self.name, parts)
        if not kernels:
            return bnorm.finish(type(module).forward(module, x), residual, limit)
        if not (is_given or updates):
            mean = variance = None
        momentum = self._count_batch() if updates else None
        return bnorm.apply(kernels, x, scale, shift, residual, mean, variance, momentum)

    def _count_batch(self) -> float:
        """The share that this batch gets in the running statistics."""
        momentum, count = self.module.momentum, self.module.num_batches_tracked
        if count is not None:
            if momentum is None:
                return 1 / float(count.add_(1))
            self.router.increment(count)
        return float(momentum or 0)


class ConvForward(LayerForward):
    def __call__(self, input: Tensor) -> Tensor:
        x, module = input, self.module
        weight, bias = _members(module, module._parameters, "weight", "bias")
        kernels = None
        if _is_plain(x, weight):
            dtype, side = x.dtype, "cuda" if x.is_cuda else "cpu"
            is_cast = torch.is_autocast_enabled(side)
            if is_cast and dtype in TYPES:
                dtype = torch.get_autocast_dtype(side)
            is_recorded = torch.is_grad_enabled()
            key = (
                *(x.shape, x.stride(), dtype, x.device, is_cast, module.training),
                *(weight.shape, weight.stride(), weight.dtype, bias is not None and bias.dtype),
                *(module.stride, module.padding, module.dilation, module.padding_mode),
                *(module.groups, is_recorded and (x.requires_grad, weight.requires_grad)),
                *(dtype == torch.float32 and conv.allows_tf32(), conv.is_deterministic()),
            )
            kernels = self.router.routes.get(key)
            if self.router.is_curious(kernels):

                def parts() -> list[Part]:
                    types = {each.dtype for each in (x, weight, bias) if each is not None}
                    if (len(types) > 1 and not is_cast) or not types <= TYPES.keys():
                        raise NotCovered(f"its types are {', '.join(sorted(map(str, types)))}")
                    return conv.parts(x, weight, bias, self._settings(), dtype, module.training)

                self.router.note(key, self.name, parts)
        if not kernels:
            y: Tensor = type(module).forward(module, x)
            return y
        return conv.apply(kernels, self._settings(), x, weight, bias, dtype)

    def _settings(self) -> conv.Settings:
        module, padding = self.module, self.module.padding
        if module.padding_mode != "zeros":
            raise NotCovered(f"its padding mode is {module.padding_mode}")
        if isinstance(padding, str):
            pairs = zip(module.kernel_size, module.dilation, strict=True)
            totals = [(size - 1) * gap * (padding == "same") for size, gap in pairs]
            if any(total % 2 for total in totals):
                raise NotCovered("its padding differs between the two ends")
            padding = tuple(total // 2 for total in totals)
        return conv.Settings(module.stride, padding, module.dilation, module.groups)


def _members(module: nn.Module, own: Any, first: str, second: str) -> tuple[Any, Any]:
    """Two parameters or buffers. `getattr` is several times slower, but pruning and sharding
    move them to plain attributes."""
    if first in own and second in own:
        return own[first], own[second]
    return getattr(module, first), getattr(module, second)


def _is_plain(x: Any, parameter: Any) -> bool:
    """Tracers, transforms and tensor subclasses need operators that they know."""
    if type(x) is not Tensor or type(parameter) not in _PLAIN:
        return False
    if torch.compiler.is_compiling():
        return not _is_exporting()
    if torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active():
        return False
    return forward_ad._current_level < 0


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Run for real: when PyTorch 2.11's compiler traces this question, it always says yes."""
    return torch.compiler.is_exporting()


def _is_like(residual: Any, x: Tensor) -> bool:
    if type(residual) is not Tensor:
        return False
    return residual.shape == x.shape and residual.dtype == x.dtype and residual.device == x.device
