"""The inputs that reorders are verified on. Every kernel must give the reference's very values."""

from tunery.device import Device
from tunery.dtypes import DataType
from tunery.primitives.attribute_checks import input_values, scalar_values
from tunery.primitives.checks import Check, Tolerance, Values
from tunery.primitives.reorder.problem import Reorder

# Past the ends of the narrower types, and in s32 past what a float holds exactly.
_WIDE = {DataType.F32: 1e5, DataType.BF16: 1e5, DataType.F16: 600.0, DataType.S32: 2e9}


def checks(problem: Reorder, device: Device) -> tuple[Check, ...]:
    def check(name: str, values: Values) -> Check:
        inputs = {**input_values(problem.attributes), "src": values, "dst": Values(0, 100)}
        return Check(name, inputs, scalar_values(problem.attributes), {"dst": Tolerance()})

    # Values that saturate would hide a misplaced element, so one set has none.
    unsigned = DataType.U8 in (problem.src_type, problem.dst_type)
    wide = _WIDE.get(problem.src_type, 280.0)
    return check("saturating", Values(-wide, wide)), check(
        "random", Values(-99 * (not unsigned), 99)
    )
