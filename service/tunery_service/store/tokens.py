"""Access tokens. Only their digests are kept."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, select

from tunery.errors import InputError
from tunery_service.errors import NotFound
from tunery_service.store.database import Now, storable, upsert
from tunery_service.store.tables import tokens


class Role(StrEnum):
    """Each may do all that the earlier ones may."""

    READ = "read"
    TUNE = "tune"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return _RANKS[self] >= _RANKS[other]


_RANKS = {role: rank for rank, role in enumerate(Role)}


@dataclass(frozen=True)
class TokenInfo:
    name: str
    role: Role
    created_at: float


def token_digest(token: bytes) -> str:
    """A token has 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token).hexdigest()


def create_token(connection: Connection, name: str, role: Role) -> str:
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise InputError("a token's name is 1 to 64 letters, digits or any of . _ @ -", name)
    token = "tunery_" + secrets.token_urlsafe(32)
    row = {"name": name, "digest": token_digest(token.encode()), "role": role, "created_at": Now()}
    insert = upsert(connection, tokens).values(row).on_conflict_do_nothing()
    if not connection.execute(insert.returning(tokens.c.name)).first():
        raise InputError("a token has this name already", name)
    return token


def revoke_token(connection: Connection, name: str) -> None:
    if not connection.execute(tokens.delete().where(tokens.c.name == storable(name))).rowcount:
        raise NotFound("no such token", name)


def list_tokens(connection: Connection) -> list[TokenInfo]:
    rows = connection.execute(select(tokens).order_by(tokens.c.name))
    return [TokenInfo(row.name, Role(row.role), row.created_at) for row in rows]


def roles_by_digest(connection: Connection) -> dict[str, Role]:
    return {row.digest: Role(row.role) for row in connection.execute(select(tokens))}
