"""Batch normalization problems."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.layout import Layout, canonical_tag, expand_tag
from tunery.primitives.problem import Problem, Role, Scalar, Tensor
from tunery.primitives.syntax import (
    RUN_TIME,
    parse_size,
    parse_switch,
    parse_value,
    problem_text,
    read_pairs,
    value_text,
)

_DIRECTIONS = {
    "FWD_D": "forward training",
    "FWD_I": "inference",
    "BWD_D": "backward for data",
    "BWD_DW": "backward",
}
_FLAGS = {"G": "given statistics", "C": "scale", "H": "shift", "R": "ReLU", "A": "add and ReLU"}
_TYPES = (DataType.F32, DataType.BF16, DataType.F16, DataType.S8)
_AXES = ("id", "ih", "iw")
_DEFAULT_EPS = "0.0625"
_RELU_POST_OP = re.compile(r"(?:eltwise_)?relu(?::([^:+]+)(?::([^:+]+))?)?", re.IGNORECASE)


@dataclass(frozen=True)
class BatchNorm(Problem):
    direction: str
    dtype: DataType
    tag: str
    flags: str  # in the order GCHRA
    shape: tuple[int, ...]
    # `eps`, and where the problem has them `relu_slope`, `relu_limit` and `momentum`.
    values: tuple[Scalar, ...]
    in_place: bool = False
    deterministic: bool = False

    kind = "bnorm"
    option_names = (
        *("dir", "dt", "tag", "flags", "inplace", "mb", "relu-limit", "momentum"),
        *("attr-post-ops", "attr-deterministic"),
    )
    descriptor_keys = ("mb", "ic", *_AXES, "eps")

    def __hash__(self) -> int:
        """Caches ask for it with every config that is ranked."""
        return hash(self.text)

    @classmethod
    def claims(cls, descriptor: str) -> bool:
        return "ic" in descriptor and not re.search("oc|k[dhw]", descriptor)

    @classmethod
    def parse(cls, options: Mapping[str, str], descriptor: str) -> Self:
        pairs = read_pairs(descriptor, cls.descriptor_keys)
        eps = pairs.pop("eps", _DEFAULT_EPS)
        shape = _shape(pairs, options.get("mb", "0"), descriptor)
        direction = options.get("dir", "FWD_D").upper()
        if direction not in _DIRECTIONS:
            raise InputError(f"use one of {', '.join(_DIRECTIONS)}", f"--dir={options['dir']}")
        flags = options.get("flags", "")
        if set(flags) - set(_FLAGS):
            raise InputError(f"the flags are {', '.join(_FLAGS)}", f"--flags={flags}")
        # A implies R, and backward for data has no use for a shift.
        implied = "R" * ("A" in flags) + "H" * (direction == "BWD_D")
        problem = cls(
            direction,
            DataType.parse(options.get("dt", "f32")),
            canonical_tag(options.get("tag", "abx"), shape),
            "".join(flag for flag in _FLAGS if flag in flags and flag not in implied),
            shape,
            _values(options, eps),
            parse_switch(options, "inplace"),
            parse_switch(options, "attr-deterministic"),
        )
        problem._validate(options)
        return problem

    def _validate(self, options: Mapping[str, str]) -> None:
        def token(name: str) -> str:
            return f"--{name}={options[name]}"

        if self.dtype not in _TYPES:
            raise UnsupportedProblem(f"batch norm takes {', '.join(_TYPES)}", token("dt"))
        if self.dtype is DataType.S8 and not (self.direction == "FWD_I" and "G" in self.flags):
            raise UnsupportedProblem("s8 needs --dir=FWD_I and given statistics (G)", token("dt"))
        if self.has("relu_slope") and not self.is_forward:
            raise UnsupportedProblem("post-ops are for forward directions", token("attr-post-ops"))
        if self.has("relu_limit") and not self.has_relu:
            raise InputError("a limit needs a fused ReLU: flag R or A", token("relu-limit"))
        if self.has("momentum") and (self.direction != "FWD_D" or "G" in self.flags):
            cause = "running statistics are updated only in --dir=FWD_D, without flag G"
            raise InputError(cause, token("momentum"))

    @cached_property
    def text(self) -> str:
        return self._text(has_eps=True)

    @cached_property
    def key(self) -> str:
        unknown = tuple(replace(scalar, value=None) for scalar in self.values)
        return replace(self, values=unknown)._text(has_eps=False)

    @cached_property
    def table_key(self) -> str:
        """As in oneDNN, an entry serves both forward or both backward directions, and in
        channels-last any shape with as many channels and points."""
        flags = self.flags if self.is_forward else self.flags.replace("H", "")
        layout = (self.channels, self.points) if self.is_channels_last else (self.tag, self.shape)
        return repr((self.kind, self.is_forward, self.dtype.value, flags, layout))

    @property
    def facets(self) -> Mapping[str, str]:
        runs = {name: RUN_TIME if self.has(name) else None for name in _OPTIONAL_VALUES}
        return {name: value for name, value in self._options(runs).items() if value}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"ic": self.channels, "points": self.points, "plane": prod(self.shape[2:])}

    @property
    def description(self) -> str:
        extras = [_FLAGS[flag] for flag in self.flags]
        extras += [words for name, words in _OPTIONAL_VALUES.items() if self.has(name)]
        shape = "x".join(map(str, self.shape))
        words = f"Batch norm, {_DIRECTIONS[self.direction]}, of {shape} {self.dtype} in {self.tag}"
        return (
            words + ", in place" * self.in_place + (f", with {', '.join(extras)}" if extras else "")
        )

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        def data(name: str, role: Role, overwrites: str | None = None) -> Tensor:
            return Tensor(
                name, role, self.dtype, self.layout, overwrites if self.in_place else None
            )

        def vectors(role: Role, *names: str) -> list[Tensor]:
            layout = Layout.plain([self.channels])
            return [Tensor(name, role, DataType.F32, layout) for name in names]

        def workspace(role: Role) -> list[Tensor]:
            layout = Layout.plain([-(-self.layout.span // 32) * 4])
            return [Tensor("workspace", role, DataType.U8, layout)] * self.has_workspace

        scale, shift, adds = ("C" in self.flags), ("H" in self.flags), ("A" in self.flags)
        tensors = [data("src", Role.INPUT), *vectors(Role.INPUT, "scale") * scale]
        if not self.is_forward:
            tensors += [data("diff_dst", Role.INPUT), *vectors(Role.INPUT, "mean", "variance")]
            tensors += [*workspace(Role.INPUT), data("diff_src", Role.OUTPUT, "diff_dst")]
            tensors += [data("diff_src1", Role.OUTPUT)] * adds
            if self.direction == "BWD_DW":
                tensors += vectors(Role.OUTPUT, *["diff_scale"] * scale, *["diff_shift"] * shift)
            return tuple(tensors)
        tensors += [*vectors(Role.INPUT, "shift") * shift, *[data("src1", Role.INPUT)] * adds]
        tensors += [data("dst", Role.OUTPUT, "src"), *workspace(Role.OUTPUT)]
        if "G" in self.flags:
            tensors += vectors(Role.INPUT, "mean", "variance")
        elif self.direction == "FWD_D":
            tensors += vectors(Role.OUTPUT, "mean", "variance")
        if self.has("momentum"):
            tensors += vectors(Role.UPDATED, "running_mean", "running_variance")
        return tuple(tensors)

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return self.values

    @property
    def is_deterministic(self) -> bool:
        return self.deterministic

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_tag(self.tag, self.shape)

    @property
    def channels(self) -> int:
        return self.shape[1]

    @cached_property
    def points(self) -> int:
        """How many values each channel has."""
        return self.shape[0] * prod(self.shape[2:])

    @cached_property
    def is_forward(self) -> bool:
        return self.direction.startswith("FWD")

    @cached_property
    def is_channels_last(self) -> bool:
        return self.tag == expand_tag("axb", len(self.shape))

    @property
    def is_planar(self) -> bool:
        return self.tag.islower() and not self.is_channels_last

    @property
    def has_relu(self) -> bool:
        return "R" in self.flags or "A" in self.flags

    @cached_property
    def has_workspace(self) -> bool:
        return self.has_relu and self.direction != "FWD_I"

    @cached_property
    def mask_bands(self) -> int:
        """The workspace is a bit for each element, in memory order, except that of every so many
        64-bit words, all the first come first, then all the second, and so on."""
        is_banded = self.is_channels_last and self.channels % 64 == 0
        return max(1, self.channels // 64) if is_banded else 1

    @cached_property
    def reduces(self) -> bool:
        """Whether any output depends on a sum over the batch."""
        has_gradients = self.direction == "BWD_DW" and ("C" in self.flags or "H" in self.flags)
        return "G" not in self.flags or has_gradients

    def has(self, scalar: str) -> bool:
        return any(each.name == scalar for each in self.values)

    def _text(self, has_eps: bool) -> str:
        values = {scalar.name: value_text(scalar.value) for scalar in self.values}
        keys = ("mb", "ic", *_AXES[5 - len(self.shape) :])
        sizes = "".join(f"{key}{size}" for key, size in zip(keys, self.shape, strict=True))
        eps = f"eps{values['eps']}" * has_eps
        return problem_text(self.kind, self._options(values), sizes + eps)

    def _options(self, values: Mapping[str, str | None]) -> dict[str, str]:
        slope = values.get("relu_slope")
        return {
            "dir": self.direction,
            "dt": self.dtype.value,
            "tag": self.tag,
            "flags": self.flags,
            "inplace": "true" * self.in_place,
            "relu-limit": values.get("relu_limit") or "",
            "momentum": values.get("momentum") or "",
            "attr-post-ops": f"relu:{slope}".removesuffix(":0") if slope else "",
            "attr-deterministic": "true" * self.deterministic,
        }


_OPTIONAL_VALUES = {
    "relu_limit": "an upper limit",
    "momentum": "running statistics",
    "relu_slope": "a ReLU post-op",
}


def _shape(pairs: Mapping[str, str], minibatch: str, descriptor: str) -> tuple[int, ...]:
    sizes = {key: parse_size(value, key + value) for key, value in pairs.items()}
    if "ic" not in sizes:
        raise InputError("the channel count, ic, is missing", descriptor)
    depth, height, width = (sizes.get(key) or None for key in _AXES)  # 0 is an absent axis
    if depth is not None and (height is None) != (width is None):
        raise InputError("with id, give both ih and iw or neither", descriptor)
    height = depth if height is None else height
    width = height if width is None else width
    spatial = (size for size in (depth, height, width) if size is not None)
    return parse_size(minibatch, f"--mb={minibatch}") or sizes.get("mb", 2), sizes["ic"], *spatial


def _values(options: Mapping[str, str], eps: str) -> tuple[Scalar, ...]:
    values = [_bounded("eps", eps, f"eps{eps}")]
    for name, high in (("relu-limit", float("inf")), ("momentum", 1.0)):
        if name in options:
            token = f"--{name}={options[name]}"
            values.append(_bounded(name.replace("-", "_"), options[name], token, high))
    if post_ops := options.get("attr-post-ops"):
        token = f"--attr-post-ops={post_ops}"
        if not (relu := _RELU_POST_OP.fullmatch(post_ops)):
            raise UnsupportedProblem("batch norm's only post-op is one relu[:SLOPE]", token)
        parse_value(relu[2] or "0", token)  # a ReLU has no use for its second constant
        values.append(Scalar("relu_slope", parse_value(relu[1] or "0", token)))
    return tuple(values)


def _bounded(name: str, text: str, token: str, high: float = float("inf")) -> Scalar:
    value = parse_value(text, token)
    if value is not None and not 0 <= value <= high:
        raise InputError(f"{name} lies from 0 to {high:g}", token)
    return Scalar(name, value)
