"""Where Tunery keeps a user's files."""

import os
from pathlib import Path

from platformdirs import user_data_path


def store_path() -> Path:
    """The embedded store."""
    return home() / "tunery.db"


def home() -> Path:
    """The folder of the embedded store and the caches. It may not exist yet."""
    chosen = os.environ.get("TUNERY_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("tunery")
