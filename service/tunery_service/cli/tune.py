"""`tunery tune`."""

import signal
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tunery.errors import InputError
from tunery.formats import Workload
from tunery_service import limits
from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json
from tunery_service.cli.problems import takes_workload

if TYPE_CHECKING:
    from tunery.client.jobs import Job
    from tunery.client.server import ServerSource
    from tunery.search.choices import Selection


@click.command(short_help="Tune problems, and print the winners.")
@takes_workload()
@click.option(
    "--device",
    multiple=True,
    metavar="NAME",
    help="A device, words of its model, a vendor, gpu or cpu.",
)
@options.seconds("--budget", "Of search, for each problem: 5 unless given.")
@options.seconds("--total-budget", "For all problems, spent where most is to gain.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Only the N most used problems.")
@click.option(
    "--table", type=Path, metavar="FILE", help="Try a lookup table's matching entries first."
)
@options.takes_selection
@click.option("--force", is_flag=True, help="Search again where a result is stored.")
@click.option(
    "--priority", type=click.IntRange(-100, 100), default=0, metavar="N", help="Higher goes first."
)
@click.option("--detach", is_flag=True, help="Print the job's id and leave it running.")
@options.server
@options.as_json
def tune(
    workload: Workload,
    device: tuple[str, ...],
    budget: float | None,
    total_budget: float | None,
    top: int | None,
    table: Path | None,
    selection: "Selection",
    force: bool,
    priority: int,
    detach: bool,
    server: str | None,
    as_json: bool,
) -> None:
    """Find the fastest correct kernel for each problem, store it, and print the winners."""
    from tunery.client.embedded import EmbeddedSource
    from tunery.client.jobs import JobRequest
    from tunery.client.sources import open_service

    entries = workload.entries[:top]
    if len(entries) > limits.PROBLEMS_A_JOB:
        raise InputError(f"a job takes {limits.PROBLEMS_A_JOB:,} distinct problems; use --top")
    request = JobRequest(
        problems=[each.fields for each in entries],
        devices=device,
        budget_s=budget,
        total_budget_s=total_budget,
        priority=priority,
        force=force,
        table=_read_table(table) if table else None,
        impl=selection.only,
        skip_impl=selection.skip,
        experimental=selection.experimental,
    )
    with closing(open_service(server)) as source:
        job = source.submit(request)
        _announce(job)
        if not detach:
            return follow(source, job, as_json, cancels=True)
        if isinstance(source, EmbeddedSource):
            source.detach()
        notice(f"follow it with `tunery jobs {job.id} --wait`")
        return print_json([{"id": job.id, "state": job.state}]) if as_json else print(job.id)


def follow(source: "ServerSource", job: "Job", as_json: bool, *, cancels: bool) -> None:
    """Show a job until it ends, and then its outcome. Exits with 1 unless it is all done."""
    from tunery.client.jobs import JobState
    from tunery_service.cli.results import counts_text, print_outcome

    try:
        if not job.state.has_ended:
            from tunery_service.cli.progress import showing_progress

            with showing_progress(job) as show:
                job = source.wait(job.id, show)
    except KeyboardInterrupt:
        if not cancels:
            raise
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one ends the command at once
        job = source.cancel(job.id)
        print_outcome(job, as_json)
        notice(f"interrupted: {counts_text(job)}. The same command goes on from here")
        raise
    print_outcome(job, as_json)
    if job.state is not JobState.DONE:
        notice(f"the job {job.id} has {counts_text(job)}")
        raise SystemExit(1)


def _read_table(path: Path) -> str:
    from tunery.formats.table import read_table
    from tunery.formats.text import decoded, opened, whole_text

    with opened(path) as stream:
        text = whole_text(decoded(stream), str(path))
    read_table(text, str(path))  # here an error can name the file
    return text


def _announce(job: "Job") -> None:
    from tunery_service.cli.results import duration_text

    for words in job.notices:
        notice(words)
    for device in dict.fromkeys(task.device for task in job.tasks):
        stored = [task.already_tuned for task in job.tasks if task.device == device]
        notice(f"{device}: {stored.count(False):,} to tune, {sum(stored):,} tuned already")
    if not job.state.has_ended:
        notice(f"expect about {duration_text(job.expected_s)}")
