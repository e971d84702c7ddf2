"""Which stored problems are most like a given one.

A problem belongs to a family, which is all of it but its sizes, and lies at a point in that
family: its sizes on a logarithmic scale, a byte each. Stores keep both, so changing either needs
a new results format.
"""

import heapq
import json
import math
import sys
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from tunery.primitives.problem import Problem

_STEPS_AN_OCTAVE = 6
# What a facet that differs counts for, in doublings of a size.
_FACET_OCTAVES = {"dt": 3.0}
_OTHER_FACET_OCTAVES = 1.5
_MOST_FAMILIES = 4
_WORTH_NUMPY = 30_000  # points


class Neighbour(NamedTuple):
    octaves: float
    family: str
    point: bytes


class Family(NamedTuple):
    kind: str
    facets: dict[str, str]
    size_names: list[str]


def family_of(problem: Problem) -> str:
    parts = problem.kind, dict(problem.facets), list(problem.sizes)
    return json.dumps(parts, separators=(",", ":"))


@lru_cache(maxsize=8192)
def read_family(family: str) -> Family:
    return Family(*json.loads(family))


def point_of(problem: Problem) -> bytes:
    steps = (_STEPS_AN_OCTAVE * math.log2(max(size, 0.5) * 2) for size in problem.sizes.values())
    return bytes(min(round(each), 255) for each in steps) or b"\0"


def neighbours(
    problem: Problem,
    families: Collection[str],
    points_of: Callable[[str], bytes],
    count: int,
) -> list[Neighbour]:
    """Up to `count` stored points, nearest first. A family's points come end to end."""
    own, point = family_of(problem), point_of(problem)
    related = sorted((_difference(own, each), each) for each in families)
    found: list[Neighbour] = []
    for difference, family in related[:_MOST_FAMILIES]:
        if difference >= (found[-1].octaves if len(found) == count else math.inf):
            break
        closest = _closest(point, points_of(family), count)
        found += (Neighbour(difference + octaves, family, each) for octaves, each in closest)
        found = sorted(found)[:count]
    return found


@lru_cache(maxsize=8192)
def _difference(family: str, other_family: str) -> float:
    one, other = read_family(family), read_family(other_family)
    directions = (each.facets.get("dir", "")[:3] for each in (one, other))
    if (one.kind, one.size_names) != (other.kind, other.size_names) or len(set(directions)) > 1:
        return math.inf
    return sum(
        _FACET_OCTAVES.get(name, _OTHER_FACET_OCTAVES)
        for name in one.facets.keys() | other.facets.keys()
        if one.facets.get(name) != other.facets.get(name)
    )


def _closest(point: bytes, points: bytes, count: int) -> list[tuple[float, bytes]]:
    # Importing NumPy would be a quarter of `tunery best`.
    if "numpy" in sys.modules or len(points) > _WORTH_NUMPY * len(point):
        points = _shortlist(point, points, count)
    rows = (points[at : at + len(point)] for at in range(0, len(points), len(point)))
    return heapq.nsmallest(count, ((math.dist(point, row) / _STEPS_AN_OCTAVE, row) for row in rows))


def _shortlist(point: bytes, points: bytes, count: int) -> bytes:
    """The nearest points, and any that tie with them."""
    import numpy as np

    table = np.frombuffer(points, np.uint8).reshape(-1, len(point))
    if len(table) <= count:
        return points
    gaps = table - np.frombuffer(point, np.uint8).astype(np.float32)
    squares = np.einsum("ij,ij->i", gaps, gaps)
    return bytes(table[squares <= np.partition(squares, count)[count]].tobytes())
