"""What calls on device arrays share. Such arrays are used where they lie, so they must match."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from tunery.client.calls.signature import Arguments, Signature, require_shape
from tunery.errors import InputError
from tunery.layout import Layout
from tunery.primitives.problem import Role, Tensor

# Callers use the same addresses step after step, so a check of them is worth remembering.
REMEMBERED_PLACEMENTS = 64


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
        # With each tensor, the fingerprints of arrays that have passed `_inspect`.
        self._slots: list[tuple[str, Tensor, Form, set[Hashable]]] = [
            (each.name, each, form_of(each), set()) for each in signature.tensors
        ]

    def __call__(self, arguments: Arguments) -> dict[str, Any]:
        signature, array_type, fingerprint = self._signature, self.array_type, self._fingerprint
        scalars = signature.scalars(arguments)
        arrays: dict[str, Any] = {}
        for name, tensor, form, passed in self._slots:
            array = arguments.get(name)
            if array is None:
                if tensor.role is not Role.OUTPUT:
                    signature.refuse("this argument is missing", name)
                shared = tensor.overwrites
                array = arguments.get(shared) if shared else self._empty(tensor, form, arrays)
            elif not isinstance(array, array_type) or fingerprint(array) not in passed:
                self._inspect(tensor, form, array)
                passed.add(fingerprint(array))
            arrays[name] = array
        self._run(arrays, scalars)
        return {name: arrays[name] for name in signature.outputs}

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
    def _fingerprint(array: Any) -> Hashable:
        """All that `_inspect` looks at, got as cheaply as the library allows."""

    @abstractmethod
    def _describe(self, array: Any) -> tuple[str, Form]:
        """The name of an array's type as NumPy spells it, and its form."""

    @abstractmethod
    def _require_here(self, name: str, array: Any) -> None:
        """Refuse an array on another device."""

    @abstractmethod
    def _empty(self, tensor: Tensor, form: Form, beside: Mapping[str, Any]) -> Any:
        """A new output, to go with the arrays that have been checked so far."""

    @abstractmethod
    def _run(self, arrays: Mapping[str, Any], scalars: Mapping[str, Any]) -> None:
        """Enqueue the plan on the caller's stream. `arrays` is in the order of the tensors."""


def _in_elements(strides: Sequence[int], tensor: Tensor) -> str:
    return f"({', '.join(f'{stride / tensor.dtype.size:.15g}' for stride in strides)})"
