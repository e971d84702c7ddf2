"""How busy dispatch keeps simulated devices: Ray actors whose trials take a fixed time.

python -m benchmarks.service_dispatch [WORKERS] [SECONDS A TASK]...

The queue, the dispatcher, Ray and PostgreSQL are the real ones. A worker is busy from the first
trial of a task to its last.
"""

import sys
import time
from contextlib import closing

from tests.service.harness import layer, wait_for
from tests.service.postgres import Postgres
from tests.service.simulation import H100, ReplayingWorker, SimulatedCluster, node
from tunery.formats import Entry
from tunery.primitives import parse_problem
from tunery_service.dispatch.dispatcher import Dispatcher
from tunery_service.store import jobs
from tunery_service.store.database import Database
from tunery_service.store.queue import Terms
from tunery_workers.ray_environment import ray_environment

TRIALS = 50  # a task
WINDOW_S = 20


def measure(database, dispatcher, actors, task_s: float, batch: int) -> None:
    import ray

    ray.get([each.set_trial_s.remote(task_s / TRIALS) for each in actors])
    count = int(len(actors) * (WINDOW_S / task_s + 4))
    problems = (
        layer(8 + each % 1000, 7 + each // 1000, f"--tag=nhwc --mb={batch}")
        for each in range(count)
    )
    items = [jobs.Item(Entry(parse_problem(each)), H100, Terms()) for each in problems]
    with database.write() as connection:
        job_id = jobs.create_job(connection, jobs.NewJob(items), "benchmark")
    start = time.time() + task_s
    time.sleep(task_s + WINDOW_S)
    spans = [
        span for each in ray.get([each.busy_spans.remote() for each in actors]) for span in each
    ]
    with database.write() as connection:
        jobs.cancel_jobs(connection, [job_id])
    busy_s = sum(max(min(end, start + WINDOW_S) - max(begin, start), 0) for begin, end in spans)
    share = busy_s / WINDOW_S / len(actors)
    print(
        f"{len(actors)} workers, {task_s:g} s a task: {share:.1%} busy, "
        f"{busy_s / task_s / WINDOW_S:.1f} tasks a second"
    )
    time.sleep(2 * dispatcher.lanes[0].report_s)


def main(workers: int, task_times: list[float]) -> None:
    with closing(Postgres()) as postgres, ray_environment(is_private=True) as folder:
        from tunery_workers.cluster import RayWorker, private_cluster

        with (
            private_cluster(folder, node("host")) as ray_cluster,
            closing(Database(postgres.new_database())) as database,
        ):
            [host] = ray_cluster.nodes()
            handles = [RayWorker(ReplayingWorker, host) for _ in range(workers)]
            actors = [each._actor for each in handles]
            nodes = (node(f"node-{each}", H100) for each in range(workers))
            dispatcher = Dispatcher(database, SimulatedCluster(*nodes, make_worker=handles.pop))
            dispatcher.start()
            wait_for(lambda: len(dispatcher.lanes) == workers)
            for batch, task_s in enumerate(task_times, start=1):
                measure(database, dispatcher, actors, task_s, batch)
            dispatcher.stop()


if __name__ == "__main__":
    main(int((sys.argv[1:] or [64])[0]), [float(each) for each in sys.argv[2:]] or [5, 2, 1])
