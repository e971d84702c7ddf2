"""What calls on device arrays share. Such arrays are used where they lie, so they must match."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from tunery.client.calls.signature import Arguments, Signature, require_shape
from tunery.errors import InputError
from tunery.layout import Layout
from tunery.primitives.problem import Role, Tensor

# Callers use the same addresses step after step, so a check of them is worth remembering.
REMEMBERED_PLACEMENTS = 64
_REMEMBERED_FINGERPRINTS = 8


class Form(NamedTuple):
    """An array's shape, and its strides in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


def form_of(tensor: Tensor) -> Form:
    """The array that holds a tensor: a strided one, or a flat one if strides can't describe it."""
    layout = tensor.layout
    if layout.strides is None or layout.offset:
        layout = Layout.plain([layout.span])
    return Form(layout.shape, tuple(step * tensor.dtype.size for step in layout.strides or ()))


class DeviceCall(ABC):
    array_type: ClassVar[type]

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._names = names = [each.name for each in signature.tensors]
        self._forms = [form_of(each) for each in signature.tensors]
        # Each output's name and place, and the place of the input whose array it shares.
        self._outputs = [
            (each.name, place, names.index(each.overwrites) if each.overwrites else None)
            for place, each in enumerate(signature.tensors)
            if each.role is not Role.INPUT
        ]
        self._passed: tuple[object, ...] = ()  # the fingerprints of recent calls that were in order

    def __call__(self, arguments: Arguments) -> dict[str, Any]:
        scalars = self._signature.scalars(arguments)
        arrays = list(map(arguments.get, self._names))
        try:
            is_known = self._fingerprint(arrays) in self._passed
        except AttributeError:  # another kind of array
            is_known = False
        if not is_known:
            for tensor, form, array in zip(
                self._signature.tensors, self._forms, arrays, strict=True
            ):
                if array is not None:
                    self._inspect(tensor, form, array)
                elif tensor.role is not Role.OUTPUT:
                    self._signature.refuse("this argument is missing", tensor.name)
            self._passed = self._fingerprint(arrays), *self._passed[:_REMEMBERED_FINGERPRINTS]
        outputs = {}
        for name, place, shared in self._outputs:
            if arrays[place] is None:
                arrays[place] = self._empty(place, arrays) if shared is None else arrays[shared]
            outputs[name] = arrays[place]
        self._run(arrays, scalars)
        return outputs

    def _inspect(self, tensor: Tensor, wanted: Form, array: Any) -> None:
        if not isinstance(array, self.array_type):
            kinds = (f"{k.__module__}.{k.__name__}" for k in (type(array), self.array_type))
            cause = "it is a {}, and the call's first array is a {}".format(*kinds)
            raise InputError(cause, tensor.name)
        self._require_here(tensor.name, array)
        dtype, form = self._describe(array)
        if dtype != tensor.dtype.numpy_name:
            cause = f"its type is {dtype}, where the problem has {tensor.dtype.numpy_name}"
            raise InputError(cause, tensor.name)
        require_shape(tensor, form.shape, wanted.shape)
        steps = zip(form.shape, form.strides, wanted.strides, strict=True)
        if tensor.nbytes and any(size > 1 and has != wants for size, has, wants in steps):
            has, wants = (_in_elements(each.strides, tensor) for each in (form, wanted))
            cause = f"its strides are {has} elements, where the problem's layout has {wants}"
            raise InputError(cause, tensor.name)

    @staticmethod
    @abstractmethod
    def _fingerprint(arrays: Sequence[Any]) -> object:
        """All that `_inspect` looks at, got as cheaply as the library allows. Some may be None."""

    @abstractmethod
    def _describe(self, array: Any) -> tuple[str, Form]:
        """The name of an array's type as NumPy spells it, and its form."""

    @abstractmethod
    def _require_here(self, name: str, array: Any) -> None:
        """Refuse an array on another device."""

    @abstractmethod
    def _empty(self, place: int, beside: Sequence[Any]) -> Any:
        """A new array for the tensor at this place, to go with the call's others."""

    @abstractmethod
    def _run(self, arrays: Sequence[Any], scalars: Mapping[str, Any]) -> None:
        """Enqueue the plan on the caller's stream. `arrays` is in the order of the tensors."""


def _in_elements(strides: Sequence[int], tensor: Tensor) -> str:
    return f"({', '.join(f'{stride / tensor.dtype.size:.15g}' for stride in strides)})"
