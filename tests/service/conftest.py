from contextlib import closing

import pytest

from tests.service.harness import serving
from tests.service.postgres import Postgres, programs
from tunery_service.store.database import Database


@pytest.fixture(scope="session")
def postgres():
    if programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, sqlite_url):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return sqlite_url
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as opened:
        yield opened


@pytest.fixture
def served(sqlite_url):
    with serving(sqlite_url) as running:
        yield running


@pytest.fixture
def served_by_each(database_url):
    with serving(database_url) as running:
        yield running
