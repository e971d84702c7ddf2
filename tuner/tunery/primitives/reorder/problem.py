"""Reorder problems."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Self

from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.layout import LETTERS, Layout, canonical_tag
from tunery.primitives.attributes import OPTION_NAMES, Attributes
from tunery.primitives.problem import Problem, Role, Scalar, Tensor
from tunery.primitives.storage import parse_strides
from tunery.primitives.syntax import RUN_TIME, parse_size, problem_text

MAX_ELEMENTS = 2**48

_RUN_TIME_DIMENSIONS = "run-time dimensions are not covered: kernels are compiled for their sizes"


@dataclass(frozen=True)
class Reorder(Problem):
    src_type: DataType
    dst_type: DataType
    src: Layout
    dst: Layout
    attributes: Attributes = field(default_factory=Attributes)

    kind = "reorder"
    option_names = (
        *("sdt", "ddt", "stag", "dtag", "strides", "offsets", *OPTION_NAMES),
        *("oflag", "runtime-dim-mask"),
    )

    def __hash__(self) -> int:
        """Caches ask for it with every config that is ranked, and the layouts' axes take long."""
        return hash((self.shape, self.src.offset, self.dst.offset, self.attributes))

    @classmethod
    def claims(cls, descriptor: str) -> bool:
        return bool(re.match("[0-9*]", descriptor))

    @classmethod
    def parse(cls, options: Mapping[str, str], descriptor: str) -> Self:
        src_type, dst_type = (DataType.parse(options.get(name, "f32")) for name in ("sdt", "ddt"))
        if options.get("oflag", "none") != "none":
            token = f"--oflag={options['oflag']}"
            raise UnsupportedProblem("int8 weight compensation is not covered", token)
        mask = options.get("runtime-dim-mask", "0")
        if RUN_TIME in descriptor.split("x") or parse_size(mask, f"--runtime-dim-mask={mask}"):
            raise UnsupportedProblem(_RUN_TIME_DIMENSIONS, descriptor)
        shape = tuple(parse_size(each, descriptor) for each in descriptor.split("x"))
        if len(shape) > len(LETTERS):
            raise InputError(f"a reorder has 1 to {len(LETTERS)} dimensions", descriptor)
        src, dst = (_layout(options, side, shape) for side in (0, 1))
        if max(src.span, dst.span, prod(shape)) > MAX_ELEMENTS:
            raise InputError(f"tensors stop at {MAX_ELEMENTS:,} elements", descriptor)
        if _overlaps(dst):
            token = f"--strides={options['strides']}"
            raise InputError("the destination's strides put two elements in one place", token)
        attributes = Attributes.parse(options, {"src": shape, "dst": shape}, dst_type)
        if [each.kind for each in attributes.post_ops] not in ([], ["sum"]):
            token = f"--attr-post-ops={options['attr-post-ops']}"
            raise UnsupportedProblem("a reorder's only post-op is one sum", token)
        # Every reorder is deterministic, and none has arithmetic that a math mode would change.
        attributes = Attributes(attributes.quantizers, attributes.post_ops)
        return cls(src_type, dst_type, src, dst, attributes)

    @cached_property
    def text(self) -> str:
        return self._text(self.attributes)

    @cached_property
    def key(self) -> str:
        return self._text(self.attributes.without_values())

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        role = Role.UPDATED if self.attributes.has_sum else Role.OUTPUT
        return (
            Tensor("src", Role.INPUT, self.src_type, self.src),
            Tensor("dst", role, self.dst_type, self.dst),
            *self.attributes.tensors,
        )

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return self.attributes.scalars

    @property
    def facets(self) -> Mapping[str, str]:
        options = self._options(self.attributes.without_values())
        given = {name: value for name, value in options.items() if value}
        return {"dir": "", "dt": f"{given.pop('sdt')}:{given.pop('ddt')}", **given}

    @property
    def sizes(self) -> Mapping[str, int]:
        def innermost(layout: Layout) -> int:
            return layout.moving_axes[-1].size if layout.moving_axes else 1

        inner = {"src_inner": innermost(self.src), "dst_inner": innermost(self.dst)}
        return {"elements": prod(self.shape), "plane": prod(self.shape[2:]), **inner}

    @property
    def description(self) -> str:
        src, dst = (_tag(each) or f"strides {_strides(each)}" for each in (self.src, self.dst))
        extras = ", ".join(self.attributes.phrases)
        sides = f"from {self.src_type} in {src} to {self.dst_type} in {dst}"
        return f"Reorder of {'x'.join(map(str, self.shape))} {sides}" + (
            extras and f", with {extras}"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.src.shape

    def _text(self, attributes: Attributes) -> str:
        return problem_text(self.kind, self._options(attributes), "x".join(map(str, self.shape)))

    def _options(self, attributes: Attributes) -> dict[str, str]:
        src, dst = self.src, self.dst
        stag, dtag = _tag(src), _tag(dst)
        strides = f"{'' if stag else _strides(src)}:{'' if dtag else _strides(dst)}"
        return {
            "sdt": self.src_type.value,
            "ddt": self.dst_type.value,
            "stag": stag,
            "dtag": dtag,
            "strides": "" if stag and dtag else strides,
            "offsets": f"{src.offset}:{dst.offset}" if src.offset or dst.offset else "",
            **attributes.options,
        }


def _layout(options: Mapping[str, str], side: int, shape: tuple[int, ...]) -> Layout:
    def part(name: str) -> tuple[str, str]:
        token, parts = f"--{name}={options.get(name)}", options.get(name, ":").split(":")
        if len(parts) != 2:
            raise InputError("write SRC:DST, where either may be empty", token)
        return parts[side], token

    name = ("stag", "dtag")[side]
    tag = options.get(name, "abx")
    if tag == "any":
        raise InputError("a reorder needs both layouts, such as abx or axb", f"--{name}=any")
    offset_text, token = part("offsets")
    offset = parse_size(offset_text or "0", token)
    strides_text, token = part("strides")
    if strides_text:
        strides = parse_strides(strides_text, shape, token)
        if tag != "abx":
            raise InputError(f"give a tensor strides or a tag, not both (--{name}={tag})", token)
        strided = Layout.from_strides(strides, shape, offset)
        if not (tag := _tag(strided)):
            return strided
    return replace(Layout.from_tag(canonical_tag(tag, shape), shape), offset=offset)


def _tag(layout: Layout) -> str:
    """The tag that gives a layout's memory, or nothing if it has gaps or overlaps."""
    outer, blocks = layout.axes[: len(layout.shape)], layout.axes[len(layout.shape) :]
    blocked = {axis.dim for axis in blocks}
    letters = (LETTERS[a.dim].upper() if a.dim in blocked else LETTERS[a.dim] for a in outer)
    tag = "".join([*letters, *(f"{axis.size}{LETTERS[axis.dim]}" for axis in blocks)])
    return tag if Layout.from_tag(tag, layout.shape).moving_axes == layout.moving_axes else ""


def _strides(layout: Layout) -> str:
    return "x".join(map(str, layout.strides or ()))


def _overlaps(layout: Layout) -> bool:
    reach = 0
    for axis in reversed(layout.moving_axes if layout.span else ()):
        if axis.stride <= reach:
            return True
        reach += (axis.size - 1) * axis.stride
    return False
