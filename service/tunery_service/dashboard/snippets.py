"""Code to copy, which fetches a result and runs it."""

import shlex
from dataclasses import dataclass

import numpy as np

from tunery.primitives import parse_problem
from tunery.primitives.problem import Tensor
from tunery.records import Result

_PYTHON = """\
{imports}
import tunery

problem = {problem!r}
client = tunery.Client({server!r}, device={device!r})
primitive = client.primitive(problem)

# NumPy arrays are copied in and out. Device arrays are used in place.
outputs = primitive(
{arguments}
)
print({{name: array.shape for name, array in outputs.items()}})
"""


@dataclass(frozen=True)
class Snippet:
    title: str
    code: str


def snippets_for(result: Result, server: str) -> list[Snippet]:
    best = ["tunery", "best", "--server", server, "--device", result.device, result.problem]
    fields = {"problem": result.problem, "device": result.device, "driver": result.driver}
    curl = [["curl", "--get", f"{server}/v1/plan"]]
    curl += [["--data-urlencode", f"{name}={value}"] for name, value in fields.items()]
    return [
        Snippet("Python", _python(result, server)),
        Snippet("Command line", shlex.join(best)),
        Snippet("HTTP", " \\\n  ".join(map(shlex.join, curl))),
    ]


def _python(result: Result, server: str) -> str:
    problem = parse_problem(result.problem)
    inputs = problem.inputs
    arguments = [f"{each.name}=np.ones({each.layout.shape}, {_dtype(each)})," for each in inputs]
    arguments += [
        f"{each.name}=1,  # the problem leaves this value to the caller"
        for each in problem.scalars
        if each.value is None
    ]
    needs_ml_dtypes = any(_dtype(each).startswith("ml_dtypes") for each in inputs)
    return _PYTHON.format(
        imports="import ml_dtypes\n" * needs_ml_dtypes + "import numpy as np",
        problem=result.problem,
        server=server,
        device=result.device,
        arguments="\n".join(f"    {each}" for each in arguments),
    )


def _dtype(tensor: Tensor) -> str:
    name = tensor.dtype.numpy_name
    return f"np.{name}" if hasattr(np, name) else f"ml_dtypes.{name}"
