"""Reorder in NumPy, rounding where kernels do, so that results can be compared bit for bit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.primitives.attribute_oracle import quantizer_values
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.source import is_integer_only


def expected(
    problem: Reorder, inputs: Mapping[str, NDArray[Any]], scalars: Mapping[str, float]
) -> NDArray[Any]:
    """The destination in logical order. With a sum, `inputs` has the old `dst`."""
    attributes, src = problem.attributes, inputs["src"]
    if problem.src_type is problem.dst_type and not attributes.changes_values:
        return src
    precision = np.float64 if is_integer_only(problem) else np.float32

    def quantizer(name: str) -> NDArray[Any]:
        return quantizer_values(attributes, name, inputs, scalars).astype(precision)

    with np.errstate(all="ignore"):
        values = (src.astype(precision) - quantizer("src_zero_point")) * quantizer("src_scale")
        for post_op in attributes.post_ops:
            scale, zero_point = (np.float32(scalars[each.name]) for each in post_op.scalars)
            old = inputs["dst"].view((post_op.dtype or problem.dst_type).numpy).astype(np.float32)
            # One fused multiply-add: the product is not rounded.
            values = (np.float64(scale) * (old - zero_point) + values).astype(np.float32)
        values = values / quantizer("dst_scale")
        if attributes.quantizer("dst_zero_point"):  # adding 0 would lose the sign of -0
            values = values + quantizer("dst_zero_point")
        return problem.dst_type.convert(values)
