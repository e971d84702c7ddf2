"""A tensor's type and layout, as a problem's options give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from tunery.dtypes import DataType
from tunery.errors import InputError
from tunery.layout import LETTERS, Layout, canonical_tag, expand_tag
from tunery.primitives.syntax import parse_size


@dataclass(frozen=True)
class Storage:
    """Holds a tag, or else strides that no tag describes."""

    dtype: DataType
    tag: str
    strides: tuple[int, ...] = ()

    @staticmethod
    def of(dtype: DataType, tag: str, shape: Sequence[int], usual: str = "axb") -> "Storage":
        """In canonical form. `any`, and every tag that gives the same memory, is `usual`."""
        usual = expand_tag(usual, len(shape))
        tag = usual if tag == "any" else canonical_tag(tag, shape)
        is_usual = 1 in shape and _layout(tag, (), tuple(shape)).same_memory(
            _layout(usual, (), tuple(shape))
        )
        return Storage(dtype, usual if is_usual else tag)

    @staticmethod
    def strided(dtype: DataType, text: str, shape: Sequence[int], usual: str = "axb") -> "Storage":
        token = f"--strides={text}"
        strides = parse_strides(text, shape, token)
        layout = Layout.from_strides(strides, shape)
        if 0 in strides or any(
            outer.stride < inner.size * inner.stride
            for outer, inner in pairwise(layout.moving_axes)
        ):
            raise InputError("with these strides, elements would overlap", token)
        tag = "".join(LETTERS[axis.dim] for axis in layout.axes)
        if 0 in shape or layout.same_memory(Layout.from_tag(tag, shape)):
            return Storage.of(dtype, tag, shape, usual)
        return Storage(dtype, "", strides)

    def layout(self, shape: tuple[int, ...]) -> Layout:
        return _layout(self.tag, self.strides, shape)


def parse_strides(text: str, shape: Sequence[int], token: str) -> tuple[int, ...]:
    """Element strides, written `AxBx…` in logical order."""
    given = [parse_size(each, token) for each in text.split("x")]
    if len(given) != len(shape):
        raise InputError(f"give one stride for each of the {len(shape)} dimensions", token)
    # The stride of a dimension with one index means nothing.
    return tuple(each if size > 1 else 1 for each, size in zip(given, shape, strict=True))


def split_strides(options: Mapping[str, str], count: int) -> list[str]:
    """The part of `--strides` for each of `count` tensors. Those with no strides are empty."""
    parts = options["strides"].split(":") if "strides" in options else [""] * count
    if len(parts) != count:
        cause = f"write {count} parts, joined by colons; any may be empty"
        raise InputError(cause, f"--strides={options['strides']}")
    return parts


def strides_text(storages: Sequence[Storage]) -> str:
    parts = ["x".join(map(str, each.strides)) for each in storages]
    return ":".join(parts) if any(parts) else ""


@lru_cache(maxsize=1024)
def _layout(tag: str, strides: tuple[int, ...], shape: tuple[int, ...]) -> Layout:
    return Layout.from_strides(strides, shape) if strides else Layout.from_tag(tag, shape)
