"""A remote server's threads and runs: the routes that all share, and the points at which they differ."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from pydantic import AliasPath, BaseModel, Field

from app.errors import UpstreamError
from app.upstream.protocol import Thread, TurnInput
from app.upstream.remote.catalog import RemoteAgent
from app.upstream.remote.client import PATH_STEP, Api, Refusal, Stream
from muster.run.turn import Turn
from muster.teams.messages import ThreadMessage, normalize_message

T = TypeVar("T")

MAX_LISTED = 100_000
"""The threads or assistants of a remote upstream that one search goes through."""
_PAGE = 100

ACTIVE = ("pending", "running")

Frames = AbstractAsyncContextManager[Stream]


async def paginate(server: str, page_at: Callable[[int, int], Awaitable[Sequence[T]]]) -> AsyncGenerator[T]:
    """`page_at` takes a limit and an offset."""
    earlier: Sequence[T] = ()
    for offset in range(0, MAX_LISTED, _PAGE):
        page = await page_at(_PAGE, offset)
        if page == earlier:
            raise UpstreamError(f"{server} gave the same page of a list twice. Check upstream.kind and upstream.url.")
        for item in page:
            yield item
        if len(page) < _PAGE:
            return
        earlier = page
    raise UpstreamError(f"{server} lists more than {MAX_LISTED:,} for one search. Delete what is no longer needed.")


class RemoteThreadState(BaseModel):
    values: dict[str, Any] | None = None
    next: list[str] = []
    tasks: list[dict[str, Any]] = []

    @property
    def raw_messages(self) -> list[Any]:
        messages = (self.values or {}).get("messages")
        return messages if isinstance(messages, list) else []


@dataclass(frozen=True, slots=True)
class RemoteVerdict:
    """How a turn ended, where that is not simply with an answer."""

    question: str | None = None
    stopped_on: str | None = None
    paused: bool = False


class EarlyStop(NamedTuple):
    """We end a run ourselves, and only `messages` count."""

    messages: Sequence[ThreadMessage]
    verdict: RemoteVerdict


class _ThreadRecord(BaseModel):
    thread_id: str
    metadata: dict[str, Any] | None = None
    created_at: datetime
    updated_at: datetime

    def thread(self) -> Thread:
        return Thread(self.thread_id, self.metadata or {}, self.created_at.timestamp(), self.updated_at.timestamp())


class _RunRecord(BaseModel):
    run_id: str = Field(pattern=f"^{PATH_STEP.pattern}$")
    status: str


class _RunWithInput(_RunRecord):
    input: Any = None
    arguments: Any = Field(None, validation_alias=AliasPath("kwargs"))


class RemoteServer(ABC):
    """As one account sees it."""

    join_route: str
    from_the_start: str | None = None
    """The `Last-Event-ID` that has a run's stream replayed."""
    cancel_query: Sequence[tuple[str, str]]
    stream_modes: Sequence[str] = ("values",)

    def __init__(self, api: Api) -> None:
        self.api = api
        self.name = api.connection.name

    @abstractmethod
    def thread_body(self, thread_id: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """The request that creates this thread, or returns it unchanged."""

    @abstractmethod
    async def append(self, thread_id: str, messages: Sequence[ThreadMessage]) -> bool:
        """Add those that an idle thread lacks. False where they can only get there in the next run's input."""

    @abstractmethod
    def run_body(
        self, turn: TurnInput, agent: RemoteAgent, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> dict[str, Any]:
        """The request that starts a run, but for its stream modes."""

    @abstractmethod
    def judge(self, written: Sequence[ThreadMessage], after: RemoteThreadState) -> RemoteVerdict:
        """What a finished run's messages amount to. Raises where they are a failure in the guise of an answer."""

    @abstractmethod
    async def with_files(
        self, given: TurnInput, turn: Turn, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> Sequence[ThreadMessage]:
        """Bring the conversation's files to a thread that lacks them, and return the run's input."""

    async def collect_files(  # noqa: B027
        self, given: TurnInput, turn: Turn, before: RemoteThreadState, after: RemoteThreadState
    ) -> None:
        """Keep the files that a finished run has presented, where the server has such a thing."""

    def may_overrun(self, turn: TurnInput) -> bool:
        """Whether the server might go on past the point where this turn ends. Only then is `stop_in` asked."""
        return False

    def stop_in(self, turn: TurnInput, written: Sequence[ThreadMessage]) -> EarlyStop | None:
        return None

    def awaits_answer(self, state: RemoteThreadState) -> bool:
        """Whether a run is paused on a question. Nothing but the answer may enter the thread until it has gone on."""
        return False

    async def has_lost(self, thread_id: str, run_id: str) -> bool:
        """Whether a run that it calls running has died with an earlier process."""
        return False

    def failure_in(self, name: str, data: Any) -> str | None:
        """The cause of a failure, where a frame of this name and data tells it."""
        return data.get("message") if name == "error" and isinstance(data, dict) else None

    def messages(self, state: RemoteThreadState) -> list[ThreadMessage]:
        return [normalize_message(message, place) for place, message in enumerate(state.raw_messages)]

    def missing_messages(self, state: RemoteThreadState, messages: Sequence[ThreadMessage]) -> list[ThreadMessage]:
        known = {message["id"] for message in self.messages(state)}
        return [message for message in messages if message["id"] not in known]

    def written(self, before: RemoteThreadState, after: RemoteThreadState) -> list[ThreadMessage]:
        """What the agent and its tools have added."""
        return [
            message
            for message in self.missing_messages(before, self.messages(after))
            if message["type"] in ("ai", "tool")
        ]

    def up_to(self, state: RemoteThreadState, message: ThreadMessage) -> RemoteThreadState:
        """The thread as it was when `message` had just entered it, if it has."""
        for count, raw in enumerate(state.raw_messages, 1):
            if not self.missing_messages(RemoteThreadState(values={"messages": [raw]}), [message]):
                return RemoteThreadState(values={"messages": state.raw_messages[:count]})
        return state

    async def create_thread(self, thread_id: str, metadata: Mapping[str, Any]) -> Thread:
        return (await self.api.call(_ThreadRecord, "POST", ["threads"], self.thread_body(thread_id, metadata))).thread()

    async def find_thread(self, thread_id: str) -> Thread | None:
        record = await self.api.find(_ThreadRecord, ["threads", thread_id], "thread")
        return record.thread() if record else None

    async def search_threads(self, metadata: Mapping[str, Any], limit: int, offset: int) -> list[Thread]:
        return await self._search({"metadata": metadata, "limit": limit, "offset": offset})

    async def _search(self, page: Mapping[str, Any]) -> list[Thread]:
        return [each.thread() for each in await self.api.call(list[_ThreadRecord], "POST", ["threads", "search"], page)]

    async def delete_thread(self, thread_id: str) -> None:
        await self.api.do("DELETE", ["threads", thread_id])

    async def state(self, thread_id: str) -> RemoteThreadState:
        return await self.api.call(RemoteThreadState, "GET", ["threads", thread_id, "state"])

    async def active_runs(self, thread_id: str) -> list[str]:
        """A thread's own status is not to be trusted on this."""
        runs = await self.api.call(list[_RunRecord], "GET", ["threads", thread_id, "runs"])
        return [run.run_id for run in runs if run.status in ACTIVE]

    async def run_of(self, turn: TurnInput) -> str | None:
        """The run that was started with this turn's message, if one was."""
        runs = await self.api.call(list[_RunWithInput], "GET", ["threads", turn.thread_id, "runs"])
        return next((run.run_id for run in runs if turn.messages[-1]["id"] in str((run.input, run.arguments))), None)

    async def run_status(self, thread_id: str, run_id: str) -> str | None:
        """None where the server has forgotten the run."""
        run = await self.api.find(_RunRecord, ["threads", thread_id, "runs", run_id], "not found")
        return run.status if run else None

    def start_run(self, thread_id: str, body: Mapping[str, Any]) -> Frames:
        return self.api.stream("POST", ["threads", thread_id, "runs", "stream"], body)

    def join_run(self, thread_id: str, run_id: str, last_event_id: str | None) -> Frames:
        return self.api.stream("GET", ["threads", thread_id, "runs", run_id, self.join_route], None, last_event_id)

    async def cancel_run(self, thread_id: str, run_id: str) -> None:
        with suppress(Refusal):  # It has ended by itself.
            await self.api.do("POST", ["threads", thread_id, "runs", run_id, "cancel"], **dict(self.cancel_query))
