"""The interface to an upstream. Every call names its caller, and sees only what that caller may see."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from app.agents.factory import UnknownModel
from app.agents.registry import AgentProfile
from app.auth.caller import Caller, Directory
from app.errors import BadRequest, NotFound
from app.settings import Settings, name_key
from app.store.connection import Connection, Row
from app.store.messages import StoredAnswer
from muster import sse
from muster.messages import ORCHESTRATION
from muster.run.turn import Turn
from muster.teams.messages import ThreadMessage
from muster.teams.notices import Outcome, Team

END_FRAME = sse.encode("end", None)


def metadata_frame(run_id: str, thread_id: str) -> bytes:
    return sse.encode("metadata", {"run_id": run_id, "thread_id": thread_id})


class UnknownThread(NotFound):
    phrase = "thread not found"

    def __init__(self, thread_id: str) -> None:
        super().__init__(f"You have no thread {thread_id!r}. Find yours with /api/threads/search, or call /init again.")


@dataclass(frozen=True, slots=True)
class Thread:
    id: str
    metadata: Mapping[str, Any]
    created_at: float
    updated_at: float
    conversation_id: str | None = None


@dataclass(frozen=True, slots=True)
class ThreadFilter:
    metadata: Mapping[str, Any]
    """A thread matches only if it has all of these keys, with equal values."""
    ids: Set[str] | None = None
    """The ids that may match. None allows any id."""
    but_ids: Set[str] = frozenset()

    def matches(self, thread: Thread) -> bool:
        is_allowed = (self.ids is None or thread.id in self.ids) and thread.id not in self.but_ids
        return is_allowed and self.metadata.items() <= thread.metadata.items()


class PreviousAttempt(NamedTuple):
    """An attempt at the same turn, by a process that has stopped."""

    run_id: str | None
    """The upstream's id for that attempt's run, or None if the attempt stopped before storing it."""


@dataclass(frozen=True, slots=True)
class TurnInput:
    """What an upstream needs in order to run one turn."""

    id: str
    """The ids of the turn's messages derive from this, so running the turn again adds no duplicates."""
    thread_id: str
    agent: str
    messages: Sequence[ThreadMessage]
    model: str | None = None
    stop_skills: frozenset[str] = frozenset()
    leading: bool = False
    instruction: ThreadMessage | None = None
    """A message that ends the prompt. The upstream keeps it out of the thread if it can."""
    sends_tokens: bool = True
    sends_values: bool = True
    in_run: bool = False
    """Whether the turn is part of a run, which may resend stored messages that the agent must still answer."""
    earlier: PreviousAttempt | None = None
    """An earlier attempt at the turn. If the upstream still has its run, that run is joined."""
    team: Team | None = None
    """None for a plain turn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UpstreamOutcome(Outcome):
    """The outcome of a successful exchange with an upstream. A failed exchange raises `UpstreamError` instead."""

    run_id: str
    closing_frames: Sequence[bytes]
    """The upstream's last frames, in fragments. They are held back until the success that they report is stored."""
    summarised: bool = False
    """Whether the upstream has replaced earlier messages of the thread by a summary."""


class Finding(NamedTuple):
    """One line of `muster doctor`. Unless all is well, its text ends in the remedy."""

    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


class TurnSink(Protocol):
    """Receives a turn's output as it is produced."""

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        """Record that the upstream accepted the turn.

        Called once, before any frame. An earlier failure is a refusal.
        """

    def relay(self, frames: bytes) -> None:
        """Pass on whole frames, without ever waiting for a reader."""

    @property
    def turn(self) -> Turn:
        """The record of the turn. An embedded agent reports to it directly, and sends no frames."""

    @property
    def handed_over(self) -> bool:
        """Whether another attempt continues the turn, so that its run on the upstream must be left running."""


class Catalog(Protocol):
    """Agents, and the models and skills that they can have. Names must already be normalised by `name_key`."""

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        """Return those of the named agents that exist, or all agents if `names` is None."""

    async def specialists(self, caller: Caller, names: Collection[str]) -> dict[str, AgentProfile]:
        """Return those of the named agents that can join a team, looking in `agents` and then the registered ones."""

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        """Create an agent. Raises `AgentExists` if the name is taken."""

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile: ...

    async def delete_agent(self, caller: Caller, name: str) -> None: ...

    async def models(self, caller: Caller) -> Mapping[str, str]:
        """Return a map from each model name that callers send to the provider's name for that model."""

    async def skills(self, caller: Caller) -> Mapping[str, str]:
        """Return a map from each skill's name to its description."""


