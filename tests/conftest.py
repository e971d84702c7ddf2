"""Fixtures that the whole suite shares."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

from tunery import Client
from tunery.backends import find_local, open_backend
from tunery.backends.compiler import Compiler
from tunery.codegen.intel import at_sub_group

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home():
    """Keeps the suite out of the user's store. TUNERY_TEST_HOME keeps its binaries between runs."""
    with (
        tempfile.TemporaryDirectory(prefix="tunery-") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("TUNERY_HOME", os.environ.get("TUNERY_TEST_HOME", folder))
        patch.delenv("TUNERY_SERVER", raising=False)
        yield


@pytest.fixture(scope="session")
def backend(private_home):
    """This machine's default device, or the one that TUNERY_TEST_DEVICE names.
    TUNERY_TEST_SUB_GROUP makes another of its sub-group sizes the default."""
    local = find_local(os.environ.get("TUNERY_TEST_DEVICE"))
    if size := os.environ.get("TUNERY_TEST_SUB_GROUP"):
        local = replace(local, device=at_sub_group(local.device, int(size)))
    return open_backend(local)


@pytest.fixture(scope="session")
def compiler(backend):
    return Compiler(backend)


@pytest.fixture(scope="session")
def client(backend):
    with Client(device=backend.device.name) as client:
        yield client


@pytest.fixture(scope="session")
def shared_data():
    """Other people's real inputs, which lie beside the checkout on developers' machines."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the shared data folder is absent")
    return folder
