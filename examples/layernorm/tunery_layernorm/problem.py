"""Layer-norm problems: `layernorm --dt=bf16 rows4096cols768eps1e-5`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tunery.dtypes import DataType
from tunery.errors import InputError, UnsupportedProblem
from tunery.layout import Layout
from tunery.primitives.problem import Problem, Role, Scalar, Tensor
from tunery.primitives.syntax import parse_size, parse_value, problem_text, read_pairs, value_text

_TYPES = (DataType.F32, DataType.BF16, DataType.F16)


@dataclass(frozen=True)
class LayerNorm(Problem):
    """Each row is brought to mean 0 and variance 1, and then scaled and shifted by column."""

    dtype: DataType
    rows: int
    columns: int
    eps: float | None

    kind = "layernorm"
    option_names = ("dt",)
    descriptor_keys = ("rows", "cols", "eps")

    @classmethod
    def claims(cls, descriptor: str) -> bool:
        return "cols" in descriptor

    @classmethod
    def parse(cls, options: Mapping[str, str], descriptor: str) -> Self:
        pairs = read_pairs(descriptor, cls.descriptor_keys)
        rows, columns = (parse_size(pairs.get(key, "0"), descriptor) for key in ("rows", "cols"))
        if not (rows and columns):
            raise InputError("rows and cols must both be 1 or more", descriptor)
        dtype = DataType.parse(options.get("dt", "f32"))
        if dtype not in _TYPES:
            raise UnsupportedProblem(f"layer norm takes {', '.join(_TYPES)}", f"--dt={dtype}")
        eps = parse_value(pairs.get("eps", "1e-5"), descriptor)
        if eps is not None and eps < 0:
            raise InputError("eps can't be negative", descriptor)
        return cls(dtype, rows, columns, eps)

    @property
    def text(self) -> str:
        return f"{self.key}eps{value_text(self.eps)}"

    @property
    def key(self) -> str:
        return problem_text(self.kind, {"dt": self.dtype}, f"rows{self.rows}cols{self.columns}")

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        matrix, vector = Layout.plain([self.rows, self.columns]), Layout.plain([self.columns])
        return (
            Tensor("src", Role.INPUT, self.dtype, matrix),
            Tensor("scale", Role.INPUT, DataType.F32, vector),
            Tensor("shift", Role.INPUT, DataType.F32, vector),
            Tensor("dst", Role.OUTPUT, self.dtype, matrix),
        )

    @property
    def scalars(self) -> tuple[Scalar, ...]:
        return (Scalar("eps", self.eps),)

    @property
    def facets(self) -> Mapping[str, str]:
        return {"dir": "FWD_I", "dt": self.dtype.value}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"rows": self.rows, "cols": self.columns}

    @property
    def description(self) -> str:
        return f"Layer norm of {self.rows} rows of {self.columns} {self.dtype} values"
