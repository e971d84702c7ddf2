"""Times a call by one method, whoever's kernels it runs."""

import time
from collections.abc import Callable
from typing import Any

import torch

_SAMPLES, _CALLS = 3, 4
_CYCLES_A_SECOND = 2e9  # roughly; the wait only has to outlast the host


def time_us(call: Callable[[], object], device: torch.device) -> float:
    """The least of several samples. On a GPU it leaves out the host's cost of launching."""
    call()  # PyTorch picks its algorithm, and allocators fill
    host_s = min(_seconds(call) for _ in range(_SAMPLES))
    if device.type != "cuda":
        return host_s * 1e6
    cuda: Any = torch.cuda  # which has few annotations
    spans = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_SAMPLES)]
    for start, end in spans:
        # The GPU spins while the calls queue up behind it, and then runs them back to back.
        cuda._sleep(int(2 * _CALLS * host_s * _CYCLES_A_SECOND))
        start.record()
        for _ in range(_CALLS):
            call()
        end.record()
    spans[-1][1].synchronize()
    return float(min(start.elapsed_time(end) for start, end in spans)) * 1e3 / _CALLS


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
