"""Convolutions and tensor transforms through MIOpen's C interface, `miopen.h`.

A convolution's request names one of MIOpen's immediate-mode solutions by its rank in the list that
MIOpen offers, so nothing is timed when a plan is loaded.
"""

from __future__ import annotations

import ctypes
import json
import logging
import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ctypes import POINTER, byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tunery.backends.base import Backend, Runner, Stream
from tunery.errors import DeviceError
from tunery.plan import LibraryCall

BACKEND = "hip"
NAME = "miopen"
MISSING = "it needs the HIP back end, with MIOpen 3 installed under ROCM_PATH"

# The enumerations of miopen.h.
_TYPES = {"f16": 0, "f32": 1, "s32": 2, "s8": 3, "bf16": 5}
_ALGORITHMS = {"gemm": 0, "direct": 1, "winograd": 3, "implicit_gemm": 5}
_CROSS_CORRELATION = 0
_FP16_ALT_IMPL, _DETERMINISTIC, _MATH_TYPE = 0, 1, 3
_MATH_DEFAULT, _MATH_PEDANTIC = 0, 1

_MOST_SOLUTIONS = 64


class _Solution(ctypes.Structure):
    _fields_ = (
        ("time", c_float),
        ("workspace_size", c_size_t),
        ("solution_id", c_uint64),
        ("algorithm", c_int),
    )


_P = c_void_p
_INTS = POINTER(c_int)
_IN_EACH_DIRECTION: dict[str, Sequence[Any]] = {
    "GetSolution": [*[_P] * 5, c_size_t, POINTER(c_size_t), POINTER(_Solution)],
    "CompileSolution": [*[_P] * 5, c_uint64],
    "Immediate": [*[_P] * 9, c_size_t, c_uint64],
}
_PROTOTYPES: dict[str, Sequence[Any]] = {
    "GetVersion": [POINTER(c_size_t)] * 3,
    "Create": [POINTER(_P)],
    "SetStream": [_P, _P],
    "CreateTensorDescriptor": [POINTER(_P)],
    "SetTensorDescriptor": [_P, c_int, c_int, _INTS, _INTS],
    "DestroyTensorDescriptor": [_P],
    "TransformTensor": [_P, POINTER(c_float), _P, _P, POINTER(c_float), _P, _P],
    "CreateConvolutionDescriptor": [POINTER(_P)],
    "InitConvolutionNdDescriptor": [_P, c_int, _INTS, _INTS, _INTS, c_int],
    "SetConvolutionGroupCount": [_P, c_int],
    "SetConvolutionAttribute": [_P, c_int, c_int],
    "DestroyConvolutionDescriptor": [_P],
    **{
        f"Convolution{direction}{name}": types
        for direction in ("Forward", "BackwardData", "BackwardWeights")
        for name, types in _IN_EACH_DIRECTION.items()
    },
}


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]
    offset_bytes: int = 0


@dataclass(frozen=True)
class Convolution:
    """Its arguments are the two factors, the result and the workspace."""

    direction: str  # Forward, BackwardData or BackwardWeights
    operands: Sequence[Operand]  # in the order of that direction's functions
    groups: int
    padding: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    deterministic: bool
    allows_tf32: bool
    # Solutions of other algorithms, or that need more workspace, have no rank.
    algorithms: Sequence[str]
    workspace_bytes: int
    rank: int


@dataclass(frozen=True)
class Transform:
    """`dst = (src_scale * src + sum_scale * dst) / dst_scale`. Its arguments are `src`, `dst` and
    those of the three scales that `scales` names."""

    operands: Sequence[Operand]
    scales: Sequence[str]


def call(request: Convolution | Transform, version: str, args: Sequence[str]) -> LibraryCall:
    fields = {type(request).__name__: asdict(request)}
    return LibraryCall(NAME, version, json.dumps(fields), tuple(args))


def version() -> str | None:
    numbers = [c_size_t() for _ in range(3)]
    try:
        _library().miopenGetVersion(*numbers)
    except (OSError, AttributeError, DeviceError) as error:
        if _path().exists():
            logging.getLogger("tunery").warning("Tunery can't use MIOpen: %s", error)
        return None
    return ".".join(str(each.value) for each in numbers) if numbers[0].value >= 3 else None


def load(backend: Backend, call: LibraryCall) -> Runner:
    if call.version != version():
        raise DeviceError(f"the plan needs MIOpen {call.version}, and this machine has {version()}")
    [(kind, fields)] = json.loads(call.request).items()
    fields["operands"] = [Operand(**each) for each in fields["operands"]]
    session = _session(backend)
    with ExitStack() as descriptors, session.lock, session.calling():
        tensors = [_tensor(descriptors, each) for each in fields["operands"]]
        if kind == "Transform":
            enqueue = _transform(session.handle, Transform(**fields), tensors)
        else:
            enqueue = _convolution(session.handle, Convolution(**fields), tensors, descriptors)

        def run(args: Sequence[Any], stream: Stream) -> None:
            with session.lock, session.calling():
                _library().miopenSetStream(session.handle, stream.ptr)
                enqueue(args, stream)

        # At exit, the HIP runtime may be gone before the descriptors.
        weakref.finalize(run, descriptors.pop_all().close).atexit = False
    return run


