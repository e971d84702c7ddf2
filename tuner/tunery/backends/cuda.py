"""CUDA and HIP, through CuPy."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, nvrtc, runtime
from numpy.typing import NDArray

from tunery.backends import hardware, hip, libraries
from tunery.backends.base import Buffer, Runner, Stream, Timer, Work
from tunery.backends.nvrtc import CompileServer
from tunery.device import Device, LocalDevice
from tunery.errors import DeviceError
from tunery.plan import Kernel, Launch

_DRIVER_ERRORS = (
    runtime.CUDARuntimeError,
    driver.CUDADriverError,
    cupy.cuda.memory.OutOfMemoryError,
)
_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14  # CUfunction_attribute; CuPy has no name for it
_PORTABLE_CLUSTER = 8

# Modules wait here for the next load. The collector may free a runner at any time, and unloading
# then would spoil a graph that the caller is capturing.
_unused_modules: list[Any] = []


def discover() -> list[LocalDevice]:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError:  # CuPy is installed, but there is no driver or no GPU
        return []
    return [
        LocalDevice(
            _describe(ordinal), ordinal, f"pci-{runtime.deviceGetPCIBusId(ordinal).lower()}"
        )
        for ordinal in range(count)
    ]


def open_backend(local: LocalDevice) -> "CudaBackend":
    return CudaBackend(local)


class CudaBackend:
    most_compiles = 32

    def __init__(self, local: LocalDevice) -> None:
        self.device = local.device
        self.ordinal = local.ordinal
        self._compile_server = CompileServer(local.device)
        with self.calling():
            self.stream = cupy.cuda.Stream(non_blocking=True)

    def compile(self, kernel: Kernel) -> bytes:
        return self._compile_server.compile(kernel)

    def load(self, launch: Launch, binary: bytes) -> Runner:
        with self.calling():
            _unused_modules.clear()
            module = cupy.cuda.function.Module()
            module.load(binary)
            function = module.get_function(launch.kernel.name)
            self._configure(function.ptr, launch)
        grid, block = (launch.groups, 1, 1), (launch.threads, 1, 1)
        shared_bytes, cooperative = launch.shared_bytes, launch.cooperative

        def run(args: Sequence[Any], stream: Stream) -> None:
            try:
                if runtime.getDevice() == self.ordinal:  # switching costs more than the launch
                    function(grid, block, args, shared_bytes, stream, cooperative)
                else:
                    with self.calling():
                        function(grid, block, args, shared_bytes, stream, cooperative)
            except _DRIVER_ERRORS as error:
                raise DeviceError(str(error)) from None

        weakref.finalize(run, _unused_modules.append, module)
        return run

    def allocate(self, nbytes: int) -> Buffer:
        # CuPy's pool reuses a block only on the stream that it was allocated on.
        with self.calling(), self.stream:
            return Buffer(cupy.cuda.alloc(max(nbytes, 1)), nbytes)

    def view(self, buffer: Buffer, offset: int, nbytes: int) -> Buffer:
        return Buffer(buffer.handle + offset, nbytes)

    def fill(self, buffer: Buffer, byte: int, stream: Stream = None) -> None:
        with self.calling():
            buffer.handle.memset_async(byte, buffer.nbytes, stream or self.stream)

    def copy(self, target: Buffer, source: Buffer) -> None:
        with self.calling():
            target.handle.copy_from_device_async(source.handle, source.nbytes, self.stream)

    def upload(self, target: Buffer, array: NDArray[Any]) -> None:
        with self.calling():
            target.handle.copy_from_host_async(array.ctypes.data, array.nbytes, self.stream)
            self.stream.synchronize()

    def download(self, source: Buffer) -> NDArray[np.uint8]:
        array = np.empty(source.nbytes, np.uint8)
        with self.calling():
            source.handle.copy_to_host_async(array.ctypes.data, array.nbytes, self.stream)
            self.stream.synchronize()
        return array

    def synchronize(self) -> None:
        with self.calling():
            self.stream.synchronize()

    def timer(self, work: Work) -> Timer:
        hold: Work | None = None
        if self.device.backend == "hip":
            with self.calling():
                replay, hold = work, hip.head_start(self._hip_wait, work, self.stream)
        else:
            replay = self._capture(work)

        def sample(samples: int, before: Work | None) -> list[float]:
            with self.calling():
                events = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(samples)]
                if before is None:  # keeps the GPU busy while the host enqueues the first sample
                    replay(self.stream)
                for start, end in events:
                    if before:
                        before(self.stream)
                    if hold:
                        hold(self.stream)
                    start.record(self.stream)
                    replay(self.stream)
                    end.record(self.stream)
                self.stream.synchronize()
                return [cupy.cuda.get_elapsed_time(*pair) * 1e3 for pair in events]

        return sample

    @cached_property
    def _hip_wait(self) -> Runner:
        return self.load(hip.WAIT, self.compile(hip.WAIT.kernel))

    def _capture(self, work: Work) -> Work:
        with self.calling():
            self.stream.begin_capture()
            try:
                work(self.stream)
            except BaseException:
                with suppress(*_DRIVER_ERRORS):
                    self.stream.end_capture()
                raise
            graph = self.stream.end_capture()
            graph.upload(self.stream)

        def replay(stream: Stream, _owner_of_kernels_and_buffers: Work = work) -> None:
            graph.launch(stream)

        return replay

    def _configure(self, function: int, launch: Launch) -> None:
        if launch.shared_bytes and self.device.backend == "cuda":
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function, limit, launch.shared_bytes)
        if launch.cluster > _PORTABLE_CLUSTER:
            driver.funcSetAttribute(function, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        if launch.cooperative:  # CuPy would shrink a grid that is too large, and only warn
            resident = self.device.compute_units * driver.occupancyMaxActiveBlocksPerMultiprocessor(
                function, launch.threads, launch.shared_bytes
            )
            if launch.groups > resident:
                raise DeviceError(f"{launch.groups} groups must be resident, and {resident} fit")

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Makes this GPU the current one, and turns driver errors into `DeviceError`."""
        try:
            with cupy.cuda.Device(self.ordinal):
                yield
        except _DRIVER_ERRORS as error:
            raise DeviceError(str(error)) from None


