"""The operating-system lock under which one process at a time uses a piece of hardware."""

import os
from pathlib import Path

from filelock import FileLock

from tunery.device import model_slug


def device_lock(hardware_id: str) -> FileLock:
    # Not TMPDIR or TUNERY_HOME: every user and store on the machine must meet at the same file.
    folder = Path(os.environ.get("TUNERY_LOCK_DIR", "/tmp"))
    return FileLock(folder / f"tunery-{model_slug(hardware_id)}.lock", mode=0o666)
