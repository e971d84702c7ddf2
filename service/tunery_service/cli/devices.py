"""`tunery devices`."""

from contextlib import closing
from typing import Any
from urllib.parse import quote

import click

from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json, print_table


@click.command(short_help="List the devices and their workers.")
@click.option("--drain", metavar="NODE", help="Let a node finish its tasks and take no more.")
@click.option(
    "--resume", metavar="NODE", help="Take a drained node, or its unhealthy devices, back."
)
@options.server
@options.as_json
def devices(drain: str | None, resume: str | None, server: str | None, as_json: bool) -> None:
    """List the devices and their workers. A * marks those that jobs go to by default."""
    from tunery.backends import NO_DEVICE
    from tunery.client.sources import open_service

    with closing(open_service(server)) as source:
        for method, node in (("PUT", drain), ("DELETE", resume)):
            if node:
                with source.stream(method, f"/v1/nodes/{quote(node, safe='')}/drain"):
                    pass
        listed, nodes = source.call("GET", "/v1/devices"), source.call("GET", "/v1/nodes")
    if as_json:
        print_json(listed)
    elif listed:
        rows = (_row(device, worker) for device in listed for worker in device["workers"] or [None])
        print_table(("device", "driver", ">memory", "worker", "state"), rows)
    for refused in nodes:
        if refused["fault"] and refused["is_online"]:
            notice(f"the node {refused['name']} is refused: {refused['fault']}")
    if not any(device["is_default"] for device in listed):
        notice("no node offers a device now" if server else NO_DEVICE)


def _row(device: dict[str, Any], worker: dict[str, Any] | None) -> list[str]:
    description = device["description"]
    worker = worker or {"name": "-", "driver": description["driver"], "state": "results only"}
    detail = worker.get("fault") or worker.get("problem")
    return [
        device["name"] + " *" * device["is_default"],
        worker["driver"],
        f"{description['memory_bytes'] / 2**30:.0f} GiB",
        worker["name"],
        f"{worker['state']}: {detail}" if detail else worker["state"],
    ]
