"""What tuning produces and the store keeps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Config = Mapping[str, int | str]

# Raise this when a change to tunery.measure makes new times incomparable with stored ones.
TIMING_VERSION = 1


@dataclass(frozen=True)
class Candidate:
    """An implementation and one of its configs."""

    implementation: str
    config: Config

    def __hash__(self) -> int:
        return hash((self.implementation, frozenset(self.config.items())))

    def __str__(self) -> str:
        return f"{self.implementation} {config_text(self.config)}".rstrip()


class Status(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    IMPOSSIBLE_TIME = "impossible_time"
    CRASHED = "crashed"
    HUNG = "hung"


@dataclass(frozen=True)
class Trial:
    """One plan's outcome on one device and driver. The plan's digest identifies it."""

    candidate: Candidate
    digest: str
    status: Status
    scratch_bytes: int = 0
    libraries: tuple[str, ...] = ()  # those that the plan calls
    time_us: float | None = None
    spread_us: float | None = None
    # Timed again among the leaders. Such a trial replaces the first one of its digest.
    confirmed: bool = False
    reason: str | None = None

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> Trial:
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        rebuilt = {
            "candidate": Candidate(**fields["candidate"]),
            "status": Status(fields["status"]),
            "libraries": tuple(fields["libraries"]),
        }
        return Trial(**{**fields, **rebuilt})


class Match(StrEnum):
    EXACT = "exact"
    STALE = "stale"
    NEAREST = "nearest"
    DEFAULT = "default"


@dataclass(frozen=True)
class Result:
    """The answer for one problem on one device. Times are None where nothing was measured."""

    problem: str
    device: str
    match: Match
    implementation: str
    config: Config = field(hash=False)
    time_us: float | None
    default_time_us: float | None
    floor_us: float
    scratch_bytes: int
    digest: str
    spread_us: float | None = None
    driver: str = ""
    compiler: str = ""
    timing_version: int = TIMING_VERSION

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.implementation, self.config)

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> Result:
        """The inverse of `dataclasses.asdict`. Fields that this version lacks are left out."""
        known = {name: fields[name] for name in Result.__dataclass_fields__ if name in fields}
        return Result(**{**known, "match": Match(fields["match"])})


def config_text(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items())
