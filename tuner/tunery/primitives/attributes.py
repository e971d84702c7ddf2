"""oneDNN's attributes: scales, zero points, post-ops, the math mode and determinism.

Their numbers are run-time values, written `*` where the problem's source never gave them. A scale
or zero point with one value is a scalar, and any other is a tensor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.layout import Layout
from tunery.primitives.post_ops import (
    PostOp,
    parse_policy,
    parse_post_ops,
    policy_text,
    split_items,
)
from tunery.primitives.problem import Role, Scalar, Tensor
from tunery.primitives.syntax import RUN_TIME, parse_size, parse_switch, parse_value, value_text

OPTION_NAMES = (
    *("attr-scales", "attr-zero-points", "attr-post-ops"),
    *("attr-fpmath", "attr-deterministic"),
)

_ARGUMENTS = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}
_MATH_MODES = ("strict", "tf32", "bf16", "f16", "any")
_KINDS = {"scale": ("attr-scales", DataType.F32), "zero_point": ("attr-zero-points", DataType.S32)}


@dataclass(frozen=True)
class Quantizer:
    """The scale or the zero point of one tensor."""

    argument: str  # src, weights or dst
    kind: str  # scale or zero_point
    dtype: DataType
    shape: tuple[int, ...]  # the argument's
    mask: int = 0
    value: float | None = None  # only where the mask is 0
    # For each dimension, how many neighbouring indices share a value. Empty for all ones.
    groups: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.argument}_{self.kind}"

    @property
    def extents(self) -> tuple[int, ...]:
        """How many values there are along each of the argument's dimensions. The tensor is a
        vector that holds them in row-major order."""
        groups = self.groups or (1,) * len(self.shape)
        return tuple(
            size // group if self.mask >> dim & 1 else 1
            for dim, (size, group) in enumerate(zip(self.shape, groups, strict=True))
        )

    @property
    def text(self) -> str:
        fields = [self.argument[:3], policy_text(self.mask)]
        if not self.mask:
            fields.append(value_text(self.value))
        elif self.groups:
            fields += [self.dtype, "x".join(map(str, self.groups[-2:]))]
        elif self.dtype is not _KINDS[self.kind][1]:
            fields.append(self.dtype)
        return ":".join(fields)


@dataclass(frozen=True)
class Attributes:
    quantizers: tuple[Quantizer, ...] = ()
    post_ops: tuple[PostOp, ...] = ()
    fpmath: str = "strict"  # the narrowest type that f32 operands may be rounded to
    deterministic: bool = False

    @classmethod
    def parse(
        cls,
        options: Mapping[str, str],
        shapes: Mapping[str, Sequence[int]],
        dst_type: DataType,
        weights_per_oc: int = 1,
    ) -> Self:
        """`shapes` has the logical shapes of `src`, `dst` and, if there are any, `weights`.
        `weights_per_oc` is the mask that `per_oc` means on weights."""
        quantizers = []
        for kind, (option, _) in _KINDS.items():
            parsed = (
                _quantizer(item, kind, shapes, weights_per_oc)
                for item in split_items(options.get(option, ""))
            )
            last = {each.argument: each for each in parsed}
            quantizers += [last[name] for name in ("src", "weights", "dst") if name in last]
        mode, _, on_integers = options.get("attr-fpmath", "strict").lower().partition(":")
        if mode not in _MATH_MODES or on_integers not in ("", "true", "false", "1", "0"):
            token = f"--attr-fpmath={options['attr-fpmath']}"
            raise InputError(f"use one of {', '.join(_MATH_MODES)}", token)
        return cls(
            tuple(quantizers),
            parse_post_ops(options.get("attr-post-ops", ""), shapes["dst"], dst_type),
            mode,
            parse_switch(options, "attr-deterministic"),
        )

    @property
    def options(self) -> dict[str, str]:
        """The canonical value of each of `OPTION_NAMES`. Those at their default are empty."""
        return {
            **{
                option: "+".join(each.text for each in self.quantizers if each.kind == kind)
                for kind, (option, _) in _KINDS.items()
            },
            "attr-post-ops": "+".join(each.text for each in self.post_ops),
            "attr-fpmath": self.fpmath * (self.fpmath != "strict"),
            "attr-deterministic": "true" * self.deterministic,
        }

    def without_values(self) -> Self:
        """What a problem's key keeps."""
        return replace(
            self,
            quantizers=tuple(replace(each, value=None) for each in self.quantizers),
            post_ops=tuple(each.without_values() for each in self.post_ops),
        )

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        vectors = (
            Tensor(each.name, Role.INPUT, each.dtype, Layout.plain([prod(each.extents)]))
            for each in self.quantizers
            if each.mask
        )
        return *vectors, *(tensor for each in self.post_ops for tensor in each.tensors)

    @cached_property
    def scalars(self) -> tuple[Scalar, ...]:
        singles = (
            Scalar(each.name, each.value, each.dtype) for each in self.quantizers if not each.mask
        )
        return *singles, *(scalar for each in self.post_ops for scalar in each.scalars)

    def quantizer(self, name: str) -> Quantizer | None:
        """By its argument's name, such as `src_scale` or `dst_zero_point`."""
        return next((each for each in self.quantizers if each.name == name), None)

    @property
    def has_sum(self) -> bool:
        """Whether the destination is read, and so has the role `UPDATED`."""
        return any(each.kind == "sum" for each in self.post_ops)

    @property
    def changes_values(self) -> bool:
        return bool(self.quantizers or self.post_ops)

    @property
    def phrases(self) -> list[str]:
        """For a problem's description."""
        names = [f"a {each.name.replace('_', ' ')}" for each in self.quantizers]
        return names + [each.kind for each in self.post_ops]


