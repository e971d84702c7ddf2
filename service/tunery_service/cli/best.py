"""`tunery best`."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from tunery.device import Device
from tunery.errors import DeviceError
from tunery.formats import Workload
from tunery_service.cli.options import DeviceName, Json, Server
from tunery_service.cli.problems import takes_workload


@takes_workload
def best(
    workload: Workload,
    device: DeviceName = None,
    driver: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The answer for this driver.")
    ] = None,
    max_scratch: Annotated[
        int | None, typer.Option(metavar="BYTES", min=0, help="At most so much scratch memory.")
    ] = None,
    no_libraries: Annotated[
        bool, typer.Option("--no-libraries", help="Only plans that call no vendor library.")
    ] = False,
    snapshot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read this file from `tunery export`.")
    ] = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Look up the best known config. Nothing is tuned."""
    from tunery.backends import find_local
    from tunery.client.embedded import EmbeddedSource
    from tunery.client.sources import open_service, open_source
    from tunery.search.lookup import UNKNOWN, Query
    from tunery_service.cli.results import print_results

    with closing(open_source(snapshot) if snapshot else open_service(server)) as source:
        wanted: Device | str | None = device
        # Asking the drivers takes longer than all the rest, so only a new store leads to it.
        if (
            isinstance(source, EmbeddedSource)
            and not (device or driver)
            and source.device(None).model == UNKNOWN
        ):
            with suppress(DeviceError):
                wanted = find_local().device
        queries = [
            Query(each.problem.text, wanted, driver, max_scratch, not no_libraries)
            for each in workload.entries
        ]
        print_results(source.best(queries), as_json)
