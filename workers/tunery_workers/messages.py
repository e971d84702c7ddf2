"""What passes between the service and a worker, and between a worker and its session."""

from dataclasses import dataclass
from enum import Enum, auto

from tunery.device import LocalDevice
from tunery.records import Result, Trial
from tunery.search.tuning import Request


@dataclass(frozen=True)
class Order:
    local: LocalDevice
    request: Request
    upcoming: str | None = None  # the problem that will probably be ordered next


@dataclass(frozen=True)
class Tuned:
    result: Result
    code: str  # the fingerprint of the code that made its plan


class Blame(Enum):
    PROBLEM = auto()  # another attempt would fail too
    ATTEMPT = auto()
    DEVICE = auto()  # it failed its health check


@dataclass(frozen=True)
class Failure:
    cause: str
    blame: Blame


@dataclass(frozen=True)
class Report:
    """What has happened since the last report."""

    trials: tuple[Trial, ...] = ()
    ending: Tuned | Failure | None = None


@dataclass(frozen=True)
class Built:
    """The reply to a session that sent a `Kernel`: its binary, or the compiler's complaint."""

    digest: str
    outcome: bytes | str
