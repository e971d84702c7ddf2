"""The implementation that serves every convolution, and that the others are verified against."""

from math import gcd, prod

from tunery.codegen import ceil_div, launch, power_of_two
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.conv import source
from tunery.primitives.conv.problem import Conv
from tunery.primitives.implementation import ReferenceImplementation
from tunery.records import Config

_ITEMS_A_UNIT = 4096  # that keep a GPU busy


class Reference(ReferenceImplementation[Conv]):
    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        return 20 + 10 * problem.floor_us(device) + 50 * problem.flops / device.f32_gflops / 1e3

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        shape = problem.geometry
        elements = prod(problem.operands[problem.result].layout.padded_shape)
        if not elements:
            return Plan()
        biases = shape.groups * shape.oc if problem.bias and problem.is_backward_weights else 0
        places = prod(shape.dst_shape[2:]) if problem.is_backward_weights else shape.taps
        if problem.is_backward_data:
            places = prod(min(each.kernel, each.output) for each in shape.windows)
        threads = min(256 if device.is_gpu else 16, device.max_threads)
        wanted = min(places, threads, _ITEMS_A_UNIT * device.compute_units // elements)
        lanes = power_of_two(wanted if device.is_gpu else min(wanted, 2))
        size = problem.weights.dtype.size
        vec = gcd(16 // size, shape.ic) if problem.is_channels_last("weights") else 1
        constants = {
            **source.constants(problem),
            **source.result_walk(problem),
            "ELEMENTS": elements,
            "BIAS_ELEMENTS": biases,
            "LANES": lanes,
            "WEIGHTS_VEC": vec,
            "WEIGHTS_BYTES": vec * size,
        }
        files = (source.KERNELS / name for name in ("result.h", "definition.h", "reference.cl"))
        kernel = launch(
            device,
            [*source.headers(problem), *files],
            constants,
            source.parameters(problem),
            groups=ceil_div(elements + biases, threads // lanes),
            threads=threads,
        )
        return Plan((kernel,))
