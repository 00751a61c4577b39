"""The route that reports tokens and cost."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query

from app import usage
from app.adapters.http.routing import Route, Services, User

router = APIRouter(route_class=Route, tags=["usage"])


@router.get("/api/usage")
async def get_usage(
    user: User,
    services: Services,
    since: Annotated[date | None, Query(description="The first day. Default: the last 30.")] = None,
    until: Annotated[date | None, Query(description="The last day. Default: today, in UTC.")] = None,
    caller: Annotated[str | None, Query(description="For an operator: only this one's, as in `token:ada`.")] = None,
) -> usage.UsageReport:
    """Get tokens and cost by day and model: your own or, for an operator, everyone's."""
    return await usage.report(services.database, user, since, until, caller or None)
