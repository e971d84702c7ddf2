"""The chain of operations that `--attr-post-ops` applies to each result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.layout import Layout, canonical_tag
from tunery.primitives.problem import Role, Scalar, Tensor
from tunery.primitives.syntax import parse_size, parse_value, value_text

MAX_POST_OPS = 32

# How many constants each function uses: alpha, then beta.
ELTWISE = {
    **dict.fromkeys(("abs", "exp", "gelu_erf", "gelu_tanh", "log", "logistic", "mish"), 0),
    **dict.fromkeys(("round", "sqrt", "square", "tanh"), 0),
    **dict.fromkeys(("elu", "relu", "soft_relu", "swish"), 1),
    **dict.fromkeys(("clip", "hardsigmoid", "hardswish", "linear", "pow"), 2),
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
BINARY = ("add", "sub", "mul", "div", "min", "max", *COMPARISONS, "select")

_ALIASES = {"clip_v2": "clip", "gelu": "gelu_tanh", "round_half_to_even": "round"}
_DECORATIONS = re.compile(r"^(eltwise|binary)_|(_use)?_dst(_for_bwd)?$")
_POLICIES = {
    "common": 0,
    "host_scalar": 0,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_dim_01": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
    "per_oc": 2,
    "per_tensor": -1,
}


@dataclass(frozen=True)
class PostOp:
    kind: str  # sum, prelu, or one of ELTWISE or BINARY
    name: str  # post_op_N, by its place in the chain
    # A sum's scale and zero point. A function's alpha and beta, as far as it uses them, or both
    # and then the output multiplier of old files.
    values: tuple[float | None, ...] = ()
    # The operand's type, or the type that a sum reads the destination as, if not its own.
    dtype: DataType | None = None
    mask: int = 0
    tag: str = ""  # empty for channels-last
    shape: tuple[int, ...] = ()  # the destination's, where there is an operand

    @property
    def text(self) -> str:
        if self.shape:
            policy = [] if self.mask == 0 and not self.tag else [policy_text(self.mask), self.tag]
            dtype = [] if self.kind == "prelu" else [str(self.dtype)]
            return ":".join(filter(None, [self.kind, *dtype, *policy]))
        fields = [value_text(value) for value in self.values]
        if self.dtype:
            return ":".join([self.kind, *fields, self.dtype])
        defaults = ("1", "0") if self.kind == "sum" else ("0", "0", "1")
        while fields and fields[-1] == defaults[len(fields) - 1]:
            fields.pop()
        return ":".join([self.kind, *fields])

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        names = ("scale", "zero_point") if self.kind == "sum" else ("alpha", "beta", "scale")
        return tuple(
            Scalar(f"{self.name}_{name}", value)
            for name, value in zip(names, self.values, strict=False)
        )

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The operand, with size 1 wherever it is broadcast, and `select`'s condition."""
        if not (self.shape and self.dtype):
            return ()
        layout = Layout.from_tag(self.tag or "axb", _masked(self.shape, self.mask))
        operand = Tensor(self.name, Role.INPUT, self.dtype, layout)
        if self.kind != "select":
            return (operand,)
        whole = Layout.from_tag("axb", self.shape)
        return operand, Tensor(f"{self.name}_condition", Role.INPUT, DataType.S8, whole)

    def without_values(self) -> Self:
        return replace(self, values=(None,) * len(self.values))


def parse_post_ops(text: str, shape: Sequence[int], dst_type: DataType) -> tuple[PostOp, ...]:
    """The post-ops of a destination with this logical shape and type."""
    items = split_items(text)
    if len(items) > MAX_POST_OPS:
        raise InputError(f"a chain stops at {MAX_POST_OPS} post-ops", f"--attr-post-ops={text}")
    return tuple(
        _parse(item, f"post_op_{place}", tuple(shape), dst_type) for place, item in enumerate(items)
    )


def split_items(text: str) -> list[str]:
    """The parts of an attribute, which `+` joins except in a number's exponent."""
    return re.split(r"(?<![0-9.][eE])\+", text) if text else []


def parse_policy(text: str, rank: int, token: str) -> int:
    """A mask: bit n is set if there is one value for each index of dimension n."""
    if text.lower() in _POLICIES:
        return _POLICIES[text.lower()] % (1 << rank)
    if not text.isdigit():
        raise InputError(f"a policy is a mask or one of {', '.join(_POLICIES)}", token)
    return parse_size(text, token) % (1 << rank)


def policy_text(mask: int) -> str:
    return next((name for name, value in _POLICIES.items() if value == mask), str(mask))


def _parse(item: str, name: str, shape: tuple[int, ...], dst_type: DataType) -> PostOp:
    token = f"--attr-post-ops={item}"
    kind, *fields = item.split(":")
    kind = _DECORATIONS.sub("", kind.lower())
    kind = _ALIASES.get(kind, kind)
    if kind == "bounded_relu":
        kind, fields = "clip", ["0", *(fields[:1] or ["0"]), *fields[2:]]
    if kind == "prelu":
        fields = ["f32", *fields]
    if kind.startswith("dw"):
        raise UnsupportedProblem("a fused depthwise convolution is not covered", token)
    if kind not in (known := ("sum", "prelu", *ELTWISE, *BINARY)):
        raise InputError(f"unknown post-op; use one of {', '.join(known)}", token)
    if len(fields) > 3:
        raise InputError(f"too many fields for {kind}", token)
    if kind == "sum":
        scale, zero_point, read_as = _with_defaults(fields, "1", "0", dst_type)
        dtype = dst_type if read_as == "undef" else DataType.parse(read_as)
        if dtype.size != dst_type.size:
            raise InputError(f"a sum's type must be as wide as the {dst_type} it reads", token)
        values = parse_value(scale, token), parse_value(zero_point, token)
        return PostOp(kind, name, values, None if dtype is dst_type else dtype)
    if kind in ELTWISE:
        numbers = [parse_value(each, token) for each in _with_defaults(fields, "0", "0", "1")]
        used = numbers[: ELTWISE[kind]]
        if numbers[2] != 1:
            used += [*[0.0] * (2 - len(used)), numbers[2]]
        return PostOp(kind, name, tuple(used))
    if not fields:
        raise InputError(f"{kind} needs its operand's type, as in {kind}:f32:per_oc", token)
    operand_type, policy, tag = _with_defaults(fields, "", "common", "any")
    mask = parse_policy(policy, len(shape), token)
    tag, usual = (canonical_tag(each, _masked(shape, mask)) for each in (tag, "any"))
    return PostOp(kind, name, (), DataType.parse(operand_type), mask, tag * (tag != usual), shape)


def _with_defaults(fields: Sequence[str], *defaults: str) -> list[str]:
    return [*fields, *defaults[len(fields) :]]


def _masked(shape: Sequence[int], mask: int) -> list[int]:
    return [size if mask >> dim & 1 else 1 for dim, size in enumerate(shape)]
