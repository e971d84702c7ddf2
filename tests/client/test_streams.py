"""Streams and graphs. These need an NVIDIA GPU."""

import pytest

from tests.client.arrays import Arrays
from tests.primitives.bnorm.cases import assert_right, random_inputs


@pytest.mark.parametrize("kind", ["cupy", "torch-cuda"])
def test_streams_run_one_primitive_at_once(with_scratch, backend, kind):
    arrays, problem = Arrays(kind, backend), with_scratch.problem
    inputs = [random_inputs(problem, seed) for seed in range(3)]
    given = [arrays.send(problem, each) for each in inputs]
    streams = [arrays.library.cuda.Stream() for _ in inputs]
    outputs = []
    for place in [0, 1, 2] * 30:
        with streams[place]:
            outputs.append(with_scratch(**given[place]))
    for stream in streams:
        stream.synchronize()
    for each, found in zip(inputs, outputs[-3:], strict=True):
        assert_right(problem, each, arrays.fetch(problem, found))


def test_a_call_waits_for_earlier_work_on_the_callers_stream(with_scratch, backend):
    arrays, problem = Arrays("torch-cuda", backend), with_scratch.problem
    torch, inputs = arrays.library, random_inputs(problem)
    given = arrays.send(problem, inputs)
    late = torch.zeros_like(given["src"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        with_scratch(**given)
        torch.cuda._sleep(10**8)
        outputs = with_scratch(**given | {"src": late.copy_(given["src"])})
    torch.cuda.synchronize()
    assert_right(problem, inputs, arrays.fetch(problem, outputs))


def test_graphs_from_one_capture_stream_replay_at_once(with_scratch, backend):
    arrays, problem = Arrays("torch-cuda", backend), with_scratch.problem
    cuda, captured = arrays.library.cuda, []
    for seed in range(2):
        graph, given = cuda.CUDAGraph(), arrays.send(problem, random_inputs(problem))
        with cuda.graph(graph):
            outputs = [with_scratch(**given) for _ in range(3)][-1]
        inputs = random_inputs(problem, seed + 1)
        for name, tensor in arrays.send(problem, inputs).items():
            given[name].copy_(tensor)
        captured.append((graph, cuda.Stream(), inputs, outputs, given))
    cuda.synchronize()
    for graph, stream, *_ in captured * 20:
        with cuda.stream(stream):
            graph.replay()
    cuda.synchronize()
    for _, _, inputs, outputs, _ in captured:
        assert_right(problem, inputs, arrays.fetch(problem, outputs))


def test_cupy_captures_a_call(with_scratch, backend):
    arrays, problem = Arrays("cupy", backend), with_scratch.problem
    inputs = random_inputs(problem)
    given = arrays.send(problem, inputs)
    outputs = with_scratch(**given)
    outputs["dst"][...] = 0
    with arrays.library.cuda.Stream() as stream:
        stream.begin_capture()
        with_scratch(**given, **outputs)
        graph = stream.end_capture()
        assert not outputs["dst"].any()
        for _ in range(2):
            graph.launch()
    stream.synchronize()
    assert_right(problem, inputs, arrays.fetch(problem, outputs))
