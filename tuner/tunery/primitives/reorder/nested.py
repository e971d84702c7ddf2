"""A reorder as a step of another primitive's plan."""

from functools import lru_cache

from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.problem import Tensor
from tunery.primitives.reorder import PRIMITIVE
from tunery.primitives.reorder.problem import Reorder


@lru_cache(maxsize=256)
def nested_reorder(device: Device, src: Tensor, dst: Tensor) -> Plan:
    """The cost model's choice for filling the buffer `dst.name`, padding included, from
    `src.name`. The tensors have one logical shape. The plan needs no scratch and no scalars."""
    problem = Reorder(src.dtype, dst.dtype, src.layout, dst.layout)
    candidates = (
        (each.expected_us(problem, device, config), each, config)
        for each in PRIMITIVE.implementations
        if not each.refusal(problem, device)
        for config in each.configs(problem, device)
    )
    _, best, config = min(candidates, key=lambda candidate: candidate[0])
    return best.plan(problem, device, config).nested(dst.name, {"src": src.name, "dst": dst.name})
