"""A run of layers as one autograd node, whose backward pass is written out."""

import copy
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunery.torch.case import Step, Tensors, applier
from tunery.torch.context import is_capturing
from tunery.torch.conv import ConvStep

# Outside a graph, adding a gradient of fewer bytes by a matrix product saves the device less than
# the 40 µs that it costs the host.
_WORTH_FOLDING = 2**26

_cuda: Any = torch.cuda  # which has few annotations


class Instruction(NamedTuple):
    step: Step
    inputs: tuple[int | None, ...]  # value 0 is the program's input; each step makes the next
    parameters: Tensors


class AddStep:
    def forward(self, *operands: Any) -> tuple[Tensor, Tensors]:
        return self.differentiable(*operands), ()

    def backward(self, saved: Tensors, dy: Tensor) -> Tensors:
        return dy, dy

    def differentiable(self, *operands: Any) -> Tensor:
        return torch.add(*operands)


def last_uses(inputs: Sequence[Sequence[int | None]]) -> list[list[int]]:
    """For each step, the values that no later one reads."""
    last = {place: at for at, places in enumerate(inputs) for place in places if place is not None}
    dead: list[list[int]] = [[] for _ in inputs]
    for place, at in last.items():
        dead[at].append(place)
    return dead


class Program:
    def __init__(self, instructions: Sequence[Instruction], dtype: torch.dtype) -> None:
        self.dtype = dtype  # of every value
        self.parameters = [each for *_, own in instructions for each in own]
        ends = [0, *accumulate(len(each.parameters) for each in instructions)]
        steps, inputs, _ = zip(*instructions, strict=True)
        shares = [slice(*pair) for pair in pairwise(ends)]
        self._lines = list(zip(steps, inputs, shares, last_uses(inputs), strict=True))
        # Outside a graph, a kernel costs the host more than its share of PyTorch's call does.
        self._launched_lines = [(_lean(line[0]), *line[1:]) for line in self._lines]
        self._types = {at: p.dtype for at, p in enumerate(self.parameters) if p is not None}
        self._cast = [
            share.start
            for step, share in zip(steps, shares, strict=True)
            if isinstance(step, ConvStep) and self.parameters[share.start].dtype != dtype
        ]

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if not torch.is_grad_enabled():
            return self.forward(x, keeps=False)[0]
        return _apply(self, x, *self.parameters)

    def as_captured(self) -> "Program":
        """One that launches the kernels that a graph would have."""
        whole = copy.copy(self)
        whole._launched_lines = self._lines
        return whole

    def forward(self, x: Tensor, keeps: bool = True) -> tuple[Tensor, list[Tensors]]:
        """The output, and what each step keeps for `backward`."""
        parameters = list(self.parameters)
        _convert(parameters, dict.fromkeys(self._cast, self.dtype))
        values: dict[int | None, Any] = {None: None, 0: x}
        kept = []
        lines = self._lines if x.is_cuda and is_capturing() else self._launched_lines
        for made, (step, inputs, share, dead) in enumerate(lines, start=1):
            values[made], saved = step.forward(*[values[at] for at in inputs], *parameters[share])
            if keeps:
                kept.append(saved)
            for place in dead:
                del values[place]
        return values[len(self._lines)], kept

    def backward(self, kept: list[Tensors], dy: Tensor, uses_blas: bool = True) -> Tensors:
        """The gradients of the input and the parameters. It empties `kept` as it goes."""
        gradients: list[Any] = [None] * len(self.parameters)
        # By value: its gradient so far, and whether nothing else holds that tensor.
        totals: dict[int, tuple[Any, bool]] = {len(self._lines): (dy, False)}
        beside = _Beside(dy.device) if dy.is_cuda and is_capturing() else None
        lines = self._lines if beside else self._launched_lines
        if dy.is_cuda and not beside:
            _cuda.current_blas_handle()  # a later capture could not create this thread's
        for made in range(len(lines), 0, -1):
            (step, inputs, share, _), saved = lines[made - 1], kept.pop()
            if made not in totals:
                continue
            dy, _ = totals.pop(made)
            if isinstance(step, ConvStep):
                total, is_own = totals.get(inputs[0], (None, False))
                folds = is_own and uses_blas and (beside or total.nbytes >= _WORTH_FOLDING)
                found = _conv_backward(step, saved, dy, total if folds else None, beside)
            else:
                found = step.backward(saved, dy)
            gradients[share] = found[len(inputs) :]
            for place, each in zip(inputs, found, strict=False):
                if each is not None:
                    total = each + totals[place][0] if place in totals else each
                    totals[place] = total, total is not dy
        if beside:
            beside.join()
        _convert(gradients, self._types)
        return [totals[0][0] if 0 in totals else None, *gradients]

    def differentiable_backward(self, x: Tensor, dy: Tensor) -> list[Tensor | None]:
        """The gradients by PyTorch's operators, which compute the output again."""
        # Views, so that the gradients stop here even if the parameters also had a part in `x`.
        operands = [each if each is None else each.view_as(each) for each in (x, *self.parameters)]
        values: dict[int | None, Any] = {None: None, 0: operands[0]}
        parameters = operands[1:]
        with torch.autocast(x.device.type, enabled=False):
            for made, (step, inputs, share, _) in enumerate(self._lines, start=1):
                values[made] = step.differentiable(*map(values.get, inputs), *parameters[share])
        wanted = {at: t for at, t in enumerate(operands) if t is not None and t.requires_grad}
        y = values[len(self._lines)]
        found = torch.autograd.grad(y, list(wanted.values()), dy, create_graph=True)
        return list(map(dict(zip(wanted, found, strict=True)).get, range(len(operands))))


