"""Readers and writers of the files that people bring and take away."""

from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType

from tunery.errors import InputError
from tunery.formats.workload import MAX_EXPANSION, Entry, Skipped, Source, Tally, Upload, Workload
from tunery.primitives import is_option, problem_type

__all__ = ["MAX_EXPANSION", "Entry", "Skipped", "Source", "Upload", "Workload", "read_workload"]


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
    from tunery.formats.dispatch import read_source  # look-ups import this package for its tables

    for kind in kinds:
        problem_type(kind)
    for name in options:
        if not is_option(name):
            raise InputError(
                "unknown option; they are named as in benchdnn, such as dt or mb", name
            )
    tally = Tally(options, kinds, limit)
    for source in sources:
        for finding in read_source(source):
            tally.add(finding)
    return tally.finish()
