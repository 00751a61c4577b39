"""The shapes of the coordinator's events and replies, for the OpenAPI document. The library makes them as dicts."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from app.adapters.http.errors import ErrorBody
from app.run_options import StrategyOptions
from muster.agents.kinds import Kind
from muster.run.budget import Budget
from muster.run.views import StopReason, Tokens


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
