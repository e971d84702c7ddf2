"""`tunery token`. It works on the database itself, since no token exists at first."""

from typing import Annotated, Literal

import typer

from tunery_service.cli.options import Database, Json
from tunery_service.cli.output import notice, print_json, print_table

app = typer.Typer(
    help="Make, list and revoke access tokens.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def create(
    name: str,
    role: Annotated[
        Literal["read", "tune", "admin"],
        typer.Option(help="read looks up; tune also runs jobs; admin also imports and drains."),
    ] = "read",
    db: Database = None,
) -> None:
    """Print a new token."""
    from tunery_service.store import database, tokens

    with database.Database(db).write() as connection:
        token = tokens.create_token(connection, name, tokens.Role(role))
    print(token)
    notice("keep it now: only its digest is stored")


@app.command("list")
def list_them(db: Database = None, as_json: Json = False) -> None:
    """List the tokens' names and roles."""
    from tunery_service.store import database, tokens

    with database.Database(db).read() as connection:
        listed = tokens.list_tokens(connection)
    if as_json:
        print_json(listed)
    else:
        print_table(("name", "role"), ((each.name, each.role) for each in listed))


@app.command()
def revoke(name: str, db: Database = None) -> None:
    """End a token. Running services refuse it within a second."""
    from tunery_service.store import database, tokens

    with database.Database(db).write() as connection:
        tokens.revoke_token(connection, name)
