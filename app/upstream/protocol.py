"""The seam before an upstream. Every call names its caller, and sees only what that caller may."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from sqlalchemy import Connection

from app.auth.caller import Caller
from app.auth.directory import Directory
from app.errors import Conflict, NotFound
from app.store.messages import Quotable
from app.upstream.messages import ThreadMessage
from muster.agents.skills import Skill
from muster.models.messages import Tool
from muster.models.usage import Usage


class UnknownAgent(NotFound):
    phrase = "agent not found"

    def __init__(self, name: str) -> None:
        super().__init__(f"You have no agent {name!r}. GET /api/agents lists yours, and POST creates one.")


class UnknownThread(NotFound):
    phrase = "thread not found"

    def __init__(self, thread_id: str) -> None:
        super().__init__(f"You have no thread {thread_id!r}. Find yours with /api/threads/search, or call /init again.")


class AgentExists(Conflict):
    phrase = "already exists"

    def __init__(self, name: str) -> None:
        super().__init__(f"Agent {name!r} already exists. Change it, or pick another name.")


@dataclass(frozen=True, slots=True)
class AgentProfile:
    name: str
    description: str = ""
    model: str | None = None
    skills: Sequence[str] = ()
    soul: str = ""
    """Its system prompt."""
    shared: bool = False
    model_backed: bool = True
    sampling: Mapping[str, float] = field(default_factory=dict)
    """`temperature` and `max_tokens`, where the config sets them."""
    tools: Sequence[str] = ()
    creator: str | None = None
    """The caller's id, of an agent that is stored here."""


@dataclass(frozen=True, slots=True)
class Thread:
    id: str
    metadata: Mapping[str, Any]
    created_at: float
    updated_at: float


@dataclass(frozen=True, slots=True)
class Leading:
    """What an agent is given when it leads: a skill that it always has in full, and the tool that ends its turn."""

    skill: Skill
    tool: Tool


class Earlier(NamedTuple):
    """An attempt at the same turn, by a process that has stopped."""

    run_id: str | None
    """None where it stopped before it could store that."""


@dataclass(frozen=True, slots=True)
class TurnInput:
    id: str
    """The ids of the turn's messages derive from this, so that running it again doubles nothing."""
    thread_id: str
    agent: str
    messages: Sequence[ThreadMessage]
    model: str | None = None
    stop_skills: frozenset[str] = frozenset()
    leading: Leading | None = None
    sends_tokens: bool = True
    sends_values: bool = True
    has_room: Callable[[Usage], bool] = lambda spent: True
    """For another round of tools. Only the embedded upstream asks."""
    earlier: Earlier | None = None
    """Its run is joined, where the upstream has it."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A turn that ended well. One that did not raises `UpstreamError`."""

    run_id: str
    messages: Sequence[ThreadMessage]
    """What the agent and its tools wrote."""
    text: str
    closing_frames: bytes
    """The upstream's last frames. They are held back, since they would promise a success that is not yet stored."""
    truncated: bool = False
    stopped_on: str | None = None
    question: str | None = None
    """What the agent asked instead of answering."""
    summarised: bool = False
    """Whether the upstream has replaced earlier messages of the thread by a summary."""


class Finding(NamedTuple):
    """One line of `muster doctor`. Unless all is well, its text ends in the remedy."""

    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


class Relay(Protocol):
    """Takes a turn's output as it happens."""

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        """The upstream has accepted the turn. Comes once, before any frame; a failure before it is a refusal."""

    def send(self, frames: bytes) -> None:
        """Whole frames. This never waits for a reader."""

    def spend(self, usage: Usage) -> None:
        """Of one model call."""

    @property
    def handed_over(self) -> bool:
        """Whether another attempt goes on with the turn, so that its run must be left running."""


class Catalog(Protocol):
    """Agents, and the models and skills that they can have. Names are given as `name_key` leaves them."""

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        """Those of `names` that exist, or all."""

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        """Raises `AgentExists` where the name is taken."""

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile: ...

    async def delete_agent(self, caller: Caller, name: str) -> None: ...

    async def models(self, caller: Caller) -> Mapping[str, str]:
        """The name that callers send, to the provider's name for it."""

    async def skills(self, caller: Caller) -> Mapping[str, str]:
        """Name to description."""


class Threads(Protocol):
    """A thread of another caller's is treated as missing: `UnknownThread`.

    `record` and `deliver` run inside the caller's transaction. So where threads live in our own database, a turn's
    messages, its notices and its end are stored together or not at all. Elsewhere, `flush` follows the transaction.
    """

    async def create(self, caller: Caller, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> list[Thread]:
        """One that the caller already has is returned unchanged."""

    async def get(self, caller: Caller, ids: Collection[str]) -> dict[str, Thread]: ...

    async def search(self, caller: Caller, wanted: Callable[[Thread], bool], limit: int, offset: int) -> list[Thread]:
        """A page of the caller's threads that are `wanted`, newest first."""

    async def read(self, caller: Caller, thread_id: str) -> list[ThreadMessage]: ...

    async def delete(self, caller: Caller, thread_id: str) -> None: ...

    def record(self, db: Connection, owner: str, thread_id: str, messages: Sequence[ThreadMessage]) -> Quotable | None:
        """Store a turn's own messages, unless the upstream has done so itself. Returns the last, where it is ours."""

    def deliver(self, db: Connection, owner: str, thread_ids: Collection[str]) -> None:
        """Move what waits in the inbox into those of these threads that are idle. What is left stays there."""

    async def flush(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """Write what `deliver` left into those of these threads that are idle and can be reached. Never raises."""

    def flush_soon(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """The same, without waiting for it."""

    def abandon(self, owner: str, thread_id: str) -> None:
        """A turn there was failed after its process had died. What the upstream still runs of it is stopped soon."""


class Upstream(Protocol):
    @property
    def catalog(self) -> Catalog: ...

    @property
    def threads(self) -> Threads: ...

    @property
    def directory(self) -> Directory | None:
        """Its own accounts, where it has any that callers can log in with."""

    def running(self) -> AbstractAsyncContextManager[object]:
        """Meanwhile, it does its background work."""

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: Relay) -> Outcome:
        """Run one turn on a thread that the caller holds. Cancelling this stops the turn."""

    async def check_ready(self) -> None:
        """Raises `UpstreamError` unless it answers."""

    def examine(self) -> AsyncIterator[Finding]:
        """Try what Muster needs of it, and change nothing."""
