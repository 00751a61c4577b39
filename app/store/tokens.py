"""The tokens that `muster token` has made, and the secret that signs them."""

import secrets
import time
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, insert, select

from app.store import tables as t
from app.store.connection import Connection, Row

_FIND = select(t.tokens).where(t.tokens.c.id == bindparam("id"))


def signing_secret(db: Connection) -> str:
    """Return the secret that signs tokens, creating it on first use."""
    if secret := db.scalar(select(t.secrets.c.value).where(t.secrets.c.name == "jwt")):
        return str(secret)
    secret = secrets.token_urlsafe(48)
    db.execute(insert(t.secrets), {"name": "jwt", "value": secret})
    return secret


def add(db: Connection, token_id: str, name: str, role: str) -> None:
    db.execute(insert(t.tokens), {"id": token_id, "name": name, "role": role, "created_at": time.time()})


def find(db: Connection, token_id: str) -> Row | None:
    return db.row(_FIND, {"id": token_id})


def oldest_first(db: Connection) -> Sequence[Row]:
    return db.rows(select(t.tokens).order_by(t.tokens.c.created_at))


def remove(db: Connection, name: str) -> int:
    """Delete the tokens of that name, and return how many there were."""
    return db.changed(delete(t.tokens).where(t.tokens.c.name == name))
