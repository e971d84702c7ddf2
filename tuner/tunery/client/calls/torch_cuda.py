"""PyTorch tensors on a GPU."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tunery.backends.executor import Executable
from tunery.client.calls.cuda import Launcher, require_gpu, stream_at
from tunery.client.calls.device import DeviceCall, Form
from tunery.client.calls.signature import Signature


class TorchCudaCall(DeviceCall):
    array_type = torch.Tensor

    def __init__(self, signature: Signature, executable: Executable, ordinal: int) -> None:
        super().__init__(signature)
        self._ordinal = ordinal
        self._device = torch.device("cuda", ordinal)
        self._launcher = Launcher(signature, executable, ordinal, self._borrow)
        self._makers = [
            partial(
                torch.empty_strided,
                form.shape,
                tuple(stride // tensor.dtype.size for stride in form.strides),
                dtype=getattr(torch, tensor.dtype.numpy_name),
                device=self._device,
            )
            for tensor, form in zip(signature.tensors, self._forms, strict=True)
        ]

    @staticmethod
    def _fingerprint(arrays: Sequence[Any]) -> object:
        return [a is None or (a.dtype, a.shape, a.stride(), a.get_device()) for a in arrays]

    def _describe(self, array: Any) -> tuple[str, Form]:
        strides = tuple(stride * array.itemsize for stride in array.stride())
        return str(array.dtype).removeprefix("torch."), Form(tuple(array.shape), strides)

    def _require_here(self, name: str, array: Any) -> None:
        require_gpu(name, array.get_device(), self._ordinal)

    def _empty(self, place: int, beside: Sequence[Any]) -> Any:
        return self._makers[place]()

    def _borrow(self, nbytes: int) -> tuple[Any, int]:
        owner = torch.empty(nbytes, dtype=torch.uint8, device=self._device)
        return owner, owner.data_ptr()

    def _run(self, arrays: Sequence[Any], scalars: Mapping[str, Any]) -> None:
        # What Triton and Inductor call: torch.cuda.current_stream costs as much as a launch.
        stream = stream_at(torch._C._cuda_getCurrentRawStream(self._ordinal))
        self._launcher.launch(tuple(map(torch.Tensor.data_ptr, arrays)), scalars, stream)
