"""What verification gives to attributes. No value is neutral, and each has so few digits that
arithmetic on small integers stays exact, however a compiler fuses it."""

from tunery.dtypes import DataType
from tunery.primitives.attributes import Attributes
from tunery.primitives.checks import Values

_QUANTIZERS = {
    "src_scale": 0.25,
    "weights_scale": 0.75,
    "dst_scale": 2.0,
    "src_zero_point": 2,
    "weights_zero_point": 1,
    "dst_zero_point": 3,
}
_CONSTANTS = {"sum": (0.5, 2.0), "clip": (-2.5, 6.5), "pow": (0.75, 2.0)}
_OTHER_CONSTANTS = (0.375, 0.25, 1.5)


def scalar_values(attributes: Attributes) -> dict[str, float]:
    values = {each.name: _QUANTIZERS[each.name] for each in attributes.quantizers if not each.mask}
    for post_op in attributes.post_ops:
        constants = (*_CONSTANTS.get(post_op.kind, _OTHER_CONSTANTS[:2]), _OTHER_CONSTANTS[2])
        values |= zip((each.name for each in post_op.scalars), constants, strict=False)
    return values


def input_values(attributes: Attributes) -> dict[str, Values]:
    values = {each.name: Values(1, 4, whole=True) for each in attributes.quantizers if each.mask}
    for post_op in attributes.post_ops:
        for tensor in post_op.tensors:
            is_positive = post_op.kind in ("mul", "div") or tensor.dtype is DataType.U8
            low = 2 if post_op.mask == 0 and post_op.kind != "select" else 1 if is_positive else -3
            values[tensor.name] = Values(low, 3, whole=True)
    return values
