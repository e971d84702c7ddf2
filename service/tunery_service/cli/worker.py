"""`tunery worker`."""

import os
import re
import signal
import time
from contextlib import suppress

import click

from tunery.errors import InputError, TuneryError
from tunery_service.cli.output import notice

_PAUSE_S = 2.0


@click.command(short_help="Offer this machine's devices to a cluster.")
@click.option(
    "--address",
    required=True,
    metavar="HOST:PORT",
    envvar="TUNERY_RAY",
    show_envvar=True,
    help="Of the Ray cluster's head.",
)
@click.option("--head", is_flag=True, help="Be that head, which does no tuning.")
@click.option("--name", metavar="NAME", help="Of this node: its host name unless given.")
@click.option(
    "--cpus", type=click.IntRange(1), metavar="N", help="For compiles: all of them unless given."
)
def worker(address: str, head: bool, name: str | None, cpus: int | None) -> None:
    """Offer this machine's devices to a cluster, whose token is in RAY_AUTH_TOKEN."""
    from tunery.backends import NO_DEVICE
    from tunery_workers.ray_environment import ray_environment
    from tunery_workers.survey import NODE_NAME_VARIABLE, start_survey

    if name is not None:
        if not re.fullmatch(r"[\w.-]{1,100}", name):
            raise InputError("a node's name is letters, digits and any of . _ -", name)
        os.environ[NODE_NAME_VARIABLE] = name
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ray_environment(is_private=False) as folder:
        surveying = None if head else start_survey()
        from tunery_workers.node import ClusterError, running_node

        offer = "the head of a cluster"
        if surveying:
            survey = surveying()
            if not survey.devices:
                raise TuneryError(survey.fault or NO_DEVICE)
            offer = f"{survey.node} offers {', '.join(each.device.name for each in survey.devices)}"
        has_joined = False
        while True:
            try:
                with running_node(folder, address, is_head=head, cpus=0 if head else cpus) as node:
                    notice(f"ready: {offer} at {address}")
                    has_joined = True
                    node.wait()
                notice("the node lost its head, or one of Ray's processes; starting again")
            except ClusterError:
                if head or not has_joined:
                    raise
            time.sleep(_PAUSE_S)
