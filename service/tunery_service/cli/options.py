"""Options that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Server = Annotated[
    str | None,
    typer.Option(
        envvar="TUNERY_SERVER",
        metavar="URL",
        help="Use this service, with the token in TUNERY_TOKEN, in place of the embedded store.",
    ),
]
Database = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="TUNERY_DB",
        metavar="URL",
        help="A sqlite:/// or postgresql:// database in place of the embedded store.",
    ),
]
DeviceName = Annotated[
    str | None,
    typer.Option("--device", metavar="NAME", help="A name that `tunery devices` lists."),
]
Impl = Annotated[
    list[str] | None,
    typer.Option("--impl", metavar="NAME", help="Only implementations whose names hold this."),
]
SkipImpl = Annotated[
    list[str] | None,
    typer.Option("--skip-impl", metavar="NAME", help="No implementation whose name holds this."),
]
Experimental = Annotated[
    bool, typer.Option("--experimental", help="Include experimental implementations.")
]
