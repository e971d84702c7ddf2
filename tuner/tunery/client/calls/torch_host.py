"""PyTorch tensors on the CPU, which are copied as NumPy arrays are."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from tunery.client.calls.host import HostCall
from tunery.client.calls.signature import Arguments
from tunery.errors import InputError

# The two libraries share no narrow float, so those cross as integers of their size.
_CARRIERS = {"bfloat16": "int16", "float8_e5m2": "int8", "float8_e4m3fn": "int8"}


class TorchHostCall(HostCall):
    def __call__(self, arguments: Arguments) -> dict[str, Any]:
        views = {
            each.name: _as_numpy(each.name, arguments[each.name])
            for each in self._signature.tensors
            if arguments.get(each.name) is not None
        }
        outputs = super().__call__({**arguments, **views})
        return {
            name: arguments[name] if name in views else _as_torch(array)
            for name, array in outputs.items()
        }


def _as_numpy(name: str, tensor: Any) -> NDArray[Any]:
    if not (isinstance(tensor, torch.Tensor) and tensor.is_cpu):
        raise InputError("it is not a CPU tensor, as the call's first array is", name)
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in _CARRIERS:
        return tensor.detach().numpy()
    carried = tensor.detach().view(getattr(torch, _CARRIERS[dtype])).numpy()
    return np.asarray(carried.view(getattr(ml_dtypes, dtype)))


def _as_torch(array: NDArray[Any]) -> torch.Tensor:
    name = array.dtype.name
    carried = torch.from_numpy(array.view(np.dtype(_CARRIERS.get(name, name))))
    return carried.view(getattr(torch, name))
