"""The coordinator's routes, and the shapes of their events and replies.

The shapes are only for the OpenAPI document, as the library reads and writes the bodies itself.
"""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, SkipValidation
from typing_extensions import TypeAliasType

from app.adapters.http.errors import ErrorBody, Json
from app.adapters.http.openapi import error_responses
from app.adapters.http.routing import InvalidJson, Reader, RequiresRole, Route, Services, while_connected
from app.auth.caller import Caller
from app.bodies import StrategyOptions
from app.coordination import service
from app.errors import BadRequest, GatewayError, public_error
from muster.agents.kinds import Kind
from muster.coordinator.adapter import MAX_LIMIT, MAX_SESSION_ID, limit_of
from muster.run.budget import Budget
from muster.run.views import StopReason, Tokens
from muster.security import REQUIRED_ROLE


class _Event(BaseModel):
    session_id: str | None = None


class RunPromptEvent(_Event, StrategyOptions):
    type: Literal["run"]
    prompt: str
    strategy: str | None = Field(None, description="Default: the config's, or `auto`.")
    budget: Budget | None = None
    run_timeout: float | None = None
    leader: str | None = Field(None, description="Who leads, under the strategy `leader`.")
    max_rounds: int | None = None
    language: Literal["zh", "en"] | None = Field(None, description="Of that strategy's notices. Default: `en`.")
    output_schema: dict[str, Any] | None = Field(
        None, description="A JSON Schema. The result's `output` then meets it."
    )


class AgentEntry(BaseModel, extra="allow"):
    """As under `agents` in the config, with the options of its kind."""

    name: str
    kind: Kind | None = None
    description: str | None = None


class RegisterEvent(_Event):
    type: Literal["register"]
    agents: list[AgentEntry]


class AgentsEvent(_Event):
    type: Literal["agents"]


class StatusEvent(_Event):
    type: Literal["status"]


class HistoryEvent(BaseModel):
    type: Literal["history"]
    limit: int | None = None


class ResultUsage(BaseModel):
    total: Tokens
    agents: dict[str, Tokens]
    cache_hits: int
    cost: float = 0
    estimated: bool = False


class ResultMeta(BaseModel):
    status: Literal["ok", "partial", "failed"] = Field(description="Read this before you use `final`.")
    run_id: str
    strategy: str
    agents: list[str]
    elapsed_seconds: float
    usage: ResultUsage
    budget: dict[str, Any] = {}
    error: str = ""
    warnings: list[str] = []
    stop_reason: StopReason | None = None


class RunResult(BaseModel):
    output: Any = Field(None, description="With an `output_schema`: the answer as a value.")
    strategy: str
    prompt: str
    rounds: list[dict[str, Any]] = Field(description="Each strategy has records of its own.")
    final: str
    meta: ResultMeta


class BudgetStop(ErrorBody):
    partial: list[dict[str, Any]] = Field(description="The records that were finished.")
    meta: ResultMeta


class DescribedAgent(BaseModel):
    name: str
    role: str | None
    provider: str | None
    model: str | None
    capabilities: list[str]
    has_handler: bool
    total_usage: Tokens
    cache: bool
    cache_hits: int
    backends: list[str] = []


class DescribedAgents(BaseModel):
    agents: list[DescribedAgent]


class TeamStatus(BaseModel):
    status: Literal["ok"]
    agents: list[str]
    strategy: str | None = Field(description="What `auto` would pick.")
    runs: int


class Registered(BaseModel):
    registered: list[str]


class HistoryRecord(BaseModel):
    """A file that another program has written may lack any of these."""

    index: int = 0
    timestamp: str = ""
    owner: str = ""
    run_id: str = ""
    session_id: str | None = None
    strategy: str = ""
    prompt: str = ""
    final: str = ""
    rounds: int = 0
    elapsed_seconds: float = 0


class History(BaseModel):
    records: list[HistoryRecord]
    enabled: bool = True


class Deleted(BaseModel):
    deleted: str


class AgentHealth(BaseModel):
    calls: int
    ok: int
    errors: int
    timeouts: int
    avg_ms: float


class AgentStatus(BaseModel):
    name: str
    health: AgentHealth


class Overview(BaseModel):
    status: Literal["ok"]
    version: str
    agents: list[AgentStatus]
    runs: int
    sessions: int


class TraceSummary(BaseModel):
    run_id: str
    owner: str
    session_id: str | None
    strategy: str
    status: Literal["running", "ok", "error"]
    prompt: str
    started_at: str
    finished_at: str | None
    spans: int
    span_errors: int
    tasks: int
    error: str | None


class TraceList(BaseModel):
    runs: list[TraceSummary]


class TraceSpan(BaseModel):
    agent: str
    kind: str
    status: Literal["ok", "error", "timeout"]
    duration_ms: float
    at: str
    error: str = ""


