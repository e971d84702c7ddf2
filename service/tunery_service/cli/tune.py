"""`tunery tune`."""

import signal
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunery.errors import InputError
from tunery.formats import Workload
from tunery_service import limits
from tunery_service.cli.options import Experimental, Impl, Json, Server, SkipImpl
from tunery_service.cli.output import notice, print_json
from tunery_service.cli.problems import takes_workload

if TYPE_CHECKING:
    from tunery.client.jobs import Job
    from tunery.client.server import ServerSource

_INTERRUPTED = 130


def _seconds(words: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        metavar="SECONDS", min=0, max=limits.BUDGET_S, help=words
    )
    return option


@takes_workload
def tune(
    workload: Workload,
    device: Annotated[
        list[str] | None,
        typer.Option(
            "--device", metavar="NAME", help="A device, a vendor, or words of a model's name."
        ),
    ] = None,
    budget: Annotated[
        float | None, _seconds("Of search, for each problem: 5 unless given.")
    ] = None,
    total_budget: Annotated[
        float | None, _seconds("For all problems, spent where most is to gain.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the N most used problems.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Try a lookup table's matching entries first."),
    ] = None,
    impl: Impl = None,
    skip_impl: SkipImpl = None,
    experimental: Experimental = False,
    force: Annotated[
        bool, typer.Option("--force", help="Search again where a result is stored.")
    ] = False,
    priority: Annotated[
        int, typer.Option(metavar="N", min=-100, max=100, help="Higher goes first.")
    ] = 0,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id and leave it running.")
    ] = False,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Find the fastest correct kernel for each problem, store it, and print the winners."""
    from tunery.client.embedded import EmbeddedSource
    from tunery.client.jobs import JobRequest
    from tunery.client.sources import open_service

    entries = workload.entries[:top]
    if len(entries) > limits.PROBLEMS_A_JOB:
        raise InputError(f"a job takes {limits.PROBLEMS_A_JOB:,} distinct problems; use --top")
    request = JobRequest(
        problems=[
            {"problem": each.problem.text, "count": each.count, "names": each.names}
            for each in entries
        ],
        devices=device or (),
        budget_s=budget,
        total_budget_s=total_budget,
        priority=priority,
        force=force,
        table=_read_table(table) if table else None,
        impl=impl or (),
        skip_impl=skip_impl or (),
        experimental=experimental,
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
        raise typer.Exit(_INTERRUPTED) from None
    print_outcome(job, as_json)
    if job.state is not JobState.DONE:
        notice(f"the job {job.id} has {counts_text(job)}")
        raise typer.Exit(1)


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
