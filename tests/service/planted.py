"""Batch norm implementations that go wrong, added as a plug-in would add them."""

import os
import shutil
from pathlib import Path

from tunery.plan import Fill, Kernel, Launch, Plan
from tunery.primitives.bnorm.reference import Reference
from tunery.search import tuning

FAULTS = ("wrong", "crashing", "hanging")
_BODIES = {
    "crashing": "*(volatile __global int *)8 = 1;",
    "hanging": "while (*(volatile __global int *)src != 0x12345678) {}",
}


class Planted(Reference):
    """The cost model rates it well enough to be tried, though not to be the untuned choice."""

    def __init__(self, fault):
        self.name = f"planted_{fault}"
        self._fault = fault

    def expected_us(self, problem, device, config):
        from tunery.primitives.bnorm import PRIMITIVE

        serving = (each for each in PRIMITIVE.implementations if not each.refusal(problem, device))
        return 1.01 * min(
            each.expected_us(problem, device, config)
            for each in serving
            for config in each.configs(problem, device)
        )

    def plan(self, problem, device, config):
        if self._fault == "wrong":
            return Plan((Fill("dst", problem.tensor("dst").nbytes),))
        source = f"__kernel void planted(__global int *src) {{ {_BODIES[self._fault]} }}"
        return Plan((Launch(Kernel("planted", source), ("src",), 1, 1),))


wrong, crashing, hanging = map(Planted, FAULTS)

if __name__ == "tunery_planted":  # a test can't wait as long for a hang as users do
    tuning.hang_limit_s = lambda setup_s=0.0: 6.0


def install(folder, faults=FAULTS):
    """Gives the PYTHONPATH under which processes find the plug-in."""
    details = Path(folder, "tunery_planted-1.dist-info")
    details.mkdir(parents=True)
    shutil.copy(__file__, Path(folder, "tunery_planted.py"))
    (details / "METADATA").write_text("Metadata-Version: 2.1\nName: tunery-planted\nVersion: 1\n")
    lines = [
        "[tunery.implementations.bnorm]",
        *(f"{each} = tunery_planted:{each}" for each in faults),
    ]
    (details / "entry_points.txt").write_text("\n".join(lines))
    return os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
