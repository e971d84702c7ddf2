"""Plans the warpgroup kernel, and the passes round it."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from math import gcd
from pathlib import Path

from tunery import codegen
from tunery.codegen import Constants, ceil_div, launch, reads, writes
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Launch, Plan, Scratch
from tunery.primitives.conv import matrices, reductions, source, timing
from tunery.primitives.conv.configs import fields
from tunery.primitives.conv.problem import Conv
from tunery.primitives.conv.warpgroup import cost
from tunery.primitives.conv.warpgroup.design import WARPGROUP, Design, Tile, designs, lag, tiles
from tunery.primitives.conv.warpgroup.work import SLICE_BYTES, Work, works
from tunery.primitives.implementation import Implementation
from tunery.records import Config

_OPENERS = 4
_HOPELESS_FACTOR = 1.6  # of the best estimate; winners have come within 1.3
_KERNELS = Path(__file__).with_name("kernels")
_SOURCES = (
    Path(codegen.__file__).with_name("matrix.h"),
    source.KERNELS / "result.h",
    source.KERNELS / "gemm_matrices.h",
    *(_KERNELS / f"{name}.h" for name in ("instructions", "loaders", "pipeline", "stores")),
    _KERNELS / "gemm.cl",
)


class WarpgroupGemm(Implementation[Conv]):
    name = "warpgroup_gemm"

    def refusal(self, problem: Conv, device: Device) -> str | None:
        # Tests say that a CPU device has matrix instructions, and then it runs their emulation.
        is_hopper = device.backend == "cuda" and device.compute_capability == 90
        if not device.matrix_instructions or (device.is_gpu and not is_hopper):
            return "it needs CUDA on sm_90"
        if len(problem.operand_types) > 1 and not problem.is_integer:
            return "it multiplies floats of one type"
        if problem.attributes.quantizer("weights_zero_point"):
            return "its weights have no zero point"
        if refusal := matrices.refusal(problem):
            return refusal
        if not works(problem, device):
            return "a group's channels are not whole vectors"
        return None

    def configs(self, problem: Conv, device: Device) -> Iterable[Config]:
        return (each._asdict() for each in _ranked(problem, device))

    def openers(self, problem: Conv, device: Device) -> Iterable[Config]:
        """The cost model errs most between tiles, so the likeliest few each get their best."""
        best: dict[tuple[int, int, bool], Design] = {}
        for each in _ranked(problem, device):
            best.setdefault((each.tile_m, each.tile_n, each.cluster == 1), each)
        return (each._asdict() for each in islice(best.values(), _OPENERS))

    def expected_us(self, problem: Conv, device: Device, config: Config) -> float:
        time_us = _ranked(problem, device)[fields(Design, config)]
        time_us += timing.PASS_US * _has_zero_point(problem)
        return time_us + reductions.bias_gradient_us(problem, device)

    def transferable(self, config: Config) -> Config:
        """Tiles and splits follow from a problem's sizes, which the cost model knows."""
        return {}

    def plan(self, problem: Conv, device: Device, config: Config) -> Plan:
        design = fields(Design, config)
        work = works(problem, device)[design.align]
        parts = reductions.Parts(work.problem, design.splits, work.result_vec)
        inner = Plan((_gemm(work, design, parts),)) + parts.finish(device)
        plan = _offsets(problem, device) + work.staging.around(_on_pieces(work, inner))
        return plan + reductions.bias_gradient(problem, device)


@lru_cache(maxsize=64)
def _ranked(problem: Conv, device: Device) -> dict[Design, float]:
    """The designs that have a chance, best first, with their expected times. Without the others,
    a config that is adapted from another problem can't be far off."""
    times: list[tuple[float, Design]] = []
    for align, work in works(problem, device).items():
        model = cost.Model(work)
        for tile in tiles(work):
            times += model.times(tile, designs(align, tile))
    times.sort()
    return {design: us for us, design in times if us <= _HOPELESS_FACTOR * times[0][0]}


def _has_zero_point(problem: Conv) -> bool:
    return problem.attributes.quantizer("src_zero_point") is not None


