"""The versioned form in which `/v1/plan` hands a plan to runtimes in other languages.

It is apart from `tunery.plan` so that the engine can change while this stays. New fields may
appear within a version. A change that an older runtime would run wrongly raises the version.
"""

from dataclasses import dataclass
from typing import Literal

from tunery.client.rendering import render
from tunery.device import BackendName, Device
from tunery.dtypes import DataType
from tunery.layout import Axis
from tunery.plan import Fill, Launch, Plan, Scratch, Step
from tunery.primitives import parse_problem
from tunery.primitives.problem import ALIGNMENT, Problem, Role, Scalar, Tensor
from tunery.records import Result

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class TensorDescription:
    """A buffer that the caller provides. An element's offset, in elements, is `offset` plus the
    sum over `axes` of `index[dim] / weight % size * stride`."""

    name: str
    role: Role
    dtype: DataType
    nbytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # null for a blocked layout
    axes: tuple[Axis, ...]
    offset: int
    overwrites: str | None  # the input whose buffer this output shares


@dataclass(frozen=True)
class KernelDescription:
    """A whole translation unit, which includes no file."""

    entry_point: str
    source: str
    options: tuple[str, ...]
    architecture: str  # what to compile CUDA or HIP source for


@dataclass(frozen=True)
class LaunchStep:
    """Run `groups` work-groups of `threads`. Each argument names a tensor, scalar or scratch."""

    kernel: int  # a place in `kernels`
    args: tuple[str, ...]
    groups: int
    threads: int
    shared_bytes: int
    cooperative: bool
    cluster: int
    kind: Literal["launch"] = "launch"


@dataclass(frozen=True)
class FillStep:
    """Set the first `nbytes` of a buffer to zero."""

    buffer: str
    nbytes: int
    kind: Literal["fill"] = "fill"


@dataclass(frozen=True)
class LibraryStep:
    """Call a vendor library. A plan asked for with `libraries=none` has no such step."""

    library: str
    version: str
    request: str
    args: tuple[str, ...]
    kind: Literal["library"] = "library"


@dataclass(frozen=True)
class PlanDescription:
    """The steps run in order, on one in-order queue or stream."""

    schema_version: int
    backend: BackendName
    alignment: int  # of every buffer's address, in bytes
    tensors: tuple[TensorDescription, ...]
    scalars: tuple[Scalar, ...]
    scratch: tuple[Scratch, ...]
    kernels: tuple[KernelDescription, ...]
    steps: tuple[LaunchStep | FillStep | LibraryStep, ...]


@dataclass(frozen=True, kw_only=True)
class PlannedResult(Result):
    """A result and its plan."""

    plan: PlanDescription


def with_plan(result: Result, device: Device) -> PlannedResult:
    """Render a result's plan. If that isn't the plan that was timed, it is no longer exact."""
    problem = parse_problem(result.problem)
    result, plan = render(problem, device, result)
    fields = {name: getattr(result, name) for name in Result.__dataclass_fields__}
    return PlannedResult(**fields, plan=describe(plan, problem, device))


def describe(plan: Plan, problem: Problem, device: Device) -> PlanDescription:
    kernels = list(dict.fromkeys(plan.kernels))

    def describe_step(step: Step) -> LaunchStep | FillStep | LibraryStep:
        if isinstance(step, Launch):
            grid = step.groups, step.threads, step.shared_bytes, step.cooperative, step.cluster
            return LaunchStep(kernels.index(step.kernel), step.args, *grid)
        if isinstance(step, Fill):
            return FillStep(step.buffer, step.nbytes)
        return LibraryStep(step.library, step.version, step.request, step.args)

    return PlanDescription(
        schema_version=SCHEMA_VERSION,
        backend=device.backend,
        alignment=ALIGNMENT,
        tensors=tuple(map(_describe_tensor, problem.tensors)),
        scalars=problem.scalars,
        scratch=plan.scratch,
        kernels=tuple(
            KernelDescription(k.name, k.source, k.options, k.target or device.architecture)
            for k in kernels
        ),
        steps=tuple(map(describe_step, plan.steps)),
    )


def _describe_tensor(tensor: Tensor) -> TensorDescription:
    layout = tensor.layout
    return TensorDescription(
        name=tensor.name,
        role=tensor.role,
        dtype=tensor.dtype,
        nbytes=tensor.nbytes,
        shape=layout.shape,
        strides=layout.strides,
        axes=layout.axes,
        offset=layout.offset,
        overwrites=tensor.overwrites,
    )
