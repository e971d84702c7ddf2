"""`tunery token`. It works on the database itself, since no token exists at first."""

import click

from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json, print_table


@click.group()
def token() -> None:
    """Make, list and revoke access tokens."""


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["read", "tune", "admin"]),
    default="read",
    show_default=True,
    help="read looks up; tune also runs jobs; admin also imports and drains.",
)
@options.database
def create(name: str, role: str, db: str | None) -> None:
    """Print a new token."""
    from tunery_service.store import database, tokens

    store = database.Database(db)
    with store.write() as connection:
        made = tokens.create_token(connection, name, tokens.Role(role))
    print(made)
    notice(f"keep it now: only its digest is stored, in {store}")


@token.command("list")
@options.database
@options.as_json
def list_them(db: str | None, as_json: bool) -> None:
    """List the tokens' names and roles."""
    from tunery_service.store import database, tokens

    with database.Database(db).read() as connection:
        listed = tokens.list_tokens(connection)
    if as_json:
        print_json(listed)
    else:
        print_table(("name", "role"), ((each.name, each.role) for each in listed))


@token.command()
@click.argument("name")
@options.database
def revoke(name: str, db: str | None) -> None:
    """End a token. Running services refuse it within a second."""
    from tunery_service.store import database, tokens

    with database.Database(db).write() as connection:
        tokens.revoke_token(connection, name)
