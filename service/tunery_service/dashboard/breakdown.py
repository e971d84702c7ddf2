"""Where a job's workload spends its time. A job can have far more tasks than a page can show."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tunery.client.jobs import Job, JobState, Task
from tunery.device import Device
from tunery.primitives import parse_problem
from tunery.records import Result

MOST_LISTED = 200


@dataclass(frozen=True)
class Times:
    """Each is weighted by how often the workload runs a problem."""

    untuned_us: float
    tuned_us: float
    floor_us: float
    lost_us: float  # above the floor. A layer that beats its floor makes up for no other.


@dataclass(frozen=True)
class Layer:
    task: Task
    times: Times
    flops: int
    bytes_moved: int
    peak_gflops: float | None  # the device's best rate for this problem's types


@dataclass(frozen=True)
class Target:
    """The tuned part of the workload, on one device and driver."""

    device: str
    driver: str
    bandwidth_gbs: float
    problems: int
    times: Times  # of all those problems
    layers: list[Layer]  # the heaviest


@dataclass(frozen=True)
class Breakdown:
    targets: list[Target]
    # The first few of each.
    failed: list[Task]
    faulted: list[Task]  # they met a candidate that was wrong, crashed or hung
    untuned: list[Task]  # queued or cancelled


def break_down(job: Job, describe: Callable[[str, str], Device]) -> Breakdown:
    """`describe` gives the device that has a name and a driver."""
    timed = defaultdict(list)
    for task in job.tasks:
        if task.result:
            timed[task.device, task.result.driver].append((task, _times(task.result, task.count)))

    def tasks_in(*states: JobState) -> list[Task]:
        return [task for task in job.tasks if task.state in states]

    return Breakdown(
        [_target(describe(*where), timed[where]) for where in sorted(timed)],
        tasks_in(JobState.FAILED)[:MOST_LISTED],
        [task for task in job.tasks if task.faults][:MOST_LISTED],
        tasks_in(JobState.QUEUED, JobState.CANCELLED)[:MOST_LISTED],
    )


def _times(result: Result, count: int) -> Times:
    tuned_us, floor_us = count * (result.time_us or 0), count * result.floor_us
    # Where the untuned choice failed, no gain is claimed.
    untuned_us = count * (result.default_time_us or 0) or tuned_us
    return Times(untuned_us, tuned_us, floor_us, max(tuned_us - floor_us, 0))


def _target(device: Device, timed: Sequence[tuple[Task, Times]]) -> Target:
    total = Times(*map(sum, zip(*(vars(times).values() for _, times in timed), strict=True)))
    heaviest = sorted(timed, key=lambda pair: -pair[1].tuned_us)[:MOST_LISTED]
    layers = [_layer(task, times, device) for task, times in heaviest]
    return Target(device.name, device.driver, device.bandwidth_gbs, len(timed), total, layers)


def _layer(task: Task, times: Times, device: Device) -> Layer:
    problem = parse_problem(task.problem)
    peak_gflops = problem.flops / problem.arithmetic_us(device) / 1e3 if problem.flops else None
    return Layer(task, times, problem.flops, problem.bytes_moved, peak_gflops)
