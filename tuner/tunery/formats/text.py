"""From files to text, and the names of places in it."""

import io
import json
from pathlib import Path
from typing import BinaryIO, TextIO

from tunery.errors import InputError

# Logs are read line by line and have no limit.
MAX_CHARACTERS = 2**24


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
    content = text.read(MAX_CHARACTERS + 1)
    if len(content) > MAX_CHARACTERS:
        cause = f"only a log may be longer than {MAX_CHARACTERS:,} characters"
        raise InputError(cause, place=name)
    return content


def place_in(name: str, line: int) -> str:
    """Empty for a text with no name, where the token at fault says enough."""
    return name and f"{name}:{line}"
