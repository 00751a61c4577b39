"""Prometheus metrics."""

import asyncio
import math
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from app.adapters.http.routing import RequiresRole, Route, Services
from app.auth.caller import Caller
from app.errors import Unavailable
from app.monitoring import metrics
from app.store import inbox
from muster.security import Role

router = APIRouter(route_class=Route, tags=["health"])

_COUNT_SECONDS = 1


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(
    request: Request, caller: Annotated[Caller, Depends(RequiresRole(Role.OPERATOR))], services: Services
) -> PlainTextResponse:
    """This server's, with all its workers, in Prometheus's text format."""
    waiting = math.nan
    with suppress(Unavailable, TimeoutError):  # The others are most needed just then.
        waiting = await asyncio.wait_for(services.database.read(inbox.count), _COUNT_SECONDS)
    metrics.notices_waiting.set(waiting)
    metrics.measure_work(services.capacity.in_flight)
    registry = worker.metrics.registry if (worker := request.app.state.worker) else metrics.registry
    return PlainTextResponse(await asyncio.to_thread(generate_latest, registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
