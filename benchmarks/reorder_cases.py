"""The reorders that are timed."""

import random
from pathlib import Path

from tunery.formats import read_workload
from tunery.primitives import parse_problem

SHAPES = [
    *("32x3x224x224", "32x64x112x112", "32x256x56x56"),
    *("32x1024x14x14", "32x2048x7x7", "512x512x3x3"),
]
TRANSPOSES = [
    parse_problem(f"reorder --sdt=bf16 --ddt=bf16 --stag={src} --dtag={dst} {shape}")
    for src, dst in (("nchw", "nhwc"), ("nhwc", "nchw"))
    for shape in SHAPES
]
LEAST_BYTES = 4e6


def traced(inputs: Path, count: int = 30, seed: int = 0):
    """A seeded sample of the large blocked or converting reorders in oneDNN's framework traces."""
    entries = read_workload([inputs / "reorder" / "option_set_fwks_key_gpu"]).entries
    eligible = [
        problem
        for problem in (entry.problem for entry in entries)
        if problem.src_type is not problem.dst_type
        or None in (problem.src.strides, problem.dst.strides)
        if min(each.nbytes for each in problem.tensors[:2]) >= LEAST_BYTES
    ]
    return random.Random(seed).sample(sorted(eligible, key=str), count)
