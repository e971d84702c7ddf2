"""Turns configs into vectors whose distances say how alike their speeds are likely to be."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Value = int | float | str | bool
Point = Mapping[str, Value]
Vector = NDArray[np.float64]
Matrix = NDArray[np.float32]
Indices = NDArray[np.intp]

IMPLEMENTATION = "implementation"

# How much each view of a parameter is expected to matter, until trials show otherwise.
_WEIGHT_OF_IMPLEMENTATION = 0.8
_WEIGHT_OF_SIZE = 0.6
_WEIGHT_OF_CHOICE = 0.3
_WEIGHT_OF_ROUNDNESS = 0.09
_WEIGHT_OF_ALIGNMENT = 0.06
_WEIGHT_OF_EXACT_VALUE = 0.05

_MOST_CATEGORIES = 48


class PriorTrial(NamedTuple):
    config: Point
    time: float  # infinite for a failure
    place: int | None  # in the space


@dataclass(frozen=True)
class _View:
    """One way to look at a parameter: a row of columns for each of its values."""

    table: Vector
    weight: float


class Encoding:
    """The columns of a space. They fall into groups, and a model learns one weight a group.

    Any config can be encoded, also one with values or keys that the space lacks.
    """

    def __init__(self, configs: Sequence[Point]) -> None:
        names = sorted({name for config in configs for name in config})
        parameters = (_Parameter(name, configs) for name in names)
        self._parameters = [each for each in parameters if len(each.values) > 1]
        views = [view for each in self._parameters for view in each.views(each.values)]
        self.weights = np.array([view.weight for view in views])
        self.groups = np.repeat(np.arange(len(views)), [view.table.shape[1] for view in views])

    def encode(self, configs: Sequence[Point]) -> Matrix:
        columns = [np.empty((len(configs), 0), np.float32)]
        for parameter in self._parameters:
            values, codes = parameter.read(configs)
            columns += [view.table.astype(np.float32)[codes] for view in parameter.views(values)]
        return np.hstack(columns)

    def oddness(self, configs: Sequence[Point]) -> Vector:
        """How many of each config's sizes are not powers of two."""
        count = np.zeros(len(configs))
        for parameter in self._parameters:
            if parameter.has_odd_sizes:
                values, codes = parameter.read(configs)
                numbers = _numbers(values)
                count += (_alignment(numbers) < numbers)[codes]
        return count


class _Parameter:
    """One key of the configs. None stands for its value in a config that lacks it."""

    def __init__(self, name: str, configs: Sequence[Point]) -> None:
        self._name = name
        counts = Counter([config.get(name) for config in configs])
        self.values = [value for value, _ in counts.most_common()]
        numbers = _numbers(self.values)
        self._numbers = numbers = np.unique(numbers[~np.isnan(numbers)])
        self._is_ordered = len(numbers) > 2
        is_size = self._is_ordered and bool(np.all((numbers >= 1) & (numbers % 1 == 0)))
        self.has_odd_sizes = is_size and bool(np.any(_alignment(numbers) < numbers))

    def read(self, configs: Sequence[Point]) -> tuple[list[Value | None], Indices]:
        """The distinct values in the configs, and the place among them of each config's."""
        name = self._name
        column = [config.get(name) for config in configs]
        places = {value: place for place, value in enumerate(dict.fromkeys(column))}
        return list(places), np.fromiter(map(places.__getitem__, column), np.intp, len(column))

    def views(self, values: Sequence[Value | None]) -> Iterator[_View]:
        if not self._is_ordered:
            is_implementation = self._name == IMPLEMENTATION
            weight = _WEIGHT_OF_IMPLEMENTATION if is_implementation else _WEIGHT_OF_CHOICE
            yield _View(_one_hot(values, self.values), weight)
            return
        numbers = _numbers(values)
        yield _View(_scaled(self._size(numbers), self._size(self._numbers)), _WEIGHT_OF_SIZE)
        yield _View(_one_hot(values, self.values), _WEIGHT_OF_EXACT_VALUE)
        if self.has_odd_sizes:
            alignment = _alignment(numbers)
            yield _View((alignment == numbers)[:, None].astype(float), _WEIGHT_OF_ROUNDNESS)
            known = np.log2(_alignment(self._numbers))
            yield _View(_scaled(np.log2(alignment), known), _WEIGHT_OF_ALIGNMENT)

    def _size(self, numbers: Vector) -> Vector:
        """Logarithmic, since doubling a tile matters about as much at any size."""
        least = self._numbers.min()
        if least > 0:
            return np.asarray(np.log(np.maximum(numbers, least / 2)))
        step = max(np.diff(self._numbers).min(), np.ptp(self._numbers) / 1e6)
        return np.asarray(np.arcsinh(numbers / step))


def _numbers(values: Sequence[Value | None]) -> Vector:
    """NaN for what is not a finite number."""
    numbers = np.array([value if isinstance(value, Real) else np.nan for value in values], float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _alignment(numbers: Vector) -> Vector:
    """The largest power of two that divides each."""
    whole = np.clip(np.nan_to_num(numbers), 1, 2**62).astype(np.int64)
    return np.where(np.isnan(numbers), np.nan, whole & -whole)


def _scaled(numbers: Vector, known: Vector) -> Vector:
    """One column, in which `known` spans 0 to 1 and NaN lies halfway."""
    column: Vector = np.clip((numbers - known.min()) / (np.ptp(known) or 1), -1, 2)
    return np.nan_to_num(column, nan=0.5)[:, None]


def _one_hot(values: Sequence[Value | None], known: Sequence[Value | None]) -> Vector:
    """Columns in which different values are a distance of 1 apart."""
    if len(known) == 2:
        return np.array([[known.index(value) if value in known else 0.5] for value in values])
    matches = [[value == each for each in known[:_MOST_CATEGORIES]] for value in values]
    return np.where(matches, math.sqrt(0.5), 0.0)
