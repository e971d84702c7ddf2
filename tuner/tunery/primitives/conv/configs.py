"""Reads a config's parameters, by the names of a tuple's fields."""

from typing import Any, TypeVar

from tunery.records import Config

T = TypeVar("T", bound=tuple[Any, ...])


def fields(kind: type[T], config: Config) -> T:
    """The config was listed or adapted, so its values have the right types."""
    return tuple.__new__(kind, map(config.__getitem__, kind._fields))  # type: ignore[attr-defined]
