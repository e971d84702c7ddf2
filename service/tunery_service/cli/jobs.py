"""`tunery jobs`."""

import time
from contextlib import closing
from typing import Annotated

import typer

from tunery.errors import InputError
from tunery_service.cli.options import Json, Server
from tunery_service.cli.output import notice, print_json, print_table


def jobs(
    job_id: Annotated[str | None, typer.Argument(metavar="[ID]", show_default=False)] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job until it ends.")] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel the job. Its results stay.")
    ] = False,
    prune: Annotated[
        float | None,
        typer.Option(
            metavar="DAYS", min=0, help="Remove older jobs, and older trials of superseded plans."
        ),
    ] = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List the latest jobs, or show one."""
    from tunery.client.jobs import Job
    from tunery.client.sources import open_service
    from tunery_service.cli.results import counts_text, print_outcome
    from tunery_service.cli.tune import follow

    if (wait or cancel) and not job_id:
        raise InputError("--wait and --cancel need a job's id")
    with closing(open_service(server)) as source:
        if prune is not None:
            removed = source.call("POST", "/v1/prune", params={"days": prune}, timeout=None)
            notice(f"removed {removed['jobs']:,} jobs and {removed['trials']:,} trials")
        if not job_id:
            listed = list(map(Job.from_dict, source.call("GET", "/v1/jobs")))
            rows = (
                (each.id, _date(each.created_at), each.state, counts_text(each)) for each in listed
            )
            return (
                print_json(listed)
                if as_json
                else print_table(("id", "submitted", "state", "tasks"), rows)
            )
        job = source.cancel(job_id) if cancel else source.job(job_id)
        if wait:
            return follow(source, job, as_json, cancels=False)
    if as_json:
        return print_json([job])
    print_outcome(job, as_json=False)
    return notice("\n".join([*job.notices, f"{job.state}: {counts_text(job)}"]))


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
