"""Threads and their state, in the shapes that DeerFlow and the LangGraph SDKs use."""

import uuid
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field

from app.adapters.http.openapi import DocumentedAs, error_responses
from app.adapters.http.routing import Route, Services, User
from app.adapters.http.schemas import Messages, ThreadMessageView
from app.bodies import Body, timestamp
from app.upstream.protocol import Thread, ThreadFilter
from muster.run.views import View
from muster.teams.messages import ThreadMessage

router = APIRouter(prefix="/api/threads", route_class=Route, tags=["threads"])


class NewThread(Body):
    thread_id: str = Field(default_factory=lambda: str(uuid.uuid4()), pattern=r"^[A-Za-z0-9_-]{1,128}$")
    metadata: dict[str, Any] = {}


class ThreadSearch(Body):
    metadata: dict[str, Any] = Field({}, description="Every one of these must be equal.")
    ids: set[str] | None = None
    status: str | None = Field(None, description="`idle` or `busy`.")
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=2**31)

    def filter(self, busy: set[str]) -> ThreadFilter:
        if self.status in (None, "idle"):
            return ThreadFilter(self.metadata, self.ids, busy if self.status else set())
        wanted = busy if self.status == "busy" else set()
        return ThreadFilter(self.metadata, wanted if self.ids is None else wanted & self.ids)


class StateWrite(Body):
    values: Messages


class ThreadView(View):
    thread_id: str
    status: Literal["idle", "busy"]
    created_at: str
    updated_at: str
    metadata: dict[str, Any]
    values: dict[str, Any] = {}
    interrupts: dict[str, Any] = {}


class ThreadDeleted(View):
    thread_id: str
    success: bool = True


class ThreadValues(View):
    messages: list[Annotated[ThreadMessage, DocumentedAs(ThreadMessageView)]]


class ThreadState(View):
    values: ThreadValues
    next: list[str] = []
    metadata: dict[str, Any] = {}
    checkpoint: dict[str, str]
    configurable: dict[str, str] = Field(description="`checkpoint` again, where the JavaScript SDK looks for it.")
    checkpoint_id: str
    parent_checkpoint_id: str | None = None
    created_at: str
    tasks: list[Any] = []


def _status(thread: Thread, busy: set[str]) -> Literal["idle", "busy"]:
    return "busy" if thread.id in busy else "idle"


def _view(thread: Thread, busy: set[str]) -> ThreadView:
    return ThreadView(
        thread_id=thread.id,
        status=_status(thread, busy),
        created_at=timestamp(thread.created_at),
        updated_at=timestamp(thread.updated_at),
        metadata=dict(thread.metadata),
    )


def _state(thread: Thread, messages: list[ThreadMessage]) -> ThreadState:
    # A thread only grows, so its length names its state.
    version, at = str(len(messages)), timestamp(thread.updated_at)
    checkpoint = {"id": version, "ts": at, "thread_id": thread.id, "checkpoint_ns": "", "checkpoint_id": version}
    values = ThreadValues(messages=messages)
    return ThreadState(
        values=values, checkpoint=checkpoint, configurable=checkpoint, checkpoint_id=version, created_at=at
    )


@router.post("", responses=error_responses(404, 409))
async def create_thread(body: NewThread, caller: User, services: Services) -> ThreadView:
    """Repeating the id of one of your threads returns it unchanged."""
    [thread] = await services.upstream.threads.create(caller, {body.thread_id: body.metadata})
    return _view(thread, await services.threads.busy(caller))


@router.post("/search")
async def search_threads(body: ThreadSearch, caller: User, services: Services) -> list[ThreadView]:
    """Your threads, newest first."""
    busy = await services.threads.busy(caller)
    found = await services.upstream.threads.search(caller, body.filter(busy), body.limit, body.offset)
    return [_view(thread, busy) for thread in found]


@router.get("/{thread_id}", responses=error_responses(404))
async def get_thread(thread_id: str, caller: User, services: Services) -> ThreadView:
    return _view(await services.threads.get(caller, thread_id), await services.threads.busy(caller))


@router.delete("/{thread_id}", responses=error_responses(404))
async def delete_thread(thread_id: str, caller: User, services: Services) -> ThreadDeleted:
    """Cancel its turns, and delete it with its messages."""
    await services.threads.delete(caller, thread_id)
    return ThreadDeleted(thread_id=thread_id)


@router.get("/{thread_id}/state", responses=error_responses(404))
async def get_state(thread_id: str, caller: User, services: Services) -> ThreadState:
    return _state(*await services.threads.read(caller, thread_id))


@router.post("/{thread_id}/state", responses=error_responses(404))
async def append_to_state(thread_id: str, body: StateWrite, caller: User, services: Services) -> ThreadState:
    """Append messages. An id that is already there is not added again."""
    return _state(*await services.threads.append(caller, thread_id, body.values.for_thread()))


@router.post("/{thread_id}/history", responses=error_responses(404))
async def get_history(thread_id: str, caller: User, services: Services) -> list[ThreadState]:
    """A list that holds the current state."""
    return [_state(*await services.threads.read(caller, thread_id))]
