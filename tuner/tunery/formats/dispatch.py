"""Hands each source to the reader that its content calls for."""

import io
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, TextIO

from tunery.errors import InputError
from tunery.formats import benchdnn, descriptors, logs
from tunery.formats.text import decoded, opened, whole_text
from tunery.formats.workload import Finding, Source, Upload, located

_JSON_START = re.compile(r"\s*[{\[]")


def read_source(source: Source) -> Iterator[Finding]:
    if isinstance(source, str):
        source = Upload(source, name="line" if "\n" in source.strip() else "")
    if isinstance(source, Mapping):
        with located(json.dumps(source, default=str)[:100]):
            yield from descriptors.read_object(source, place="")
    elif isinstance(source, Upload):
        content = source.content
        content = content.encode(errors="replace") if isinstance(content, str) else content
        yield from _read_text(decoded(io.BytesIO(content)), source.name, folder=None)
    elif isinstance(source, Path):
        with opened(source) as stream:
            if stream.seekable():
                yield from _read_text(decoded(stream), str(source), source.parent)
            else:
                yield from _read_pipe(stream, str(source), Path())
    else:
        yield from _read_pipe(source, "<stdin>", Path())


def _read_pipe(stream: BinaryIO, name: str, folder: Path) -> Iterator[Finding]:
    # The format shows only after a first pass, and a pipe can be read only once.
    with TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield from _read_text(decoded(copy), name, folder)


def _read_text(text: TextIO, name: str, folder: Path | None) -> Iterator[Finding]:
    is_log = logs.is_log(text)
    text.seek(0)
    if is_log:
        return logs.read_log(text, name)
    content = whole_text(text, name)
    if "\0" in content:
        raise InputError("not a text file; if it is compressed, unpack it", place=name)
    if _JSON_START.match(content):
        return descriptors.read_json(content, name)
    return benchdnn.read_batch(content, name, folder)
