"""How a run passes from one attempt to the next. Each function is one transaction."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row

from app.errors import GatewayError
from app.runs.log import stored
from app.runs.log.writer import why_lost
from app.runs.steps import Leg
from app.runs.story import Story
from app.runs.views import Conclusion, RunView
from app.store import runs, turns
from app.store.runs import Hold, Status
from app.workload import Interrupted

_MOST_INTERRUPTIONS = 25
"""A run that brings its process down must not do so for ever."""


def claim(db: Connection, leg: Leg) -> tuple[Row[Any], Story] | None:
    """Begin an attempt. None where the run is no longer on that leg."""
    if not (row := runs.claim(db, *leg)):
        return None
    if row.attempt > 1:
        turns.pass_to(db, Hold(row.id, row.attempt))
    return row, stored.story_of(db, row.id)


def renew(db: Connection, run_ids: Collection[str], holds: Collection[Hold]) -> list[tuple[Hold, GatewayError]]:
    """Returns the holds that are lost, each with the reason."""
    present = runs.renew(db, run_ids)
    lost = ((hold, runs.find(db, hold.run_id)) for hold in holds if present.get(hold.run_id) != hold.attempt_no)
    # One that still has its attempt has just been ended, or set waiting, by that.
    return [(hold, why_lost(row)) for hold, row in lost if not row or row.attempt != hold.attempt_no]


def adopt(
    db: Connection, lost_after: float, can_resume: bool, ours: Collection[str]
) -> tuple[list[Row[Any]], list[RunView]]:
    """The unattended runs that can go on, renewed so that no other process resumes them too. The rest are failed."""
    adopted, failed = [], []
    for row in (row for row in runs.unattended(db, lost_after) if row.id not in ours):
        # Each earlier leg has taken two attempt numbers even so: one for itself, and one for the decision after it.
        interruptions = row.attempt - 2 * (row.leg - 1)
        if row.durable and interruptions < _MOST_INTERRUPTIONS:
            adopted += [row] if can_resume else []
        else:
            detail = "The run was interrupted too often." if row.durable else "The command that ran it has stopped."
            failed += [
                stored.conclude(db, row, Conclusion(status=Status.FAILED, error=Interrupted.phrase, detail=detail))
            ]
    runs.renew(db, [row.id for row in adopted])
    return adopted, failed
