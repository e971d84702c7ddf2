"""Options that several commands share."""

import functools
import math
from collections.abc import Callable
from typing import Any

import click

from tunery_service import limits

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
server = click.option(
    "--server",
    envvar="TUNERY_SERVER",
    show_envvar=True,
    metavar="URL",
    help="Use this service, with the token in TUNERY_TOKEN, in place of the embedded store.",
)
database = click.option(
    "--db",
    envvar="TUNERY_DB",
    show_envvar=True,
    metavar="URL",
    help="A sqlite:/// or postgresql:// database in place of the embedded store.",
)
device = click.option("--device", metavar="NAME", help="A name that `tunery devices` lists.")


class Amount(click.FloatRange):
    """Click's own range lets `nan` through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        amount = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if math.isnan(amount) else amount


def seconds(name: str, words: str, least: float = 0) -> Callable[[Any], Any]:
    return click.option(name, type=Amount(least, limits.BUDGET_S), metavar="SECONDS", help=words)


def takes_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command its `selection` parameter, from three options."""
    names: dict[str, Any] = {"multiple": True, "metavar": "NAME"}

    @click.option("--impl", help="Only implementations whose names hold this.", **names)
    @click.option("--skip-impl", help="No implementation whose name holds this.", **names)
    @click.option("--experimental", is_flag=True, help="Include experimental implementations.")
    @functools.wraps(command)
    def run(
        impl: tuple[str, ...], skip_impl: tuple[str, ...], experimental: bool, **values: Any
    ) -> None:
        from tunery.search.choices import Selection

        command(selection=Selection(impl, skip_impl, experimental), **values)

    return run
