"""The time and memory that `tunery problems` takes for a log of a million lines.

python -m benchmarks.log_reading LOG...

The lines of the given logs are repeated, each with a timestamp and a time of its own.
"""

import itertools
import re
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

LINES = 1_000_000
MOST_SECONDS, MOST_MEGABYTES = 5, 200


def main():
    lines = [line for name in sys.argv[1:] for line in Path(name).read_text().splitlines()]
    calls = [
        re.sub(r"^.*,exec,", "", line).rpartition(",")[0] for line in lines if ",exec," in line
    ]
    with NamedTemporaryFile("w", suffix=".log") as log:
        for number, call in zip(range(LINES), itertools.cycle(calls)):
            log.write(f"onednn_verbose,v1,{1.8e12 + number},primitive,exec,{call},0.{number}\n")
        log.flush()
        command = [Path(sys.executable).with_name("tunery"), "problems", log.name]
        started = time.perf_counter()
        ended = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - started
        print(f"{LINES:,} lines, {log.tell() / 1e6:.0f} MB: {ended.stderr.splitlines()[-1]}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = usage.ru_maxrss * 1024 / 1e6
    print(
        f"{seconds:.2f} s (target {MOST_SECONDS}), {usage.ru_utime + usage.ru_stime:.2f} s of CPU"
    )
    print(f"{megabytes:.0f} MB at the peak (target {MOST_MEGABYTES})")
    return not (seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