class Threads(Protocol):
    """An upstream's threads. Another caller's thread is treated as missing, and raises `UnknownThread`.

    `record` and `deliver` run inside the caller's transaction. So where threads live in our own database, a turn's
    messages, its notices and its end are stored together or not at all. Elsewhere, `flush` follows the transaction.
    """

    async def create(self, caller: Caller, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> list[Thread]:
        """Create threads and return them. A thread that the caller already has is returned unchanged."""

    async def get(self, caller: Caller, ids: Collection[str]) -> dict[str, Thread]: ...

    async def search(self, caller: Caller, wanted: ThreadFilter, limit: int, offset: int) -> list[Thread]:
        """Return a page of the caller's threads that match `wanted`, newest first."""

    async def read(self, caller: Caller, thread_id: str) -> list[ThreadMessage]: ...

    async def delete(self, caller: Caller, thread_id: str) -> None: ...

    def record(
        self, db: Connection, owner: str, thread_id: str, messages: Sequence[ThreadMessage]
    ) -> StoredAnswer | None:
        """Store a turn's own messages, unless the upstream does so itself. Return the last, if it was stored here."""

    def deliver(self, db: Connection, owner: str, thread_ids: Collection[str]) -> None:
        """Move the inbox's notices into those of these threads that are idle. Other notices stay in the inbox."""

    async def flush(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """Write the notices that `deliver` left into those threads that are idle and reachable. Never raises."""

    def flush_soon(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """Start a `flush` in the background."""

    def abandon(self, owner: str, thread_id: str) -> None:
        """Soon cancel what the upstream still runs on a thread for a turn that was ended from outside."""


class Upstream(Protocol):
    is_embedded: bool
    """Whether threads are in our database, and Muster itself calls their models."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def threads(self) -> Threads: ...

    @property
    def directory(self) -> Directory | None:
        """The upstream's own accounts, if it has any that callers can log in with."""

    def running(self) -> AbstractAsyncContextManager[object]:
        """Return a context manager in which the upstream's background work runs."""

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: TurnSink) -> UpstreamOutcome:
        """Run one turn on a thread that the caller holds. Cancelling this stops the turn."""

    async def check_ready(self) -> None:
        """Raise `UpstreamError` unless the upstream responds."""

    def examine(self) -> AsyncIterator[Finding]:
        """Test what Muster needs of the upstream, without changing anything, and yield the findings."""


def owned(owner: str, ids: Iterable[str], rows: Iterable[Row]) -> dict[str, Thread]:
    """Return the threads of `ids`, in that order. Raises `UnknownThread` unless all belong to `owner`."""
    own = {row.id: row for row in rows if row.owner == owner}
    for thread_id in ids:
        if thread_id not in own:
            raise UnknownThread(thread_id)
    return {thread_id: thread_of(own[thread_id]) for thread_id in ids}


def thread_of(row: Row) -> Thread:
    return Thread(row.id, row.metadata, row.created_at, row.updated_at, row.conversation_id)


def configured_models(settings: Settings) -> dict[str, str]:
    return {model.name: model.model or model.name for model in settings.models}


def configured_skills(settings: Settings) -> dict[str, str]:
    return {skill.name: skill.description for skill in settings.skills.values()}


async def check_references(catalog: Catalog, caller: Caller, model: str | None, skills: Sequence[str]) -> None:
    """Raise `BadRequest` if a new or changed agent names an unknown model or skill."""
    if model and model not in (models := await catalog.models(caller)):
        raise BadRequest(str(UnknownModel(model, models)), phrase=UnknownModel.phrase)
    if others := [skill for skill in skills if name_key(skill) != ORCHESTRATION]:
        known = set(map(name_key, await catalog.skills(caller)))
        if unknown := [skill for skill in others if name_key(skill) not in known]:
            raise BadRequest(f"Unknown skills: {', '.join(map(repr, unknown))}. GET /api/skills lists the known ones.")
