"""A problem as the kernel gets it: padded, in layouts that it reads, and perhaps in pieces."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import gcd

from tunery.codegen import ceil_div
from tunery.device import Device
from tunery.dtypes import DataType
from tunery.primitives.conv.matrices import Factor, Matrices, factors, planar_size
from tunery.primitives.conv.problem import Conv, channels_last
from tunery.primitives.conv.staging import Staging, stored_as

ROW_BYTES = 128
SLICE_BYTES = 32
WIDEST_COPY = 16  # bytes
_NARROWEST_COPY = 4

# How a factor lies in memory and in its tiles. See kernels/loaders.h.
ALONG, ACROSS, TURNED = "ALONG", "ACROSS", "TURNED"


@dataclass(frozen=True)
class Work:
    staging: Staging
    device: Device

    @cached_property
    def problem(self) -> Conv:
        """What the kernel multiplies: the staged factors, or their pieces."""
        staged = self.staging.problem
        types = dict.fromkeys(staged.factors if self.pieces > 1 else (), DataType.BF16)
        return stored_as(staged, src=None, weights=None, dst=None, types=types)

    @cached_property
    def matrices(self) -> Matrices:
        return Matrices.of(self.problem)

    @cached_property
    def factors(self) -> tuple[Factor, Factor]:
        return factors(self.problem)

    @cached_property
    def orders(self) -> tuple[str, ...]:
        across = ACROSS if self.size == 2 else TURNED
        return tuple(ALONG if each.is_along_k else across for each in self.factors)

    @cached_property
    def vectors(self) -> tuple[int, ...]:
        """The elements in one copy of each factor."""
        return tuple(
            1 if order == TURNED else gcd(WIDEST_COPY // self.size, each.run)
            for each, order in zip(self.factors, self.orders, strict=True)
        )

    @cached_property
    def result_plane(self) -> int:
        return planar_size(self.problem, self.problem.result)

    @cached_property
    def result_vec(self) -> int:
        return gcd(4, self.result_plane or self.matrices.columns)

    @cached_property
    def pieces(self) -> int:
        return _pieces(self.staging.problem)

    @cached_property
    def size(self) -> int:
        return self.factors[0].dtype.size

    @cached_property
    def factor_bytes(self) -> int:
        return sum(self.problem.operands[each.operand].nbytes for each in self.factors)

    @cached_property
    def rereads(self) -> bool:
        """Whether one step reads several taps of a point, and so its neighbours' inputs, by copies
        that may pass the first-level cache by."""
        which = self.problem.is_backward_weights
        image = self.factors[which]
        nbytes = image.run * self.size
        is_short = nbytes % ROW_BYTES != 0 or (nbytes == ROW_BYTES and not image.is_along_k)
        is_wide = self.vectors[which] * self.size == WIDEST_COPY
        return self.problem.geometry.taps > 1 and is_short and is_wide

    @cached_property
    def tile_k(self) -> int:
        return ROW_BYTES // self.size

    @cached_property
    def steps(self) -> int:
        """The most that any product takes."""
        return ceil_div(self.problem.terms, self.tile_k)

    @cached_property
    def slices(self) -> int:
        return min(ROW_BYTES, self.problem.terms * self.size + 31) // SLICE_BYTES


@lru_cache(maxsize=256)
def works(problem: Conv, device: Device) -> dict[int, Work]:
    """By `align`: the padding that makes the copies widest, and the least that they need."""
    size = _size(problem)
    found: dict[int, Work] = {}
    for align in (WIDEST_COPY, _NARROWEST_COPY):
        wanted = _padded(problem, align // size)
        is_possible = problem.geometry.groups == 1 or wanted.geometry == problem.geometry
        wanted = _keeping_planes(problem, wanted, align // size)
        if is_possible and all(each.staging.problem != wanted for each in found.values()):
            found[align] = Work(Staging(problem, wanted, device), device)
    return found


def _pieces(problem: Conv) -> int:
    """How many bf16 values stand for an f32 one, or 1 if operands are multiplied as they are."""
    return 3 if problem.operand_types == {DataType.F32} and not problem.allows_tf32 else 1


def _size(problem: Conv) -> int:
    """The bytes of an element that the kernel loads."""
    return 2 if _pieces(problem) > 1 else problem.storages[problem.factors[0]].dtype.size


def _padded(problem: Conv, multiple: int) -> Conv:
    """Channels-last, with each factor's runs of channels rounded up to whole copies. A bias
    gradient is left out, as it needs no padding."""
    shape, across = problem.geometry, multiple if _size(problem) == 2 else 1
    ic, oc = (multiple, 1) if problem.is_forward else (1, multiple)
    if problem.is_backward_weights:
        ic = oc = across
    padded = replace(shape, ic=ceil_div(shape.ic, ic) * ic, oc=ceil_div(shape.oc, oc) * oc)
    bias = problem.bias if problem.is_forward else None
    if (padded, bias) != (shape, problem.bias):
        problem = replace(problem, geometry=padded, bias=bias)
    if not problem.is_backward_data or shape.ic % across == 0:
        return stored_as(problem)
    # A block pads the weights alone, which spares the result a reorder.
    tag = channels_last(shape, "weights")
    return stored_as(problem, weights=f"{tag[:-1]}{tag[-1].upper()}{across}{tag[-1]}")


def _keeping_planes(problem: Conv, wanted: Conv, multiple: int) -> Conv:
    """`wanted`, with those of the problem's NCHW images that the kernel can use as they lie."""
    shape, size, kept = problem.geometry, _size(problem), {}
    is_dense = problem.is_forward or all(each.stride == 1 for each in shape.windows)
    is_turned = size == 4 and not problem.is_backward_weights
    for name in ("src", "dst"):
        plane = planar_size(problem, name)
        if name == problem.result:
            is_usable = is_dense and not problem.attributes.quantizer("src_zero_point")
        else:  # a byte is too short to be copied alone
            is_usable = shape.is_pointwise and size > 1 and (is_turned or plane % multiple == 0)
        if plane and is_usable and shape.shapes[name] == wanted.geometry.shapes[name]:
            kept[name] = problem.storages[name]
    if not kept:
        return wanted
    return replace(wanted, src=kept.get("src", wanted.src), dst=kept.get("dst", wanted.dst))
