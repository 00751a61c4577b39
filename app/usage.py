"""The report of what callers have spent, by day and by model."""

from datetime import date, timedelta

from pydantic import BaseModel, Field

from app.auth.caller import Caller
from app.errors import BadRequest
from app.store import spending
from app.store.database import Database
from muster.security import Role

_DAYS_SHOWN = 30
_MOST_DAYS = 366


class Spent(BaseModel):
    calls: int = Field(description="The number of model calls.")
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    total_tokens: int
    cost: float = Field(description="The cost at the model's own or listed price at the time; 0 if it had none.")


class DailyUsage(Spent):
    caller: str
    day: date = Field(description="The day, in UTC.")
    model: str


class UsageReport(BaseModel):
    since: date
    until: date
    usage: list[DailyUsage]
    total: Spent


async def report(
    database: Database, caller: Caller, since: date | None, until: date | None, whose: str | None
) -> UsageReport:
    """Return a caller's own spending. An operator gets everyone's, or that of the caller named in `whose`."""
    if whose not in (None, caller.id):
        caller.require(Role.OPERATOR)
    until = until or spending.today()
    since = since or max(until, date.min + timedelta(_DAYS_SHOWN)) - timedelta(_DAYS_SHOWN - 1)
    if not 0 <= (until - since).days < _MOST_DAYS:
        raise BadRequest(f"`since` must be on or before `until`, and they may span {_MOST_DAYS} days at most.")
    owner = whose if caller.role.includes(Role.OPERATOR) else caller.id
    rows = await database.read(spending.between, since, until, owner)
    total = Spent(**{name: sum(getattr(row, name) for row in rows) for name in Spent.model_fields})
    usage = [DailyUsage(caller=row.owner, **row._asdict()) for row in rows]
    return UsageReport(since=since, until=until, usage=usage, total=total)
