"""How a primitive describes the inputs and tolerances that its candidates are verified with."""

from collections.abc import Mapping
from dataclasses import dataclass

from tunery.plan import Plan


@dataclass(frozen=True)
class Values:
    """Seeded uniform values for one input, converted to its type. Padding is zero."""

    low: float
    high: float
    whole: bool = False  # integers from low to high, both included
    density: float = 1.0  # the share of elements that are drawn; the others are zero
    # Replaces elements that are first or last in every dimension but the channel's.
    sentinel: float | None = None
    # Added on even channels and subtracted on odd ones. The channel is dimension 1, or a
    # vector's only one.
    offset: float = 0.0


@dataclass(frozen=True)
class Tolerance:
    """An element passes within `relative * |expected| + absolute + of_largest * max |expected|`.

    The default demands equal values.
    """

    relative: float = 0.0
    absolute: float = 0.0
    of_largest: float = 0.0


@dataclass(frozen=True)
class Check:
    """One input set. It has values for every input and scalar, and a tolerance for every output."""

    name: str
    inputs: Mapping[str, Values]
    scalars: Mapping[str, float]
    tolerances: Mapping[str, Tolerance]
    # For an output that is a discontinuous function of another, such as a ReLU's mask: a plan
    # that reads the candidate's outputs and rewrites `expected_<name>`.
    derive: Plan | None = None
