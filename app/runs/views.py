"""A run's row as its caller is shown it, and its end as an HTTP status."""

from app.errors import Conflict, OverBudget, UpstreamError
from app.store.connection import Row
from muster.run.pages import RunSummary
from muster.run.views import Conclusion, Status


def summary_of(row: Row) -> RunSummary:
    return RunSummary(run_id=row.id, status=row.status, conversation_id=row.conversation_id, **row.summary)


def http_status(run: Conclusion) -> int:
    """Return the status for a client that has waited for the run's end."""
    if run.status is Status.FAILED:
        return OverBudget.status if run.stop_reason == "budget" else UpstreamError.status
    return 200 if run.status is Status.SUCCEEDED else Conflict.status