def _gemm(work: Work, design: Design, parts: reductions.Parts) -> Launch:
    problem, device, sharers = work.problem, work.device, design.cluster * design.splits
    tile = Tile.of(work, design.tile_m, design.tile_n, design.warpgroups)
    shared_bytes = tile.shared_bytes(design.stages, sharers)
    constants = {
        **source.constants(problem),
        **matrices.constants(problem, work.vectors),
        **parts.constants,
        **_spans(work),
        **_instruction(work, design.tile_n),
        **dict(zip(("A_ORDER", "B_ORDER"), work.orders, strict=True)),
        "TILE_M": design.tile_m,
        "TILE_N": design.tile_n,
        "STAGES": design.stages,
        "LAG": lag(work, design.stages),
        "COPY_CACHE": '"ca"' if design.cached else '"cg"',
        "PIECES": work.pieces,
        "SLICES": work.slices,
        "PLANAR": bool(work.result_plane),
        "PLANE": work.result_plane,
        "PRODUCTS": work.matrices.count,
        "HAS_ZERO_POINT": _has_zero_point(problem),
        "RESIDENT_GROUPS": tile.resident(design.stages, sharers),
        "SHARED_ELEMENTS": shared_bytes // 2,
    }
    offsets = [reads("offsets", DataType.S32)] * _has_zero_point(problem)
    return launch(
        device,
        [*source.headers(problem), *_SOURCES],
        constants,
        source.parameters(problem) + parts.parameters + offsets,
        groups=tile.number * sharers,
        threads=WARPGROUP * design.warpgroups,
        sub_group=32,
        shared_bytes=shared_bytes * device.is_gpu,
        cluster=design.cluster,
        target="sm_90a" * device.is_gpu,
    )


def _instruction(work: Work, columns: int) -> Constants:
    """wgmma names each of a thread's sums, so its text depends on the tile."""
    a, b = (each.dtype for each in work.factors)
    count, is_integer = columns // 2, work.problem.is_integer
    types = "f32.tf32.tf32" if a is DataType.F32 else f"{'s32' if is_integer else 'f32'}.{a}.{b}"
    sums = ",".join(f"%{place}" for place in range(count))
    operands = [f"{{{sums}}}", f"%{count}", f"%{count + 1}", "adds"]
    operands += ["1", "1"] * (not is_integer)  # the factors' signs
    operands += [str(int(not each.is_along_k)) for each in work.factors if a.size == 2]
    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k{SLICE_BYTES // a.size}.{types}"
    text = f"{{.reg .pred adds; setp.ne.b32 adds, %{count + 2}, 0; {name} {', '.join(operands)};}}"
    kind = "r" if is_integer else "f"
    return {
        "INSTRUCTION": f'"{text}"',
        "SUM_OPERANDS(s)": ",".join(f'"+{kind}"((s)[{place}])' for place in range(count)),
        "ELEMENT_BYTES": a.size,
        "MATRIX_TYPE": a,
    }


def _spans(work: Work) -> dict[str, int]:
    a, b = (work.problem.operands[each.operand].layout.span for each in work.factors)
    return {"A_SPAN": a, "B_SPAN": b}


def _on_pieces(work: Work, plan: Plan) -> Plan:
    """The plan, after any pass that cuts its factors into pieces."""
    if work.pieces == 1:
        return plan
    a, b = (work.problem.operands[each.operand] for each in work.factors)
    spans, threads = _spans(work), 256
    vec = gcd(4, *spans.values())
    kernel = launch(
        work.device,
        [_KERNELS / "pieces.cl"],
        {
            **spans,
            "PIECES": work.pieces,
            "VEC": vec,
            "SINGLES_BYTES": 4 * vec,
            "PIECES_BYTES": 2 * vec,
        },
        [
            reads("a", "f32", a.name),
            reads("b", "f32", b.name),
            writes("a_pieces", "bf16"),
            writes("b_pieces", "bf16"),
        ],
        groups=ceil_div(sum(spans.values()), vec * threads),
        threads=threads,
    )
    scratch = (
        Scratch("a_pieces", work.pieces * a.nbytes),
        Scratch("b_pieces", work.pieces * b.nbytes),
    )
    return Plan((kernel,), scratch) + plan.nested("cut", {a.name: "a_pieces", b.name: "b_pieces"})


def _offsets(problem: Conv, device: Device) -> Plan:
    if not _has_zero_point(problem):
        return Plan()
    shape = problem.geometry
    count = shape.taps * shape.groups * shape.oc
    kernel = launch(
        device,
        [*source.headers(problem), _KERNELS / "offsets.cl"],
        source.constants(problem),
        [*source.parameters(problem), writes("offsets", DataType.S32)],
        groups=count,
        threads=32,
    )
    return Plan((kernel,), (Scratch("offsets", 4 * count),))
