"""The arguments that a problem takes, and the checks that are the same for every kind of array."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from operator import is_
from typing import Any, NoReturn

import numpy as np

from tunery.errors import InputError
from tunery.primitives.problem import ALIGNMENT, Problem, Role, Scalar, Tensor

Arguments = dict[str, Any]

_LARGEST_F32 = float(np.finfo(np.float32).max)


class Signature:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tensors = problem.tensors
        self.first = (problem.inputs or problem.outputs)[0].name  # which sets the kind of array
        self._sizes = [each.nbytes for each in self.tensors]
        self._scalars = [each.name for each in problem.scalars]
        self._names = frozenset([*(each.name for each in self.tensors), *self._scalars])
        # The last values that were passed, and what they were converted to.
        self._last: tuple[Sequence[Any], Mapping[str, Any]] = [object()] * len(self._scalars), {}

    def require_names(self, arguments: Arguments) -> None:
        if not self._names.issuperset(arguments):
            self.refuse("the problem has no such argument", min(arguments.keys() - self._names))
        for tensor in self.problem.inputs:
            if arguments.get(tensor.name) is None:
                self.refuse("this argument is missing", tensor.name)

    def scalars(self, arguments: Arguments) -> Mapping[str, Any]:
        """The run-time values as kernels take them."""
        last, values = self._last
        if all(map(is_, map(arguments.get, self._scalars), last)):
            return values
        passed, converted = list(map(arguments.get, self._scalars)), {}
        for scalar, value in zip(self.problem.scalars, passed, strict=True):
            if value is None and (value := scalar.value) is None:
                self.refuse("the problem leaves this value open, so it must be passed", scalar.name)
            converted[scalar.name] = scalar.dtype.numpy.type(_number(scalar, value))
        if all(isinstance(each, float | int | None) for each in passed):  # an array may change
            self._last = passed, converted
        return converted

    def refuse(self, cause: str, name: str) -> NoReturn:
        takes, gives = ([t.name for t in ts] for ts in (self.problem.inputs, self.problem.outputs))
        raise InputError(
            f"{cause}. `{self.problem.text}` takes {', '.join([*takes, *self._scalars])}, "
            f"and gives {', '.join(gives)}",
            name,
        )

    def require_placement(self, addresses: Sequence[int]) -> None:
        """Refuse buffers that are misaligned, or overlap where one of them is written."""
        end = 0
        for start, nbytes in sorted(zip(addresses, self._sizes, strict=True)):
            if start < end or start % ALIGNMENT:
                return self._require_harmless(addresses)
            end = start + nbytes
        return None

    def _require_harmless(self, addresses: Sequence[int]) -> None:
        placed = [(t, at) for t, at in zip(self.tensors, addresses, strict=True) if t.nbytes]
        for tensor, address in placed:
            if address % ALIGNMENT:
                cause = f"its address must be a multiple of {ALIGNMENT} bytes; pass a copy"
                raise InputError(cause, tensor.name)
        for (first, here), (second, there) in combinations(placed, 2):
            overlap = here < there + second.nbytes and there < here + first.nbytes
            if first.name == second.overwrites or second.name == first.overwrites:
                if here != there:
                    cause = f"the problem is in place, so it must be the array {first.name}"
                    raise InputError(cause, second.name)
            elif overlap:
                require_read_only(first, second)


def require_read_only(first: Tensor, second: Tensor) -> None:
    """Refuse two tensors that share memory, unless both are only read."""
    if first.role is not Role.INPUT or second.role is not Role.INPUT:
        cause = f"it overlaps {first.name}, and the problem is not in place for these two"
        raise InputError(cause, second.name)


def require_shape(tensor: Tensor, shape: Sequence[int], wanted: Sequence[int]) -> None:
    if tuple(shape) != tuple(wanted):
        order = "in logical order" if wanted == tensor.layout.shape else "as a flat buffer"
        cause = f"its shape is {tuple(shape)}, where the problem has {tuple(wanted)} {order}"
        raise InputError(cause, tensor.name)


def _number(scalar: Scalar, value: Any) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = math.nan
    if scalar.dtype.is_integer:
        limits = np.iinfo(scalar.dtype.numpy)
        if not (number.is_integer() and limits.min <= number <= limits.max):
            raise InputError(f"a whole number that {scalar.dtype} holds was expected", scalar.name)
    elif not abs(number) <= _LARGEST_F32:
        raise InputError("a finite number was expected", scalar.name)
    return number
