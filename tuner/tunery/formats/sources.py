"""Reads a workload from any mix of texts, files, streams and JSON objects."""

import io
import json
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from types import MappingProxyType
from typing import Any, BinaryIO, TextIO

from tunery.errors import InputError
from tunery.formats import benchdnn, descriptors, logs
from tunery.formats.text import decoded, opened, whole_text
from tunery.formats.workload import MAX_EXPANSION, Finding, Tally, Workload, located
from tunery.primitives import problem_type

_JSON_START = re.compile(r"\s*[{\[]")


@dataclass(frozen=True)
class Upload:
    """A file's content from someone else's machine. It can include no file of this one."""

    content: str | bytes
    name: str = "upload"


# A `str` is an upload with no name: usually one problem's text.
Source = str | Upload | Mapping[str, Any] | Path | BinaryIO


def read_workload(
    sources: Iterable[Source],
    *,
    options: Mapping[str, str] = MappingProxyType({}),
    kinds: Collection[str] = (),
    limit: int = MAX_EXPANSION,
) -> Workload:
    """The distinct problems in the sources, whose formats follow from their content.

    `options`, such as `{"dt": "bf16"}`, set the start state of batch files and override what
    logs recorded. `kinds` picks primitives. `limit` caps the problems that all may expand to.
    """
    for kind in kinds:
        problem_type(kind)
    tally = Tally(options, kinds, limit)
    for source in sources:
        for finding in _read(source):
            tally.add(finding)
    return tally.finish()


def _read(source: Source) -> Iterator[Finding]:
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
            yield from _read_stream(stream, str(source), source.parent)
    else:
        yield from _read_stream(source, "<stdin>", Path())


def _read_stream(stream: BinaryIO, name: str, folder: Path) -> Iterator[Finding]:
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
