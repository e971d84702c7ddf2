"""MIOpen's plans and marshalling, against a stand-in library that computes on the host."""

import ctypes
import gc
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.contract import assert_close, run_plan
from tests.primitives.conv.cases import assert_implementation, random_inputs
from tests.vendors.compilers import build_library
from tunery.backends import libraries
from tunery.backends.executor import Executable
from tunery.backends.libraries import miopen
from tunery.backends.opencl_runtime import cl
from tunery.backends.recorded import recorded_device
from tunery.errors import DeviceError
from tunery.measure.instruments import Instruments
from tunery.measure.verifier import Verifier
from tunery.primitives import parse_problem
from tunery.primitives.reorder.oracle import expected
from tunery.records import Candidate
from tunery.search.choices import Choices

STREAM = 0x7F00_0000_1234
MI300 = recorded_device("amd-gfx942/hip")


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocm")
    build_library(folder, "libMIOpen.so.1", Path(__file__).with_name("miopen_stand_in.c"))
    return folder


@pytest.fixture
def use_rocm(monkeypatch):
    def use(folder):
        monkeypatch.setenv("ROCM_PATH", str(folder))
        miopen._library.cache_clear()

    yield use
    miopen._library.cache_clear()


@pytest.fixture
def host(backend, stand_in, use_rocm, monkeypatch):
    """The OpenCL back end, whose buffers are mapped into the host for each call of the library."""
    if backend.device.backend != "opencl":
        pytest.skip("the stand-in needs buffers that the host can map")
    use_rocm(stand_in)

    def load(backend, call):
        runner = miopen.load(backend, call)

        def run(args, queue):
            with ExitStack() as mapped:
                runner([pointer(mapped, queue, arg) for arg in args], SimpleNamespace(ptr=STREAM))

        return run

    def pointer(mapped, queue, arg):
        if isinstance(arg, np.generic):
            return arg
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        array, _ = cl.enqueue_map_buffer(queue, arg, flags, 0, arg.size, np.uint8)
        mapped.callback(array.base.release, queue)
        return SimpleNamespace(ptr=array.ctypes.data)

    monkeypatch.setattr(libraries, "load", load)
    monkeypatch.setattr(backend, "calling", nullcontext, raising=False)
    monkeypatch.setattr(backend, "ordinal", 0, raising=False)
    device = replace(backend.device, libraries=libraries.installed("hip"))
    monkeypatch.setattr(backend, "device", device)
    return backend


def seen(name, kind):
    return kind.in_dll(miopen._library(), name).value


def plan_of(problem, device, **config):
    choices = Choices(problem, device)
    return choices.plan(choices.adapt(Candidate("miopen", config)))


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("--dir=FWD_D --dt=bf16 mb2ic3oc4ih7iw6kh3kw2sh2ph1dw1", "nhwc"),
        ("--dir=BWD_D --dt=f16 --stag=abx --wtag=abx --dtag=abx g2mb2ic4oc6iw9kw3sw2pw1", "nchw"),
        ("--dir=BWD_WB --dt=f32 mb2ic3oc2id4kd2", "nhwc"),
        ("--dir=FWD_B --dt=bf16 --attr-post-ops=sum:0.5+relu mb1ic2oc3ih5kh3ph1", "nhwc"),
        ("--dir=FWD_I --dt=s8:s8:u8 --attr-scales=wei:per_oc mb1ic4oc3ih5kh1", "nhwc"),
    ],
)
def test_convolutions_equal_the_oracle(host, compiler, text, layout):
    assert_implementation(host, compiler, f"conv {text}", "miopen", layout=layout, rank=0)


@pytest.mark.parametrize(
    ("options", "config", "solution"),
    [
        ("", {"rank": 0}, 2**40),
        ("", {"rank": 1}, 91),
        ("--alg=wino", {"rank": 1}, 14),
        ("--attr-deterministic=true", {"rank": 0, "workspace_mib": 1}, 91),
    ],
)
def test_ranks_count_solutions_within_the_workspace_and_precision(
    host, compiler, options, config, solution
):
    problem = parse_problem(f"conv --dir=FWD_D {options} mb1ic2oc2ih3kh1")
    plan = plan_of(problem, host.device, layout="nhwc", **config)
    run_plan(host, compiler, problem, plan, random_inputs(problem))
    assert seen("last_solution", ctypes.c_uint64) == solution
    assert seen("last_deterministic", ctypes.c_int) == problem.is_deterministic
    assert seen("last_stream", ctypes.c_void_p) == STREAM


@pytest.mark.parametrize(("mode", "pedantic"), [("strict", 1), ("tf32", 0)])
def test_tf32_needs_the_problem_s_permission(host, compiler, mode, pedantic):
    problem = parse_problem(f"conv --dir=FWD_D --attr-fpmath={mode} mb1ic2oc2ih3kh1")
    plan = plan_of(problem, host.device, layout="nhwc", rank=0)
    run_plan(host, compiler, problem, plan, random_inputs(problem))
    assert seen("last_math_type", ctypes.c_int) == pedantic


