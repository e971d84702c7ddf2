from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.client.arrays import KINDS, PROBLEMS, Arrays
from tests.primitives.bnorm.cases import assert_right, random_inputs
from tunery import InputError

PLAIN = "bnorm --tag=nhwc --flags=CH mb4ic16ih5eps1e-3"
ON_DEVICE = ["pyopencl", "cupy", "torch-cuda"]


@pytest.fixture
def plain(client):
    return client.primitive(PLAIN)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", PROBLEMS)
def test_each_kind_of_array_gets_the_oracles_result(client, backend, kind, text):
    Arrays(kind, backend).assert_right(client.primitive(text))


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_that_are_passed_are_written_and_returned(plain, backend, kind):
    arrays, inputs = Arrays(kind, backend), random_inputs(plain.problem)
    given = arrays.send(plain.problem, {**inputs, "dst": np.zeros_like(inputs["src"])})
    outputs = plain(**given)
    assert outputs["dst"] is given["dst"]
    assert_right(plain.problem, inputs, arrays.fetch(plain.problem, outputs))


@pytest.mark.parametrize("kind", KINDS)
def test_an_overlap_is_refused_unless_the_problem_is_in_place(client, plain, backend, kind):
    arrays, inputs = Arrays(kind, backend), random_inputs(plain.problem)
    given = arrays.send(plain.problem, inputs)
    with pytest.raises(InputError, match="'dst': it overlaps src"):
        plain(**given, dst=given["src"])
    in_place = client.primitive(PLAIN.replace("--tag", "--inplace=true --tag"))
    outputs = in_place(**given, dst=given["src"])
    assert_right(plain.problem, inputs, arrays.fetch(plain.problem, outputs))


@pytest.mark.parametrize("kind", ON_DEVICE)
def test_a_device_array_of_another_form_is_refused(client, plain, backend, kind):
    arrays, inputs = Arrays(kind, backend), random_inputs(plain.problem)
    given = arrays.send(plain.problem, inputs)
    plain(**given)
    parse = type(plain.problem).parse
    others = {
        r"strides are \(400, 25, 5, 1\)": parse({"tag": "nchw"}, "mb4ic16ih5"),
        "type is float16": parse({"tag": "nhwc", "dt": "f16"}, "mb4ic16ih5"),
        r"shape is \(3, 16, 5, 5\)": parse({"tag": "nhwc"}, "mb3ic16ih5"),
    }
    for cause, other in others.items():
        with pytest.raises(InputError, match=f"'src': its {cause}"):
            plain(**given | arrays.send(other, random_inputs(other)))
    longer = parse({"flags": "C"}, "mb4ic20")
    with pytest.raises(InputError, match=r"'scale': .* multiple of"):
        plain(**given | {"scale": arrays.send(longer, random_inputs(longer))["scale"][1:17]})
    with pytest.raises(InputError, match=r"'shift': it is a numpy\.ndarray"):
        plain(**given | {"shift": inputs["shift"]})


def test_a_pyopencl_slice_is_used_where_it_lies(plain, backend):
    arrays, inputs = Arrays("pyopencl", backend), random_inputs(plain.problem)
    from pyopencl.array import to_device

    both = to_device(arrays.queue, np.concatenate([np.zeros(1024, np.float32), inputs["scale"]]))
    given = arrays.send(plain.problem, inputs) | {"scale": both[1024:]}
    assert_right(plain.problem, inputs, arrays.fetch(plain.problem, plain(**given)))
    with pytest.raises(InputError, match="'mean': it overlaps scale"):
        plain(**given, mean=both[1024:])


def test_pyopencl_outputs_come_from_the_callers_pool_unless_they_have_gaps(client, backend):
    arrays = Arrays("pyopencl", backend)
    from pyopencl.array import to_device
    from pyopencl.tools import ImmediateAllocator, MemoryPool

    pool, values = MemoryPool(ImmediateAllocator(arrays.queue)), np.eye(4, dtype=np.float32)
    src = to_device(arrays.queue, values, pool)
    for layout, blocks in (("--dtag=ba", 2), ("--strides=:8x1", 1)):
        primitive = client.primitive(f"reorder --stag=ab {layout} 4x4")
        outputs = primitive(src=src)
        np.testing.assert_array_equal(arrays.fetch(primitive.problem, outputs)["dst"], values)
        assert pool.active_blocks == blocks


def test_floats_of_another_precision_are_converted(plain):
    inputs = random_inputs(plain.problem)
    outputs = plain(**{name: array.astype(np.float64) for name, array in inputs.items()})
    assert outputs["dst"].dtype == np.float32
    assert_right(plain.problem, inputs, outputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"src": np.ones((4, 5, 5, 16))}, r"'src': its shape is \(4, 5, 5, 16\).*logical order"),
        ({"scale": np.ones(16, int)}, "'scale': its type is int64"),
        ({"scale": [1.0] * 16}, "'scale': it is a list"),
        ({"src": [1.0]}, "'src': it is a builtins.list"),
        ({"src": None}, "'src': this argument is missing"),
        ({"shift": None}, "'shift': this argument is missing.* takes src, scale, shift, eps"),
        ({"gamma": np.ones(16)}, "'gamma': the problem has no such argument"),
        ({"mean": np.broadcast_to(np.float32(0), 16)}, "'mean': .* read-only"),
        ({"eps": float("nan")}, "'eps': a finite number"),
        ({"eps": "small"}, "'eps': a finite number"),
    ],
)
def test_a_bad_argument_is_named_with_its_cause(plain, change, message):
    with pytest.raises(InputError, match=message):
        plain(**random_inputs(plain.problem) | change)


def test_a_value_that_the_problem_leaves_open_must_be_passed(client, plain):
    primitive, inputs = client.primitive(PLAIN.replace("1e-3", "*")), random_inputs(plain.problem)
    for absent in ({}, {"eps": None}):
        with pytest.raises(InputError, match=r"'eps': .* must be passed"):
            primitive(**inputs, **absent)
    assert_right(plain.problem, inputs, primitive(**inputs, eps=1e-3))


def test_problems_that_share_a_plan_keep_their_own_values(client, plain, backend):
    other = client.primitive(PLAIN.replace("1e-3", "0.5"))
    assert other.plan == plain.plan
    for primitive in (other, plain):
        Arrays("numpy", backend).assert_right(primitive)


@pytest.mark.parametrize("kind", ["numpy", *ON_DEVICE])
def test_threads_that_share_a_stream_do_not_share_a_run(with_scratch, backend, kind):
    arrays, problem = Arrays(kind, backend), with_scratch.problem

    def run(seed):
        inputs = random_inputs(problem, seed)
        given = arrays.send(problem, inputs)
        for outputs in [with_scratch(**given) for _ in range(5)]:
            assert_right(problem, inputs, arrays.fetch(problem, outputs))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, range(4)))


def test_an_empty_batch_is_a_no_op(client):
    outputs = client.primitive("bnorm mb0ic4ih3")(src=np.ones((0, 4, 3, 3)))
    assert outputs["dst"].shape == (0, 4, 3, 3)
