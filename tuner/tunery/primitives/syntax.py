"""The lexical rules that benchdnn's descriptors and options share."""

import math
import re
from collections.abc import Mapping, Sequence

from tunery.errors import InputError

# Stands for a run-time value that the problem's source never gave: `eps*`.
RUN_TIME = "*"
MAX_SIZE = 2**40
MAX_COUNT = 999_999_999

_PAIR = re.compile(r"([a-zA-Z]+)([-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?|\*)?_?")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_COUNT = re.compile(r"(.*)\*([0-9]+)", re.DOTALL)
_LARGEST_F32 = 3.4028235e38


def split_name(token: str) -> tuple[str, str | None, int]:
    """Split `mb2ic8_n"layer*3"` into its descriptor, its name and its count."""
    descriptor, marker, name = token.partition("n")
    if not marker:
        return token, None, 1
    name = name.strip('"')
    counted = _COUNT.fullmatch(name)
    name, count = (counted[1], parse_count(counted[2], token)) if counted else (name, 1)
    return descriptor.removesuffix("_"), name or None, count


def parse_count(value: str, token: str) -> int:
    """How often a problem is used."""
    if not re.fullmatch("[0-9]{1,20}", value) or not 0 < int(value) <= MAX_COUNT:
        raise InputError(f"a count is a whole number from 1 to {MAX_COUNT:,}", token)
    return int(value)


def read_pairs(descriptor: str, keys: Sequence[str]) -> dict[str, str]:
    """The `<key><value>` pairs of a descriptor. A repeated key keeps its last value."""
    pairs = {}
    position = 0
    while position < len(descriptor):
        pair = _PAIR.match(descriptor, position)
        if not pair:
            raise InputError(f"a key was expected in {descriptor!r}", descriptor[position:])
        key, value = pair.groups()
        if key not in keys:
            raise InputError(f"unknown key in {descriptor!r}; use {', '.join(keys)}", key)
        if value is None:
            raise InputError(f"the key has no number in {descriptor!r}", key)
        pairs[key] = value
        position = pair.end()
    return pairs


def parse_size(value: str, token: str) -> int:
    if not (value.isascii() and value.isdigit()):
        raise InputError("a whole number, 0 or more, was expected", token)
    if len(value) > 20 or int(value) > MAX_SIZE:
        raise InputError(f"sizes stop at {MAX_SIZE}", token)
    return int(value)


def parse_value(value: str, token: str) -> float | None:
    """A run-time value: a number that f32 holds, or None for `*`."""
    if value == RUN_TIME:
        return None
    if not _NUMBER.fullmatch(value) or math.fabs(float(value)) > _LARGEST_F32:
        raise InputError("a finite number was expected", token)
    return float(value) + 0.0  # no negative zero


def value_text(value: float | None) -> str:
    if value is None:
        return RUN_TIME
    return re.sub(r"e([-+])0", r"e\1", repr(float(value)).removesuffix(".0"))


def parse_switch(options: Mapping[str, str], name: str) -> bool:
    value = options.get(name, "false")
    if value.lower() not in ("true", "false", "1", "0"):
        raise InputError("true or false was expected", f"--{name}={value}")
    return value.lower() in ("true", "1")


def problem_text(kind: str, options: Mapping[str, str], descriptor: str) -> str:
    """Join the parts of a problem's text, leaving out options with no value."""
    return " ".join([kind, *(f"--{k}={v}" for k, v in options.items() if v), descriptor])
