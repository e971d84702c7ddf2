"""Element types, under oneDNN's names."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Any

from tunery.errors import InputError, UnsupportedProblem

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

_NOT_COVERED = {"f64", "f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4", "s64", "boolean"}


class DataType(StrEnum):
    """An element type. Its value is also the name of its storage type in kernel source."""

    size: int
    digits: int
    numpy_name: str

    F32 = "f32", 4, 24, "float32"
    BF16 = "bf16", 2, 8, "bfloat16"
    F16 = "f16", 2, 11, "float16"
    F8_E5M2 = "f8_e5m2", 1, 3, "float8_e5m2"
    F8_E4M3 = "f8_e4m3", 1, 4, "float8_e4m3fn"
    S32 = "s32", 4, 31, "int32"
    S8 = "s8", 1, 7, "int8"
    U8 = "u8", 1, 8, "uint8"

    def __new__(cls, name: str, size: int, digits: int, numpy_name: str) -> DataType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.size, member.digits, member.numpy_name = size, digits, numpy_name
        return member

    @classmethod
    def parse(cls, name: str) -> DataType:
        if name in _NOT_COVERED:
            raise UnsupportedProblem(f"Tunery has no {name} kernels", name)
        if name.upper() not in cls.__members__:
            raise InputError(f"unknown data type; use one of {', '.join(cls)}", name)
        return cls[name.upper()]

    @property
    def is_integer(self) -> bool:
        return self.value[0] in "su"

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value of a floating-point type."""
        return 2.0 ** (1 - self.digits)

    @property
    def numpy(self) -> np.dtype[Any]:
        import ml_dtypes
        import numpy as np

        return np.dtype(getattr(ml_dtypes, self.numpy_name, self.numpy_name))

    def convert(self, values: ArrayLike) -> NDArray[Any]:
        """Store values as kernels do: ties go to even, integers and 8-bit floats saturate, and
        NaN is integer 0."""
        import ml_dtypes
        import numpy as np

        if self.is_integer:
            limits = np.iinfo(self.numpy)
            whole = np.rint(np.nan_to_num(np.asarray(values, np.float64)))
            values = np.clip(whole, limits.min, limits.max)
        elif self.size == 1:
            largest = float(ml_dtypes.finfo(self.numpy).max)  # type: ignore[no-untyped-call]
            values = np.clip(np.asarray(values, np.float64), -largest, largest)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(self.numpy)
