"""The index of threads by their metadata. A label is a hash of an owner, a key and its value.

Labels are stored, so a change in how they are made needs a migration.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b
from itertools import islice
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, select

from app.store.connection import Connection
from app.store.tables import thread_labels

_KEYS_COMPARED = 8
_COUNTED_UP_TO = 100

_ADD_LABELS = insert(thread_labels)
_REMOVE = delete(thread_labels).where(*(column == bindparam(column.name) for column in thread_labels.c))
_SOME = select(thread_labels.c.label).where(thread_labels.c.label == bindparam("label")).limit(_COUNTED_UP_TO)
_COUNT = select(func.count()).select_from(_SOME.subquery())


def label_rows(thread_id: str, owner: str, created_at: float, metadata: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"label": label, "created_at": created_at, "thread_id": thread_id} for label in {*_labels(owner, metadata)}]


def add_labels(db: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        db.execute(_ADD_LABELS, rows)


def remove_labels(db: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        db.execute(_REMOVE, rows)


def rarest_label(db: Connection, owner: str, metadata: Mapping[str, Any]) -> int:
    """Return a label that every thread with this metadata has, and few others."""
    labels = list(islice(_labels(owner, metadata), _KEYS_COMPARED))
    return min(labels, key=lambda label: db.scalars(_COUNT, {"label": label})) if labels[1:] else labels[0]


def _labels(owner: str, metadata: Mapping[str, Any]) -> Iterator[int]:
    for key, value in metadata.items():
        text = "\0".join((owner, key, _spelt(value))).encode(errors="surrogatepass")
        yield int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)


def _spelt(value: object) -> str:
    """Values that are equal are spelt alike, as 1 and 1.0 are. All lists and objects count as one value."""
    if isinstance(value, float) and not value.is_integer():
        return repr(value)
    if isinstance(value, int | float):
        return str(int(value))
    return value if isinstance(value, str) else ""
