"""The time and memory of `tunery tune` on an empty store, and of what follows it.

python -m benchmarks.service_embedded FILE [OPTION]...

Memory is the sum of the proportional set sizes of every process that the command starts.
"""

import re
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from tests.service.processes import Commands

SESSION = "tunery_workers.session"


def megabytes(pid: int) -> float:
    with suppress(OSError, TypeError):
        sizes = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(re.search(r"^Pss:\s*(\d+)", sizes, re.MULTILINE)[1]) * 1024 / 1e6
    return 0.0


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as home, closing(Commands(home)) as commands:
        started, peak, peak_without_session = time.monotonic(), 0.0, 0.0
        with commands.start("tune", *arguments, stdout=None, stderr=None) as tuning:
            while tuning.poll() is None:
                sizes = [
                    (SESSION in command, megabytes(pid))
                    for pid, command in commands.processes().items()
                ]
                peak = max(peak, sum(size for _, size in sizes))
                peak_without_session = max(
                    peak_without_session, sum(size for is_session, size in sizes if not is_session)
                )
                time.sleep(0.2)
        print(f"first run: {time.monotonic() - started:.0f} s, exit status {tuning.returncode}")
        print(
            f"peak memory: {peak:.0f} MB with the session and its tensors, "
            f"{peak_without_session:.0f} MB without"
        )
        problem = commands.json("problems", arguments[0])[0]["problem"]
        for name, command in (("second run", ("tune", *arguments)), ("best", ("best", problem))):
            started = time.monotonic()
            commands.run(*command)
            print(f"{name}: {time.monotonic() - started:.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
