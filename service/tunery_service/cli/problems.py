"""`tunery problems`, and the input that it shares with `tune` and `check`."""

import functools
import inspect
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from tunery.errors import InputError
from tunery.formats import Source, Workload, read_workload
from tunery.primitives import kinds
from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json, print_table

Command = Callable[..., None]

_INPUTS = (
    "An input is a problem's text, a benchdnn file, a oneDNN or MIOpen log, JSON, or - for stdin."
)
_OPTIONS = {
    "dt": "Data type: the start state of a file of shapes, and an override of a log's.",
    "mb": "Minibatch, likewise.",
    "dir": "Direction, likewise. Each of these takes a list, such as FWD_D,BWD_D.",
    "flags": "Batch norm's flags.",
    "tag": "Layout of batch norm's data, and of convolution's source and destination.",
    "stag": "Layout of the source.",
    "wtag": "Layout of the weights.",
    "dtag": "Layout of the destination.",
}
# So that a problem's text also works without quotes.
_HIDDEN_OPTIONS = (
    *("sdt", "ddt", "bia-dt", "strides", "offsets", "alg", "inplace", "relu-limit", "momentum"),
    *("attr-scales", "attr-zero-points", "attr-post-ops", "attr-fpmath", "attr-deterministic"),
)
# How a problem starts: a descriptor that doesn't end as a file's name does, JSON, or a kind.
_PROBLEM = re.compile(r"\s*([a-z]{0,3}[0-9](?!.*\.[a-z]+$)|[{\[]|--|\w+\s)")
_REASONS_SHOWN = 10


def takes_workload(default: Callable[[], Sequence[str]] = tuple) -> Callable[[Command], Command]:
    """Give a command its `workload` parameter, from the arguments and options that describe one.

    `default` gives the inputs where none is named, ahead of standard input.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(inputs: Sequence[str], kind: Sequence[str], **values: Any) -> None:
            given = {name: values.pop(_identifier(name)) for name in (*_OPTIONS, *_HIDDEN_OPTIONS)}
            inputs = inputs or default()
            if not inputs and (sys.stdin is None or sys.stdin.isatty()):
                raise InputError("give a problem, a file, or - for standard input")
            workload = read_workload(
                _sources(inputs or ["-"]),
                options={name: value for name, value in given.items() if value is not None},
                kinds=[word for each in kind for word in each.split(",")],
            )
            _report(workload, by_name=command.__name__ == "problems")
            return command(workload=workload, **values)

        run.__doc__ = f"{inspect.getdoc(command)}\n\n{_INPUTS}"
        for add in reversed(_input_parameters()):
            add(run)
        return run

    return decorate


def _input_parameters() -> list[Callable[[Command], Command]]:
    picks = "Only conv, bnorm or reorder problems."
    return [
        click.argument("inputs", metavar="[PROBLEM|FILE]...", nargs=-1),
        click.option("--kind", multiple=True, metavar="KIND", help=picks),
        *(
            click.option(
                f"--{name}", _identifier(name), help=_OPTIONS.get(name), hidden=name not in _OPTIONS
            )
            for name in (*_OPTIONS, *_HIDDEN_OPTIONS)
        ),
    ]


def _identifier(option: str) -> str:
    return "problem_" + option.replace("-", "_")


def _sources(arguments: Sequence[str]) -> Iterator[Source]:
    kind = ""
    for argument in arguments:
        # benchdnn keeps its inputs in folders that are named for the kinds.
        if argument.isidentifier() and argument in kinds() and not Path(argument).is_file():
            kind = argument + " "
            continue
        if argument == "-" or os.path.lexists(argument):
            if kind:
                raise InputError(
                    f"to pick a file's problems, write --kind={kind.strip()}", argument
                )
            yield sys.stdin.buffer if argument == "-" else Path(argument)
        elif kind or _PROBLEM.match(argument):
            yield kind + argument
        else:
            raise InputError("no such file, and not a problem such as mb32ic64ih56", argument)
        kind = ""
    if kind:
        yield kind


def _report(workload: Workload, by_name: bool) -> None:
    for text in workload.notices:
        notice(f"note: {text}")
    if by_name or len(workload.skipped) <= _REASONS_SHOWN:
        for each in workload.skipped:
            uses = f" ({each.count:,} uses)" * (each.count > 1)
            place = each.place and f"{each.place}: "
            notice(f"{place}skipped {each.text}{uses}: {each.reason}")
    else:
        reasons = Counter(each.reason for each in workload.skipped)
        for reason, count in reasons.most_common(_REASONS_SHOWN):
            notice(f"skipped {count:,}: {reason}")
        notice("`tunery problems` names each skipped problem")
    notice(workload.summary)
    if not workload.entries and not (by_name and workload.skipped):
        raise InputError("the input has no problem that Tunery covers")


@click.command(short_help="List the distinct problems in the input.")
@takes_workload()
@options.as_json
def problems(workload: Workload, as_json: bool) -> None:
    """List the distinct problems in the input, most used first, and what was skipped and why."""
    if as_json:
        print_json(each.fields for each in workload.entries)
    elif workload.entries:
        rows = (
            (str(each.count), each.problem.text, _some(each.names)) for each in workload.entries
        )
        print_table((">count", "problem", "names"), rows)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:2]) + f" and {len(names) - 2} more" * (len(names) > 2)
