"""What HIP needs beside the CUDA back end, whose calls CuPy's ROCm build translates."""

import time
from collections.abc import Callable

import numpy as np

from tunery.backends.base import Runner, Stream, Work
from tunery.plan import Kernel, Launch

_TICKS_A_SECOND = 100e6  # wall_clock64 runs at this rate or, on a few parts, a quarter of it
_MARGIN = 1.5
_LONGEST_WAIT_S = 0.1

WAIT = Launch(
    Kernel(
        "hip_wait",
        'extern "C" __global__ void hip_wait(long long ticks) {\n'
        "  const long long start = wall_clock64();\n"
        "  while (wall_clock64() - start < ticks) __builtin_amdgcn_s_sleep(8);\n"
        "}\n",
    ),
    args=("ticks",),
    groups=1,
    threads=1,
)


def head_start(
    wait: Runner, work: Work, stream: Stream, clock: Callable[[], float] = time.perf_counter
) -> Work:
    """Holds the device for longer than the host takes to enqueue `work`, which it runs once.

    CuPy can't capture a graph on HIP. Behind this, the launches are all queued before the first
    one starts, so the events round them time the device and not the host.
    """
    started = clock()
    work(stream)
    seconds = min(_MARGIN * (clock() - started), _LONGEST_WAIT_S)
    ticks = np.int64(seconds * _TICKS_A_SECOND)
    return lambda stream: wait([ticks], stream)
