"""The `tunery` command. Each module is one command, and imports what is slow when it runs."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from tunery.errors import InputError, TuneryError
from tunery_service.cli import (
    best,
    check,
    devices,
    exchange,
    explain,
    jobs,
    problems,
    serve,
    token,
    tune,
    worker,
)
from tunery_service.cli.output import notice

_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of their use, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1
            ctx.exit(_INTERRUPTED)


def _version(ctx: click.Context, option: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        from tunery_workers.version import release

        print(f"tunery {release()}")
        ctx.exit()


@click.group(
    cls=_Commands,
    commands=[
        *(tune.tune, best.best, problems.problems, explain.explain, check.check),
        *(devices.devices, jobs.jobs, exchange.export, exchange.import_),
        *(serve.serve, worker.worker, token.token),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    expose_value=False,
    callback=_version,
    help="Show the version and exit.",
)
def _tunery() -> None:
    """Find the fastest correct kernel for each problem on each GPU, and remember it."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 2 on bad input, 1 on any other failure, and 130 on Ctrl-C."""
    # Collecting while modules load, and again at exit, would be a seventh of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every encoding has a µ
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: notice(f"warning: {message}")
            _tunery(arguments, prog_name="tunery")
    except (TuneryError, OSError) as error:
        notice(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
