"""Convolutions through cuDNN's graph API.

A request names one of cuDNN's execution plans, an engine with its knobs, by its rank in the
heuristics' list. That list depends only on the graph, the GPU model and cuDNN's version, so a new
process finds the same plan without timing anything.
"""

from __future__ import annotations

import ctypes
import json
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import islice
from typing import Any

from tunery.backends.base import Backend, Runner, Stream
from tunery.errors import DeviceError
from tunery.plan import LibraryCall, Scratch

BACKEND = "cuda"
NAME = "cudnn"

_TYPES = {
    "f32": "FLOAT",
    "bf16": "BFLOAT16",
    "f16": "HALF",
    "s32": "INT32",
    "s8": "INT8",
    "u8": "UINT8",
}
_HEURISTICS = ("A", "FALLBACK")
_GRAPHS_KEPT = 64
_COMPILING_S = 0.5


@dataclass(frozen=True)
class Operand:
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: str
    by_value: bool = False  # a run-time scalar


@dataclass(frozen=True)
class Pointwise:
    """A method of the front end's graph. Its inputs count through the graph's inputs, then the
    convolution's result, then the results of earlier operations."""

    operation: str
    inputs: Sequence[int]


@dataclass(frozen=True)
class Graph:
    """One convolution of the first two inputs, and the operations fused after it."""

    operation: str  # conv_fprop, conv_dgrad or conv_wgrad
    inputs: Sequence[Operand]
    output: Operand
    pre_padding: Sequence[int]
    post_padding: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    fused: Sequence[Pointwise]
    excluded_notes: Sequence[str]  # engines with one of these numerical notes are passed over
    excluded_names: Sequence[str]  # as are these plans, like eng5_k2=1, and these engines

    def call(
        self, version: str, rank: int, workspace: Scratch, args: Sequence[str], *, may_compile: bool
    ) -> LibraryCall:
        """The plan of a rank among those that fit the workspace and, unless cuDNN `may_compile`
        one, are precompiled. `args` names the inputs and then the output."""
        request = {"rank": rank, "workspace_bytes": workspace.nbytes, "graph": asdict(self)}
        request["may_compile"] = may_compile
        return LibraryCall(NAME, version, json.dumps(request), (*args, workspace.name))


@cache
def version() -> str | None:
    """Asks the library itself, because the front end imports PyTorch if it can, which is slow."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    if not find_spec(NAME):
        return None
    try:
        library = ctypes.CDLL(load_nvidia_dynamic_lib(NAME).abs_path)
    except (OSError, RuntimeError):
        return None
    library.cudnnGetVersion.restype = ctypes.c_size_t
    number = library.cudnnGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}" if number >= 90000 else None


def loading_s(call: LibraryCall) -> float:
    """The front end compiles a fused plan without releasing the interpreter, and offers other
    plans to a process with no GPU, so the work can't move to a thread or to a compile's fork."""
    request = json.loads(call.request)
    return _COMPILING_S if request["graph"]["fused"] and request["may_compile"] else 0.0


def load(backend: Backend, call: LibraryCall) -> Runner:
    import numpy as np

    if call.version != version():
        raise DeviceError(f"the plan needs cuDNN {call.version}, and this machine has {version()}")
    import cudnn

    request, session = json.loads(call.request), _session(backend)
    with session.lock, session.device, _calling():
        plans = _plans(session, json.dumps(request["graph"]))
        index = plans.build(request["rank"], request["workspace_bytes"], request["may_compile"])
    scalars = {i for i, each in enumerate(request["graph"]["inputs"]) if each["by_value"]}

    def run(args: Sequence[Any], stream: Stream) -> None:
        *tensors, workspace = args
        on_host = {place: np.array(tensors[place]) for place in scalars}
        pointers = {
            place + 1: on_host[place].ctypes.data if place in scalars else each.ptr
            for place, each in enumerate(tensors)
        }
        with session.lock, _calling():
            cudnn.set_stream(session.handle, stream.ptr)
            plans.graph.execute_plan_at_index(pointers, workspace.ptr, index, session.handle)

    return run


class _Session:
    """A GPU's handle, which only one thread may use at a time."""

    def __init__(self, ordinal: int) -> None:
        import cudnn
        import cupy

        self.lock = threading.Lock()
        self.device = cupy.cuda.Device(ordinal)
        with self.device, _calling():
            self.handle = cudnn.create_handle()


