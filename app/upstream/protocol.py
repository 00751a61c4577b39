"""The seam before an upstream. Every call names its caller, and sees only what that caller may."""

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
    """Every one of these must be equal."""
    ids: Set[str] | None = None
    """None allows any."""
    but_ids: Set[str] = frozenset()

    def matches(self, thread: Thread) -> bool:
        is_allowed = (self.ids is None or thread.id in self.ids) and thread.id not in self.but_ids
        return is_allowed and self.metadata.items() <= thread.metadata.items()


class PreviousAttempt(NamedTuple):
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
    leading: bool = False
    instruction: ThreadMessage | None = None
    """Follows the messages in the prompt. An upstream that can keeps it out of the thread."""
    sends_tokens: bool = True
    sends_values: bool = True
    in_run: bool = False
    """A run may give the same messages again, and they are then still what the agent is to answer."""
    earlier: PreviousAttempt | None = None
    """Its run is joined, where the upstream has it."""
    team: Team | None = None
    """None for a plain turn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UpstreamOutcome(Outcome):
    """An exchange that ended well. One that did not raises `UpstreamError`."""

    run_id: str
    closing_frames: Sequence[bytes]
    """The upstream's last frames, in pieces. They are held back, as they promise a success that is not yet stored."""
    summarised: bool = False
    """Whether the upstream has replaced earlier messages of the thread by a summary."""


class Finding(NamedTuple):
    """One line of `muster doctor`. Unless all is well, its text ends in the remedy."""

    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


class TurnSink(Protocol):
    """Takes a turn's output as it happens."""

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        """The upstream has accepted the turn. Comes once, before any frame; a failure before it is a refusal."""

    def relay(self, frames: bytes) -> None:
        """Whole frames. This never waits for a reader."""

    @property
    def turn(self) -> Turn:
        """Records the turn. An agent of our own reports to this, and sends no frames."""

    @property
    def handed_over(self) -> bool:
        """Whether another attempt goes on with the turn, so that its run must be left running."""


class Catalog(Protocol):
    """Agents, and the models and skills that they can have. Names are given as `name_key` leaves them."""

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        """Those of `names` that exist, or all."""

    async def specialists(self, caller: Caller, names: Collection[str]) -> dict[str, AgentProfile]:
        """Those of `names` that can join a team: `agents`, and after them the registered ones."""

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

    async def search(self, caller: Caller, wanted: ThreadFilter, limit: int, offset: int) -> list[Thread]:
        """A page of the caller's threads that are `wanted`, newest first."""

    async def read(self, caller: Caller, thread_id: str) -> list[ThreadMessage]: ...

    async def delete(self, caller: Caller, thread_id: str) -> None: ...

    def record(
        self, db: Connection, owner: str, thread_id: str, messages: Sequence[ThreadMessage]
    ) -> StoredAnswer | None:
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
    is_embedded: bool
    """Whether threads are in our database, and Muster itself calls their models."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def threads(self) -> Threads: ...

    @property
    def directory(self) -> Directory | None:
        """Its own accounts, where it has any that callers can log in with."""

    def running(self) -> AbstractAsyncContextManager[object]:
        """Meanwhile, it does its background work."""

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: TurnSink) -> UpstreamOutcome:
        """Run one turn on a thread that the caller holds. Cancelling this stops the turn."""

    async def check_ready(self) -> None:
        """Raises `UpstreamError` unless it answers."""

    def examine(self) -> AsyncIterator[Finding]:
        """Try what Muster needs of it, and change nothing."""


def owned(owner: str, ids: Iterable[str], rows: Iterable[Row]) -> dict[str, Thread]:
    """The threads of `ids`, in that order, all of which must be the owner's."""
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
    """Of an agent that is being created or changed."""
    if model and model not in (models := await catalog.models(caller)):
        raise BadRequest(str(UnknownModel(model, models)), phrase=UnknownModel.phrase)
    if others := [skill for skill in skills if name_key(skill) != ORCHESTRATION]:
        known = set(map(name_key, await catalog.skills(caller)))
        if unknown := [skill for skill in others if name_key(skill) not in known]:
            raise BadRequest(f"Unknown skills: {', '.join(map(repr, unknown))}. GET /api/skills lists the known ones.")
