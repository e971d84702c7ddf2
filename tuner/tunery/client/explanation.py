"""The implementation list as `tunery explain` and `/v1/explain` show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunery.device import Device
from tunery.primitives.problem import Problem
from tunery.records import Config
from tunery.search.choices import EVERYTHING, Choices, Offer, Selection


@dataclass(frozen=True)
class Explanation:
    """What one implementation says of a problem on a device, before anything is run."""

    problem: str
    device: str
    implementation: str
    refusal: str | None
    configs: int  # how many it offers
    parameters: Mapping[str, Sequence[int | str]]  # the values that each takes among them
    config: Config | None  # the untuned choice if it lies here, or else the cost model's best
    expected_us: float | None  # the cost model's time for that config
    is_default: bool  # whether that config is the untuned choice


def explain(
    problem: Problem, device: Device, selection: Selection = EVERYTHING
) -> list[Explanation]:
    """One entry for each implementation, in the list's order. Needs no hardware."""
    problem.require_fit(device)
    choices = Choices(problem, device, selection)
    offers = choices.offers()
    default = choices.default() if any(offer.ranked for offer in offers) else None
    explanations = []
    for offer in offers:
        chosen = next((each for each in offer.ranked if each.candidate == default), None)
        shown = chosen or next(iter(offer.ranked), None)
        explanations.append(
            Explanation(
                problem=problem.text,
                device=device.name,
                implementation=offer.implementation,
                refusal=offer.refusal,
                configs=len(offer.ranked),
                parameters=_parameters(offer),
                config=shown.candidate.config if shown else None,
                expected_us=shown.expected_us if shown else None,
                is_default=default is not None and default.implementation == offer.implementation,
            )
        )
    return explanations


def _parameters(offer: Offer) -> dict[str, list[int | str]]:
    values: dict[str, set[int | str]] = {}
    for each in offer.ranked:
        for name, value in each.candidate.config.items():
            values.setdefault(name, set()).add(value)
    return {
        name: sorted(taken, key=lambda value: (isinstance(value, str), value))
        for name, taken in values.items()
    }
