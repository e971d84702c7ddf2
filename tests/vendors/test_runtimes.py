"""Samples of every implementation on the runtimes that stand in for other vendors' GPUs.

For whole contract suites on them, set TUNERY_TEST_DEVICE or TUNERY_TEST_SUB_GROUP.
"""

import re
from functools import cache
from pathlib import Path

import pytest

from tests.vendors.samples import samples
from tunery import codegen
from tunery.backends import local_devices, open_backend
from tunery.backends.compiler import Compiler
from tunery.backends.executor import Executable
from tunery.codegen.intel import at_sub_group
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.primitives import kinds

PRELUDE = Path(codegen.__file__).with_name("prelude.h").read_text()

verifier = cache(Verifier)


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
        assert verifier(instruments, sample.problem).fault(executable) is None, str(sample)


def shuffles(sample):
    """Other kernels are the same at every size, and slow to build with sub-groups."""
    own_sources = (kernel.source.replace(PRELUDE, "") for kernel in sample.plan.kernels)
    return any(re.search("shuffle_|sub_group_sum", source) for source in own_sources)


@pytest.mark.parametrize("size", [4, 8, 16, 32, 64])
def test_kernels_that_shuffle_are_right_at_every_sub_group_size(size):
    instruments = runtime("intel")
    device = at_sub_group(instruments.backend.device, size)
    some = (sample for kind in kinds() for sample in samples(device, kind) if shuffles(sample))
    assert_verified(instruments, [each for each in some if "block_io" not in str(each)])


@pytest.mark.parametrize("kind", kinds())
def test_kernels_are_right_without_sub_groups_fp16_or_float_atomics(kind, monkeypatch):
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or each kernel is built twice
    instruments = runtime("PoCL")
    assert_verified(instruments, samples(instruments.backend.device, kind))
