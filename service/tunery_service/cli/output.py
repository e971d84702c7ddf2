"""What commands print: answers on stdout, and everything else on stderr."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tunery.device import Device

# Names come from users' files, and a terminal would obey escape sequences in them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


def notice_if_unknown(device: Device) -> None:
    if device.is_unknown:
        notice(f"note: {device.name} is not a known device, so only what any GPU offers is assumed")


def print_json(records: Iterable[Any]) -> None:
    """One line for each dataclass or dictionary."""
    for record in records:
        print(json.dumps(record, default=dataclasses.asdict))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Aligned columns, never wrapped or cut, so that a problem can be copied and searched for.
    A heading that starts with > is that of a column of numbers."""
    lines = [[each.removeprefix(">") for each in headings]]
    lines += [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for cell, width, heading in zip(line, widths, headings, strict=True)
        )
        print("  ".join(cells).rstrip())
