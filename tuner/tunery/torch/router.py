"""Knows which kernels serve each call of a model's layers, and notices calls that are new."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from tunery.torch.case import Kernels, NotCovered, Part
from tunery.torch.chooser import Chooser
from tunery.torch.context import is_capturing, is_eager, saved_tensor_hooks
from tunery.torch.summary import Report, Row

# A case that comes up in two of the last four passes is the model's new habit. A last short
# batch never is. Each adoption compiles, so inputs of ever-changing shapes get only a few.
_PASSES_REMEMBERED = 4
_MOST_ADOPTIONS = 8
# Sighted for a call that a checkpoint may repeat, which must then save the very same tensors.
_CHECKPOINTED = object()


@dataclass
class Case:
    parts: list[Part]
    refusal: str | None = None
    layers: list[str] = field(default_factory=list)  # one name for each call in a pass


@dataclass(frozen=True)
class Route:
    kernels: Kernels
    is_covered: bool
    pays_alone: bool  # it saves the device more than a layer's own autograd node costs the host

    def for_one_layer(self) -> Kernels:
        """The kernels of a layer that is called outside a run."""
        if self.pays_alone or not self.kernels or torch.compiler.is_compiling():
            return self.kernels
        return self.kernels if is_capturing() else {}


class Router:
    def __init__(self, chooser: Chooser | None = None) -> None:
        self.chooser = chooser or Chooser()
        self.routes: dict[object, Route] = {}
        self.revision = 0  # of the routes
        self.noted: dict[object, Case] = {}
        self.is_recording = False  # then known cases are noted too, and none is adopted unasked
        self.is_rehearsing = False  # then runs may be timed and captured, whatever they change
        self.may_replay = False
        self._rows: dict[object, list[Row]] = {}
        # The unknown keys of recent passes, the present one last.
        self._sighted: deque[set[object]] = deque([set()], _PASSES_REMEMBERED)
        self._adoptions_left = _MOST_ADOPTIONS
        self._counts: list[Tensor] | None = None  # None outside a pass

    def is_curious(self, route: Route | None) -> bool:
        """Whether to note a call that found this route."""
        if torch.compiler.is_compiling():
            return False
        if route is None and self._counts is not None and self._adoptions_left > 0:
            return True
        return self.is_recording

    def note(self, key: object, layer: str, parts: Callable[[], list[Part]]) -> None:
        *earlier, present = self._sighted
        present.add(_CHECKPOINTED if saved_tensor_hooks() and not self.is_recording else key)
        if not (self.is_recording or any(key in each for each in earlier)):
            return  # spelling out its problems would slow every pass of ever-changing shapes
        noted = self.noted  # another thread's pass may replace it
        if key not in noted:
            try:
                noted[key] = Case(parts())
            except NotCovered as refusal:
                noted[key] = Case([], str(refusal))
        noted[key].layers.append(layer)

    def adopt(self, cases: Mapping[object, Case], budget: float | None) -> None:
        """Choose kernels for these cases, after tuning for `budget` seconds a problem."""
        parts = list(dict.fromkeys(part for case in cases.values() for part in case.parts))
        choices = self.chooser.choose(parts, budget)
        for key, case in cases.items():
            chosen, layers = [choices[part] for part in case.parts], tuple(case.layers)
            kernels = {name: k for each in chosen for name, k in each.kernels.items()}
            self.routes[key] = Route(kernels, bool(chosen), self.chooser.pays_alone(chosen))
            rows = [each.row(layers) for each in chosen]
            self._rows[key] = rows or [Row(layers, (), False, case.refusal)]
        self.revision += 1

    def report(self) -> Report:
        return Report(tuple(row for rows in list(self._rows.values()) for row in rows))

    def increment(self, counts: Sequence[Tensor]) -> None:
        """Add one to batch counts. Within a pass, one launch at its end does so for all."""
        pending = None if torch.compiler.is_compiling() else self._counts
        if pending is None:
            for count in counts:
                count.add_(1)
        else:
            pending.extend(counts)

    def start_pass(self, model: Any, inputs: Any) -> None:
        if torch.compiler.is_compiling() or self.is_recording:
            return
        self._adopt_habits()
        self._counts = self._counts or []

    def end_pass(self, model: Any, inputs: Any, output: Any) -> None:
        if torch.compiler.is_compiling() or self.is_recording:
            return
        counts, self._counts = self._counts, None
        while counts:  # a layer that ran twice must not be added to twice in one launch
            distinct = {id(each): place for place, each in enumerate(counts)}
            torch._foreach_add_([counts.pop(at) for at in sorted(distinct.values())[::-1]], 1)
        self._sighted.append(set())

    def _adopt_habits(self) -> None:
        cases, self.noted = dict(self.noted), {}
        if not cases or is_capturing() or not is_eager() or saved_tensor_hooks():
            return
        if not any(_CHECKPOINTED in each for each in list(self._sighted)):
            self._adoptions_left -= 1
            self.adopt(cases, budget=0)

    def __deepcopy__(self, memo: Any) -> Self:
        """A copy of a model, such as one that averages its weights, shares the kernels."""
        copy = type(self)(self.chooser)
        copy.routes, copy._rows = dict(self.routes), dict(self._rows)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        """A model that is saved whole finds its kernels again once it is loaded and used."""
        return type(self), ()
