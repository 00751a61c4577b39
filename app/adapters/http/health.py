"""Probes, open to all."""

from fastapi import APIRouter
from pydantic import BaseModel

from app.adapters.http.routing import Route, Services
from app.errors import Unavailable, UpstreamError

router = APIRouter(route_class=Route, tags=["health"])


class Status(BaseModel):
    status: str


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health() -> Status:
    """The process is alive."""
    return Status(status="ok")


@router.head("/ready", include_in_schema=False)
@router.get("/ready")
async def ready(services: Services) -> Status:
    """The server can take turns: 503 while its database or its upstream fails, or it is shutting down."""
    await services.runner.check_ready()
    try:
        await services.upstream.check_ready()
    except UpstreamError as error:
        raise Unavailable(str(error), phrase=error.phrase) from None
    return Status(status="ready")
