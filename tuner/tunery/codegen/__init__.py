"""Turns kernel source files and constants into launches."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tunery.device import Device
from tunery.dtypes import DataType
from tunery.plan import Kernel, Launch

Constants = Mapping[str, int | float | str]

_PRELUDE = (Path(__file__).with_name("prelude.h"), Path(__file__).with_name("convert.h"))
_SUB_GROUP_WORDS = re.compile("SUB_GROUP|LANE_ID|shuffle_|sub_group_")


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter, and the name of the plan's buffer or scalar that is passed to it."""

    declaration: str
    argument: str


def reads(name: str, dtype: str, argument: str | None = None, *, shared: bool = False) -> Parameter:
    """A pointer to read from. `shared` says that another parameter may be the same buffer."""
    return Parameter(
        f"GLOBAL const {dtype}*{'' if shared else ' RESTRICT'} {name}", argument or name
    )


def writes(
    name: str, dtype: str, argument: str | None = None, *, shared: bool = False
) -> Parameter:
    """A pointer to write to, and perhaps read from."""
    return Parameter(f"GLOBAL {dtype}*{'' if shared else ' RESTRICT'} {name}", argument or name)


def takes(name: str, dtype: str = DataType.F32, argument: str | None = None) -> Parameter:
    """A run-time value."""
    return Parameter(f"{dtype} {name}", argument or name)


def launch(
    device: Device,
    sources: Sequence[Path | str],
    constants: Constants,
    parameters: Sequence[Parameter],
    *,
    groups: int,
    threads: int,
    sub_group: int | None = None,
    shared_bytes: int = 0,
    cooperative: bool = False,
    cluster: int = 1,
    target: str = "",
) -> Launch:
    """Render a kernel and describe its launch.

    `sources` are files or generated text, joined in order after the constants and the prelude.
    The last is a file whose stem names the kernel, and which opens it with `KERNEL {`. A
    constant's name may have parameters, as a macro's does. A function declared with `PARAMETERS`
    and called with `ARGUMENTS` sees what the kernel does. `sub_group` is the device's default
    unless given.
    """
    main = sources[-1]
    assert isinstance(main, Path)
    package = main.parents[1] if main.parent.name == "kernels" else main.parent
    name = f"{package.name}_{main.stem}"
    prelude, own = map(_read, _PRELUDE), [_read(s) if isinstance(s, Path) else s for s in sources]
    sub_group = sub_group or _sub_group(device, [*own, *constants.values()])
    if sub_group > 1 and not device.is_gpu:  # as vector lanes, unrolled code takes minutes to build
        own.insert(0, "#undef UNROLL\n#define UNROLL NO_UNROLL\n")
    definitions = {
        "KERNEL_NAME": name,
        "PARAMETERS": ", ".join(parameter.declaration for parameter in parameters),
        "ARGUMENTS": ", ".join(parameter.declaration.split()[-1] for parameter in parameters),
        "THREADS": threads,
        "CLUSTER": cluster,
        "SUB_GROUP": sub_group,
        "NVIDIA_SM": device.compute_capability,
        "FLOAT_ATOMICS": device.float_atomics,
        **constants,
    }
    header = "".join(f"#define {key} {_literal(value)}\n" for key, value in definitions.items())
    kernel = Kernel(name, "\n".join([header, *prelude, *own]), _options(device), target)
    args = tuple(parameter.argument for parameter in parameters)
    return Launch(kernel, args, groups, threads, shared_bytes, cooperative, cluster)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def power_of_two(most: int) -> int:
    """The largest up to `most`, and at least 1."""
    return 1 << max(most, 1).bit_length() - 1


def _sub_group(device: Device, texts: Sequence[object]) -> int:
    """Intel's compilers have several widths. A kernel that doesn't care is left the one that its
    registers allow."""
    if device.vendor == "intel" and not any(_SUB_GROUP_WORDS.search(str(each)) for each in texts):
        return 1
    return next(iter(device.sub_group_sizes), 1)


def _options(device: Device) -> tuple[str, ...]:
    if device.backend != "opencl":
        return ("--std=c++17",)
    # Only a vendor's own runtime has sub-groups here, and only those are known to take options.
    if device.vendor not in ("intel", "amd") or not device.sub_group_sizes:
        return ()
    # On Intel's runtimes, float atomics need a newer language than the default, OpenCL C 1.2.
    # The GPU compiler's own header fails as 3.0 for a card without images.
    if not device.is_gpu:
        return ("-cl-std=CL3.0",)
    exact = ("-cl-fp32-correctly-rounded-divide-sqrt",)  # or a quotient may be 2.5 units off
    return ("-cl-std=CL2.0", *exact) if device.vendor == "intel" else exact


def _literal(value: int | float | str) -> str:
    if isinstance(value, float):
        return f"({value!r}f)"
    if isinstance(value, int):
        return f"({value})" if value < 0 else str(int(value))
    return value


@cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
