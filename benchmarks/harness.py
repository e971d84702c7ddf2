"""What the GPU benchmarks share: tuning in this process, and one timing method for every side.

A time is the median over replays of one CUDA graph of calls. The calls rotate through sets of
inputs and outputs that together exceed the last-level cache.
"""

import fcntl
import math
import os
import statistics
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cupy
import torch

from tunery.backends import find_local, open_backend
from tunery.backends.arrays import scalar_bindings
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.codegen import ceil_div
from tunery.primitives import parse_problem
from tunery.primitives.problem import Problem, Tensor
from tunery.records import Result, Trial
from tunery.search.choices import Choices
from tunery.search.nearest import family_of, neighbours, point_of
from tunery.search.request import GUIDES, Request, has_room
from tunery.search.tuning import Tuner

ROTATED_BYTES = 160e6
MOST_SETS = 256
LEAST_CALLS = 8
REPLAYS = 9

_turn = threading.local()


class Outcome(NamedTuple):
    request: Request
    result: Result | Exception
    trials: list[Trial]


class Gpu:
    def __init__(self, device: str | None = None, compiles: int | None = None) -> None:
        """`compiles` may run at once: by default one a core."""
        self.backend = open_backend(find_local(device))
        self.device = self.backend.device
        self.compiler = Compiler(self.backend, width=compiles)
        self._tuned: defaultdict[str, dict[bytes, Outcome]] = defaultdict(dict)

    def tune_all(self, requests: Iterable[Request]) -> Iterator[Outcome]:
        """Overlaps problems as the service does, and yields each as it ends. Those that have ended
        guide the similar ones that have no prior of their own."""
        tuner, waiting = Tuner(self.backend, self.compiler, gpu_turn), deque(enumerate(requests))
        asked, trials = dict(waiting), defaultdict(list)
        while waiting or tuner.requests:
            while waiting and has_room(self.device, [r.budget_s for r in tuner.requests.values()]):
                key, request = waiting.popleft()
                tuner.add(key, request if request.prior else self._guided(request))
            for update in list(tuner.step()):
                key, event = update.key, update.event
                if isinstance(event, Trial):
                    trials[key].append(event)
                elif isinstance(event, Result | Exception):
                    outcome = Outcome(asked[key], event, trials.pop(key, []))
                    if isinstance(event, Result):
                        problem = parse_problem(event.problem)
                        self._tuned[family_of(problem)][point_of(problem)] = outcome
                    yield outcome

    def _guided(self, request: Request) -> Request:
        problem = parse_problem(request.problem)
        family = family_of(problem)
        own = self._tuned[family]
        found = neighbours(problem, [family], lambda _: b"".join(own), GUIDES) if own else []
        searches = [(own[each.point].result, own[each.point].trials) for each in found]
        return request.guided_by([result for result, _ in searches], searches)

    def time_in_turn(self, results: Sequence[Result], rounds: int) -> list[float]:
        """Each one's median over interleaved rounds. Those with one plan share their timings."""
        plans = {each.digest: each for each in results}
        times = [
            {key: self.time_winner(each) for key, each in plans.items()} for _ in range(rounds)
        ]
        return [statistics.median(turn[each.digest] for turn in times) for each in results]

    def time_winner(self, result: Result) -> float:
        """Times a CUDA winner on PyTorch's tensors, by the method that its peers get."""
        problem = parse_problem(result.problem)
        plan = Choices(problem, self.device).plan(result.candidate)
        executable = Executable(self.backend, self.compiler, plan)
        shared = executable.new_scratch() | scalar_bindings(problem, {})

        def make_call() -> Callable[[], None]:
            tensors = {each.name: random_buffer(each) for each in problem.tensors}
            tensors |= {t.name: tensors[t.overwrites] for t in problem.tensors if t.overwrites}
            bindings = shared | {
                name: cupy.from_dlpack(each).data for name, each in tensors.items()
            }
            return lambda: executable.run(bindings, _current_stream())

        return time_calls(make_call, problem.bytes_moved)


@contextmanager
def gpu_turn() -> Iterator[None]:
    """Keeps this user's other benchmark threads and processes off the GPU. Turns may nest."""
    if getattr(_turn, "is_held", False):
        yield
        return
    # FileLock polls, which would leave the GPU idle between turns.
    with Path(tempfile.gettempdir(), f"tunery-benchmarks-{os.getuid()}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        _turn.is_held = True
        try:
            yield
        finally:
            _turn.is_held = False


def random_buffer(tensor: Tensor) -> torch.Tensor:
    """Bytes that hold positive random values of a tensor's type."""
    values = torch.rand(tensor.layout.span, device="cuda") * 2 + 0.5
    return values.to(getattr(torch, tensor.dtype.numpy_name)).view(torch.uint8)


def time_calls(make_call: Callable[[], Callable[[], object]], bytes_moved: int) -> float:
    """Microseconds a call. `make_call` allocates one set of inputs and returns the call on it."""
    count = min(MOST_SETS, max(2, math.ceil(ROTATED_BYTES / bytes_moved)))
    calls = [make_call() for _ in range(count)]
    rounds = ceil_div(max(LEAST_CALLS, math.ceil(1e9 / max(bytes_moved, 4e6))), count)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):
            calls[0]()
        stream.synchronize()
        graph.capture_begin(capture_error_mode="relaxed")  # the collector may free anything
        outputs = [None] * count  # held for a round, so that they rotate as the inputs do
        for number in range(rounds * count):
            outputs[number % count] = calls[number % count]()
        graph.capture_end()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
        for event in events:
            graph.replay()
            event.record()
    stream.synchronize()
    spans = (start.elapsed_time(end) for start, end in pairwise(events))
    return statistics.median(spans) * 1e3 / (rounds * count)


def time_copy(problem: Problem) -> float:
    """The floor of a memory-bound problem: the faster of two ways to copy as many bytes.

    In a graph, `copy_` becomes a memcpy node, which an element-wise kernel beats by up to a fifth.
    """

    def make_call(operation: Callable[..., object]) -> Callable[[], object]:
        source = torch.rand(ceil_div(problem.bytes_moved, 8), device="cuda")
        return partial(operation, torch.empty_like(source), source)

    operations = torch.Tensor.copy_, lambda target, source: torch.neg(source, out=target)
    return min(time_calls(partial(make_call, each), problem.bytes_moved) for each in operations)


def report(targets: Mapping[str, tuple[Iterable[float], float]]) -> bool:
    """Prints each geometric mean beside its target, and says whether all hold."""
    held = []
    for name, (ratios, target) in targets.items():
        mean = statistics.geometric_mean(ratios)
        held.append(mean >= target)
        print(f"{name}: {mean:.2f} (target {target}) {'holds' if held[-1] else 'FALLS SHORT'}")
    return all(held)


def is_behind(ours_us: float, peer_us: float, margin: float = 0.03) -> bool:
    return ours_us > max((1 + margin) * peer_us, peer_us + 0.3)


def _current_stream() -> cupy.cuda.Stream:
    return cupy.cuda.Stream.from_external(torch.cuda.current_stream())
