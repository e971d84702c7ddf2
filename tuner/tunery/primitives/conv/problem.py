"""Convolution problems."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from tunery.device import Device
from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.layout import Layout, expand_tag
from tunery.primitives.attributes import OPTION_NAMES, Attributes
from tunery.primitives.conv.geometry import AXES, KEYS, Geometry
from tunery.primitives.problem import Problem, Role, Scalar, Tensor
from tunery.primitives.storage import Storage, split_strides, strides_text
from tunery.primitives.syntax import parse_size, problem_text

FLOATS = (DataType.F32, DataType.BF16, DataType.F16)
INT8 = (DataType.S8, DataType.U8)

_DIRECTIONS = {
    "FWD_D": "forward training",
    "FWD_I": "inference",
    "BWD_D": "backward for data",
    "BWD_W": "backward for weights",
}
_WITH_F32_BIAS = {"FWD_B": "FWD_D", "BWD_WB": "BWD_W"}
_ALGORITHMS = {"direct": "direct", "wino": "wino", "winograd": "wino", "auto": "auto"}
_TAG_OPTIONS = ("stag", "wtag", "dtag")


@dataclass(frozen=True)
class Conv(Problem):
    """`src`, `weights`, `dst` and `bias` also stand for their gradients."""

    direction: str  # FWD_D, FWD_I, BWD_D or BWD_W
    geometry: Geometry
    src: Storage
    weights: Storage
    dst: Storage
    bias: DataType | None = None
    # Anything but `direct` admits algorithms that round where a plain sum would not.
    algorithm: str = "direct"
    attributes: Attributes = Attributes()  # noqa: RUF009 (frozen)

    kind = "conv"
    option_names = ("dir", "dt", "bia-dt", *_TAG_OPTIONS, "strides", "alg", "mb", *OPTION_NAMES)
    descriptor_keys = KEYS

    @classmethod
    def claims(cls, descriptor: str) -> bool:
        return bool(re.search("oc|k[dhw]", descriptor))

    @classmethod
    def parse(cls, options: Mapping[str, str], descriptor: str) -> Self:
        minibatch = options.get("mb", "0")
        geometry = Geometry.parse(descriptor, parse_size(minibatch, f"--mb={minibatch}"))
        direction, bias = _direction(options)
        src, weights, dst = _storages(options, geometry)
        algorithm = options.get("alg", "direct").lower().removeprefix("convolution_")
        if algorithm not in _ALGORITHMS:
            raise InputError("use direct, wino or auto", f"--alg={options['alg']}")
        attributes = Attributes.parse(options, geometry.shapes, dst.dtype, _per_oc(geometry))
        problem = cls(
            direction, geometry, src, weights, dst, bias, _ALGORITHMS[algorithm], attributes
        )
        problem._validate_types(options)
        problem._validate_attributes(options)
        if DataType.F32 not in problem.operand_types:  # there is nothing to round
            return replace(problem, attributes=replace(attributes, fpmath="strict"))
        return problem

    def __hash__(self) -> int:
        """Cost models look problems up in caches, and hashing every field would take them longer
        than their sums do."""
        return self.geometry.checksum

    def _validate_types(self, options: Mapping[str, str]) -> None:
        inputs = {self.src.dtype, self.weights.dtype}
        results = {self.dst.dtype, self.bias or DataType.F32}
        if self.is_forward:
            is_covered = inputs <= set(FLOATS) or inputs <= set(INT8)
            is_covered &= all(each in FLOATS or each.is_integer for each in results)
        else:
            is_covered = inputs | results <= set(FLOATS)
        if not is_covered:
            token = " ".join(f"--{k}={options[k]}" for k in ("dt", "bia-dt") if k in options)
            cause = "convolution multiplies f32, bf16 and f16, or, forward only, s8 and u8"
            raise UnsupportedProblem(cause, token)

    def _validate_attributes(self, options: Mapping[str, str]) -> None:
        token = " ".join(f"--{k}={options[k]}" for k in OPTION_NAMES if k in options)
        if self.attributes.changes_values and not self.is_forward:
            cause = "scales, zero points and post-ops are for forward directions"
            raise UnsupportedProblem(cause, token)
        masks = {
            "src_scale": (0, "one value"),
            "src_zero_point": (2, "one value, or one a channel"),
            "weights_scale": (_per_oc(self.geometry), "one value, or one an output channel"),
            "weights_zero_point": (0, "one value"),
        }
        for each in self.attributes.quantizers:
            allowed, words = masks.get(each.name, (-1, ""))
            if each.mask & ~allowed:
                raise UnsupportedProblem(f"{each.name} takes {words}", token)
            if each.kind == "zero_point" and each.argument != "dst" and not self.is_integer:
                raise UnsupportedProblem(f"{each.name} needs s8 or u8 operands", token)

    @cached_property
    def text(self) -> str:
        return problem_text(self.kind, self._options(self.attributes), self.geometry.text)

    @cached_property
    def key(self) -> str:
        return problem_text(self.kind, self.facets, self.geometry.text)

    @property
    def facets(self) -> Mapping[str, str]:
        options = self._options(self.attributes.without_values())
        return {name: value for name, value in options.items() if value}

    @property
    def sizes(self) -> Mapping[str, int]:
        shape = self.geometry
        sizes = {"mb": shape.minibatch, "g": shape.groups, "ic": shape.ic, "oc": shape.oc}
        for axis, window in zip(AXES, shape.dhw, strict=True):
            sizes |= {f"o{axis}": window.output, f"k{axis}": window.kernel}
        return sizes | {"stride": prod(window.stride for window in shape.windows)}

    @property
    def description(self) -> str:
        shape = self.geometry
        src, dst, kernel, strides = (
            "x".join(map(str, sizes))
            for sizes in (
                *(shape.src_shape, shape.dst_shape),
                [each.kernel for each in shape.windows],
                [each.stride for each in shape.windows],
            )
        )
        extras = [f"a kernel of {kernel}"]
        extras += [f"stride {strides}"] * any(each.stride > 1 for each in shape.windows)
        extras += ["dilation"] * any(each.dilation > 1 for each in shape.windows)
        extras += [f"{shape.groups} groups"] * (shape.groups > 1) + ["a bias"] * bool(self.bias)
        return (
            f"Convolution, {_DIRECTIONS[self.direction]}, of {src} {self.src.dtype} to {dst} "
            f"{self.dst.dtype}, with {', '.join(extras + self.attributes.phrases)}"
        )

    @property
    def storages(self) -> Mapping[str, Storage]:
        return {"src": self.src, "weights": self.weights, "dst": self.dst}

    @cached_property
    def operands(self) -> Mapping[str, Tensor]:
        """The tensors `src`, `weights`, `dst` and any `bias`, under these names in every
        direction. Each tensor's own name is that of its argument, such as `diff_dst`."""
        shape = self.geometry
        stored = {
            name: (storage.dtype, storage.layout(shape.shapes[name]))
            for name, storage in self.storages.items()
        }
        if self.bias:
            stored["bias"] = self.bias, Layout.plain([shape.groups * shape.oc])
        written = {self.result, *["bias"] * self.is_backward_weights}
        gradients = set() if self.is_forward else {"dst", *written}
        result_role = Role.UPDATED if self.attributes.has_sum else Role.OUTPUT
        return {
            name: Tensor(
                "diff_" * (name in gradients) + name,
                result_role if name in written else Role.INPUT,
                *stored[name],
            )
            for name in stored
        }

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        return *self.operands.values(), *self.attributes.tensors

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return self.attributes.scalars

    @cached_property
    def flops(self) -> int:
        shape = self.geometry
        pairs = prod(each.pairs for each in shape.windows)
        return 2 * shape.minibatch * shape.groups * shape.oc * shape.ic * pairs

    @cached_property
    def bytes_touched(self) -> int:
        """`bytes_moved`, less the inputs that a stride skips."""
        windows = () if self.is_backward_data else self.geometry.windows
        read = prod(min(1.0, each.output * each.kernel / each.input) for each in windows)
        return self.bytes_moved - int((1 - read) * self.operands["src"].nbytes)

    @property
    def is_deterministic(self) -> bool:
        return self.attributes.deterministic

    def arithmetic_us(self, device: Device) -> float:
        if DataType.F32 in self.operand_types:
            matrix_share = 0.5 * self.allows_tf32
        else:
            matrix_share = 2.0 if self.is_integer else 1.0
        return self.flops / max(device.f32_gflops, matrix_share * device.matrix_gflops) / 1e3

    @cached_property
    def is_forward(self) -> bool:
        return self.direction.startswith("FWD")

    @property
    def is_backward_data(self) -> bool:
        return self.direction == "BWD_D"

    @cached_property
    def is_backward_weights(self) -> bool:
        return self.direction == "BWD_W"

    @cached_property
    def result(self) -> str:
        """Which of `operands` is the sum of products."""
        return "dst" if self.is_forward else "src" if self.is_backward_data else "weights"

    @cached_property
    def factors(self) -> tuple[str, ...]:
        """Which two of `operands` are multiplied."""
        return tuple(name for name in self.storages if name != self.result)

    @cached_property
    def operand_types(self) -> frozenset[DataType]:
        """The types of the two factors."""
        return frozenset(self.storages[name].dtype for name in self.factors)

    @cached_property
    def terms(self) -> int:
        """The most products that one element of the result sums."""
        shape = self.geometry
        if self.is_backward_weights:
            return shape.output_points
        return shape.taps * (shape.ic if self.is_forward else shape.oc)

    @property
    def is_integer(self) -> bool:
        return self.src.dtype.is_integer

    @property
    def has_zero_points(self) -> bool:
        """On a factor."""
        return any(map(self.attributes.quantizer, ("src_zero_point", "weights_zero_point")))

    @property
    def has_epilogue(self) -> bool:
        return self.is_forward and bool(self.bias or self.attributes.changes_values)

    @property
    def allows_tf32(self) -> bool:
        return self.attributes.fpmath != "strict"

    @property
    def is_empty(self) -> bool:
        return self.geometry.minibatch == 0

    def is_channels_last(self, operand: str) -> bool:
        """A storage is canonical, so every tag that gives the same memory is spelled alike."""
        return self.storages[operand].tag == channels_last(self.geometry, operand)

    def _options(self, attributes: Attributes) -> dict[str, str]:
        storages = list(self.storages.values())
        types = [each.dtype.value for each in storages]
        short = {long: short for short, long in _WITH_F32_BIAS.items() if self.bias is DataType.F32}
        return {
            "dir": short.get(self.direction, self.direction),
            "dt": ":".join(types) if len(set(types)) > 1 else types[0],
            "bia-dt": self.bias.value if self.bias and self.direction not in short else "",
            **{option: each.tag for option, each in zip(_TAG_OPTIONS, storages, strict=True)},
            "strides": strides_text(storages),
            "alg": self.algorithm * (self.algorithm != "direct"),
            **attributes.options,
        }


