"""Runs samples of one kind's implementations, and names each on standard error beforehand, where
Oclgrind reports: `oclgrind --data-races python -m tests.vendors.simulate KIND [PROBLEM]...`."""

import sys
from concurrent.futures import wait
from pathlib import Path

import numpy as np

from tests.contract import run_plan
from tests.vendors.samples import samples
from tunery.backends import find_local, open_backend
from tunery.backends.compiler import Compiler
from tunery.codegen import launch, writes
from tunery.plan import Plan
from tunery.primitives import parse_problem

MARK = "running "


def faulty(device):
    """A plan with a race and a write out of bounds, to show that they are reported."""
    source = Path(__file__).with_name("faulty.cl")
    step = launch(device, [source], {}, [writes("dst", "f32")], groups=1, threads=4)
    return parse_problem("bnorm mb1ic3"), "faulty", Plan((step,))


def main(kind, *texts):
    backend = open_backend(find_local("Oclgrind Simulator"))
    compiler = Compiler(backend, width=1)
    device = backend.device
    for problem, name, plan in (
        [faulty(device)] if kind == "faulty" else samples(device, kind, texts)
    ):
        print(f"{MARK}{name} on {problem.text}", file=sys.stderr, flush=True)
        # Oclgrind can crash when one thread builds while another builds or loads.
        wait([compiler.submit(kernel) for kernel in plan.kernels])
        inputs = {t.name: np.ones(t.layout.shape, t.dtype.numpy) for t in problem.tensors}
        run_plan(backend, compiler, problem, plan, inputs, {s.name: 1 for s in problem.scalars})


if __name__ == "__main__":
    main(*sys.argv[1:])
