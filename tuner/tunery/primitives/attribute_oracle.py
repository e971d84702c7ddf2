"""Scales, zero points and post-ops in float64 NumPy, for the primitives' oracles."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.primitives.attributes import Attributes
from tunery.primitives.post_ops import ELTWISE

Array = NDArray[Any]

_erf = np.vectorize(math.erf, otypes=[np.float64])
# Of the value, and then the constants or the operands.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "clip": lambda v, a, b: np.where(v > b, b, np.maximum(v, a)),
    "elu": lambda v, a: np.where(v > 0, v, a * np.expm1(v)),
    "exp": np.exp,
    "gelu_erf": lambda v: v * (1 + _erf(v / math.sqrt(2))) / 2,
    "gelu_tanh": lambda v: v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2,
    "hardsigmoid": lambda v, a, b: np.clip(a * v + b, 0, 1),
    "hardswish": lambda v, a, b: v * np.clip(a * v + b, 0, 1),
    "linear": lambda v, a, b: a * v + b,
    "log": np.log,
    "logistic": lambda v: 1 / (1 + np.exp(-v)),
    "mish": lambda v: v * np.tanh(np.logaddexp(0, v)),
    "pow": lambda v, a, b: a * v**b,
    "relu": lambda v, a: np.where(v > 0, v, a * v),
    "round": np.rint,
    "soft_relu": lambda v, a: np.logaddexp(0, a * v) / a,
    "sqrt": np.sqrt,
    "square": np.square,
    "swish": lambda v, a: v / (1 + np.exp(-a * v)),
    "tanh": np.tanh,
    "prelu": lambda v, x: np.where(v > 0, v, x * v),
    "select": lambda v, x, condition: np.where(condition, v, x),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.fmin,
    "max": np.fmax,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def quantizer_values(
    attributes: Attributes, name: str, inputs: Mapping[str, Array], scalars: Mapping[str, float]
) -> Array:
    """A scale or zero point that broadcasts against its tensor. An absent one is neutral."""
    quantizer = attributes.quantizer(name)
    if quantizer is None:
        return np.array(float(name.endswith("scale")))
    if not quantizer.mask:
        return np.array(float(scalars[name]))
    values = inputs[name].astype(np.float64).reshape(quantizer.extents)
    for dim, group in enumerate(quantizer.groups):
        values = values.repeat(group, dim)
    return values


def finish(
    attributes: Attributes, values: Array, inputs: Mapping[str, Array], scalars: Mapping[str, float]
) -> Array:
    """What the epilogue gives. With a sum, `inputs` has the old `dst` in its stored type."""
    with np.errstate(all="ignore"):
        for post_op in attributes.post_ops:
            constants = [scalars[each.name] for each in post_op.scalars]
            if post_op.kind == "sum":
                old = inputs["dst"].view(post_op.dtype.numpy) if post_op.dtype else inputs["dst"]
                values = values + constants[0] * (old.astype(np.float64) - constants[1])
                continue
            operands = [inputs[each.name].astype(np.float64) for each in post_op.tensors]
            used = constants[: ELTWISE.get(post_op.kind, 0)]
            values = _FUNCTIONS[post_op.kind](values, *used, *operands).astype(np.float64)
            values = values * math.prod(constants[2:])
        scale, zero_point = (
            quantizer_values(attributes, name, inputs, scalars)
            for name in ("dst_scale", "dst_zero_point")
        )
        finished: Array = values / scale + zero_point
    return finished