class _Beside:
    """A second stream, for weight gradients: nothing waits for them, so they fill the gaps that
    short kernels leave. Only in a graph does that cost the host nothing."""

    def __init__(self, device: torch.device) -> None:
        self._main, self._side = torch.cuda.current_stream(device), _side_stream(device)
        self._held: object = None  # what the second stream reads, which must not be reused yet

    def backward(self, step: Step, saved: Tensors, dy: Tensor) -> Tensors:
        self.join()
        self._side.wait_stream(self._main)
        self._held = saved, dy
        with self._side:
            return step.backward(saved, dy)

    def join(self) -> None:
        if self._held:
            self._main.wait_stream(self._side)
        self._held = None


_side_stream: Any = cache(torch.cuda.Stream)


def _lean(step: Step) -> Step:
    """It keeps the same tensors, so a backward pass may take either."""
    return step._replace(kernels={}) if isinstance(step, ConvStep) and not step.pays_alone else step


def _conv_backward(
    step: ConvStep, saved: Tensors, dy: Tensor, total: Tensor | None, beside: _Beside | None
) -> Tensors:
    """The input's gradient is None if it could be added to `total` instead."""
    data, *own = step.wanted
    apart = beside and any(own) and beside.backward(step.only(False, *own), saved, dy)
    if data and total is not None and step.add_data_gradient(saved, dy, total):
        data = False
    if apart:
        return step.only(data, False, False).backward(saved, dy)[0], *apart[1:]
    return step.only(data, *own).backward(saved, dy)


def _convert(tensors: list[Any], types: dict[int, torch.dtype]) -> None:
    """Replace some of the tensors by copies of other types, in one launch."""
    places = [at for at, to in types.items() if tensors[at] is not None and tensors[at].dtype != to]
    sources = [tensors[at] for at in places]
    for at in places:
        tensors[at] = torch.empty_like(tensors[at], dtype=types[at])
    if places:
        torch._foreach_copy_([tensors[at] for at in places], sources)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, x: Tensor, *parameters: Any) -> Tensor:
        y, kept = program.forward(x, keeps=any(ctx.needs_input_grad))
        ctx.save_for_backward(x, *chain.from_iterable(kept))
        ctx.program, ctx.ends = program, list(accumulate(map(len, kept), initial=1))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        program, saved = ctx.program, ctx.saved_tensors
        if torch.is_grad_enabled():  # only PyTorch's gradients can be differentiated again
            return None, *program.differentiable_backward(saved[0], dy)
        kept = [saved[start:end] for start, end in pairwise(ctx.ends)]
        del saved
        ctx.maybe_clear_saved_tensors()  # so that each step's are freed once it is done
        return None, *program.backward(kept, dy)


_apply = applier(_Run)
