"""From files to text, and the names of places in it."""

import io
import json
import re
from pathlib import Path
from typing import BinaryIO, TextIO

from tunery.errors import InputError

# Logs are read line by line and have no limit.
MAX_CHARACTERS = 2**24

# What loggers put before a line, and no format starts one with.
_PREFIX = re.compile(
    r"""^[ \t]*(?:(?:
        [0-9]{4}-[0-9]{2}-[0-9]{2} | (?:[0-9-]{10}T)? [0-9]{2}:[0-9]{2}:[0-9][-+:.,0-9]*Z?
        | \[ (?![0-9 ]+,[0-9, ]+\]) [^\]\[{"\n]{1,80} \]
        | TRACE | DEBUG | INFO | WARN(?:ING)? | ERROR
        | [0-9]+:[A-Z_]{1,20} [^\n]{0,200}? __REPRO
    ) :? (?:[ \t]+[-|](?=[ \t]))? (?:[ \t]+|$)
    | (?:DEBUG|INFO|WARNING|ERROR) : [\w.]+ :  # Python's default
    )+""",
    re.MULTILINE | re.VERBOSE,
)


def opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror}", str(path)) from None


def decoded(stream: BinaryIO) -> TextIO:
    """UTF-8, or the UTF-16 that PowerShell's `>` writes, with any line ends."""
    stream.seek(0)
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors="replace")


def whole_text(text: TextIO, name: str) -> str:
    """The text, without a logger's prefixes such as `2025-03-01 12:00:00 [rank0] INFO`."""
    content = text.read(MAX_CHARACTERS + 1)
    if len(content) > MAX_CHARACTERS:
        cause = f"only a log may be longer than {MAX_CHARACTERS:,} characters"
        raise InputError(cause, place=name)
    # Files that were joined keep their byte-order marks.
    return _PREFIX.sub("", content.replace("\ufeff", ""))


def place_in(name: str, line: int) -> str:
    """Empty for a text with no name, where the token at fault says enough."""
    return name and f"{name}:{line}"
