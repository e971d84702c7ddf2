"""Samples of every implementation on the runtimes that stand in for other vendors' GPUs.

For whole contract suites on them, set TUNERY_TEST_DEVICE or TUNERY_TEST_SUB_GROUP.
"""

from functools import cache

import pytest

from tests.vendors.samples import samples
from tunery.backends import local_devices, open_backend
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.codegen.intel import at_sub_group
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.primitives import kinds


@cache
def runtime(name):
    """The instruments of the first CPU device whose runtime's description has the name in it."""
    for local in local_devices():
        if not local.device.is_gpu and name in f"{local.device.vendor} {local.device.compiler}":
            backend = open_backend(local)
            return Instruments(backend, Compiler(backend))
    pytest.skip(f"the {name} runtime is not installed")


def assert_verified(instruments, some):
    assert some
    for kernel in (kernel for sample in some for kernel in sample.plan.kernels):
        instruments.compiler.submit(kernel)
    for sample in some:
        executable = Executable(instruments.backend, instruments.compiler, sample.plan)
        assert Verifier(instruments, sample.problem).fault(executable) is None, str(sample)


@pytest.mark.parametrize("kind", kinds())
@pytest.mark.parametrize("size", [4, 8, 16, 32, 64])
def test_kernels_that_use_sub_groups_are_right_at_every_size(kind, size):
    instruments = runtime("intel")
    device = at_sub_group(instruments.backend.device, size)
    assert_verified(instruments, samples(device, kind))


@pytest.mark.parametrize("kind", kinds())
def test_kernels_are_right_without_sub_groups_fp16_or_float_atomics(kind):
    instruments = runtime("PoCL")
    assert_verified(instruments, samples(instruments.backend.device, kind))
