"""What every reorder kernel shares: its parameters, and what becomes of one element."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

from tunery.codegen import Constants, launch, post_ops, reads, writes
from tunery.codegen.indexing import index_type, is_padding
from tunery.device import Device
from tunery.plan import Plan
from tunery.primitives.reorder.addressing import Addressing
from tunery.primitives.reorder.problem import Reorder

KERNELS = Path(__file__).with_name("kernels")


def is_integer_only(problem: Reorder) -> bool:
    """Whether no step needs a float, which would lose the low bits of an s32."""
    attributes = problem.attributes
    scales = any(each.kind == "scale" for each in attributes.quantizers)
    are_integers = problem.src_type.is_integer and problem.dst_type.is_integer
    return are_integers and not (scales or attributes.has_sum)


def one_launch(
    problem: Reorder,
    device: Device,
    files: Sequence[str | Path],
    constants: Constants,
    groups: int,
    threads: int,
) -> Plan:
    """A plan of one kernel, whose files can call `converted` of element.h."""
    attributes, src_type, dst_type = problem.attributes, problem.src_type, problem.dst_type
    indices = [f"i{dim}" for dim in range(len(problem.shape))]
    quantizers = {
        name.upper(): expression
        for name in ("src_scale", "src_zero_point", "dst_zero_point")
        if (expression := post_ops.quantizer_at(attributes, name, indices))
    }
    shared: Constants = {
        "SRC": src_type,
        "DST": dst_type,
        "INDEX": index_type(problem.src.span, problem.dst.span, prod(problem.dst.padded_shape)),
        "INDEX_PARAMETERS": ", ".join(f"INDEX {each}" for each in indices),
        "INDEX_ARGUMENTS": ", ".join(indices),
        "IS_PADDING": is_padding(problem.dst, indices),
        "KEEPS_BITS": src_type is dst_type and not attributes.changes_values,
        "IS_INTEGER_ONLY": is_integer_only(problem) and attributes.changes_values,
        "HAS_INDEXED_ATTRIBUTES": bool(attributes.tensors),
        "HAS_SUM": attributes.has_sum,
        **quantizers,
    }
    is_whole = src_type.is_integer and not ("SRC_SCALE" in quantizers or attributes.has_sum)
    epilogue = post_ops.epilogue(attributes, dst_type, problem.shape, is_whole=is_whole)
    kernel = launch(
        device,
        [epilogue, *(KERNELS / name for name in ("element.h", *files))],
        {**shared, **constants},
        [reads("src", src_type), writes("dst", dst_type), *post_ops.parameters(attributes)],
        groups=groups,
        threads=threads,
    )
    return Plan((kernel,))


def vector_launch(
    device: Device,
    file: str,
    sides: tuple[Addressing, Addressing],
    constants: Constants,
    groups: int,
    threads: int,
) -> Plan:
    """A plan of one kernel that is written over vectors.h."""
    src, dst = sides
    problem = src.walk.tile.whole.problem
    shared: dict[str, int | float | str] = {
        **src.constants(),
        **dst.constants(),
        "INDICES(item, element)": ", ".join(dst.index(dim) for dim in range(len(problem.shape))),
        "HAS_PADDING": problem.dst.padded_shape != problem.shape,
    }
    if device.backend == "cuda":
        # Left to aim at full occupancy, ptxas saves registers by waiting between loads.
        shared["RESIDENT_GROUPS"] = 1024 // threads
    return one_launch(
        problem, device, ["vectors.h", file], {**shared, **constants}, groups, threads
    )
