"""What the calling thread is in the middle of, which decides whether Tunery's kernels may run."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_PLAIN = (Tensor, nn.Parameter, type(None))


def is_plain(x: Any, parameter: Any) -> bool:
    """Tracers, transforms and tensor subclasses need operators that they know."""
    if type(x) is not Tensor or type(parameter) not in _PLAIN:
        return False
    return not _is_exporting() if torch.compiler.is_compiling() else is_eager()


def is_eager() -> bool:
    """Whether operators simply run, with nothing that records, counts or transforms them."""
    if torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active():
        return False
    return forward_ad._current_level < 0 and not torch._C._len_torch_dispatch_stack()


def is_capturing() -> bool:
    """Whether launches are going into a CUDA graph, where they will cost the host nothing."""
    cuda: Any = torch.cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def saved_tensor_hooks() -> object:
    """Those of checkpointing or offloading, or None. They expect the same tensors each time."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def autocast_type(x: Tensor) -> torch.dtype | None:
    side = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(side) if torch.is_autocast_enabled(side) else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Run for real: when PyTorch 2.11's compiler traces this question, it always says yes."""
    return torch.compiler.is_exporting()
