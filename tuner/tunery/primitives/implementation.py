"""One way to compute a kind of problem, and the primitive that lists such ways."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

from tunery.device import Device
from tunery.errors import ConfigError
from tunery.plan import Plan
from tunery.primitives.checks import Check
from tunery.primitives.problem import Problem
from tunery.records import Config, config_text

P = TypeVar("P", bound=Problem)


class Implementation(ABC, Generic[P]):
    """Every method is a pure function of its arguments, and needs no hardware.

    No method may depend on run-time values. The others are called only once `refusal` has
    given None.
    """

    name: str
    experimental: bool = False

    @abstractmethod
    def refusal(self, problem: P, device: Device) -> str | None:
        """Why this can't serve the problem on the device, or None if it can."""

    @abstractmethod
    def configs(self, problem: P, device: Device) -> Iterable[Config]:
        """The search space: at least one config, each of which `plan` accepts."""

    @abstractmethod
    def expected_us(self, problem: P, device: Device, config: Config) -> float:
        """The cost model. It ranks configs across implementations, and runs for each one."""

    @abstractmethod
    def plan(self, problem: P, device: Device, config: Config) -> Plan:
        """The plan for a config that `adapt` returned or `configs` listed."""

    def openers(self, problem: P, device: Device) -> Iterable[Config]:
        """Listed configs to try before the search, because no model could predict them from the
        others: the first few plans of a library, for one."""
        return ()

    def transferable(self, config: Config) -> Config:
        """The parameters of one problem's winner that say something about a similar problem."""
        return config

    def adapt(self, problem: P, device: Device, wanted: Config) -> Config:
        """A valid config from one that came from outside: a table, another problem, a store.

        It returns a valid config unchanged. Otherwise it takes the listed config that agrees
        on the most parameters, and of those the one that the cost model prefers.
        """
        configs = []
        for config in listed(self, problem, device):
            if config == wanted:
                return config
            configs.append(config)
        settings = set(wanted.items())
        agreement = [len(settings.intersection(each.items())) for each in configs]
        most = max(agreement)
        if wanted and not any(wanted.keys() & config.keys() for config in configs):
            raise ConfigError(f"{self.name} has none of the parameters {config_text(wanted)}")
        closest = (each for each, count in zip(configs, agreement, strict=True) if count == most)
        return min(closest, key=lambda config: self.expected_us(problem, device, config))


class ReferenceImplementation(Implementation[P]):
    """The last of a primitive's list. It serves every problem with one config, and the others are
    verified against it."""

    name = "reference"

    def refusal(self, problem: P, device: Device) -> str | None:
        return None

    def configs(self, problem: P, device: Device) -> Iterable[Config]:
        return [{}]


def listed(implementation: Implementation[P], problem: P, device: Device) -> Iterator[Config]:
    """`configs`, worked out only as far as they are read. A whole list is remembered, because a
    look-up or a search adapts several configs to one problem, and may then rank them all."""
    whole = _remembered(implementation, problem, device)
    configs = []
    for config in whole or implementation.configs(problem, device):
        configs.append(config)
        yield config
    whole[:] = configs


@lru_cache(maxsize=16)
def _remembered(implementation: Implementation[P], problem: P, device: Device) -> list[Config]:
    return []


@dataclass(frozen=True)
class Primitive(Generic[P]):
    """A kind of problem, with all that is needed to tune it."""

    problem_type: type[P]
    # In order of preference. The last is a `ReferenceImplementation`.
    implementations: Sequence[Implementation[P]]
    checks: Callable[[P, Device], Sequence[Check]]
    # Small problems that between them reach every implementation, for `tunery check`.
    examples: Sequence[str]

    @property
    def reference(self) -> Implementation[P]:
        return self.implementations[-1]