def channels_last(geometry: Geometry, operand: str) -> str:
    """The tag that `any` resolves to. Weights have their input channels last."""
    if operand == "weights" and geometry.has_group_dim:
        return expand_tag("abxc", len(geometry.weights_shape))
    return expand_tag("axb", len(geometry.src_shape))


def _per_oc(geometry: Geometry) -> int:
    return 3 if geometry.has_group_dim else 1


def _direction(options: Mapping[str, str]) -> tuple[str, DataType | None]:
    direction = options.get("dir", "FWD_B").upper()
    if direction in _WITH_F32_BIAS:
        return _WITH_F32_BIAS[direction], DataType.F32
    if direction not in _DIRECTIONS:
        names = ", ".join([*_DIRECTIONS, *_WITH_F32_BIAS])
        raise InputError(f"use one of {names}", f"--dir={options['dir']}")
    bias = options.get("bia-dt", "undef")
    return direction, None if bias == "undef" or direction == "BWD_D" else DataType.parse(bias)


def _storages(options: Mapping[str, str], geometry: Geometry) -> list[Storage]:
    types = options.get("dt", "f32").split(":")
    if len(types) not in (1, 3):
        raise InputError("write one type, or src:wei:dst", f"--dt={options['dt']}")
    storages = []
    for (operand, shape), name, option, strides in zip(
        geometry.shapes.items(), types * 3, _TAG_OPTIONS, split_strides(options, 3), strict=False
    ):
        dtype, tag = DataType.parse(name), options.get(option, "any")
        if strides and tag != "any":
            raise InputError(f"give {operand} a tag or strides, not both", f"--{option}={tag}")
        make = Storage.strided if strides else Storage.of
        storages.append(make(dtype, strides or tag, shape, channels_last(geometry, operand)))
    return storages
