"""Logs: a library's lines among a program's other output, in which repeats become counts."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TextIO

from tunery.errors import InputError
from tunery.formats import miopen, verbose
from tunery.formats.text import place_in
from tunery.formats.workload import Finding, Mention, Notice, located

MAX_RECORD = 8192

# Distinct lines are held until there are so many, which bounds the memory that a log takes.
_HELD_LINES = 50_000
# A batch file may quote a log in a comment. `#12 0.5 ...` is a container build's prefix.
_COMMENT = re.compile(r"(?:^|\s)#(?![0-9])")

_Parser = Callable[[str, str], list[Finding]]


def is_log(text: TextIO) -> bool:
    return any(
        (verbose.MARKER in line or miopen.MARKER in line)
        and (found := verbose.HAS_MARKER.search(line) or miopen.COMMAND.search(line))
        and not _COMMENT.search(line, 0, found.start())
        for line in text
    )


def read_log(text: TextIO, name: str) -> Iterator[Finding]:
    # Each distinct record is parsed once. Beside it stand its first line and its count.
    held: dict[tuple[_Parser, str], list[int]] = {}
    record: tuple[_Parser, str]
    has_records = False
    lines = enumerate(text, start=1)
    for number, line in lines:
        if verbose.MARKER in line and (call := verbose.CALL.search(line)):
            # Notebooks and containers keep each line in a JSON string, with more commas after it.
            end = line.find("\\n", call.end())
            record = verbose.parse_call, line[call.end() : line.rfind(",", 0, end)]
            runs = call[1] == "exec"
        elif miopen.MARKER in line and (call := miopen.COMMAND.search(line)):
            record = miopen.parse_command, _continued(line[call.start(1) :], lines)
            if _COMMENT.match(line.lstrip()):
                yield Notice("MIOpenDriver commands after a # are comments, and are left out")
                continue
            runs = miopen.SEARCH not in line
        else:
            continue
        if seen := held.get(record):
            seen[1] += runs
        else:
            held[record] = [number, runs]
            has_records = True
            if len(held) >= _HELD_LINES:
                yield from _parse(held, name)
                held = {}
    yield from _parse(held, name)
    if not has_records:
        yield Notice(f"{name or 'the text'} is a log, but shows no primitive being run")


def _continued(command: str, lines: Iterator[tuple[int, str]]) -> str:
    """A shell's command, with the lines that its backslashes join to it."""
    while (command := command.rstrip()).endswith("\\") and len(command) <= MAX_RECORD:
        command = f"{command[:-1]} {next(lines, (0, ''))[1]}"
    return command


def _parse(held: dict[tuple[_Parser, str], list[int]], name: str) -> Iterator[Finding]:
    for (parse, record), (line, count) in held.items():
        place = place_in(name, line)
        with located(place):
            if len(record) > MAX_RECORD:
                raise InputError(f"a library's line stops at {MAX_RECORD:,} characters", record)
            findings = parse(record, place)
        for found in findings:
            if isinstance(found, Mention):
                found = replace(found, is_logged=True)
            yield found if isinstance(found, Notice) else replace(found, count=int(count))
