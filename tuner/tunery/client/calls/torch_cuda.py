"""PyTorch tensors on a GPU."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from tunery.backends.executor import Executable
from tunery.client.calls.cuda import Launcher, require_gpu, stream_at
from tunery.client.calls.device import DeviceCall, Form, form_of
from tunery.client.calls.signature import Signature
from tunery.primitives.problem import Tensor


class TorchCudaCall(DeviceCall):
    array_type = torch.Tensor

    def __init__(self, signature: Signature, executable: Executable, ordinal: int) -> None:
        super().__init__(signature)
        self._ordinal = ordinal
        self._device = torch.device("cuda", ordinal)
        self._launcher = Launcher(signature, executable, ordinal, self._borrow)
        self._strides_and_types = {
            each.name: (
                [stride // each.dtype.size for stride in form_of(each).strides],
                getattr(torch, each.dtype.numpy_name),
            )
            for each in signature.tensors
        }

    @staticmethod
    def _fingerprint(array: Any) -> Hashable:
        return array.dtype, array.shape, array.stride(), array.get_device()

    def _describe(self, array: Any) -> tuple[str, Form]:
        strides = tuple(stride * array.itemsize for stride in array.stride())
        return str(array.dtype).removeprefix("torch."), Form(tuple(array.shape), strides)

    def _require_here(self, name: str, array: Any) -> None:
        require_gpu(name, array.get_device(), self._ordinal)

    def _empty(self, tensor: Tensor, form: Form, beside: Mapping[str, Any]) -> Any:
        strides, dtype = self._strides_and_types[tensor.name]
        return torch.empty_strided(form.shape, strides, dtype=dtype, device=self._device)

    def _borrow(self, nbytes: int) -> tuple[Any, int]:
        owner = torch.empty(nbytes, dtype=torch.uint8, device=self._device)
        return owner, owner.data_ptr()

    def _run(self, arrays: Mapping[str, Any], scalars: Mapping[str, Any]) -> None:
        # What Triton and Inductor call: torch.cuda.current_stream costs as much as a launch.
        stream = stream_at(torch._C._cuda_getCurrentRawStream(self._ordinal))
        self._launcher.launch(tuple(map(torch.Tensor.data_ptr, arrays.values())), scalars, stream)
