"""`tunery export` and `tunery import`."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tunery.errors import InputError, TuneryError
from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json

_BY_SUFFIX = {".txt": "table", ".csv": "csv", ".json": "t4"}


@click.command(short_help="Write the results to a file.")
@click.argument("file", type=Path, required=False)
@click.option(
    "--output", "-o", type=Path, metavar="FILE", help="Replace this file, whatever it is."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["snapshot", "table", "csv", "t4"]),
    help="Unless given, .txt is a table, .csv CSV, .json T4, and all else a snapshot.",
)
@options.device
@click.option("--kind", metavar="KIND", help="Only conv, bnorm or reorder results.")
@click.option("--trials", is_flag=True, help="Put the trials in a snapshot, too.")
@options.server
def export(
    file: Path | None,
    output: Path | None,
    form: str | None,
    device: str | None,
    kind: str | None,
    trials: bool,
    server: str | None,
) -> None:
    """Write the results as a snapshot, a lookup table, CSV, or Kernel Tuner's T4 JSON.

    FILE is a new file or an earlier export. Without it, they go to standard output.
    """
    from tunery.client.sources import open_service
    from tunery.home import store_path
    from tunery.primitives import problem_type

    if file and output:
        raise InputError("name one file to write", str(output))
    file = file or output
    chosen = form or _BY_SUFFIX.get(file.suffix.lower() if file else "", "snapshot")
    if chosen == "snapshot" and not file and sys.stdout.isatty():
        raise InputError("a snapshot is binary: name a file for it, or choose another --format")
    if file and file.resolve() == store_path().resolve():
        raise InputError("that is the embedded store itself", str(file))
    with closing(open_service(server)) as source:
        filters = {"kind": problem_type(kind).kind} if kind else {}
        if device:
            filters["device"] = source.device(device).name
            known = [each["name"] for each in source.call("GET", "/v1/devices")]
            if filters["device"] not in known:
                raise InputError(f"no such device; there are {', '.join(known) or 'none'}", device)
        total = source.call("GET", "/v1/results", params={**filters, "limit": 1})["total"]
        if file and not total and _start_of(file):
            raise TuneryError(f"there is no result to export, so {file} is left as it is")
        with source.stream(
            "GET", "/v1/export", params={**filters, "format": chosen, "trials": trials}
        ) as reply:
            if file:
                _save(reply.iter_bytes(), file, replaces_any=bool(output))
            else:
                sys.stdout.buffer.writelines(reply.iter_bytes())
    notice(f"exported {total:,} result{'s' * (total != 1)} in the format {chosen}")


@click.command("import", short_help="Merge a snapshot's results into the store.")
@click.argument("file", type=Path)
@options.server
@options.as_json
def import_(file: Path, server: str | None, as_json: bool) -> None:
    """Merge FILE, a snapshot from `tunery export`.

    Where both have a result for a problem and driver, the later one wins.
    """
    from tunery.client.sources import open_service

    with (
        _whole(file) as whole,
        whole.open("rb") as content,
        closing(open_service(server)) as source,
    ):
        counts = source.call("POST", "/v1/import", content=content, timeout=None)
    if as_json:
        print_json([counts])
    else:
        print(", ".join(f"{count:,} {what}" for what, count in counts.items()))


@contextmanager
def _whole(file: Path) -> Iterator[Path]:
    """A file with all of a snapshot. A store that is in use has its latest results beside it."""
    import sqlite3

    from tunery.client.snapshot import open_snapshot

    with TemporaryDirectory(prefix="tunery-") as folder:
        with open_snapshot(file) as snapshot:  # here an error can name the file
            if snapshot.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                with closing(sqlite3.connect(file := Path(folder, "copy"))) as copy:
                    snapshot.backup(copy)
        yield file


def _start_of(file: Path) -> bytes:
    """The same for all exports of one format. A store differs from a snapshot in the last two."""
    if not file.is_file():
        return b""
    with file.open("rb") as content:
        return content.read(20)


def _save(chunks: Iterable[bytes], file: Path, replaces_any: bool) -> None:
    """A reader of an earlier export at this path sees either that or all of this one."""
    is_special = file.exists() and not file.is_file()  # such as /dev/stdout
    target = file if is_special else file.resolve()
    partial = target if is_special else target.with_name(f".tunery-{os.getpid()}.partial")
    try:
        with partial.open("wb") as written:
            if target.is_file():
                shutil.copymode(target, partial)
            written.writelines(chunks)
        # Every other command reads the file that it is given, so this may be someone's input.
        if not replaces_any and _start_of(target) not in (b"", _start_of(partial)):
            raise InputError("not an export in this format; to replace it, use --output", str(file))
        if not is_special:
            partial.replace(target)
    except OSError as error:
        raise TuneryError(f"{file} can't be written: {error.strerror}") from None
    finally:
        if not is_special and partial.exists():
            partial.unlink()
