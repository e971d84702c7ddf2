"""Runs the `tunery` command, and finds every process that it started, however far removed."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from tests.service.harness import wait_for

TUNERY = (sys.executable, "-m", "tunery_service.cli")


class Commands:
    """Commands that share a store, and a mark in their environment that their children inherit."""

    def __init__(self, home, **environment):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self._mark = uuid.uuid4().hex
        own = {
            "TUNERY_HOME": str(home),
            "TUNERY_LOCK_DIR": str(home),
            **environment,
            "TUNERY_TEST_MARK": self._mark,
        }
        # Without SPT_NOENV, Ray writes its processes' titles over their environment.
        self.environment = {**os.environ, "SPT_NOENV": "1", **own}

    def start(self, *arguments, prefix=(), environment=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        command = [*prefix, *TUNERY, *map(str, arguments)]
        settings = self.environment | (environment or {})
        return subprocess.Popen(
            command, env=settings, text=True, start_new_session=True, **pipes | options
        )

    def run(self, *arguments, status=0, **options):
        with self.start(*arguments, **options) as process:
            printed, notices = process.communicate()
        assert process.returncode == status, notices
        return printed, notices

    def json(self, *arguments, **options):
        return [
            json.loads(line) for line in self.run(*arguments, "--json", **options)[0].splitlines()
        ]

    def processes(self):
        """The command line of each, by id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._mark.encode() in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        return found

    def find(self, words):
        return [pid for pid, command in self.processes().items() if words in command]

    def await_none_left(self):
        wait_for(lambda: not self.processes(), limit_s=30)

    def ray_folders(self):
        return set(
            re.findall(r"--temp[-_]dir=(/tmp/tunery-\w+)", " ".join(self.processes().values()))
        )

    def close(self):
        """SIGKILL to them all, and away with the folders that their Ray had."""
        folders = self.ray_folders()
        while processes := self.processes():
            for pid in processes:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