def test_a_release_without_a_math_type_still_serves_f32(host, compiler, monkeypatch):
    monkeypatch.setattr(ctypes.c_int.in_dll(miopen._library(), "last_attribute"), "value", 2)
    text = "conv --dir=FWD_D mb1ic2oc2ih3kh1"
    assert_implementation(host, compiler, text, "miopen", layout="nhwc", rank=0)


def test_a_failed_load_is_a_device_error_and_leaks_no_descriptor(host, compiler):
    problem = parse_problem("conv --dir=FWD_D mb1ic2oc2ih3kh1")
    with pytest.raises(DeviceError, match="has only 3 solutions"):
        Executable(host, compiler, plan_of(problem, host.device, layout="nhwc", rank=3))
    broadcast = miopen.Transform([miopen.Operand("f32", [4], [0])] * 2, [])
    with pytest.raises(DeviceError, match="miopenSetTensorDescriptor failed: miopenStatusBadParm"):
        miopen.load(host, miopen.call(broadcast, miopen.version(), []))
    with pytest.raises(DeviceError, match=r"needs MIOpen 3\.5\.0"):
        Executable(host, compiler, plan_of(problem, MI300, layout="nhwc", rank=0))
    Executable(host, compiler, plan_of(problem, host.device, layout="nhwc", rank=0))
    gc.collect()
    assert seen("live_descriptors", ctypes.c_int) == 0


@pytest.mark.parametrize(
    "text",
    [
        "--sdt=bf16 --ddt=bf16 --stag=nchw --dtag=nChw8c 2x16x3x5",
        "--sdt=s32 --ddt=s32 --strides=40x1:2x9 --offsets=3:5 4x7",
        "--sdt=f16 --ddt=f16 1x1",
        "--stag=nhwc --attr-scales=src:common:0.3+dst:common:1.7 --attr-post-ops=sum:0.6 2x3x4x5",
    ],
)
def test_reorders_equal_the_oracle_and_pass_verification(host, compiler, text):
    problem = parse_problem(f"reorder {text}")
    plan, rng = plan_of(problem, host.device), np.random.default_rng(0)
    inputs = {t.name: t.dtype.convert(rng.normal(0, 50, problem.shape)) for t in problem.tensors}
    want = expected(problem, inputs, {each.name: each.value for each in problem.scalars})
    # MIOpen is given the quotients of the scales, which round once more.
    rounding = 2e-5 * problem.attributes.changes_values
    dst = run_plan(host, compiler, problem, plan, inputs)["dst"]
    assert_close("dst", dst, want.astype(np.float64), 0, rounding)
    verifier = Verifier(Instruments(host, compiler), problem)
    assert verifier.fault(Executable(host, compiler, plan)) is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("reorder --sdt=f32 --ddt=f16 4x4", "converts no types"),
        ("reorder --sdt=s8 --ddt=s8 4x4", "moves only"),
        ("reorder --sdt=f16 --ddt=f16 --attr-scales=src:common:2 4x4", "only in f32"),
        ("reorder --attr-scales=src:per_dim_1 4x4", "one scale"),
        ("reorder --attr-zero-points=dst:common:1 4x4", "no zero points"),
        ("reorder --dtag=aBx8b 2x3x4", "no padding"),
        ("reorder --stag=aBx8b 2x11x4", "whole blocks"),
        ("reorder --dtag=fedcba 2x2x2x2x2x2", "more than 5"),
        ("reorder --strides=0x1: 4x4", "positive"),
        ("reorder --strides=15x2: 4x7", "a gap"),
        ("reorder 65536x32768", "2^31"),
        ("conv ic4oc4ih8oh4kh3sh2ph0", "both ends"),
        ("conv g2ic4oc4ih8kh3dh1", "dilates no grouped"),
        ("conv --dt=u8:s8:s8 ic4oc4ih8kh3", "no u8"),
    ],
)
def test_what_miopen_lacks_is_refused(text, reason):
    offers = Choices(parse_problem(text), MI300).offers()
    assert reason in next(each.refusal for each in offers if each.implementation == "miopen")


@pytest.mark.parametrize("fault", ["missing", "cut short", "lacking functions"])
def test_a_missing_or_broken_library_is_a_refusal(tmp_path, use_rocm, caplog, fault):
    if fault != "missing":
        (tmp_path / "other.c").write_text("int miopenGetErrorString;")
        library = build_library(tmp_path, "libMIOpen.so.1", tmp_path / "other.c")
    if fault == "cut short":
        library.write_bytes(library.read_bytes()[:40])
    use_rocm(tmp_path)
    device = replace(MI300, libraries=libraries.installed("hip"))
    assert ("can't use MIOpen" in caplog.text) == (fault != "missing")
    for text in ("reorder 4x4", "conv ic4oc4ih8kh3"):
        offers = {
            each.implementation: each for each in Choices(parse_problem(text), device).offers()
        }
        assert offers["miopen"].refusal == miopen.MISSING
