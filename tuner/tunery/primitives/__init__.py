"""The kinds of problem: every package in this folder, and those that other packages add.

A primitive's package exports `PRIMITIVE`. Another distribution names a `Primitive` in the entry
point group `tunery.primitives`, or an `Implementation` in `tunery.implementations.<kind>`.
"""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, cast

from tunery.errors import InputError, TuneryError
from tunery.primitives.implementation import Implementation, Primitive
from tunery.primitives.problem import Problem
from tunery.primitives.syntax import split_name

MAX_PROBLEM_TEXT = 4096


@cache
def kinds() -> tuple[str, ...]:
    return (*_built_in_kinds(), *_entry_points("tunery.primitives"))


@cache
def primitive(kind: str) -> Primitive[Any]:
    """A primitive, with the implementations of other packages just before its reference."""
    own = _own_primitive(kind)
    added, names = [], {each.name for each in own.implementations}
    for entry in _entry_points(f"tunery.implementations.{kind}").values():
        added.append(each := _load(entry, Implementation))
        if each.name in names:  # results name their implementation, so they would be confused
            raise TuneryError(f"{_named(entry)} is called {each.name}, as another for {kind} is")
        names.add(each.name)
    return replace(own, implementations=(*own.implementations[:-1], *added, own.reference))


def problem_type(kind: str) -> type[Problem]:
    found: type[Problem] = _own_primitive(kind).problem_type
    return found


def kind_of(descriptor: str) -> str:
    """The kind that a descriptor, without its name, belongs to."""
    for kind in kinds():
        if problem_type(kind).claims(descriptor):
            return kind
    raise InputError(f"not a descriptor of {' or '.join(kinds())}", descriptor)


def is_option(name: str) -> bool:
    """Whether any kind of problem takes an option."""
    return any(name in problem_type(kind).option_names for kind in kinds())


def build_problem(kind: str, options: Mapping[str, str], descriptor: str) -> Problem:
    """A problem from its parts. An option with an empty value takes its default."""
    cls = problem_type(kind)
    for name, value in options.items():
        if name not in cls.option_names:
            known = ", ".join(f"--{each}" for each in cls.option_names)
            raise InputError(f"unknown option; {kind} takes {known}", f"--{name}={value}")
    return cls.parse({name: value for name, value in options.items() if value}, descriptor)


@lru_cache(maxsize=4096)
def parse_problem(text: str) -> Problem:
    """Parse one problem: `[KIND] [--OPTION=VALUE]... DESCRIPTOR`."""
    if len(text) > MAX_PROBLEM_TEXT:
        raise InputError(f"a problem's text stops at {MAX_PROBLEM_TEXT} characters", text)
    tokens = text.split()
    kind = None
    if tokens and tokens[0].removeprefix("--").isidentifier() and tokens[0][-1].isalpha():
        kind = tokens.pop(0).removeprefix("--") if len(tokens) > 1 else None
    options = {}
    while tokens and tokens[0].startswith("--"):
        token = tokens.pop(0)
        name, equals, value = token[2:].partition("=")
        if not equals:
            raise InputError("an option is written --name=value", token)
        options[name] = value
    if not tokens:
        raise InputError("the problem has no descriptor, such as mb32ic64ih56", text)
    if len(tokens) > 1:
        raise InputError("a problem ends with its one descriptor", tokens[1])
    descriptor = split_name(tokens[0])[0]
    return build_problem(kind or kind_of(descriptor), options, descriptor)


@cache
def _built_in_kinds() -> tuple[str, ...]:
    return tuple(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


@cache
def _own_primitive(kind: str) -> Primitive[Any]:
    if kind in _built_in_kinds():
        return cast(Primitive[Any], importlib.import_module(f"{__name__}.{kind}").PRIMITIVE)
    if kind in kinds():
        added: Primitive[Any] = _load(entry := _entry_points("tunery.primitives")[kind], Primitive)
        if (own := added.problem_type.kind) != kind:
            raise TuneryError(f"{_named(entry)} must have its problems' kind, {own}, as its name")
        return added
    raise InputError(f"unknown kind of problem; use {', '.join(kinds())}", kind)


def _load(entry: Any, wanted: type) -> Any:
    try:
        loaded = entry.load()
    except (ImportError, AttributeError) as error:
        raise TuneryError(f"{_named(entry)} can't be loaded: {error}") from error
    if not isinstance(loaded, wanted):
        raise TuneryError(f"{_named(entry)} must name an instance of {wanted.__name__}")
    return loaded


def _named(entry: Any) -> str:
    return f'the entry point `{entry.name} = "{entry.value}"` in {entry.group}'


def _entry_points(group: str) -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import, and parsing rarely needs it

    return {entry.name: entry for entry in entry_points(group=group)}
