"""Tells from our `threads` rows whether threads are a caller's."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Row

from app.upstream.protocol import Thread, UnknownThread


def owned(owner: str, ids: Iterable[str], rows: Iterable[Row[Any]]) -> dict[str, Thread]:
    """The threads of `ids`, in that order, all of which must be the owner's."""
    own = {row.id: row for row in rows if row.owner == owner}
    for thread_id in ids:
        if thread_id not in own:
            raise UnknownThread(thread_id)
    return {thread_id: thread_of(own[thread_id]) for thread_id in ids}


def thread_of(row: Row[Any]) -> Thread:
    return Thread(row.id, row.metadata, row.created_at, row.updated_at)
