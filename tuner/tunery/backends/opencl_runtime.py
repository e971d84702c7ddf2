"""Imports PyOpenCL, after the settings that it reads only once."""

import os
import sys
from pathlib import Path

# PyOpenCL's build cache leaves a lock behind a killed process, which stalls every later build.
os.environ["PYOPENCL_NO_CACHE"] = "1"

# The `cpu` extra installs Intel's runtime with an .icd file that points nowhere.
_INTEL_CPU_RUNTIME = Path(sys.prefix, "lib", "libintelocl.so")
if _INTEL_CPU_RUNTIME.exists():
    _listed = [*os.environ.get("OCL_ICD_FILENAMES", "").split(":"), str(_INTEL_CPU_RUNTIME)]
    os.environ["OCL_ICD_FILENAMES"] = ":".join(filter(None, dict.fromkeys(_listed)))

import pyopencl as cl  # noqa: E402

__all__ = ["cl"]
