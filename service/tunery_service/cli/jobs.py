"""`tunery jobs`."""

import time
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING

import click

from tunery.errors import InputError
from tunery_service import limits
from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json, print_table

if TYPE_CHECKING:
    from tunery.client.jobs import Job


@click.command(short_help="List the latest jobs, or show one.")
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--wait", is_flag=True, help="Follow the job until it ends.")
@click.option("--cancel", is_flag=True, help="Cancel the job. Its results stay.")
@click.option(
    "--prune",
    type=options.Amount(0, limits.PRUNED_DAYS),
    metavar="DAYS",
    help="Remove older jobs, and older trials of superseded plans.",
)
@options.server
@options.as_json
def jobs(
    job_id: str | None,
    wait: bool,
    cancel: bool,
    prune: float | None,
    server: str | None,
    as_json: bool,
) -> None:
    """List the latest jobs, or show one."""
    from tunery.client.jobs import Job
    from tunery.client.sources import open_service
    from tunery_service.cli.results import counts_text, print_outcome
    from tunery_service.cli.tune import follow

    if (wait or cancel) and not job_id:
        raise InputError("--wait and --cancel need a job's id")
    if job_id and prune is not None:
        raise InputError("--prune removes all jobs of an age, so it takes no id", job_id)
    with closing(open_service(server)) as source:
        if prune is not None:
            removed = source.call("POST", "/v1/prune", params={"days": prune}, timeout=None)
            notice(f"removed {removed['jobs']:,} jobs and {removed['trials']:,} trials")
        if not job_id:
            listed = list(map(Job.from_dict, source.call("GET", "/v1/jobs")))
            return print_json(listed) if as_json else _print_jobs(listed)
        job = source.cancel(job_id) if cancel else source.job(job_id)
        if wait:
            return follow(source, job, as_json, cancels=False)
    if as_json:
        return print_json([job])
    print_outcome(job, as_json=False)
    return notice("\n".join([*job.notices, f"{job.state}: {counts_text(job)}"]))


def _print_jobs(listed: Iterable["Job"]) -> None:
    from tunery_service.cli.results import counts_text

    rows = ((each.id, _date(each.created_at), each.state, counts_text(each)) for each in listed)
    print_table(("id", "submitted", "state", "tasks"), rows)


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
