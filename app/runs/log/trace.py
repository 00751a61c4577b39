"""A run's trace, which operators read beside the coordinator's."""

from sqlalchemy import Connection

from app.runs.events import RunFinished, TurnFailed
from app.runs.story import Story, TurnStory
from app.store import traces
from muster.observability import Span, Task, Trace, local_time
from muster.plain_json import as_json
from muster.runtime.timing import TIMEOUT

_ERROR_CHARS = 1000


def store_trace(db: Connection, owner: str, story: Story, finished: RunFinished | None = None) -> None:
    trace = Trace(story.terms.message, story.terms.strategy)
    trace.run_id, trace.started_at = story.terms.run_id, local_time(story.terms.at.timestamp())
    trace.spans = list(map(_span, story.turns.values()))
    trace.tasks = [
        Task(task.id or f"round {number}", "task", agent=task.agent)
        for number, plan in story.plans.items()
        for task in story.decisions.get(number, plan).dispatches
    ]
    if finished:
        trace.finish(finished.detail)
    summary, details = trace.summary() | {"durable": True}, as_json(trace.details()).decode()
    # A run may wait for longer than traces are kept.
    if not (finished and traces.end(db, summary, details)):
        traces.begin(db, owner, owner, summary, details)


def _span(turn: TurnStory) -> Span:
    span = Span(turn.start.agent, "ok", turn.duration_ms, at=local_time(turn.end.at.timestamp() if turn.end else None))
    if isinstance(turn.end, TurnFailed):
        span.status, span.error = TIMEOUT if turn.end.error == TIMEOUT else "error", turn.end.detail[:_ERROR_CHARS]
    return span
