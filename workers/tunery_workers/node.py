"""Starts a node of a Ray cluster. Import this under `ray_environment`."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray._private import services
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError, RayError

from tunery.errors import InputError, TuneryError
from tunery_workers.ray_environment import CLUSTER_VARIABLE, TOKEN_VARIABLE

# Tensors never pass through Ray, so its store of objects is near the least that it allows.
OBJECT_STORE_BYTES = 100 * 2**20
# Given as zero, so that Ray doesn't ask a cloud's metadata service how many there are.
RESOURCES = {"TPU": 0}

_PR_SET_PDEATHSIG = 1
_CHECK_S = 5
_OWN_ADDRESS = services.node_ip_address_from_perspective  # type: ignore[attr-defined]


class ClusterError(TuneryError):
    """A Ray cluster that can't be reached or started."""


def route_through(head: str) -> None:
    """Make Ray find this machine's address by its route to the head, not to a public address."""
    services.node_ip_address_from_perspective = lambda address=None: _OWN_ADDRESS(address or head)  # type: ignore[attr-defined]


def require_access(address: str) -> None:
    """Fail at once on a wrong token, with which Ray itself would go on trying."""
    try:
        GcsClient(address=address).internal_kv_get(b"tunery", None, timeout=_CHECK_S)
    except AuthenticationError:
        raise InputError(f"the Ray cluster at {address} refused {TOKEN_VARIABLE}") from None
    except RayError:
        raise ClusterError(f"no Ray cluster answers at {address}") from None


@contextmanager
def running_node(
    folder: Path, address: str, *, is_head: bool = False, cpus: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """A node that ends with the block, or with this process. One with no CPUs gets no work."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit()):
        raise InputError("a Ray address is HOST:PORT, such as 10.0.0.1:6379", address)
    route_through(address)
    options = [
        f"--object-store-memory={OBJECT_STORE_BYTES}",
        f"--resources={json.dumps(RESOURCES)}",
    ]
    options += [f"--temp-dir={folder}", *[f"--num-cpus={cpus}"] * (cpus is not None)]
    if is_head:
        options += ["--head", f"--node-ip-address={_resolve(host)}", f"--port={port}"]
        options += ["--include-dashboard=false"]
    else:
        require_access(address)
        options += [f"--address={address}"]
    command = [sys.executable, "-P", "-m", __name__, address, "start", "--block", *options]
    written_when_up = folder / "ray_current_cluster"
    written_when_up.unlink(missing_ok=True)
    prctl = ctypes.CDLL(None).prctl
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    ) as process:
        try:
            while not written_when_up.exists():
                if process.poll() is not None:
                    raise ClusterError("Ray could not start a node; its reason is above")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


def _resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError as error:
        raise InputError(f"the head's name does not resolve: {error.strerror}", host) from None


if __name__ == "__main__":  # Ray's own command line, after the head's address
    from ray.scripts.scripts import cli

    route_through(sys.argv[1])
    # For the processes that Ray starts. They are told the node's address, and must not seek it.
    os.environ[CLUSTER_VARIABLE] = "0"
    cli(sys.argv[2:])
