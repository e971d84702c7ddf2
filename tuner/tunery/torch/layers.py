"""The `forward` that an optimized layer gets. The module and its parameters stay as they are.

Each looks its call up by a key that is cheap to build, and runs PyTorch's own `forward` unless
kernels are ready for that key.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tunery.torch import bnorm, conv
from tunery.torch.case import TYPES, Kernels, NotCovered, Part, Step
from tunery.torch.context import autocast_type, is_plain
from tunery.torch.router import Route, Router

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)

_RANKS = {nn.BatchNorm1d: (2, 3), nn.BatchNorm2d: (4,), nn.BatchNorm3d: (5,)}


class Forward:
    """Stands in for a module's `forward`. Exporters and trainers inspect that, and see the
    original."""

    module: Any
    router: Router

    @property
    def __wrapped__(self) -> Any:
        return type(self.module).forward.__get__(self.module)

    @property
    def __code__(self) -> Any:
        return type(self.module).forward.__code__


class LayerForward(Forward):
    def __init__(self, module: Any, name: str, router: Router) -> None:
        self.module, self.name, self.router = module, name, router

    def parameters(self) -> tuple[Any, Any]:
        return _members(self.module, self.module._parameters, "weight", "bias")


class BatchNormForward(LayerForward):
    def __call__(
        self,
        input: Tensor,
        residual: Any = None,
        limit: float | None = None,
        in_place: bool = False,
    ) -> Tensor:
        """With a limit, also adds any residual and clamps to between zero and that."""
        x, module = input, self.module
        if type(module) not in BATCH_NORMS:  # parametrized since
            return bnorm.finish(type(module).forward(module, x), residual, limit)
        if residual is not None and type(x) is Tensor and not is_like(residual, x):
            y = self(x)
            return bnorm.finish(y.add_(residual) if in_place else y + residual, None, limit)
        scale, shift = self.parameters()
        route = self._route(x, residual, limit, scale, shift)
        if not (kernels := route and route.for_one_layer()):
            return bnorm.finish(type(module).forward(module, x), residual, limit)
        step = self._step(kernels)
        if (count := self.count()) is not None:
            if module.momentum is None:
                step = step._replace(momentum=1 / float(count.add_(1)))
            else:
                self.router.increment([count])
        return bnorm.apply(step, x, residual, scale, shift)

    def step(self, x: Tensor, residual: Any, limit: float | None, in_place: bool) -> Step | None:
        """What a call would do as part of a run, if it can be one."""
        if self.module.momentum is None or not (residual is None or is_like(residual, x)):
            return None
        route = self._route(x, residual, limit, *self.parameters(), notes=False)
        return self._step(route.kernels) if route and route.kernels else None

    def count(self) -> Tensor | None:
        """The count of batches, if a call adds to it."""
        module = self.module
        is_counted = module.training and module.track_running_stats
        return module.num_batches_tracked if is_counted else None

    def _step(self, kernels: Kernels) -> bnorm.BatchNormStep:
        module = self.module
        if module.training and not module.track_running_stats:
            return bnorm.BatchNormStep(kernels, None, None, None)
        mean, variance = _members(module, module._buffers, "running_mean", "running_var")
        updates = module.training and mean is not None
        momentum = float(module.momentum or 0) if updates else None
        return bnorm.BatchNormStep(kernels, mean, variance, momentum)

    def _route(
        self,
        x: Tensor,
        residual: Any,
        limit: float | None,
        scale: Any,
        shift: Any,
        notes: bool = True,
    ) -> Route | None:
        if not is_plain(x, scale):
            return None
        module = self.module
        mean, _ = _members(module, module._buffers, "running_mean", "running_var")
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
        route = self.router.routes.get(key)
        if notes and self.router.is_curious(route):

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
        return route


class ConvForward(LayerForward):
    def __call__(self, input: Tensor) -> Tensor:
        x, module = input, self.module
        # Once it is parametrized, reading its weight computes it, and may advance an iteration.
        if type(module) in CONVOLUTIONS:
            weight, bias = self.parameters()
            route = self._route(x, weight, bias)
            if kernels := route and route.for_one_layer():
                return conv.apply(kernels, self._settings(), x, weight, bias, _multiplied(x))
        y: Tensor = type(module).forward(module, x)
        return y

    def step(self, x: Tensor) -> Step | None:
        """What a call would do as part of a run, if it can be one."""
        weight, bias = self.parameters()
        route = self._route(x, weight, bias, notes=False)
        if route is None or not route.is_covered:
            return None
        wanted = x.requires_grad, weight.requires_grad, bias is not None and bias.requires_grad
        settings, dtype = self._settings(), _multiplied(x)
        return conv.ConvStep(route.kernels, settings, dtype, wanted, route.pays_alone)

    def _route(self, x: Tensor, weight: Tensor, bias: Any, notes: bool = True) -> Route | None:
        if not is_plain(x, weight):
            return None
        module, dtype, is_cast = self.module, _multiplied(x), autocast_type(x) is not None
        key = (
            *(x.shape, x.stride(), dtype, x.device, is_cast, module.training),
            *(weight.shape, weight.stride(), weight.dtype, bias is not None and bias.dtype),
            *(module.stride, module.padding, module.dilation, module.padding_mode),
            *(module.groups, torch.is_grad_enabled() and (x.requires_grad, weight.requires_grad)),
            *(dtype == torch.float32 and conv.allows_tf32(), conv.is_deterministic()),
        )
        route = self.router.routes.get(key)
        if notes and self.router.is_curious(route):

            def parts() -> list[Part]:
                types = {each.dtype for each in (x, weight, bias) if each is not None}
                if (len(types) > 1 and not is_cast) or not types <= TYPES.keys():
                    raise NotCovered(f"its types are {', '.join(sorted(map(str, types)))}")
                return conv.parts(x, weight, bias, self._settings(), dtype, module.training)

            self.router.note(key, self.name, parts)
        return route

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


def _multiplied(x: Tensor) -> torch.dtype:
    """The type in which a convolution of this tensor is computed."""
    return (autocast_type(x) or x.dtype) if x.dtype in TYPES else x.dtype


def _members(module: nn.Module, own: Any, first: str, second: str) -> tuple[Any, Any]:
    """Two parameters or buffers. `getattr` is several times slower, but pruning and sharding
    move them to plain attributes."""
    if first in own and second in own:
        return own[first], own[second]
    return getattr(module, first), getattr(module, second)


def is_like(residual: Any, x: Tensor) -> bool:
    if type(residual) is not Tensor:
        return False
    return residual.shape == x.shape and residual.dtype == x.dtype and residual.device == x.device
