"""SIGKILLs a worker, a node, Ray's head, the service and PostgreSQL in turn, during one job.

As root: python -m benchmarks.service_chaos [TASKS]
"""

import sys
import tempfile
import time
from contextlib import closing

from tests.service.fleet import FAULTS, run_through, running_fleet
from tests.service.postgres import Postgres


def main(tasks: int = 200) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres()) as postgres,
        running_fleet(folder, postgres) as fleet,
    ):
        started = time.monotonic()
        try:
            _, lookups = run_through(fleet, tasks, FAULTS, print)
        except BaseException:
            for name in fleet.machines:
                print(f"--- {name}\n{fleet.log(name).read_text()[-3000:]}", file=sys.stderr)
            raise
    print(f"{tasks} tasks each ended once, in {time.monotonic() - started:.0f} s")
    for fault in FAULTS:
        print(
            f"look-ups around {fault}: {lookups[fault, True]} answered, {lookups[fault, False]} not"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
