"""What Tunery knows about a GPU model reached through one back end."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

BackendName = Literal["cuda", "hip", "opencl"]


@dataclass(frozen=True)
class Device:
    """A device's capabilities. Plans depend on nothing else, so they render with no hardware.

    The defaults are what any OpenCL 1.2 GPU offers, and so describe an unknown device.
    """

    model: str  # as the driver spells it
    backend: BackendName = "opencl"
    vendor: str = "unknown"  # nvidia, amd or intel; for a CPU, the runtime's maker
    architecture: str = "unknown"  # sm_90, gfx942, xe_hpc, cpu
    driver: str = ""
    compiler: str = ""
    libraries: Mapping[str, str] = field(default_factory=dict, hash=False)  # name to version
    compute_units: int = 16  # each holds whole work-groups
    execution_units: int = 0  # Intel's vector engines, several to a compute unit
    max_threads: int = 256  # in a work-group
    shared_bytes: int = 32 * 1024  # the most local memory that a work-group may ask for
    sub_group_sizes: tuple[int, ...] = ()  # the first is the default; 1 means none
    float_atomics: bool = False
    fp16: bool = False
    matrix_instructions: bool = False
    memory_bytes: int = 2**33
    max_buffer_bytes: int = 2**31
    cache_bytes: int = 2**26  # of the real last level
    bandwidth_gbs: float = 500.0  # what a copy reaches, roughly
    peak_bandwidth_gbs: float = 20_000.0  # what nothing exceeds
    f32_gflops: float = 10_000.0
    matrix_gflops: float = 0.0  # on 16-bit floats

    @property
    def name(self) -> str:
        return f"{model_slug(self.model)}/{self.backend}"

    @property
    def is_gpu(self) -> bool:
        return self.architecture != "cpu"

    @property
    def is_unknown(self) -> bool:
        """Whether nothing is known of it but its name, and perhaps its driver's."""
        return self == Device(self.model, self.backend, driver=self.driver)

    @property
    def compute_capability(self) -> int:
        """90 for sm_90, and 0 for a device that isn't NVIDIA's."""
        return int(self.architecture[3:]) if self.architecture.startswith("sm_") else 0

    def answers_to(self, name: str) -> bool:
        """Whether a caller means this device, by our name or the driver's. The back end may be
        left out."""
        return self._model_in(name) == model_slug(self.model)

    def copying_us(self, nbytes: float) -> float:
        """The time to move so many bytes at a copy's speed."""
        return nbytes / self.bandwidth_gbs / 1e3

    def is_like(self, name: str) -> bool:
        """Whether a name is this device's vendor, its back end, `gpu` or `cpu`, or whole words of
        its model, as in h100/cuda."""
        words, kinds = self._model_in(name), (self.vendor, "gpu" if self.is_gpu else "cpu")
        if not words:
            return name == self.backend
        return words in kinds or f"-{words}-" in f"-{model_slug(self.model)}-"

    def _model_in(self, name: str) -> str | None:
        model, _, backend = name.rpartition("/")
        if backend not in ("cuda", "hip", "opencl"):
            model, backend = name, self.backend
        return model_slug(model) if backend == self.backend else None

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> Device:
        """The inverse of `dataclasses.asdict`. Fields that this version lacks are left out."""
        known = {name: fields[name] for name in Device.__dataclass_fields__ if name in fields}
        return Device(**{**known, "sub_group_sizes": tuple(known.get("sub_group_sizes", ()))})


@dataclass(frozen=True)
class LocalDevice:
    """One piece of hardware on this machine, through one back end."""

    device: Device
    ordinal: int  # in the back end's own list
    hardware_id: str  # equal for all back ends that reach this hardware


def meant_by(name: str | None, devices: Sequence[Device]) -> list[Device]:
    """Those that answer to a name, or else those that are like it. No name means them all."""
    named = [each for each in devices if not name or each.answers_to(name)]
    return named or [each for each in devices if each.is_like(name or "")]


def model_slug(model: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", re.sub(r"\((r|tm)\)", "", model.lower())))
