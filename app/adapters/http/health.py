"""The liveness and readiness probes, which need no token."""

from contextlib import suppress

from fastapi import APIRouter, Request
from pydantic import BaseModel

from app.adapters.http.errors import Json
from app.adapters.http.routing import Route, Services, identify
from app.errors import GatewayError, Unavailable, UpstreamError
from muster import __version__

router = APIRouter(route_class=Route, tags=["health"], default_response_class=Json)


class Readiness(BaseModel):
    status: str


class Health(Readiness):
    version: str | None = None
    history: str | None = None
    history_count: int | None = None


@router.head("/health", include_in_schema=False)
@router.get("/health", response_model_exclude_none=True)
async def health(request: Request, services: Services) -> Health:
    """Check that the process is alive. With a token, also get its version and the length of any history."""
    with suppress(GatewayError):
        services.coordination.agents.require_access(await identify(request))
        if (history := services.coordination.history_writer.history) is None:
            return Health(status="ok", version=__version__)
        return Health(status="ok", version=__version__, history="on", history_count=len(history))
    return Health(status="ok")


@router.head("/ready", include_in_schema=False)
@router.get("/ready")
async def ready(services: Services) -> Readiness:
    """Check that the server can take turns. It is a 503 while the database or upstream fails, or during shutdown."""
    await services.runner.check_ready()
    try:
        await services.upstream.check_ready()
    except UpstreamError as error:
        raise Unavailable(str(error), phrase=error.phrase) from None
    return Readiness(status="ready")