def _describe(ordinal: int) -> Device:
    facts = runtime.getDeviceProperties(ordinal)
    units = facts["multiProcessorCount"]
    clock_mhz = facts["clockRate"] / 1e3  # CuPy's numbers for HIP's attributes are out of date
    common = {
        "model": facts["name"].decode(),
        "compute_units": units,
        "max_threads": facts["maxThreadsPerBlock"],
        "sub_group_sizes": (facts["warpSize"],),
        "fp16": True,
        "memory_bytes": facts["totalGlobalMem"],
        "max_buffer_bytes": facts["totalGlobalMem"],
    }
    if runtime.is_hip:
        reported = Device(
            **common,
            backend="hip",
            driver=str(runtime.driverGetVersion()),
            # hiprtc ships with the runtime, and reports the same version in every release.
            compiler=str(runtime.runtimeGetVersion()),
            libraries=libraries.installed("hip"),
            shared_bytes=facts["sharedMemPerBlock"],
        )
        return hardware.amd_gpu(reported, facts["gcnArchName"].decode(), clock_mhz)
    memory_khz = runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryClockRate, ordinal)
    peak_gbs = 2 * memory_khz * facts["memoryBusWidth"] / 8 / 1e6
    capability = facts["major"] * 10 + facts["minor"]
    f32_gflops, matrix_gflops = hardware.nvidia_gflops(capability, units, clock_mhz)
    return Device(
        **common,
        backend="cuda",
        vendor="nvidia",
        architecture=f"sm_{capability}",
        driver=_nvidia_driver(),
        compiler="{}.{}".format(*nvrtc.getVersion()),
        libraries=libraries.installed("cuda"),
        shared_bytes=facts["sharedMemPerBlockOptin"],
        float_atomics=True,
        matrix_instructions=capability >= 80,
        cache_bytes=facts["l2CacheSize"],
        bandwidth_gbs=peak_gbs * hardware.COPY_EFFICIENCY,
        peak_bandwidth_gbs=peak_gbs,
        f32_gflops=f32_gflops,
        matrix_gflops=matrix_gflops,
    )


def _nvidia_driver() -> str:
    """The driver's release. CUDA itself reports only the API level, which many releases share."""
    import pynvml

    pynvml.nvmlInit()
    try:
        return str(pynvml.nvmlSystemGetDriverVersion())
    finally:
        pynvml.nvmlShutdown()
