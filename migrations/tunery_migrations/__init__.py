"""The store's Alembic migrations. Revisions are four-digit numbers, so they sort by age."""

from pathlib import Path

from sqlalchemy import Connection

# The newest revision. It stands here so that a current store opens without loading Alembic.
HEAD = "0001"


def upgrade(connection: Connection) -> None:
    """Bring a database to `HEAD`, inside the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, HEAD)