class _Plans:
    """The execution plans that the heuristics offer for a graph, built as they are needed."""

    def __init__(self, session: _Session, fields: dict[str, Any]) -> None:
        import cudnn

        self.graph = graph = _describe(session.handle, fields)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([getattr(cudnn.heur_mode, each) for each in _HEURISTICS])
        graph.deselect_numeric_notes(
            [getattr(cudnn.numerical_note, each) for each in fields["excluded_notes"]]
        )
        self._needs: dict[int, float] = {}
        firsts: dict[str, int] = {}
        for index in range(graph.get_execution_plan_count()):
            firsts.setdefault(graph.get_plan_name_at_index(index), index)
        excluded = set(fields["excluded_names"])
        self._indices = [
            index for name, index in firsts.items() if not excluded & {name, *name.split("_")}
        ]

    def build(self, rank: int, workspace_bytes: int, may_compile: bool) -> int:
        """The index of the plan of a rank, or of the next one after it that works.

        Plans that can't be built or don't fit have no rank. Those that cuDNN would have to
        compile to find that out keep theirs, so that loading one plan costs one compile.
        """
        import cudnn

        def works(index: int) -> bool:
            return self._workspace_bytes(index) <= workspace_bytes

        def is_ranked(index: int) -> bool:
            notes = self.graph.get_behavior_notes_for_plan_at_index(index)
            return may_compile if cudnn.behavior_note.RUNTIME_COMPILATION in notes else works(index)

        ranked = filter(is_ranked, self._indices)
        for index in filter(works, islice(ranked, rank, None)):
            return index
        raise DeviceError(f"cuDNN has no plan of rank {rank} within the workspace and precision")

    def _workspace_bytes(self, index: int) -> float:
        """Builds a plan, once. One that can't be built needs more than any workspace."""
        if index not in self._needs:
            self._needs[index] = math.inf
            with suppress(DeviceError), _calling():
                self.graph.build_plan_at_index(index)
                self._needs[index] = self.graph.get_workspace_size_plan_at_index(index)
        return self._needs[index]


def _describe(handle: int, fields: dict[str, Any]) -> Any:
    import cudnn

    def element(dtype: str) -> Any:
        return getattr(cudnn.data_type, _TYPES[dtype])

    single = element("f32")
    graph = cudnn.pygraph(intermediate_data_type=single, compute_data_type=single, handle=handle)
    values = [
        graph.tensor(
            each["shape"],
            each["strides"],
            element(each["dtype"]),
            is_pass_by_value=each["by_value"],
            uid=uid,
        )
        for uid, each in enumerate(fields["inputs"], start=1)
    ]
    output, output_uid = fields["output"], len(values) + 1
    window = {key: fields[key] for key in ("pre_padding", "post_padding", "stride", "dilation")}
    sums = element("s32" if fields["inputs"][0]["dtype"] in ("s8", "u8") else "f32")
    result = getattr(graph, fields["operation"])(*values[:2], **window, compute_data_type=sums)
    values.append(result.set_dim(output["shape"]).set_stride(output["strides"]))
    for step in fields["fused"]:
        values.append(getattr(graph, step["operation"])(*(values[i] for i in step["inputs"])))
    last = values[-1].set_output(True).set_uid(output_uid).set_data_type(element(output["dtype"]))
    last.set_dim(output["shape"]).set_stride(output["strides"])
    return graph


def _session(backend: Any) -> _Session:
    return _session_on(backend.ordinal)


_session_on = cache(_Session)


@lru_cache(maxsize=_GRAPHS_KEPT)
def _plans(session: _Session, graph: str) -> _Plans:
    return _Plans(session, json.loads(graph))


@contextmanager
def _calling() -> Iterator[None]:
    import cudnn

    try:
        yield
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError) as error:
        # The rest of the message is a log of why each engine declined.
        raise DeviceError(f"cuDNN: {(str(error).splitlines() or [repr(error)])[0]}") from None
