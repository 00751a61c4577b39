"""Probes, open to all."""

from fastapi import APIRouter
from pydantic import BaseModel

from app.adapters.http.routing import Route, Services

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
    """The server can take turns: 503 while its database fails, or it is shutting down."""
    await services.runner.check_ready()
    return Status(status="ready")
