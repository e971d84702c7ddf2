"""The implementation that serves every batch norm, and that the others are verified against."""

from tunery.codegen import ceil_div, launch
from tunery.device import Device
from tunery.plan import Fill, Plan
from tunery.primitives.bnorm import source
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.view import exact_view
from tunery.primitives.implementation import ReferenceImplementation
from tunery.primitives.problem import Role
from tunery.records import Config


class Reference(ReferenceImplementation[BatchNorm]):
    def expected_us(self, problem: BatchNorm, device: Device, config: Config) -> float:
        return 20 + 50 * problem.floor_us(device)

    def plan(self, problem: BatchNorm, device: Device, config: Config) -> Plan:
        if 0 in problem.shape:  # sums over nothing are zero
            outputs = (each for each in problem.tensors if each.role is Role.OUTPUT and each.nbytes)
            return Plan(tuple(Fill(each.name, each.nbytes) for each in outputs))
        tensor = exact_view(problem, 1)
        lanes = 1 if tensor.is_planar else tensor.lane_counts(16)[-1]
        constants = {
            **source.constants(problem, tensor, lanes, mask_bits=1),
            "PASSES": problem.reduces * (1 + problem.is_forward),
        }
        kernel = launch(
            device,
            [*source.FORMULAS, source.KERNELS / "reference.cl"],
            constants,
            source.parameters(problem),
            groups=ceil_div(tensor.columns, lanes),
            threads=min(512 if device.is_gpu else 16, device.max_threads),
        )
        return source.clear_workspace(problem, constants) + Plan((kernel,))
