"""Events that wait to be posted to a webhook. Each is added by the transaction that stores the event itself."""

import time
from typing import Any, NamedTuple

from sqlalchemy import Select, delete, insert, select, update

from app.store.connection import Connection
from app.store.tables import outbox

_PAGE = 500


class Delivery(NamedTuple):
    """An event in the outbox, and when to try posting it next."""

    run_id: str
    entry_id: str
    """The id of the pending entry that the event announces. It is empty for the run's end."""
    webhook: str
    tries: int
    """How many tries have failed."""
    due_at: float


def add(db: Connection, run_id: str, webhook: str, entry_id: str = "") -> None:
    db.execute(insert(outbox).values(run_id=run_id, entry_id=entry_id, webhook=webhook, tries=0, due_at=time.time()))


def find(db: Connection, run_id: str, entry_id: str, tries: int) -> Delivery | None:
    return next(iter(_read(db, select(outbox).filter_by(run_id=run_id, entry_id=entry_id, tries=tries))), None)


def of_run(db: Connection, run_id: str) -> list[Delivery]:
    return _read(db, select(outbox).filter_by(run_id=run_id, tries=0))


def due_by(db: Connection, when: float) -> list[Delivery]:
    """Return a page of the due deliveries, fewest tries first, so that a dead receiver holds up no other."""
    return _read(db, select(outbox).where(outbox.c.due_at < when).order_by(outbox.c.tries))


def postpone(db: Connection, delivery: Delivery) -> None:
    db.execute(
        update(outbox)
        .filter_by(run_id=delivery.run_id, entry_id=delivery.entry_id)
        .values(tries=delivery.tries, due_at=delivery.due_at)
    )


def remove(db: Connection, delivery: Delivery) -> None:
    db.execute(delete(outbox).filter_by(run_id=delivery.run_id, entry_id=delivery.entry_id))


def _read(db: Connection, query: Select[Any]) -> list[Delivery]:
    return [Delivery._make(row[1:]) for row in db.rows(query.order_by(outbox.c.seq).limit(_PAGE))]
