"""What runs as Ray tasks, ahead of a device."""

from tunery.device import Device
from tunery.plan import Kernel
from tunery.primitives import parse_problem, primitive
from tunery.records import Candidate
from tunery.search.choices import Choices


def build(device: Device, kernel: Kernel) -> bytes:
    from tunery.backends.cuda import compile_kernel  # only nodes with such a GPU have CuPy

    return compile_kernel(device, kernel)


def opening_kernels(device: Device, problem: str) -> tuple[Kernel, ...]:
    """Kernels that the device would wait for at the start of any search of a problem."""
    choices = Choices(parse_problem(problem), device)
    reference = Candidate(primitive(choices.problem.kind).reference.name, {})
    candidates = filter(None, (choices.adapt(reference), choices.default()))
    return tuple(kernel for each in candidates for kernel in choices.plan(each).kernels)
