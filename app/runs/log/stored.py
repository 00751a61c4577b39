"""Reads and writes a run's events, each time together with what they change in its row."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, cast

from sqlalchemy import Connection, Row

from app.runs.events import Event, RunFinished, RunStarted, TurnDelta, TurnStarted, read_event
from app.runs.log.trace import store_trace
from app.runs.story import Story
from app.runs.views import Conclusion, RunSummary, RunView
from app.store import run_events, runs
from app.store.run_events import StoredEvent
from app.store.runs import FINISHED, Hold

_MESSAGE_SHOWN = 200


def numbered(events: Iterable[Event], after: int) -> list[StoredEvent]:
    return [StoredEvent(place, event.type, event.model_dump_json()) for place, event in enumerate(events, after + 1)]


def begin(db: Connection, owner: str, terms: RunStarted, **columns: Any) -> None:
    hold = runs.add(db, terms.run_id, owner=owner, summary=_summary(terms), **columns)
    append(db, hold, numbered([terms], 0))
    store_trace(db, owner, Story(terms))


def append(db: Connection, hold: Hold, events: Sequence[StoredEvent], **columns: Any) -> bool:
    """False, with nothing stored, where the run has passed to another attempt, or has these events already."""
    if stored := runs.change(db, hold, events[0].id - 1, last_event=events[-1].id, **columns):
        run_events.add(db, hold.run_id, events)
    return stored


def break_in(db: Connection, row: Row[Any], events: Iterable[Event], **columns: Any) -> None:
    """Append from outside the run's attempt, which can store nothing after this."""
    append(db, Hold(row.id, row.attempt), numbered(events, row.last_event), attempt=row.attempt + 1, **columns)


def conclude(db: Connection, row: Row[Any], conclusion: Conclusion) -> RunView:
    """End an unfinished run from outside its attempt."""
    story = story_of(db, row.id)
    failures, finished = story.close(conclusion)
    break_in(db, row, [*failures, finished], **closing_columns(story.terms, finished))
    store_trace(db, row.owner, story, finished)
    return finished


def closing_columns(terms: RunStarted, finished: RunFinished) -> dict[str, Any]:
    summary = _summary(terms) | finished.model_dump(mode="json", include={"stop_reason", "ended_at"})
    return {"status": finished.status, "summary": summary, "ended_at": time.time(), "upstream_token": None}


def story_of(db: Connection, run_id: str) -> Story:
    """Deltas are read only for the turns that have not ended."""
    first, *rest = ((stored.id, read_event(stored.data)) for stored in run_events.milestones(db, run_id))
    story, starts = Story(cast(RunStarted, first[1])), {}
    for place, event in rest:
        story.add(event)
        if isinstance(event, TurnStarted):
            starts[event.turn_id] = place
    if open_since := {turn.start.turn_id: starts[turn.start.turn_id] for turn in story.open_turns}:
        for stored in run_events.deltas(db, run_id, min(open_since.values())):
            delta = TurnDelta.model_validate_json(stored.data)
            if stored.id > open_since.get(delta.turn_id, stored.id):
                story.add(delta)
    return story


def view_of(db: Connection, row: Row[Any]) -> RunView:
    if row.status in FINISHED:
        return RunView.model_validate_json(run_events.page(db, row.id, row.last_event - 1, 1)[0].data)
    return story_of(db, row.id).view(Conclusion(status=row.status))


def summary_of(row: Row[Any]) -> RunSummary:
    return RunSummary(run_id=row.id, status=row.status, **row.summary)


def _summary(terms: RunStarted) -> dict[str, Any]:
    shown = {"message": terms.message[:_MESSAGE_SHOWN], "created_at": terms.at.isoformat()}
    return shown | {"strategy": terms.strategy, "team": terms.team, "thread_ids": terms.thread_ids}
