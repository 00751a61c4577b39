"""Turns on one thread, which the LangGraph protocol calls runs."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from app.adapters.http.openapi import DocumentedAs, error_responses, streams
from app.adapters.http.routing import Route, Services, User
from app.adapters.http.schemas import ErrorFrameData, LastFrameData, Messages, TurnFrame
from app.adapters.http.streaming import TurnStream
from app.bodies import Body, ModelName, Name, timestamp
from app.errors import BadRequest
from app.settings import name_key
from app.store.turns import TurnStatus
from app.teams.router import new_turn_id
from app.upstream.protocol import TurnInput
from muster.run.views import View
from muster.teams.messages import text_of
from muster.usage import Usage

router = APIRouter(prefix="/api/threads/{thread_id}/runs", route_class=Route, tags=["threads"])

RunStatus = Literal["pending", "running", "success", "error", "interrupted"]
_STATUSES: dict[TurnStatus, RunStatus] = {
    TurnStatus.WAITING: "pending",
    TurnStatus.QUEUED: "pending",
    TurnStatus.PAUSED: "pending",
    TurnStatus.RUNNING: "running",
    TurnStatus.SUCCEEDED: "success",
    TurnStatus.FAILED: "error",
    TurnStatus.CANCELLED: "interrupted",
}


class Context(Body):
    agent_name: Name | None = Field(None, description="Takes the place of `assistant_id`.")
    model_name: ModelName | None = None


class RunConfig(Body):
    configurable: Context = Context()


class ThreadRunRequest(Body):
    assistant_id: Name = Field(description="An agent's name.")
    input: Messages
    context: Context = Context()
    config: RunConfig = RunConfig()
    stream_mode: list[str] | str = ["messages-tuple", "values"]
    on_disconnect: Literal["continue", "cancel"] = "continue"
    multitask_strategy: Literal["enqueue", "reject"] = "enqueue"

    def turn_input(self, thread_id: str) -> TurnInput:
        messages = self.input.for_thread()
        if not any(text_of(message).strip() for message in messages):
            raise BadRequest("input.messages holds no text. Send the message that the agent should answer.")
        modes = {self.stream_mode} if isinstance(self.stream_mode, str) else set(self.stream_mode)
        return TurnInput(
            new_turn_id(),
            thread_id,
            name_key(self.context.agent_name or self.config.configurable.agent_name or self.assistant_id),
            messages,
            self.context.model_name or self.config.configurable.model_name or None,
            sends_tokens=not modes.isdisjoint({"messages-tuple", "messages"}),
            sends_values="values" in modes,
        )


class ThreadRunView(View):
    run_id: str
    thread_id: str
    assistant_id: str
    status: RunStatus
    outcome: Annotated[dict[str, Any] | None, DocumentedAs(LastFrameData | ErrorFrameData | None)] = Field(
        description="The turn's last frame: its `status`, or its `error`."
    )
    partial_text: str | None = Field(None, description="What a failed or cancelled turn had written. No thread has it.")
    created_at: str
    updated_at: str
    metadata: dict[str, Any] = {}
    total_input_tokens: int
    total_output_tokens: int
    total_tokens: int
    usage_estimated: bool = Field(description="Whether we counted some tokens, for want of the provider's figure.")
    cost: float = Field(description="By the model's `price`; 0 where it has none.")


@router.post(
    "/stream",
    response_class=Response,
    responses=error_responses(404, 409, 429) | streams(TurnFrame, "The turn's frames."),
)
async def stream_thread_run(thread_id: str, body: ThreadRunRequest, caller: User, services: Services) -> Response:
    """One plain turn: no notices, and no closing `status` frame."""
    reject = body.multitask_strategy == "reject"
    turn = await services.threads.start_turn(caller, body.turn_input(thread_id), reject_if_busy=reject)
    return TurnStream(turn, services.settings.limits, cancel_on_disconnect=body.on_disconnect == "cancel")


@router.get("/{run_id}", responses=error_responses(404))
async def get_thread_run(thread_id: str, run_id: str, caller: User, services: Services) -> ThreadRunView:
    """A turn's status and outcome, by the `run_id` in its `metadata` frame."""
    row = await services.threads.find_turn(caller, thread_id, run_id)
    usage = Usage(**row.usage or {})
    return ThreadRunView(
        run_id=run_id,
        thread_id=thread_id,
        assistant_id=row.agent,
        status=_STATUSES[row.state],
        outcome=row.outcome,
        partial_text=(row.progress or {}).get("text")
        if row.state in (TurnStatus.FAILED, TurnStatus.CANCELLED)
        else None,
        created_at=timestamp(row.created_at),
        updated_at=timestamp(row.ended_at or row.seen_at),
        total_input_tokens=usage.prompt_tokens,
        total_output_tokens=usage.completion_tokens,
        total_tokens=usage.total_tokens,
        usage_estimated=usage.estimated,
        cost=usage.cost,
    )


@router.post(
    "/{run_id}/cancel",
    status_code=202,
    response_class=Response,
    responses=error_responses(404, 409) | {204: {"description": "With `wait`: it has ended."}},
)
async def cancel_thread_run(
    thread_id: str, run_id: str, caller: User, services: Services, wait: bool = False
) -> Response:
    """Stop a turn. With `wait`, answer once it has ended."""
    await services.threads.cancel_turn(caller, thread_id, run_id, wait=wait)
    return Response(status_code=204 if wait else 202)