class TraceTask(BaseModel):
    name: str
    kind: str
    status: str
    agent: str = ""


class Trace(TraceSummary):
    span_list: list[TraceSpan]
    task_list: list[TraceTask]
    partial: list[dict[str, Any]] | None = None


class Session(BaseModel):
    session_id: str
    owner: str
    created_at: float
    last_active: float
    messages: int


class SessionList(BaseModel):
    count: int
    ttl: float
    max_sessions: int
    sessions: list[Session]


class Evicted(BaseModel):
    evicted: list[str]


_AnyEvent = RunPromptEvent | RegisterEvent | AgentsEvent | StatusEvent | HistoryEvent

CoordinatorEvent = TypeAliasType("CoordinatorEvent", Annotated[_AnyEvent, Field(discriminator="type")])
CoordinatorReply = TypeAliasType("CoordinatorReply", RunResult | Registered | DescribedAgents | TeamStatus | History)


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
AnyEvent = Annotated[SkipValidation[CoordinatorEvent | None], Body()]
RegisterBody = Annotated[SkipValidation[RegisterEvent | None], Body()]
_STOPPED = error_responses(409, 429) | {422: {"model": BudgetStop, "description": "The budget ran out."}}
SessionId = Annotated[str | None, Query(max_length=MAX_SESSION_ID)]
Limit = Annotated[str | None, Query(description=f"How many, from 1 to {MAX_LIMIT}. Default: 20.")]


@router.post("/run", response_model=CoordinatorReply, responses=_STOPPED)
async def send_event(request: Request, caller: Reader, coordination: Coordination, event: AnyEvent = None) -> Json:
    """Answer an event, which needs the role of its own `type`. A run ends when its caller leaves."""
    return Json(await while_connected(request, coordination.handle(caller, event)))


@router.post("/register", response_model=Registered, responses=_STOPPED)
async def register_agents(
    request: Request,
    caller: Annotated[Caller, _may("register")],
    coordination: Coordination,
    event: RegisterBody = None,
) -> Json:
    """Add agents to the shared team or, with `session_id`, to that session's."""
    return await send_event(request, caller, coordination, event)


@router.get("/agents", response_model=DescribedAgents)
async def describe_agents(caller: Annotated[Caller, _may("agents")], coordination: Coordination) -> Json:
    """The shared team."""
    return Json(await coordination.handle(caller, {"type": "agents"}))


@router.delete("/agents/{name:path}", response_model=Deleted, responses=error_responses(404))
async def unregister_agent(
    name: str, caller: Annotated[Caller, _may("register")], coordination: Coordination, session_id: SessionId = None
) -> Json:
    """Remove a registered agent from the shared team, or from that of one of your sessions."""
    await coordination.unregister(caller, name, session_id or None)
    return Json({"deleted": name})


@router.get("/status", response_model=Overview)
async def get_status(caller: Annotated[Caller, _may("status")], coordination: Coordination) -> Json:
    """The shared team's health, and how many runs and sessions there are."""
    return Json(await coordination.overview(caller))


@router.get("/runs", response_model=TraceList, dependencies=[_may("runs.list")])
async def list_traces(coordination: Coordination, limit: Limit = None) -> Json:
    """Every caller's latest runs, those under way included."""
    return Json(await coordination.traces.newest(limit_of(limit)))


@router.get("/runs/{run_id}", response_model=Trace, responses=error_responses(404), dependencies=[_may("runs.get")])
async def get_trace(run_id: str, coordination: Coordination) -> Json:
    return Json(await coordination.traces.get(run_id))


@router.get("/history", response_model=History, dependencies=[_may("history")])
async def list_history(coordination: Coordination, limit: Limit = None) -> Json:
    """The latest records of the history file, if the server keeps one."""
    return Json(await coordination.history_writer.latest(limit_of(limit)))


@router.get("/sessions", response_model=SessionList, dependencies=[_may("sessions.stats")])
async def list_sessions(coordination: Coordination) -> Json:
    return Json(await coordination.sessions.stats())


@router.post("/sessions/cleanup", response_model=Evicted, dependencies=[_may("sessions.cleanup")])
async def clean_up_sessions(coordination: Coordination) -> Json:
    """Remove the sessions that have expired."""
    return Json({"evicted": await coordination.sessions.clean_up()})


@router.delete(
    "/sessions/{session_id:path}",
    response_model=Deleted,
    responses=error_responses(404, 409),
    dependencies=[_may("sessions.delete")],
)
async def delete_session(session_id: str, coordination: Coordination, owner: str | None = None) -> Json:
    """`owner` is needed only where several callers have a session of that id."""
    await coordination.sessions.delete(session_id, owner or None)
    return Json({"deleted": session_id})
