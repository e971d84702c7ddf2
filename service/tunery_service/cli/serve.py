"""`tunery serve`."""

import logging
import socket

import click

from tunery.errors import InputError, TuneryError
from tunery_service.cli import options

_BACKLOG = 2048


@click.command(short_help="Serve the REST API and the dashboard, and run jobs.")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs tokens."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="0 picks a free one.",
)
@options.database
@click.option(
    "--ray",
    metavar="HOST:PORT",
    envvar="TUNERY_RAY",
    show_envvar=True,
    help="Tune on this Ray cluster, whose token is in RAY_AUTH_TOKEN.",
)
@click.option("--require-tokens", is_flag=True, help="Also on loopback, as behind a proxy.")
@click.option(
    "--tune-misses/--no-tune-misses",
    default=True,
    show_default=True,
    help="Let idle devices tune the problems that are most asked for.",
)
def serve(
    host: str, port: int, db: str | None, ray: str | None, require_tokens: bool, tune_misses: bool
) -> None:
    """Serve the REST API and the dashboard, and run jobs."""
    from tunery_service.logs import log_as_json
    from tunery_workers.ray_environment import require_token
    from tunery_workers.survey import start_survey

    if ray:
        require_token()
    survey = None if ray else start_survey()
    from tunery_service.api.access import is_loopback  # while the survey runs
    from tunery_service.server import Server
    from tunery_service.service import Service
    from tunery_service.settings import Settings
    from tunery_service.store import database, tokens

    settings = Settings(
        ray, needs_tokens=require_tokens or not is_loopback(host), tunes_misses=tune_misses
    )
    store = database.Database(db)
    with store.read() as connection:
        if settings.needs_tokens and not tokens.list_tokens(connection):
            raise InputError(
                f"serving on {host or 'every address'} needs tokens, and there is none. "
                "Make one with `tunery token create NAME --role admin`"
            )
    log_as_json()
    service = Service(settings, store, survey() if survey else None)
    service.anticipate_misses()
    server = Server(service)
    with _listen(host, port) as listener:
        shown = f"[{host}]" if ":" in host else host
        url = f"http://{shown}:{listener.getsockname()[1]}"
        logging.getLogger(__name__).info("serving on %s", url, extra={"url": url})
        server.run(listener)
    store.close()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise TuneryError(f"can't listen on {host}:{port}: {error.strerror}") from None
