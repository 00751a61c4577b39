"""The coordinator's routes."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import SkipValidation

from app.adapters.http import coordinator_shapes as shapes
from app.adapters.http.errors import Json
from app.adapters.http.json_body import InvalidJson
from app.adapters.http.openapi import error_responses
from app.adapters.http.routing import Reader, RequiresRole, Route, Services, while_connected
from app.auth.caller import Caller
from app.coordination import service
from app.errors import BadRequest, GatewayError, public_error
from muster.coordinator.events import MAX_LIMIT, MAX_SESSION_ID, limit_of
from muster.security import REQUIRED_ROLE


class _EventRoute(Route):
    """The coordinator's clients know two errors by other words than the router's do."""

    def refusal(self, raised: Exception) -> Response:
        if isinstance(raised, InvalidJson):
            raised = BadRequest(str(raised), phrase=f"{raised.phrase}: {raised.reason}")
        elif not isinstance(raised, GatewayError | RequestValidationError):
            public_error(raised)  # For the log.
            raised = GatewayError("internal adapter error", phrase="adapter error")
        return super().refusal(raised)


async def _coordination(request: Request, services: Services) -> service.CoordinatorService:
    services.coordination.agents.require_access(request.state.caller)
    return services.coordination


def _may(action: str) -> Any:
    return Depends(RequiresRole(REQUIRED_ROLE[action]))


router = APIRouter(route_class=_EventRoute, tags=["coordinator"], default_response_class=Json)

Coordination = Annotated[service.CoordinatorService, Depends(_coordination)]
# The library reads events, and words their errors. Their shapes are here for the OpenAPI document alone.
AnyEvent = Annotated[SkipValidation[shapes.CoordinatorEvent | None], Body()]
RegisterBody = Annotated[SkipValidation[shapes.RegisterEvent | None], Body()]
_STOPPED = error_responses(409, 429) | {422: {"model": shapes.BudgetStop, "description": "The budget ran out."}}
SessionId = Annotated[str | None, Query(max_length=MAX_SESSION_ID)]
Limit = Annotated[str | None, Query(description=f"How many, from 1 to {MAX_LIMIT}. Default: 20.")]


@router.post("/run", response_model=shapes.CoordinatorReply, responses=_STOPPED)
async def send_event(request: Request, caller: Reader, coordination: Coordination, event: AnyEvent = None) -> Json:
    """Answer an event, which needs the role of its own `type`. A run ends when its caller leaves."""
    return Json(await while_connected(request, coordination.handle(caller, event)))


@router.post("/register", response_model=shapes.Registered, responses=_STOPPED)
async def register_agents(
    request: Request,
    caller: Annotated[Caller, _may("register")],
    coordination: Coordination,
    event: RegisterBody = None,
) -> Json:
    """Add agents to the shared team or, with `session_id`, to that session's."""
    return await send_event(request, caller, coordination, event)


@router.get("/agents", response_model=shapes.DescribedAgents)
async def describe_agents(caller: Annotated[Caller, _may("agents")], coordination: Coordination) -> Json:
    """The shared team."""
    return Json(await coordination.handle(caller, {"type": "agents"}))


@router.delete("/agents/{name:path}", response_model=shapes.Deleted, responses=error_responses(404))
async def unregister_agent(
    name: str, caller: Annotated[Caller, _may("register")], coordination: Coordination, session_id: SessionId = None
) -> Json:
    """Remove a registered agent from the shared team, or from that of one of your sessions."""
    await coordination.unregister(caller, name, session_id or None)
    return Json({"deleted": name})


@router.get("/status", response_model=shapes.Overview)
async def get_status(caller: Annotated[Caller, _may("status")], coordination: Coordination) -> Json:
    """The shared team's health, and how many runs and sessions there are."""
    return Json(await coordination.overview(caller))


@router.get("/runs", response_model=shapes.TraceList, dependencies=[_may("runs.list")])
async def list_traces(coordination: Coordination, limit: Limit = None) -> Json:
    """Every caller's latest runs, those under way included."""
    return Json(await coordination.traces.newest(limit_of(limit)))


@router.get(
    "/runs/{run_id}", response_model=shapes.Trace, responses=error_responses(404), dependencies=[_may("runs.get")]
)
async def get_trace(run_id: str, coordination: Coordination) -> Json:
    return Json(await coordination.traces.get(run_id))


@router.get("/history", response_model=shapes.History, dependencies=[_may("history")])
async def list_history(coordination: Coordination, limit: Limit = None) -> Json:
    """The latest records of the history file, if the server keeps one."""
    return Json(await coordination.history_writer.latest(limit_of(limit)))


@router.get("/sessions", response_model=shapes.SessionList, dependencies=[_may("sessions.stats")])
async def list_sessions(coordination: Coordination) -> Json:
    return Json(await coordination.sessions.stats())


@router.post("/sessions/cleanup", response_model=shapes.Evicted, dependencies=[_may("sessions.cleanup")])
async def clean_up_sessions(coordination: Coordination) -> Json:
    """Remove the sessions that have expired."""
    return Json({"evicted": await coordination.sessions.clean_up()})


@router.delete(
    "/sessions/{session_id:path}",
    response_model=shapes.Deleted,
    responses=error_responses(404, 409),
    dependencies=[_may("sessions.delete")],
)
async def delete_session(session_id: str, coordination: Coordination, owner: str | None = None) -> Json:
    """`owner` is needed only where several callers have a session of that id."""
    await coordination.sessions.delete(session_id, owner or None)
    return Json({"deleted": session_id})