def _transform(handle: _P, request: Transform, tensors: Sequence[_P]) -> Runner:
    def enqueue(args: Sequence[Any], stream: Stream) -> None:
        import numpy as np

        src, dst = (args[i].ptr + request.operands[i].offset_bytes for i in (0, 1))
        scales = dict(zip(request.scales, args[2:], strict=True))
        with np.errstate(all="ignore"):  # a scale of 0 gives infinities, as in our own kernels
            factors = np.array([scales.get("src_scale", 1), scales.get("sum_scale", 0)], np.float32)
            alpha, beta = map(c_float, factors / scales.get("dst_scale", 1))
        _library().miopenTransformTensor(handle, alpha, tensors[0], src, beta, tensors[1], dst)

    return enqueue


def _convolution(
    handle: _P, request: Convolution, tensors: Sequence[_P], descriptors: ExitStack
) -> Runner:
    library, window = _library(), _descriptor(descriptors, "Convolution")
    sizes = map(_ints, (request.padding, request.stride, request.dilation))
    library.miopenInitConvolutionNdDescriptor(
        window, len(request.stride), *sizes, _CROSS_CORRELATION
    )
    library.miopenSetConvolutionGroupCount(window, request.groups)
    library.miopenSetConvolutionAttribute(window, _DETERMINISTIC, request.deterministic)
    # By default, gfx90a's backward kernels cut f16 to the digits of bf16.
    library.miopenSetConvolutionAttribute(window, _FP16_ALT_IMPL, 0)
    if request.operands[0].dtype == "f32":  # or the environment would choose the precision
        math_type = _MATH_DEFAULT if request.allows_tf32 else _MATH_PEDANTIC
        with suppress(DeviceError):  # releases without the attribute have no TF32
            library.miopenSetConvolutionAttribute(window, _MATH_TYPE, math_type)

    find, build, immediate = (
        getattr(library, f"miopenConvolution{request.direction}{name}")
        for name in ("GetSolution", "CompileSolution", "Immediate")
    )
    problem = handle, tensors[0], tensors[1], window, tensors[2]
    count, offered = c_size_t(), (_Solution * _MOST_SOLUTIONS)()
    find(*problem, len(offered), count, offered)
    algorithms = {_ALGORITHMS[name] for name in request.algorithms}
    ranked = [
        each.solution_id
        for each in offered[: count.value]
        if each.algorithm in algorithms and each.workspace_size <= request.workspace_bytes
    ]
    if request.rank >= len(ranked):
        raise DeviceError(
            f"MIOpen has only {len(ranked)} solutions within the workspace and precision"
        )
    solution = ranked[request.rank]
    build(*problem, solution)

    def enqueue(args: Sequence[Any], stream: Stream) -> None:
        first, second, result, workspace = (each.ptr for each in args)
        factors = tensors[0], first, tensors[1], second
        room = workspace, request.workspace_bytes
        immediate(handle, *factors, window, tensors[2], result, *room, solution)

    return enqueue


def _tensor(descriptors: ExitStack, operand: Operand) -> _P:
    tensor = _descriptor(descriptors, "Tensor")
    sizes = len(operand.shape), _ints(operand.shape), _ints(operand.strides)
    _library().miopenSetTensorDescriptor(tensor, _TYPES[operand.dtype], *sizes)
    return tensor


def _descriptor(descriptors: ExitStack, kind: str) -> _P:
    descriptor = _P()
    getattr(_library(), f"miopenCreate{kind}Descriptor")(byref(descriptor))
    descriptors.callback(getattr(_library(), f"miopenDestroy{kind}Descriptor"), descriptor)
    return descriptor


def _ints(numbers: Sequence[int]) -> ctypes.Array[c_int]:
    return (c_int * len(numbers))(*numbers)


class _Session:
    """A GPU's handle, which only one thread may use at a time."""

    def __init__(self, backend: Any) -> None:
        self.lock, self.handle, self.calling = threading.Lock(), _P(), backend.calling
        with self.calling():
            _library().miopenCreate(byref(self.handle))


_sessions: dict[int, _Session] = {}


def _session(backend: Any) -> _Session:
    if backend.ordinal not in _sessions:
        _sessions[backend.ordinal] = _Session(backend)
    return _sessions[backend.ordinal]


def _path() -> Path:
    return Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", "libMIOpen.so.1")


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_path()))
    library.miopenGetErrorString.restype = ctypes.c_char_p

    def check(status: Any, function: Any, args: Any) -> Any:
        if status:
            cause = library.miopenGetErrorString(status).decode()
            raise DeviceError(f"{function.__name__} failed: {cause}")
        return status

    for name, types in _PROTOTYPES.items():
        function = getattr(library, f"miopen{name}")
        function.argtypes, function.errcheck = types, check
    return library
