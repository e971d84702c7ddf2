import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tests.vendors.compilers import compile_offline, missing_compiler
from tests.vendors.samples import samples
from tunery.backends import hip
from tunery.backends.recorded import RECORDED, recorded_device
from tunery.errors import CompileError
from tunery.measure.instruments import Instruments
from tunery.plan import Kernel, Launch
from tunery.primitives import kinds, parse_problem


@pytest.fixture(params=[each.name for each in RECORDED])
def device(request):
    device = recorded_device(request.param)
    if reason := missing_compiler(device):
        pytest.skip(reason)
    return device


def failures(device, kernels):
    """`kernels` maps each to where it came from."""

    def failure(kernel):
        try:
            compile_offline(device, kernel)
        except CompileError as error:
            return f"{kernel.name} of {kernels[kernel]}\n{str(error)[-1500:]}"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return "\n\n".join(filter(None, pool.map(failure, kernels)))


@pytest.mark.parametrize("kind", kinds())
def test_every_implementation_on_offer_compiles_and_fits(device, kind):
    kernels = {}
    for sample in samples(device, kind):
        for step in (each for each in sample.plan.steps if isinstance(each, Launch)):
            assert step.threads <= device.max_threads, str(sample)
            assert step.shared_bytes <= device.shared_bytes, str(sample)
            kernels[step.kernel] = sample
    assert kernels
    if found := failures(device, kernels):
        pytest.fail(found, pytrace=False)


@pytest.mark.parametrize(
    "device", ["intel-pvc/opencl", "amd-gfx942/hip", "amd-gfx1100/opencl"], indirect=True
)
def test_the_kernels_that_verify_and_time_plans_compile(device):
    src = parse_problem("bnorm --dt=f16 mb2ic3ih5").tensor("src")
    compiler = Mock()
    Instruments(Mock(device=device), compiler).precompile([src], [src])
    kernels = [call.args[0] for call in compiler.submit.call_args_list]
    assert kernels
    if device.backend == "hip":
        kernels.append(hip.WAIT.kernel)
    assert not failures(device, dict.fromkeys(kernels, "the instruments"))


def test_a_broken_kernel_is_rejected_with_the_compiler_s_log(device):
    assert "nonsense" in failures(device, {Kernel("broken", "nonsense broken() {}"): "this test"})