def _quantizer(
    item: str, kind: str, shapes: Mapping[str, Sequence[int]], weights_per_oc: int
) -> Quantizer:
    option, usual_type = _KINDS[kind]
    token = f"--{option}={item}"
    word, *fields = item.lower().split(":")
    if word.startswith("attr_post_op_dw"):
        raise UnsupportedProblem("a fused depthwise convolution is not covered", token)
    if (argument := _ARGUMENTS.get(word)) not in shapes or not argument or not fields:
        names = ", ".join(name[:3] for name in shapes)
        raise InputError(f"write ARG:POLICY[:VALUE][:TYPE], where ARG is one of {names}", token)
    shape = tuple(shapes[argument])
    policy = fields.pop(0)
    is_weights_per_oc = (argument, policy) == ("weights", "per_oc")
    mask = weights_per_oc if is_weights_per_oc else parse_policy(policy, len(shape), token)
    has_value = bool(fields) and not fields[0][:1].isalpha()
    value = (
        parse_value(fields.pop(0).removesuffix(RUN_TIME) or RUN_TIME, token) if has_value else None
    )
    dtype = DataType.parse(fields.pop(0)) if fields else usual_type
    groups = _groups(fields.pop(0), shape, mask, token) if fields else ()
    if fields:
        raise InputError("too many fields", token)
    if dtype.is_integer != usual_type.is_integer:
        raise InputError("scales have a floating-point type, and zero points an integer one", token)
    if mask:
        return Quantizer(argument, kind, dtype, shape, mask, None, groups)
    if kind == "zero_point" and value and not (value.is_integer() and -(2**31) <= value < 2**31):
        raise InputError("a zero point is a 32-bit integer", token)
    if (argument, kind, value) == ("dst", "scale", 0):
        raise InputError("results are divided by the destination's scale, so it can't be 0", token)
    return Quantizer(argument, kind, usual_type, shape, 0, value)


def _groups(text: str, shape: tuple[int, ...], mask: int, token: str) -> tuple[int, ...]:
    last = [parse_size(each, token) for each in text.split("x")]
    if len(last) > min(2, len(shape)):
        raise InputError("groups are given for the last two dimensions at most", token)
    padded = [*[1] * (len(shape) - len(last)), *last]
    groups = tuple(group if mask >> dim & 1 else 1 for dim, group in enumerate(padded))
    if any(not group or size % group for size, group in zip(shape, groups, strict=True)):
        raise InputError("a group's size must divide its dimension", token)
    return groups if max(groups) > 1 else ()
