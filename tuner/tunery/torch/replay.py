"""A program's launches as two CUDA graphs, for a run whose pace the host would set.

The graphs work in memory of their own, and callers get copies. That memory holds one forward pass
at a time, so a call that comes while a backward pass still needs it is launched step by step.
"""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from tunery.torch.case import Tensors, applier
from tunery.torch.context import is_capturing
from tunery.torch.program import Program

# A device that lags the host by more than this share of the host's time has enough to do.
_MOST_LAG = 0.25
_SAMPLES = 3
_MOST_MEMORY = 0.25  # of what is free, for what a forward pass keeps

_cuda: Any = torch.cuda  # which has few annotations
_retired: list[object] = []


class Replay:
    def __init__(self, program: Program, members: Tensors, x: Tensor, has_backward: bool) -> None:
        """`members` are the parameters and buffers, which must stay where they are."""
        self.program = program
        self._graphs = _cuda.CUDAGraph(), _cuda.CUDAGraph()
        weakref.finalize(self, _retire, self._graphs).atexit = False
        self._stream = _cuda.current_stream(x.device)  # the last that used the graphs' memory
        self._entering = threading.Lock()
        # A backward pass that needs the memory has saved this, and autograd knows when it is over.
        self.claim: Any = torch.empty(0)
        with _captured(self._graphs[0]):
            self._x = torch.empty_like(x)
            self._y, self._kept = program.forward(self._x, keeps=has_backward)
        # What the backward graph reads in the model itself.
        own = set(map(id, members))
        self.read = [each for each in chain.from_iterable(self._kept) if id(each) in own]
        self._addresses = list(map(Tensor.data_ptr, self.read))
        if has_backward:
            _on_autograd_thread(self._capture_backward, x.device)

    def __call__(self, x: Tensor) -> Tensor:
        with self._entering:
            if self.claim._use_count() == 1 and not is_capturing():
                if self._kept:
                    return _apply(self, x.to(self._x.dtype), *self.program.parameters)
                return self.forward(x)
        return self.program(x)

    def forward(self, x: Tensor) -> Tensor:
        self._follow_stream()
        self._x.copy_(x)
        self._graphs[0].replay()
        return self._y.clone()

    def backward(self, dy: Tensor) -> Tensors:
        if is_capturing() or list(map(Tensor.data_ptr, self.read)) != self._addresses:
            return self.program.backward(list(self._kept), dy)
        self._dy.copy_(dy)
        self._graphs[1].replay()
        dx, *others = self._gradients
        present = [each for each in others if each is not None]
        copies = iter(torch._foreach_mul(present, 1) if present else ())  # in one launch
        return [
            dx if dx is None else dx.clone(),
            *[g if g is None else next(copies) for g in others],
        ]

    def _capture_backward(self) -> None:
        with _captured(self._graphs[1], self._graphs[0].pool()):
            self._dy = torch.empty_like(self._y)
            # cuBLAS has one workspace a stream, which graphs that replay side by side would share.
            self._gradients = self.program.backward(list(self._kept), self._dy, uses_blas=False)

    def _follow_stream(self) -> None:
        if (stream := _cuda.current_stream(self._x.device)) != self._stream:
            stream.wait_stream(self._stream)
            self._stream = stream


def replay_if_faster(
    program: Program, members: Tensors, x: Tensor, has_backward: bool
) -> Replay | None:
    """It runs the program several times, so the caller restores the running statistics."""
    if not x.is_cuda or torch.version.hip or is_capturing():
        return None
    x = x.detach().to(program.dtype)

    def launch(program: Program, uses_blas: bool = True) -> int:
        """Gives the bytes that the forward pass keeps."""
        y, kept = program.forward(x, keeps=has_backward)
        nbytes = sum(each.nbytes for each in chain([x, y], *kept) if each is not None)
        if has_backward:
            _on_autograd_thread(lambda: program.backward(kept, y, uses_blas), x.device)
        return nbytes

    def lag() -> float:
        _cuda.synchronize()
        started = time.perf_counter()
        launch(program)
        launched = time.perf_counter()
        _cuda.synchronize()
        return (time.perf_counter() - launched) / (launched - started)

    with torch.inference_mode(False), torch.no_grad(), _cuda.device(x.device):
        try:
            # cuDNN can't choose algorithms in a capture, nor should it while the lag is timed.
            nbytes = max(launch(program.as_captured(), uses_blas=False), launch(program))
            if max(lag() for _ in range(_SAMPLES)) > _MOST_LAG:
                return None
            has_room = nbytes <= _MOST_MEMORY * _cuda.mem_get_info()[0]
            return Replay(program, members, x, has_backward) if has_room else None
        except torch.OutOfMemoryError:
            return None


def _retire(graphs: object) -> None:
    """The garbage collector may come during any capture, which destroying a graph would break."""
    _retired.append(graphs)
    if not is_capturing():
        _retired.clear()


@contextmanager
def _captured(graph: Any, pool: Any = None) -> Iterator[None]:
    """`torch.cuda.graph` would also empty the allocator's cache."""
    with _cuda.stream(_cuda.Stream()):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            yield
        finally:
            graph.capture_end()


def _on_autograd_thread(call: Callable[[], object], device: torch.device) -> None:
    """That thread has its own library handles, and its own record of cuDNN's benchmarks."""

    def hook(gradient: Tensor) -> None:
        call()

    with torch.enable_grad():
        marker: Any = torch.empty((), device=device, requires_grad=True).clone()
    marker.register_hook(hook)
    marker.backward()


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replay: Replay, x: Tensor, *parameters: Any) -> Tensor:
        ctx.save_for_backward(x, replay.claim, *replay.read)
        ctx.replay = replay
        return replay.forward(x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x = ctx.saved_tensors[0]  # autograd refuses if any was changed or freed
        if torch.is_grad_enabled():
            return None, *ctx.replay.program.differentiable_backward(x, dy)
        return None, *ctx.replay.backward(dy)


_apply = applier(_Replayed)
