"""Runs, each a whole job in one call, and the conversations that they form."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response

from app.adapters.http.errors import ErrorBody, Json
from app.adapters.http.openapi import error_responses, streams
from app.adapters.http.routing import UNSET, Cursor, Route, Services, User, drop_body, public_path, while_connected
from app.adapters.http.schemas import RunEvent
from app.adapters.http.streaming import HEARTBEAT, FrameStream
from app.errors import Conflict, OverBudget, UpstreamError, public_error
from app.runs.broker import EventBroker
from app.runs.records import http_status
from app.runs.requests import Decision, PendingDecision, RetryRequest, RunRequest, SteeringRequest
from app.store.journal import StoredEvent
from app.teams.frames import error_frame
from muster.run.views import ConversationPage, PendingPage, RunDecided, RunPage, RunReceipt, RunView, Status, Steering

router = APIRouter(prefix="/api/multi-agent/runs", route_class=Route, tags=["runs"])
pending = APIRouter(prefix="/api/multi-agent/pending", route_class=Route, tags=["runs"])
conversations = APIRouter(prefix="/api/multi-agent/conversations", route_class=Route, tags=["runs"])

_Limit = Annotated[int, Query(ge=1, le=200)]
_Words = Annotated[str, Query(max_length=200, description="Words that a question must all hold, in any letter case.")]
_SEND_CHARS = 32 * 1024
_ENDED: dict[int | str, dict[str, Any]] = {
    200: {"model": RunView, "description": "With `wait`: it has succeeded."},
    Conflict.status: {
        "model": ErrorBody | RunView,
        "description": "The key was used with another body. Or, with `wait`: the run, cancelled.",
    },
    OverBudget.status: {"model": RunView, "description": "With `wait`: its budget ran out before an answer."},
    UpstreamError.status: {
        "model": ErrorBody | RunView,
        "description": "The upstream failed. Or, with `wait`: the run, failed.",
    },
}


@router.post("", status_code=202, response_model=RunReceipt, responses=error_responses(404, 429) | _ENDED)
async def start_run(
    request: Request,
    body: RunRequest,
    caller: User,
    services: Services,
    wait: Annotated[bool, Query(description="Answer once it has finished. It goes on if you leave.")] = False,
    idempotency_key: Annotated[str | None, Header(max_length=256, description="A repeat gives the same run.")] = None,
) -> Response:
    """Start a job that the server sees through, also across a crash."""
    receipt = await services.runs.start(caller, body, idempotency_key or None)
    location = {"Location": public_path(request.scope, f"{router.prefix}/{receipt.run_id}")}
    if not wait:
        return Json(receipt, 202, location)
    drop_body(request, body)
    run = await while_connected(request, services.runs.outcome(caller, receipt.run_id))
    return Json(run, http_status(run), location)


@router.get("")
async def list_runs(
    caller: User,
    services: Services,
    limit: _Limit = 20,
    cursor: Cursor = None,
    status: Status | None = None,
    conversation_id: Annotated[str | None, Query(max_length=256), UNSET] = None,
    q: _Words = "",
) -> RunPage:
    """Your runs, newest first."""
    return await services.runs.page(caller, status, cursor, limit, conversation_id, q)


@router.get("/{run_id}", responses=error_responses(404))
async def get_run(run_id: str, caller: User, services: Services) -> RunView:
    return await services.runs.get(caller, run_id)


@router.get(
    "/{run_id}/events",
    response_class=Response,
    responses=error_responses(404) | streams(RunEvent, "The data of each frame. Its `event` is that `type`."),
)
async def follow_run(
    run_id: str,
    caller: User,
    services: Services,
    last_event_id: Annotated[int | None, Header(ge=0, description="Send only later events."), UNSET] = None,
) -> Response:
    """Its events so far, and then each as it comes. The stream closes after `run.finished`."""
    batches = await services.runs.follow(caller, run_id, last_event_id or 0)
    return FrameStream(_frames(services.runs.worker.broker, run_id, batches), services.settings.limits)


@router.post("/{run_id}/plan", responses=error_responses(404, 409, 429))
async def decide_plan(run_id: str, body: Decision, caller: User, services: Services) -> RunView:
    """Approve the plan that the run waits with, as it is or edited, or reject it."""
    return await services.human_input.decide_plan(caller, run_id, body)


@router.post("/{run_id}/pending/{pending_id}", responses=error_responses(404, 409, 429))
async def decide_pending(
    run_id: str, pending_id: str, body: PendingDecision, caller: User, services: Services
) -> RunDecided:
    """Approve, edit or reject a tool call or a plan, or answer a question. An entry is decided once."""
    return await services.human_input.decide(caller, run_id, pending_id, body)


@router.post("/{run_id}/messages", status_code=202, responses=error_responses(404, 409))
async def steer_run(run_id: str, body: SteeringRequest, caller: User, services: Services) -> Steering:
    """Add a message for every agent. Tool calls that were written without it, and have not started, are dropped."""
    return await services.human_input.steer(caller, run_id, body.message)


@router.post("/{run_id}/cancel", responses=error_responses(404))
async def cancel_run(run_id: str, caller: User, services: Services) -> RunView:
    """Stop it, and keep the text so far. A run that has finished stays as it is."""
    return await services.runs.cancel(caller, run_id)


@router.post("/{run_id}/retry", status_code=202, response_model=RunReceipt, responses=error_responses(404, 409, 429))
async def retry_run(request: Request, run_id: str, body: RetryRequest, caller: User, services: Services) -> Response:
    """Go on from what a failed or cancelled run had finished, as a new run. A second retry gives the first."""
    receipt = await services.runs.retry(caller, run_id, body)
    return Json(receipt, 202, {"Location": public_path(request.scope, f"{router.prefix}/{receipt.run_id}")})


@router.delete("/{run_id}", status_code=204, responses=error_responses(404, 409))
async def delete_run(run_id: str, caller: User, services: Services) -> None:
    """Remove a finished run and its events. Its threads stay."""
    await services.runs.delete(caller, run_id)


@pending.get("")
async def list_pending(caller: User, services: Services, limit: _Limit = 100, cursor: Cursor = None) -> PendingPage:
    """What you may decide, oldest first: on your own runs, and on others' where it needs your role."""
    return await services.human_input.pending(caller, cursor, limit)


