"""A PostgreSQL server of our own, in a temporary folder, on a socket there."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from tests.service.harness import wait_for


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the path."""
    on_path = shutil.which("initdb")
    found = (
        [Path(on_path).resolve()] if on_path else Path("/usr/lib/postgresql").glob("*/bin/initdb")
    )
    return max((each.parent for each in found), default=None)


class Postgres:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="tunery-pg-", dir="/tmp"))
        self._as_user = {
            "cwd": self._folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        command = [programs() / "initdb", "--no-sync", "-U", "tunery", "-E", "UTF8", "data"]
        subprocess.run(command, check=True, **self._as_user)
        self.start()

    def start(self):
        command = [programs() / "postgres", "-D", "data", "-k", self._folder, "-h", ""]
        command += ["-F"]  # no fsync: only its processes are ever killed, not the machine
        self._process = subprocess.Popen(command, **self._as_user)
        wait_for(lambda: self._run("SELECT 1"))

    def kill(self):
        """SIGKILL to the server and to each process that it has started."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for each in (*map(int, children), pid):
            with suppress(ProcessLookupError):
                os.kill(each, signal.SIGKILL)
        self._process.wait()

    def new_database(self):
        name = f"store_{uuid.uuid4().hex}"
        assert self._run(f"CREATE DATABASE {name}")
        return f"postgresql://tunery@/{name}?host={self._folder}"

    def close(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._folder)

    def _run(self, statement):
        import psycopg

        try:
            with psycopg.connect(
                host=str(self._folder), user="tunery", dbname="postgres", autocommit=True
            ) as connection:
                return connection.execute(statement)
        except psycopg.OperationalError:
            return None
