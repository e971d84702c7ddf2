"""Layer normalization, as an example of a primitive that another package adds to Tunery."""

from tunery.device import Device
from tunery.primitives.checks import Check, Tolerance, Values
from tunery.primitives.implementation import Primitive
from tunery_layernorm.implementations import Reference, RowPerGroup
from tunery_layernorm.problem import LayerNorm


def checks(problem: LayerNorm, device: Device) -> list[Check]:
    """A value that is dropped from a sum shows on the first set, and cancellation on the second."""
    parameters = {"scale": Values(0.5, 1.5), "shift": Values(-1, 1)}
    sources = {
        "small integer": Values(-2, 2, whole=True, sentinel=32),
        "far from zero": Values(28, 32),
    }
    tolerances = {"dst": Tolerance(relative=1.01 * problem.dtype.epsilon + 1e-4, absolute=5e-4)}
    return [
        Check(name, {"src": values, **parameters}, {"eps": 0.02}, tolerances)
        for name, values in sources.items()
    ]


PRIMITIVE = Primitive(
    LayerNorm,
    implementations=(RowPerGroup(), Reference()),
    checks=checks,
    examples=("layernorm --dt=bf16 rows37cols200",),
)