@conversations.get("")
async def list_conversations(
    caller: User,
    services: Services,
    limit: _Limit = 20,
    cursor: Cursor = None,
    q: _Words = "",
    status: Status | None = None,
) -> ConversationPage:
    """Your conversations, by their latest run, newest first. `status` is that run's."""
    return await services.runs.conversations(caller, cursor, limit, q, status)


@conversations.delete("/{conversation_id}", status_code=204, responses=error_responses(404, 409))
async def delete_conversation(conversation_id: str, caller: User, services: Services) -> None:
    """Remove a conversation whose runs have all finished, with those runs, their traces, its threads and files."""
    await services.runs.delete_conversation(caller, conversation_id)


async def _frames(
    broker: EventBroker, run_id: str, batches: AsyncGenerator[Sequence[StoredEvent]]
) -> AsyncGenerator[bytes]:
    """Short events share a send. A long one goes out piece by piece, so that no reader has a copy of it."""
    is_mid_frame = False
    try:
        async with aclosing(batches):
            async for events in batches:
                unsent = "" if events else HEARTBEAT.decode()
                for event in events:
                    unsent += f"id: {event.id}\nevent: {event.type}\ndata: "
                    async for piece in broker.pieces(run_id, event):
                        for at in range(0, len(piece), _SEND_CHARS):
                            if len(unsent := unsent + piece[at : at + _SEND_CHARS]) >= _SEND_CHARS:
                                is_mid_frame = True
                                yield unsent.encode()
                                unsent = ""
                    unsent += "\n\n"
                yield unsent.encode()
                is_mid_frame = False
    except Exception as error:
        if not is_mid_frame:  # Otherwise the client drops the half that it has, and connects again.
            yield error_frame(public_error(error))
