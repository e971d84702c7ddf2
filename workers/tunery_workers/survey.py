"""What a node has. Drivers are asked in a process of their own, which may crash or hang."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass

from tunery.backends import local_devices
from tunery.device import Device, LocalDevice
from tunery_workers.version import release

NODE_NAME_VARIABLE = "TUNERY_NODE_NAME"

_LIMIT_S = 120


@dataclass(frozen=True)
class Survey:
    node: str
    release: str
    devices: tuple[LocalDevice, ...] = ()
    fault: str | None = None  # why the node can't be used

    def to_json(self) -> str:
        """Surveys cross between versions of Tunery, which pickles could not."""
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Survey":
        fields = json.loads(text)
        devices = tuple(
            LocalDevice(Device.from_dict(each["device"]), each["ordinal"], each["hardware_id"])
            for each in fields["devices"]
        )
        return Survey(fields["node"], fields["release"], devices, fields["fault"])


def start_survey() -> Callable[[], Survey]:
    """Begin to survey this machine. The function that is returned waits for the outcome."""
    command = [sys.executable, "-P", "-m", __name__]
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )

    def outcome() -> Survey:
        try:
            printed, complaints = process.communicate(timeout=_LIMIT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            printed, complaints = b"", f"no answer in {_LIMIT_S} s".encode()
        if process.wait() == 0:
            return Survey.from_json(printed.splitlines()[-1].decode())  # drivers print, too
        cause = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        return Survey(_node_name(), release(), fault=f"listing its devices failed: {cause}")

    return outcome


def survey_as_json() -> str:
    return start_survey()().to_json()


def _node_name() -> str:
    return os.environ.get(NODE_NAME_VARIABLE) or socket.gethostname()


if __name__ == "__main__":
    # Two OpenCL platforms may list the same hardware under one name.
    _distinct: dict[tuple[str, str], LocalDevice] = {}
    for _local in local_devices():
        _distinct.setdefault((_local.hardware_id, _local.device.name), _local)
    print("\n" + Survey(_node_name(), release(), tuple(_distinct.values())).to_json(), flush=True)
