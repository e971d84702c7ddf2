"""`tunery explain`."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from tunery.device import Device
from tunery.errors import DeviceError, InputError
from tunery.formats import Workload
from tunery.records import config_text
from tunery_service.cli import options
from tunery_service.cli.output import notice_if_unknown, print_json, print_table
from tunery_service.cli.problems import takes_workload

if TYPE_CHECKING:
    from tunery.search.choices import Selection


@click.command(short_help="Show what each implementation offers, or why it refuses.")
@takes_workload()
@options.device
@options.takes_selection
@options.server
@options.as_json
def explain(
    workload: Workload,
    device: str | None,
    selection: "Selection",
    server: str | None,
    as_json: bool,
) -> None:
    """Show the implementation list: each one's configs and expected time, or why it refuses."""
    from tunery.client import explanation

    selection.require_known()
    target = _find_device(device, server)
    for number, entry in enumerate(workload.entries):
        problem = entry.problem
        lines = explanation.explain(problem, target, selection)
        if as_json:
            print_json(lines)
            continue
        print("\n" * (number > 0) + f"{problem.text}\n{problem.description}")
        print(f"On {target.name} the floor is about {problem.floor_us(target):,.1f} µs.\n")
        rows = (
            (
                each.implementation + " *" * each.is_default,
                f"{each.configs:,}" if each.configs else "-",
                "-" if each.expected_us is None else f"{each.expected_us:,.1f}",
                f"refuses: {each.refusal}" if each.refusal else config_text(each.config or {}),
            )
            for each in lines
        )
        print_table(("implementation", ">configs", ">expected µs", "first config"), rows)
        if any(each.is_default for each in lines):
            print("* the untuned choice")


def _find_device(name: str | None, server: str | None) -> Device:
    """With no server, hardware at hand comes first: it may be newer than the store's record."""
    from tunery.backends import find_local
    from tunery.client.sources import open_service

    with suppress(DeviceError, InputError):
        if not server:
            return find_local(name).device
    device = open_service(server).device(name)
    notice_if_unknown(device)
    return device
