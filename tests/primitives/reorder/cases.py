"""Hard inputs for reorders, and a comparison of whole buffers with NumPy's."""

import random
from math import prod

import numpy as np

from tunery.backends.arrays import POISON, scalar_bindings
from tunery.backends.executor import Executable
from tunery.dtypes import DataType
from tunery.formats import read_workload
from tunery.layout import LETTERS
from tunery.primitives.problem import Role
from tunery.primitives.reorder.oracle import expected
from tunery.primitives.syntax import problem_text

SPECIAL = [0.0, -0.0, 0.5, 1.5, -2.5, 127.5, -128.5, 255.5, 464, 65520, 3e9, 1e-7, np.inf, np.nan]


def hard_inputs(problem, seed=0):
    """Tensors with ties, extremes and several magnitudes, and scalars that round."""
    rng = np.random.default_rng(seed)
    inputs = {}
    for tensor in problem.tensors:
        shape = tensor.layout.shape
        if tensor.name.endswith("scale"):
            values = rng.uniform(0.3, 3, shape)
        elif tensor.name.endswith("zero_point"):
            values = rng.integers(0, 9, shape)
        elif tensor.role is Role.OUTPUT:
            continue
        else:
            # So many values, a prime number, repeat in no step that a layout has.
            pool = rng.standard_normal(65521) * rng.choice([0.01, 40, 40, 40, 1e8], 65521)
            pool[rng.integers(0, 200, len(SPECIAL))] = SPECIAL
            values = np.resize(tensor.dtype.convert(pool), shape)
        stored = values if values.dtype == tensor.dtype.numpy else tensor.dtype.convert(values)
        # Elements that share a place, as broadcast ones do, must agree.
        inputs[tensor.name] = tensor.layout.unpack(tensor.layout.pack(stored))
    scalars = {
        each.name: 3 if each.name.endswith("zero_point") else np.float32(rng.uniform(0.3, 3))
        for each in problem.scalars
    }
    return inputs, scalars


def assert_exact(backend, compiler, problem, plans):
    """Each plan writes NumPy's bits, zeroes the padding and leaves gaps alone."""
    inputs, scalars = hard_inputs(problem)
    layout, dtype = problem.dst, problem.dst_type
    bits = f"u{dtype.size}"
    before = np.full(layout.span * dtype.size, POISON, np.uint8).view(bits)
    is_element = layout.pack(np.ones(layout.shape, bool))
    if problem.attributes.has_sum:
        before[is_element] = layout.pack(inputs["dst"]).view(bits)[is_element]
    want = layout.pack(expected(problem, inputs, scalars)).view(bits)
    is_gap = ~is_element if layout.strides else np.arange(layout.span) < layout.offset
    want[is_gap] = before[is_gap]

    buffers = {each.name: backend.allocate(each.nbytes) for each in problem.tensors}
    for name, values in inputs.items():
        backend.upload(buffers[name], problem.tensor(name).layout.pack(values))
    bindings = {name: each.handle for name, each in buffers.items()}
    bindings |= scalar_bindings(problem, scalars)
    keeps_bits = problem.src_type is dtype and not problem.attributes.changes_values
    for candidate, plan in plans:
        backend.upload(buffers["dst"], before)
        Executable(backend, compiler, plan).run(bindings, backend.stream)
        got = backend.download(buffers["dst"]).view(bits)
        wrong = np.flatnonzero(got != want)
        pair = [each[wrong].view(dtype.numpy).astype(np.float64) for each in (got, want)]
        # Which NaN a conversion gives differs between devices.
        is_excused = np.isnan(pair[0]) & np.isnan(pair[1]) & (not keeps_bits)
        assert is_excused.all(), (
            f"{problem}: {candidate}: at {wrong[~is_excused][:4]}, "
            f"{pair[0][~is_excused][:4]} should be {pair[1][~is_excused][:4]}"
        )


def real_sample(folder, count, most_elements):
    """Seeded reorders from benchdnn's files: three in four from the traces of frameworks."""
    traces = folder / "option_set_fwks_key_gpu"
    others = sorted(set(folder.iterdir()) - {traces})
    sample = []
    for files, share in (([traces], count - count // 4), (others, count // 4)):
        problems = [entry.problem for entry in read_workload(files).entries]
        fitting = [each for each in problems if prod(each.dst.padded_shape) <= most_elements]
        sample += random.Random(0).sample(fitting, share)
    return sample


def random_problem(seed):
    """Any two layouts and types, at times with attributes."""
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 3, 4, 4, 5])
    shape = [rng.choice([1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 33, 64]) for _ in range(rank)]
    while prod(shape) > 100_000:
        shape[rng.randrange(rank)] = 2
    source = rng.choice(list(DataType))
    options = {"sdt": source, "ddt": rng.choice([source, rng.choice(list(DataType))])}
    strides = [_random_strides(rng, shape) if rng.random() < 0.2 else "" for _ in range(2)]
    options["strides"] = ":".join(strides)
    for name, given in zip(("stag", "dtag"), strides, strict=True):
        options[name] = "" if given else _random_tag(rng, rank)
    sometimes = {
        "offsets": f"{rng.choice([0, 1, 8])}:{rng.choice([0, 3, 16])}",
        "attr-scales": f"src:{rng.randrange(4)}" + rng.choice(["", f"+dst:{rng.randrange(4)}"]),
        "attr-zero-points": f"src:{rng.randrange(3)}+dst:0",
        "attr-post-ops": "sum:0.5",
    }
    options |= {name: value for name, value in sometimes.items() if rng.random() < 0.2}
    return problem_text("reorder", options, "x".join(map(str, shape)))


def _random_tag(rng, rank):
    letters = rng.sample(LETTERS[:rank], rank) if rng.random() < 0.6 else LETTERS[:rank]
    count = rng.choice([0, 0, 1, 1, 2, 3])
    blocks = [(rng.choice([2, 3, 4, 4, 8, 16]), rng.choice(letters)) for _ in range(count)]
    blocked = {letter for _, letter in blocks}
    outer = (letter.upper() if letter in blocked else letter for letter in letters)
    return "".join([*outer, *(f"{size}{letter}" for size, letter in blocks)])


def _random_strides(rng, shape):
    strides, stride = [0] * len(shape), rng.choice([1, 1, 1, 2])
    for dim in rng.sample(range(len(shape)), len(shape)):
        strides[dim] = stride
        stride *= shape[dim]
        stride += rng.choice([0, 0, 1, -stride % 16])
    return "x".join(map(str, strides))
