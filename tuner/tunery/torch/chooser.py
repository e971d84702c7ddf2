"""Has a model's problems tuned and compiled, and keeps the kernels that beat PyTorch's."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
from filelock import FileLock

from tunery.client.client import Client
from tunery.device import Device
from tunery.disk_cache import DiskCache
from tunery.errors import TuneryError
from tunery.home import home
from tunery.primitives import parse_problem
from tunery.records import Match
from tunery.torch.case import Kernels, Part
from tunery.torch.kernel import Kernel
from tunery.torch.summary import Row
from tunery.torch.timing import time_us

# Less than this is within the noise of a timing.
_LEAST_GAIN, _LEAST_GAIN_US = 1.05, 1.0
# What a layer's own autograd node in Python adds to the host's time, for each direction.
_HOST_US = 20.0
# Work on which PyTorch comes this close to the floor isn't worth the time to tune it.
_NEAR_FLOOR, _LAUNCH_US = 1.15, 2.0


@dataclass
class Choice:
    part: Part
    kernels: Kernels = field(default_factory=dict)
    reason: str | None = None
    torch_us: float | None = None
    tunery_us: float | None = None

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(text for _, text in self.part.problems)

    def row(self, layers: tuple[str, ...]) -> Row:
        times = self.torch_us, self.tunery_us
        return Row(layers, self.problems, bool(self.kernels), self.reason, *times)


class Chooser:
    def __init__(self, client: Client | None = None, only_faster: bool = True) -> None:
        self._client = client or Client()
        self._owns_client = client is None
        self._only_faster = only_faster
        # Kept, so that every rank and every later run makes the same choices.
        self._times = DiskCache(home() / "cache" / "torch")

    def choose(self, parts: Sequence[Part], budget: float | None) -> dict[Part, Choice]:
        choices = {part: Choice(part) for part in parts}
        for place in dict.fromkeys(part.device for part in parts):
            here = [each for each in choices.values() if each.part.device == place]
            try:
                with _alone_on(place):
                    self._choose(here, place, budget)
            except (TuneryError, torch.OutOfMemoryError) as error:
                _warn(f"Tunery leaves layers on {place} to PyTorch: {error}")
                for each in here:
                    each.kernels, each.reason = {}, each.reason or str(error)
        return choices

    def pays_alone(self, choices: Sequence[Choice]) -> bool:
        """Whether a layer's kernels are worth their cost to the host, outside a run or a graph."""
        saved_us = sum(each.row(("",)).saved_us for each in choices)
        directions = min(2, sum(len(each.problems) for each in choices))
        return not self._only_faster or saved_us >= directions * _HOST_US

    def _choose(self, choices: list[Choice], place: torch.device, budget: float | None) -> None:
        device = self._client.local_device(_device_name(place)).device
        for each in choices:
            self._time_torch(each, device)
        choices = [each for each in choices if each.reason is None]
        if budget != 0:
            self._tune(_problems(choices), device, budget)
        if self._only_faster:
            choices = self._with_hope(choices, device)
        texts = _problems(choices)
        primitives = dict(zip(texts, self._client.warm(texts, device.name), strict=True))
        for each in choices:
            kernels = {name: Kernel(primitives[text], place) for name, text in each.part.problems}
            each.tunery_us = self._time(each.part, kernels, device)
            worth_us = max(each.tunery_us * _LEAST_GAIN, each.tunery_us + _LEAST_GAIN_US)
            if self._only_faster and (each.torch_us or 0) < worth_us:
                each.reason = "Tunery is not faster"
            else:
                each.kernels = kernels

    def _time_torch(self, choice: Choice, device: Device) -> None:
        problems = list(map(parse_problem, choice.problems))
        if any(each.tensors[0].nbytes > device.max_buffer_bytes for each in problems):
            choice.reason = f"it is too large for {device.name}"
            return
        choice.torch_us = self._time(choice.part, {}, device)
        floor_us = sum(_NEAR_FLOOR * each.floor_us(device) + _LAUNCH_US for each in problems)
        if self._only_faster and choice.part.device.type == "cuda" and choice.torch_us < floor_us:
            choice.reason = "PyTorch is close to the floor"

    def _with_hope(self, choices: list[Choice], device: Device) -> list[Choice]:
        """Spares compiling and checking a vendor library's own first choice."""
        texts = _problems(choices)
        answers = dict(zip(texts, self._client.best_many(texts, device.name), strict=True))
        for each in choices:
            for answer in map(answers.__getitem__, each.problems):
                if answer.time_us is None and answer.implementation in device.libraries:
                    each.reason = f"untuned, Tunery would call {answer.implementation} as well"
        return [each for each in choices if each.reason is None]

    def _tune(self, texts: list[str], device: Device, budget: float | None) -> None:
        answers = zip(texts, self._client.best_many(texts, device.name), strict=True)
        if not (new := [text for text, answer in answers if answer.match is not Match.EXACT]):
            return
        try:
            job = self._client.wait(self._client.submit(new, [device.name], budget=budget))
        except TuneryError as error:
            _warn(f"Tunery uses untuned choices for {len(new)} problems: {error}")
            return
        finally:
            if self._owns_client:  # its workers would hold GPU memory while the model trains
                self._client.close()
        if failed := [task for task in job.tasks if task.result is None]:
            first = f"{failed[0].problem}: {failed[0].error or failed[0].state}"
            _warn(f"Tunery could not tune {len(failed)} problems, such as {first}")

    def _time(self, part: Part, kernels: Kernels, device: Device) -> float:
        plans = [each.primitive.plan.digest for each in kernels.values()]
        peer = torch.__version__, torch.backends.cudnn.benchmark, torch.backends.cudnn.enabled
        key = repr((part.problems, part.device.type, device.name, device.driver, plans or peer))
        if stored := self._times.get(key):
            return float(stored)
        measured = time_us(part.sample(kernels), part.device)
        self._times.put(key, repr(measured).encode())
        return measured


def _problems(choices: Sequence[Choice]) -> list[str]:
    return list(dict.fromkeys(text for each in choices for text in each.problems))


def _device_name(place: torch.device) -> str | None:
    """CPU tensors are copied, to whichever device the client uses."""
    if place.type == "cpu":
        return None
    if place.type != "cuda":
        raise TuneryError(f"it has no back end for {place.type} tensors")
    return f"{torch.cuda.get_device_name(place)}/{'hip' if torch.version.hip else 'cuda'}"


@contextmanager
def _alone_on(place: torch.device) -> Iterator[None]:
    """Ranks on one machine take turns, so the first tunes and the others find its results. The
    caller's autograd and autocast modes are set aside."""
    with ExitStack() as stack:
        try:
            home().mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(home() / "torch.lock"))
        except OSError:  # a read-only home has no results to share
            pass
        if place.type == "cuda":
            stack.enter_context(torch.cuda.device(place))
        if place.type in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(place.type, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        yield


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
