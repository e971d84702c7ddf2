"""Problems as JSON objects with named fields, in a document or one to a line."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

from tunery.errors import InputError
from tunery.formats.benchdnn import read_batch
from tunery.formats.text import place_in
from tunery.formats.workload import Finding, Mention, Notice, located
from tunery.primitives import MAX_PROBLEM_TEXT, kind_of, kinds, problem_type
from tunery.primitives.syntax import MAX_SIZE, parse_count
from tunery.records import Result

_NOT_A_GAP = re.compile(r"[^\s,]")
_WORD = re.compile(r"\S*")
# What `tunery tune --json` prints beside a problem.
_RESULT_FIELDS = frozenset({"id", *(each.name for each in fields(Result))})


def read_json(content: str, name: str) -> Iterator[Finding]:
    for value, place in _values(content, name):
        is_request = isinstance(value, dict) and isinstance(value.get("problems"), list)
        if is_request and (others := [each for each in value if each != "problems"]):
            yield Notice(f"only the problems of a job request are read, not {', '.join(others)}")
        for number, item in enumerate(value["problems"] if is_request else [value], start=1):
            within = f"{place} problem {number}".lstrip() if is_request else place
            with located(within):
                yield from read_object({"problem": item} if isinstance(item, str) else item, within)


def read_object(described: Any, place: str) -> Iterator[Finding]:
    if not isinstance(described, Mapping):
        raise InputError("a problem is a text or an object", json.dumps(described))
    values = {key: value for key, value in described.items() if value is not None}
    count = _count(values.pop("count", 1))
    names = _names(values.pop("name", [])) + _names(values.pop("names", []))
    if "problem" not in values:
        if None in described.values():
            yield Notice("a field that is null is read as absent, and takes its default")
        yield replace(_from_fields(values, place), count=count, names=names)
        return
    if unknown := sorted(values.keys() - _RESULT_FIELDS):
        raise InputError("beside `problem`, give only `name` and `count`", unknown[0])
    if not isinstance(values["problem"], str):
        raise InputError("a problem's text was expected", "problem")
    for found in read_batch(values["problem"], name=""):
        if isinstance(found, Mention):
            found = replace(found, names=found.names + names)
        if not isinstance(found, Notice):
            found = replace(found, place=place, count=found.count * count)
        yield found


def _values(content: str, name: str) -> Iterator[tuple[Any, str]]:
    """The top-level values, with the items of an array in its place, and where each starts."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_fields)
    position, line, in_array = 0, 1, False
    while start := _NOT_A_GAP.search(content, position):
        line += content.count("\n", position, start.start())
        if start[0] == "[]"[in_array]:
            position, in_array = start.end(), not in_array
            continue
        with located(place := place_in(name, line)):
            value, position = _decode(decoder, content, start.start(), name)
        yield value, place
        line += content.count("\n", start.start(), position)
    if in_array:
        raise InputError("not JSON: the array has no end", place=place_in(name, line))


def _decode(decoder: json.JSONDecoder, content: str, start: int, name: str) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(content, start)
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg}", place=place_in(name, error.lineno)) from None
    except InputError:
        raise
    except (RecursionError, ValueError):
        raise InputError("JSON that is nested too deep, or has a huge number") from None


def _unique_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) is not value and values[key] != value:
            raise InputError("the field has two values in one object", key)
    return values


def _from_fields(given: Mapping[str, Any], place: str) -> Mention:
    values = {key.replace("_", "-"): value for key, value in given.items()}
    kind = _text(values.pop("kind", ""), "kind").lower()
    if "desc" in values and "dims" in values:
        raise InputError("give the sizes in `desc` or in `dims`, not both", "dims")
    descriptor = _text(values.pop("desc", ""), "desc")
    descriptor += _text(values.pop("dims", ""), "dims", joint="x")
    candidates = [kind] if kind else kinds()
    keys = {key for each in candidates for key in problem_type(each).descriptor_keys}
    for key in [key for key in values if key in keys]:
        size = _text(values.pop(key), key)
        if not re.fullmatch(r"[-+.0-9eE]+|\*", size):
            raise InputError("one number was expected", f"{key}: {size}")
        descriptor += key + size
    if not descriptor:
        raise InputError("the problem has no sizes: give `desc`, `dims` or keys such as `ic`")
    kind = kind or kind_of(descriptor)
    cls = problem_type(kind)
    for key in values:
        if key not in cls.option_names:
            known = dict.fromkeys((*cls.option_names, *(cls.descriptor_keys or ["dims"])))
            raise InputError(f"unknown field; {kind} takes {', '.join(known)}", key)
    options = {key: _text(value, key) for key, value in values.items()}
    return Mention(kind, options, descriptor, place)


def _text(value: Any, key: str, joint: str = ",") -> str:
    words = []
    # From Python, sizes also come as tuples and as NumPy's numbers.
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, Real) and not isinstance(item, int):
            item = float(item)
        if isinstance(item, float) and item.is_integer() and abs(item) <= MAX_SIZE:
            item = int(item)
        if not isinstance(item, str | int | float):
            raise InputError("a text, a number or a list of them was expected", key)
        words.append(item.strip() if isinstance(item, str) else json.dumps(item))
    text = joint.join(words)
    if len(text) > MAX_PROBLEM_TEXT or not _WORD.fullmatch(text):
        raise InputError(f"{key} is one word of at most {MAX_PROBLEM_TEXT} characters", text)
    return text


def _count(value: Any) -> int:
    text = _text(value, "count")
    return parse_count(text, text)


def _names(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(name, str) for name in names):
        raise InputError("a name is a text", json.dumps(value))
    return tuple(name for name in names if name)
