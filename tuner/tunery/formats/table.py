"""Lookup tables in oneDNN's entry syntax: a line of `key=value` filters, then parameters.

hw=xe_hpc impl=nhwc_opt dir=FWD_D dt=f32 tag=acdb flags=CH desc=mb16ic64ih56iw56 far=0 icb=32
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tunery.device import Device
from tunery.errors import InputError
from tunery.formats.workload import located
from tunery.primitives import build_problem, kind_of, parse_problem, problem_type
from tunery.primitives.problem import Problem
from tunery.primitives.syntax import read_pairs
from tunery.records import Config, Result, config_text

HEADER = (
    "# A Tunery lookup table. It borrows oneDNN's syntax, but its values describe Tunery's\n"
    "# kernels, and oneDNN can't use them.\n"
)

_SHIPPED = Path(__file__).with_name("tables")
_LEFT_TO_THE_MODEL = "-1"
# In oneDNN's batch-norm entries these mean one layout, and `nhwc_desc` alone gives the shape.
_CHANNELS_LAST = ("ab", "acb", "acdb", "acdeb", "axb")
_INTEGER = re.compile("-?[0-9]{1,9}")


@dataclass(frozen=True)
class TableEntry:
    hardware: str
    implementation: str
    problem: Problem
    config: Config = field(hash=False)

    def matches(self, problem: Problem) -> bool:
        """Whether the entry is for this problem, on whatever hardware."""
        return self.problem.table_key == problem.table_key


def read_table(text: str, source: str) -> list[TableEntry]:
    entries = []
    for number, line in enumerate(text.replace("\ufeff", "").splitlines(), start=1):
        if tokens := line.partition("#")[0].split():
            with located(f"{source}:{number}"):
                entries.append(_entry(tokens))
    if not entries:
        raise InputError("the table has no entries", place=source)
    return entries


def write_table(results: Iterable[Result], architectures: Mapping[str, str]) -> str:
    """`architectures` gives the `hw` of each device name."""
    lines = []
    for result in results:
        _, *options, descriptor = parse_problem(result.problem).key.split()
        filters = [f"hw={architectures[result.device]}", f"impl={result.implementation}"]
        filters += [*(option.removeprefix("--") for option in options), f"desc={descriptor}"]
        lines.append(f"{' '.join(filters)} {config_text(result.config)}".rstrip() + "\n")
    return HEADER + "".join(lines)


def shipped_entries(problem: Problem, device: Device) -> list[TableEntry]:
    """The entries that come with Tunery for a problem on a device's architecture and back end."""
    return _shipped(f"{problem.kind}-{device.architecture}-{device.backend}.txt").get(
        problem.table_key, []
    )


@cache
def _shipped(name: str) -> dict[str, list[TableEntry]]:
    entries: dict[str, list[TableEntry]] = {}
    for path in _SHIPPED.glob("*.txt"):
        if path.name == name:
            for entry in read_table(path.read_text(encoding="utf-8"), name):
                entries.setdefault(entry.problem.table_key, []).append(entry)
    return entries


def _entry(tokens: list[str]) -> TableEntry:
    fields: dict[str, str] = {}
    for token in tokens:
        key, equals, value = token.partition("=")
        if not (key and equals):
            raise InputError("key=value was expected", token)
        if fields.setdefault(key, value) != value:
            raise InputError("the key has two values; write one entry a line", token)
    if fields.get("tag") in _CHANNELS_LAST and "sp" in fields.get("nhwc_desc", ""):
        fields |= {"tag": "axb", "desc": _points_as_minibatch(fields["nhwc_desc"])}
    if "desc" not in fields:
        raise InputError("the entry has no desc=, such as desc=mb16ic64ih56iw56", " ".join(tokens))
    descriptor = fields.pop("desc")
    fields.pop("nhwc_desc", None)  # otherwise it repeats desc
    hardware, implementation = fields.pop("hw", ""), fields.pop("impl", "")
    kind = kind_of(descriptor)
    options = {name: fields.pop(name) for name in problem_type(kind).option_names if name in fields}
    config = {
        name: int(value) if _INTEGER.fullmatch(value) else value
        for name, value in fields.items()
        if value != _LEFT_TO_THE_MODEL
    }
    return TableEntry(hardware, implementation, build_problem(kind, options, descriptor), config)


def _points_as_minibatch(descriptor: str) -> str:
    sizes = read_pairs(descriptor, ("ic", "sp"))
    if len(sizes) < 2:
        raise InputError("channels and points were expected, such as ic64sp50176", descriptor)
    return f"mb{sizes['sp']}ic{sizes['ic']}"
