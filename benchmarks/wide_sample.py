"""The wide benchmark's seeded sample: oneDNN's framework traces, and variations that they lack."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from math import prod
from pathlib import Path
from typing import NamedTuple

from tunery.formats import read_workload
from tunery.primitives import build_problem
from tunery.primitives.conv.geometry import Geometry, Window
from tunery.primitives.problem import Problem

# Larger problems are left out, because each would take seconds of the GPU.
MOST_BYTES, MOST_FLOPS = 2e9, 300e9
LARGE_BYTES = 4e6

# Of every 25 problems, how many are traced and how many varied.
_SHARES = {"conv": (7, 3), "bnorm": (4, 3), "reorder": (5, 3)}
_VARIATIONS = ("minibatch 1", "odd channels", "NCHW", "1D", "3D", "int8")
_DEPTH = 8


class Case(NamedTuple):
    problem: Problem
    origin: str  # "traced", or the variation


def draw(inputs: Path, seed: int, count: int) -> list[Case]:
    """Distinct problems, in an order that makes every prefix a stratified sample too."""
    rng, turns = random.Random(seed), []
    for kind, shares in _SHARES.items():
        entries = read_workload([inputs / kind / "option_set_fwks_key_gpu"]).entries
        problems = sorted(filter(_fits, (each.problem for each in entries)), key=str)
        traced = (Case(each, "traced") for each in _stratified(problems, rng))
        for stream, share in zip((traced, _varied(problems, rng)), shares, strict=True):
            turns += [((number + 0.5) / share, stream) for number in range(share)]
    streams = [stream for _, stream in sorted(turns, key=lambda turn: turn[0])]
    return list(islice(_distinct(_in_turn(streams)), count))


def family(problem: Problem) -> str:
    """The class that a problem is summed up under."""
    if problem.kind == "bnorm":
        direction = "forward" if problem.is_forward else "backward"
        return f"bnorm {direction}" if problem.reduces else "bnorm given statistics"
    if problem.kind == "reorder":
        is_blocked = None in (problem.src.strides, problem.dst.strides)
        return "reorder blocked" if is_blocked else "reorder plain"
    if not is_narrow(problem):
        return "conv dense"
    if problem.geometry.groups == 1:
        return "conv first layer"
    return "conv depthwise" if problem.geometry.is_depthwise else "conv grouped"


def is_narrow(problem: Problem) -> bool:
    """A convolution of up to 4 input channels, or of groups of up to 32."""
    if problem.kind != "conv":
        return False
    return problem.geometry.ic <= (32 if problem.geometry.groups > 1 else 4)


def type_class(problem: Problem) -> str:
    if problem.kind == "reorder":
        sizes = problem.src_type.size, problem.dst_type.size
        return f"{sizes[0]}-byte" if sizes[0] == sizes[1] else "resizing"
    dtype = problem.tensors[0].dtype
    return "int8" if dtype.is_integer else dtype.value


def largest_bytes(problem: Problem) -> int:
    return max(each.nbytes for each in problem.tensors)


def _fits(problem: Problem) -> bool:
    return problem.bytes_moved <= MOST_BYTES and problem.flops <= MOST_FLOPS


_STRATA: tuple[Callable[[Problem], object], ...] = (
    is_narrow,
    family,
    type_class,
    lambda problem: problem.facets["dir"][:5].replace("FWD_I", "FWD_D"),
    lambda problem: sum(largest_bytes(problem) >= each for each in (2e5, LARGE_BYTES, 4e7)),
    lambda problem: tuple(problem.facets.get(each) for each in ("tag", "stag", "dtag")),
)


def _stratified(problems: Sequence[Problem], rng: random.Random, level: int = 0) -> Iterator:
    """Every problem once. The groups of each level take turns, however large they are."""
    if level == len(_STRATA):
        return iter(rng.sample(problems, len(problems)))
    groups = defaultdict(list)
    for problem in problems:
        groups[_STRATA[level](problem)].append(problem)
    shuffled = rng.sample(list(groups.values()), len(groups))
    return _in_turn([_stratified(each, rng, level + 1) for each in shuffled])


def _in_turn(streams: Sequence[Iterator]) -> Iterator:
    while taken := [item for stream in streams for item in islice(stream, 1)]:
        yield from taken


def _distinct(cases: Iterator[Case]) -> Iterator[Case]:
    seen = set()
    for case in cases:
        if case.problem.key not in seen:
            seen.add(case.problem.key)
            yield case


def _varied(problems: Sequence[Problem], rng: random.Random) -> Iterator[Case]:
    images = [each for each in problems if _is_image(each)]
    # A stream for each, or the variations would fall in step with the strata.
    bases = {name: _stratified(images, rng) for name in _VARIATIONS}
    for name in cycle(_VARIATIONS):
        varied = (each for base in bases[name] if (each := _vary(base, name, rng)) != base)
        if not (problem := next(filter(_fits, varied), None)):
            return
        yield Case(problem, name)


def _is_image(problem: Problem) -> bool:
    """Whether it has two spatial dimensions, which stay together in every layout."""
    tags = [value for name, value in problem.facets.items() if name in ("tag", "stag", "dtag")]
    return len(problem.tensors[0].layout.shape) == 4 and all("cd" in each for each in tags)


def _vary(base: Problem, variation: str, rng: random.Random) -> Problem:
    options = dict(token[2:].split("=") for token in base.text.split()[1:-1])
    tags = [name for name in options if name.endswith("tag")]
    options |= {
        name: "any" if name == "wtag" else options[name].replace("cd", "x") for name in tags
    }
    if variation == "NCHW":
        options |= dict.fromkeys(tags, "abx")
        options |= {rng.choice(tags): "axb"} if base.kind == "reorder" else {}
    if variation == "int8":
        options = {name: options[name] for name in tags} | _INT8[base.kind]
    if base.kind == "conv":
        return build_problem("conv", options, _vary_geometry(base.geometry, variation, rng).text)
    shape = _vary_shape(base.shape, variation, rng)
    if base.kind == "reorder":
        return build_problem("reorder", options, "x".join(map(str, shape)))
    keys = ("mb", "ic", *("id", "ih", "iw")[5 - len(shape) :])
    return build_problem("bnorm", options, "".join(map("{}{}".format, keys, shape)))


_INT8 = {
    "bnorm": {"dir": "FWD_I", "dt": "s8", "flags": "GCHR"},
    "conv": {
        "dir": "FWD_I",
        "dt": "u8:s8:u8",
        "attr-scales": "wei:per_oc",
        "attr-post-ops": "relu",
    },
    "reorder": {"sdt": "f32", "ddt": "s8", "attr-scales": "dst:common:0.5"},
}


def _vary_shape(shape: Sequence[int], variation: str, rng: random.Random) -> Sequence[int]:
    minibatch, channels, *plane = shape
    return {
        "minibatch 1": (1, channels, *plane),
        "odd channels": (minibatch, _odd(channels, rng), *plane),
        "1D": (minibatch, channels, prod(plane)),
        "3D": (max(1, minibatch // _DEPTH), channels, _DEPTH, *plane),
    }.get(variation, shape)


def _vary_geometry(shape: Geometry, variation: str, rng: random.Random) -> Geometry:
    minibatch, _, *sizes = _vary_shape(shape.src_shape, variation, rng)
    if variation == "odd channels":
        counts = ["groups"] if shape.is_depthwise else ["oc", *["ic"] * (shape.ic > 4)]
        return replace(shape, **{name: _odd(getattr(shape, name), rng) for name in counts})
    height, width = shape.windows
    if variation == "1D":
        return replace(shape, windows=(_resized(width, sizes[0]),))
    depth = (_resized(height, max(_DEPTH, height.extent)),) * (variation == "3D")
    return replace(shape, minibatch=minibatch, windows=(*depth, height, width))


def _resized(window: Window, size: int) -> Window:
    padding = max(0, window.padding)
    output = max(0, size + 2 * padding - window.extent) // window.stride + 1
    return replace(window, input=size, output=output, padding=padding)


def _odd(count: int, rng: random.Random) -> int:
    return (count + rng.randrange(8)) | 1
