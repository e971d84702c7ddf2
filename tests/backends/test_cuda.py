import gc

import pytest

from tunery.backends.executor import Executable
from tunery.primitives import parse_problem
from tunery.search.choices import Choices


def test_a_plan_that_is_freed_during_a_capture_leaves_the_graph_whole(backend, compiler):
    torch = pytest.importorskip("torch")
    if backend.device.backend != "cuda":
        pytest.skip("it needs an NVIDIA GPU")
    choices = Choices(parse_problem("reorder --stag=nchw --dtag=nhwc 2x8x4x4"), backend.device)
    executable = Executable(backend, compiler, choices.plan(choices.default()))
    count, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del executable
        gc.collect()
        count += 1
    graph.replay()
    assert count.item() == 1
