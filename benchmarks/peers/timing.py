"""Times peers on an NVIDIA GPU. They compile in parallel processes, and take turns on the GPU."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import torch

from benchmarks.harness import Gpu, gpu_turn, random_buffer, time_calls, time_copy
from benchmarks.peers import peer_of
from benchmarks.peers.peer import torch_type
from tunery.primitives import parse_problem
from tunery.records import Result

# A lead or a lag of this size may be no more than a change in the process's state.
_DOUBTFUL_US = 0.2, 0.8


class PeerTimes(NamedTuple):
    """In microseconds."""

    eager: float
    compiled: float | None  # convolutions are not compiled
    stand_ins: tuple[str, ...]

    @property
    def fastest(self) -> float:
        return min(self.eager, self.compiled or self.eager)


class Comparison(NamedTuple):
    ours: float
    floor: float
    peers: PeerTimes

    @property
    def lead(self) -> float:
        return self.peers.fastest - self.ours


def time_peers(text: str) -> PeerTimes:
    return _compiled(text)()


def compare(result: Result) -> Comparison:
    """Times a winner, a copy and the peers in one process and one turn. What a graph spends
    between two kernels differs by up to 0.4 µs with the state of its process."""
    problem, time_them, gpu = parse_problem(result.problem), _compiled(result.problem), _gpu()
    with gpu_turn():
        floor = result.floor_us if problem.flops else min(result.floor_us, time_copy(problem))
        rounds = (Comparison(gpu.time_winner(result), floor, time_them()) for _ in range(4))
        first = next(rounds)
        if _DOUBTFUL_US[0] < abs(first.lead) < _DOUBTFUL_US[1]:
            return sorted(rounds, key=lambda each: each.lead)[1]
        return first


_gpu = cache(Gpu)


def _compiled(text: str) -> Callable[[], PeerTimes]:
    """What times a problem's peers, which are compiled now."""
    peer = peer_of(parse_problem(text))
    with gpu_turn():
        arguments = peer.prepare(
            {t.name: random_buffer(t).view(torch_type(t.dtype)) for t in peer.problem.tensors}
        )
        torch.cuda.synchronize()

    def make_call(function):
        return partial(function, *(a.clone() if torch.is_tensor(a) else a for a in arguments))

    def time(function):
        return function and time_calls(partial(make_call, function), peer.problem.bytes_moved)

    compiled = None
    if peer.traced:
        torch.compiler.reset()
        compiled = torch.compile(peer.traced, mode="max-autotune-no-cudagraphs", dynamic=False)
        compiled(*arguments)

    def time_both() -> PeerTimes:
        with gpu_turn():
            times = PeerTimes(time(peer.eager), time(compiled), peer.stand_ins)
            torch.cuda.empty_cache()
        return times

    return time_both


def peer_pool(processes: int) -> ProcessPoolExecutor:
    """Where `time_peers` and `compare` can run beside others that use the GPU."""
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _take_turns)


def _take_turns() -> None:
    """Inductor times its own candidates, which must have the GPU to themselves too."""
    from torch._inductor.runtime.benchmarking import benchmarker

    def alone(*args, measure=benchmarker.benchmark_gpu, **kwargs):
        with gpu_turn():
            return measure(*args, **kwargs)

    benchmarker.benchmark_gpu = alone
    torch._inductor.config.compile_threads = 1
    torch.set_num_threads(1)
