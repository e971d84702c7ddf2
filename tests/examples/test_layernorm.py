import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "layernorm"
PROBLEM = "layernorm rows48cols200eps0.01"
CALL = f"""
import numpy, tunery
primitive = tunery.Client().primitive("{PROBLEM}")
numpy.save("dst.npy", primitive(**numpy.load("inputs.npz"))["dst"])
print(primitive.result.match)
"""


def test_an_installed_primitive_is_tuned_stored_and_run(tmp_path):
    site = tmp_path / "site"
    places = {"PYTHONPATH": str(site), "TUNERY_HOME": str(tmp_path / "home")}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | places, text=True)

    offline = "--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"
    python("-m", "pip", "install", *offline, "--target", site, EXAMPLE)
    tuned = python("-m", "tunery_service.cli", "tune", PROBLEM, "--budget", "0.5", "--json")
    assert json.loads(tuned)["time_us"] > 0

    rng = np.random.default_rng(0)
    src, (scale, shift) = rng.normal(3, 2, (48, 200)), rng.normal(size=(2, 200))
    np.savez(tmp_path / "inputs.npz", src=src, scale=scale, shift=shift)
    assert python("-c", CALL).strip() == "exact"
    normal = (src - src.mean(1, keepdims=True)) / np.sqrt(src.var(1, keepdims=True) + 0.01)
    np.testing.assert_allclose(np.load(tmp_path / "dst.npy"), normal * scale + shift, atol=1e-5)
