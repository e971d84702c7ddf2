"""Connections and transactions, and all that differs between SQLite and PostgreSQL."""

import dataclasses
import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

import tunery_migrations
from tunery.errors import InputError
from tunery.home import store_path
from tunery_service.errors import DiskFull, StoreError
from tunery_service.store import tables

_BUSY_S = 60
_DISK_FULL = (
    ("sqlstate", "53100"),  # PostgreSQL's
    ("sqlite_errorcode", sqlite3.SQLITE_FULL),
    ("sqlite_errorcode", sqlite3.SQLITE_IOERR_SHMSIZE),
)
_MIGRATION_LOCK = 0x74756E65


class Now(FunctionElement[float]):
    """The database's clock, which every service process agrees on."""

    type = sql.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM statement_timestamp()) AS double precision)"


class Database:
    def __init__(self, url: str | None = None) -> None:
        """Opens a database, by default the embedded store, and brings its schema up to date."""
        self.url = _parse(url)
        self._is_sqlite = self.url.get_backend_name() == "sqlite"
        try:
            self._engine = _sqlite(self.url) if self._is_sqlite else _postgresql(self.url)
        except (ArgumentError, ValueError):
            raise InputError("a parameter in the database's URL is not valid") from None
        # SQLite makes a waiting writer poll, so this process's writers queue here first.
        self._turn: AbstractContextManager[Any] = (
            threading.Lock() if self._is_sqlite else nullcontext()
        )
        self._upgrade()

    @contextmanager
    def read(self) -> Iterator[sql.Connection]:
        with self._translating(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sql.Connection]:
        with self._translating(), self._turn, self._engine.begin() as connection:
            if self._is_sqlite:  # a transaction that began by reading couldn't wait its turn
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _upgrade(self) -> None:
        with self.read() as connection:
            if _revision(connection) == tunery_migrations.HEAD:
                return
        with self.write() as connection:
            if not self._is_sqlite:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            found = _revision(connection)
            if found and found > tunery_migrations.HEAD:
                raise StoreError(
                    f"{self} has schema {found}, from a newer Tunery; this one knows only "
                    f"{tunery_migrations.HEAD}. Upgrade Tunery here"
                )
            if not found and sql.inspect(connection).has_table(tables.results.name):
                raise StoreError(
                    f"{self} is not a Tunery store. For a snapshot, use `tunery import`"
                )
            tunery_migrations.upgrade(connection)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            if any(getattr(error.orig, name, None) == code for name, code in _DISK_FULL):
                raise DiskFull(
                    f"the disk that holds {self} is full; what was stored before is intact"
                ) from None
            raise StoreError(f"{self} can't be used: {cause}") from None
        except sql.exc.TimeoutError:
            raise StoreError(f"{self} is too busy to answer") from None

    def __str__(self) -> str:
        url = self.url
        return (
            str(url.database)
            if self._is_sqlite
            else f"the database {url.database} on {url.host or 'this machine'}"
        )


def upsert(connection: sql.Connection, table: sql.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def next_revision(connection: sql.Connection) -> int:
    """Also makes this the only transaction that may change results or jobs, until it ends."""
    revision = tables.store.c.revision
    raised = tables.store.update().values(revision=revision + 1).returning(revision)
    return int(connection.execute(raised).scalar_one())


def take_turn(connection: sql.Connection) -> None:
    """The exclusion of `next_revision`, for a transaction that changes no result."""
    connection.execute(sql.select(tables.store).with_for_update()).all()


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Text from a driver or a user, without what PostgreSQL or UTF-8 can't hold."""
    return text.replace("\0", "?").encode(errors="replace").decode()


def _fields(value: Any) -> dict[str, Any]:
    """Of a dataclass. `dataclasses.asdict` would copy each of them first."""
    return {name: getattr(value, name) for name in _field_names(value.__class__)}


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in dataclasses.fields(kind))


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_fields)


def _parse(text: str | None) -> sql.URL:
    if text is None:
        return sql.URL.create("sqlite", database=str(store_path()))
    try:
        url = sql.make_url(text)
    except (ArgumentError, ValueError):  # the text is not repeated: it may hold a password
        url = sql.URL.create("")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(str(url.database)).expanduser().absolute()))
    raise InputError("a database's URL is sqlite:///FILE or postgresql://USER@HOST/NAME")


def _sqlite(url: sql.URL) -> sql.Engine:
    path = Path(str(url.database))
    settings = {"timeout": _BUSY_S, "isolation_level": None}
    engine = sql.create_engine(url, connect_args=settings, max_overflow=-1)

    @sql.event.listens_for(engine, "connect")
    def _(connection: sqlite3.Connection, record: object) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            try:
                with FileLock(f"{path}.lock"):  # SQLite doesn't wait its turn for this change
                    connection.execute("PRAGMA journal_mode = WAL")
            except OSError as error:
                raise StoreError(f"{path} can't be made: {error.strerror}") from None
        connection.execute("PRAGMA foreign_keys = ON")

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"{path} can't be made: {error.strerror}") from None
    return engine


def _postgresql(url: sql.URL) -> sql.Engine:
    settings = {
        "connect_timeout": 5,
        "tcp_user_timeout": 15_000,
        # A process that freezes in a transaction must not hold the others up for ever.
        "options": "-c idle_in_transaction_session_timeout=120s",
    }
    try:
        return sql.create_engine(url, connect_args=settings, pool_pre_ping=True)
    except ImportError:
        raise StoreError("PostgreSQL needs Tunery installed with its [postgres] extra") from None


def _revision(connection: sql.Connection) -> str | None:
    if not sql.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
