"""`tunery best`."""

import json
import os
import socket
import sysconfig
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

import click

from tunery.device import Device, meant_by
from tunery.disk_cache import DiskCache
from tunery.errors import DeviceError
from tunery.formats import Workload
from tunery.home import home
from tunery_service.cli import options
from tunery_service.cli.output import notice_if_unknown
from tunery_service.cli.problems import takes_workload


@click.command(short_help="Look up the best known config.")
@takes_workload()
@options.device
@click.option("--driver", metavar="VERSION", help="The answer for this driver.")
@click.option(
    "--max-scratch", type=click.IntRange(0), metavar="BYTES", help="At most so much scratch memory."
)
@click.option("--no-libraries", is_flag=True, help="Only plans that call no vendor library.")
@click.option("--snapshot", type=Path, metavar="FILE", help="Read this file from `tunery export`.")
@options.server
@options.as_json
def best(
    workload: Workload,
    device: str | None,
    driver: str | None,
    max_scratch: int | None,
    no_libraries: bool,
    snapshot: Path | None,
    server: str | None,
    as_json: bool,
) -> None:
    """Look up the best known config. Nothing is tuned."""
    from tunery.client.embedded import EmbeddedSource
    from tunery.client.sources import open_service, open_source
    from tunery.search.lookup import Query
    from tunery_service.cli.results import print_results

    with closing(open_source(snapshot) if snapshot else open_service(server)) as source:
        wanted: Device | str | None = device
        if isinstance(source, EmbeddedSource) and source.device(device).is_unknown:
            own = _own_device()
            if own and meant_by(device, [own]):
                wanted = replace(own, driver=driver or own.driver)
        if isinstance(wanted, str):
            notice_if_unknown(source.device(wanted))
        queries = [
            Query(each.problem.text, wanted, driver, max_scratch, not no_libraries)
            for each in workload.entries
        ]
        print_results(source.best(queries), as_json)


def _own_device() -> Device | None:
    """For a store that has not seen it. Asking the drivers takes longer than all the rest, so what
    they said is kept until a package is installed."""
    from tunery.backends import find_local

    packages = Path(sysconfig.get_path("purelib"))
    key = repr((socket.gethostname(), packages, packages.exists() and packages.stat().st_mtime))
    cache = DiskCache(home() / "cache" / "devices")
    if described := cache.get(key):
        return Device.from_dict(json.loads(described))
    # The drivers' bindings load NumPy, whose idle threads would spin on the cores meanwhile.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with suppress(DeviceError):
        found = find_local().device
        cache.put(key, json.dumps(asdict(found)).encode())
        return found
    return None
