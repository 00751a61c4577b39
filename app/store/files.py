"""Files as rows: their details, their content and text in parts, and the conversations that they belong to."""

import time
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Literal

from sqlalchemy import ColumnElement, bindparam, delete, exists, func, insert, select, update

from app.store.connection import Connection, Row
from app.store.tables import conversation_files as links
from app.store.tables import file_parts, files, runs, threads
from muster.files.reading import FileInfo
from muster.run.views import UNFINISHED

Kind = Literal["content", "text"]

_TO_PURGE = select(files.c.id).where(~files.c.is_whole, files.c.used_at < bindparam("begun_before"))
_OF_CONVERSATION = (
    select(files.c.details)
    .join(links, links.c.file_id == files.c.id)
    .where(links.c.conversation_id == bindparam("conversation_id"))
    .order_by(links.c.seq)
)


def info(row: Row) -> FileInfo:
    return FileInfo(**row.details | {"part_ends": tuple(row.details["part_ends"])})


def find(db: Connection, owner: str, ids: Collection[str]) -> dict[str, FileInfo]:
    rows = db.rows(select(files).filter_by(owner=owner, is_whole=True).where(files.c.id.in_(ids)))
    return {row.id: info(row) for row in rows}


def newest(db: Connection, owner: str, before: int | None, limit: int) -> Sequence[Row]:
    query = select(files).filter_by(owner=owner, is_whole=True).order_by(files.c.seq.desc()).limit(limit)
    return db.rows(query if before is None else query.where(files.c.seq < before))


def bytes_of(db: Connection, owner: str) -> int:
    """Return the bytes that count against the caller's quota, including files that are still being written."""
    return int(db.scalar(select(func.sum(files.c.counted_bytes)).where(files.c.owner == owner)) or 0)


def part(db: Connection, file_id: str, kind: Kind, number: int) -> bytes | None:
    return db.scalar(select(file_parts.c.data).filter_by(file_id=file_id, kind=kind, number=number))


# Writing and removing.


def begin(db: Connection, owner: str, file: FileInfo, counted_bytes: int) -> None:
    columns = {"owner": owner, "counted_bytes": counted_bytes, "used_at": time.time(), "details": asdict(file)}
    db.execute(insert(files), {"id": file.id, "is_whole": False} | columns)


def is_begun(db: Connection, file_id: str) -> bool:
    """Return whether the file is complete or still being written."""
    return bool(db.scalar(select(exists().where(files.c.id == file_id, files.c.used_at > 0))))


def add_part(db: Connection, file_id: str, kind: Kind, number: int, data: bytes) -> bool:
    """Store one part of a file, idempotently. Return False if the file has been discarded."""
    if not is_begun(db, file_id):
        return False
    key = {"file_id": file_id, "kind": kind, "number": number}
    if db.scalar(select(file_parts.c.number).filter_by(**key)) is None:
        db.execute(insert(file_parts), key | {"data": data})
    return True


def finish(db: Connection, file_id: str) -> bool:
    """Mark a file as complete. Return False if it has been discarded."""
    return bool(db.changed(update(files).where(files.c.id == file_id, files.c.used_at > 0).values(is_whole=True)))


def discard(db: Connection, *conditions: ColumnElement[bool]) -> None:
    """Hide the files that meet these conditions, and free their share of the quota. `purge` removes them."""
    hidden = update(files).where(*conditions).values(is_whole=False, used_at=0, counted_bytes=0)
    if ids := db.scalars(hidden.returning(files.c.id)):
        db.execute(delete(links).where(links.c.file_id == bindparam("gone")), [{"gone": each} for each in ids])


def discard_incomplete(db: Connection, file_id: str) -> None:
    """Discard a file whose writing has failed."""
    discard(db, files.c.id == file_id, ~files.c.is_whole)


def discard_all_of(db: Connection, owner: str) -> None:
    discard(db, files.c.owner == owner)


def discard_these(db: Connection, ids: Collection[str]) -> None:
    discard(db, files.c.id.in_(ids))


def discard_unused(db: Connection, since: float) -> None:
    """Discard the files unused since `since`, unless their conversation has had a run or a turn since then."""
    has_it = links.c.file_id == files.c.id
    is_recent = runs.c.status.in_(UNFINISHED) | (runs.c.ended_at >= since)
    in_run = exists().where(has_it, runs.c.conversation_id == links.c.conversation_id, is_recent)
    in_turn = exists().where(
        has_it, threads.c.conversation_id == links.c.conversation_id, threads.c.updated_at >= since
    )
    discard(db, files.c.is_whole, files.c.used_at < since, ~in_run, ~in_turn)


def remove(db: Connection, file_id: str) -> None:
    db.execute(delete(file_parts).filter_by(file_id=file_id))
    db.execute(delete(links).filter_by(file_id=file_id))
    db.execute(delete(files).filter_by(id=file_id))


def first_to_purge(db: Connection, begun_before: float) -> str | None:
    """Return a file that was discarded, or whose writing began before that time and never ended."""
    return db.scalar(_TO_PURGE.limit(1), {"begun_before": begun_before})


def purge(db: Connection, file_id: str, begun_before: float) -> None:
    """Remove a file that `first_to_purge` returned, if it still qualifies."""
    if db.row(_TO_PURGE.filter_by(id=file_id), {"begun_before": begun_before}):
        remove(db, file_id)


# Conversations.


def of_conversation(db: Connection, conversation_id: str) -> list[FileInfo]:
    """Return a conversation's files, oldest first."""
    return list(map(info, db.rows(_OF_CONVERSATION, {"conversation_id": conversation_id})))


def attach(db: Connection, conversation_id: str, ids: Sequence[str]) -> int:
    """Attach files to a conversation, and return how many files it then has."""
    known = set(db.scalars(select(links.c.file_id).filter_by(conversation_id=conversation_id)))
    if new := [each for each in dict.fromkeys(ids) if each not in known]:
        db.execute(insert(links), [{"conversation_id": conversation_id, "file_id": each} for each in new])
    db.execute(update(files).where(files.c.id.in_(ids)).values(used_at=time.time()))
    return len(known) + len(new)


def release(db: Connection, conversation_id: str) -> None:
    """Discard the files of a conversation that has no run or thread left, unless another conversation has them."""
    is_in_use = exists().where(runs.c.conversation_id == links.c.conversation_id) | exists().where(
        threads.c.conversation_id == links.c.conversation_id
    )
    unlinking = delete(links).where(links.c.conversation_id == conversation_id, ~is_in_use)
    if freed := db.scalars(unlinking.returning(links.c.file_id)):
        discard(db, files.c.id.in_(freed), ~exists().where(links.c.file_id == files.c.id))
