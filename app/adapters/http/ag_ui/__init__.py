"""A team as an agent of AG-UI, the protocol of CopilotKit and other front ends. Its SDK is imported when first used."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from app.adapters.http.openapi import error_responses, streams
from app.adapters.http.routing import Route, Services, User
from app.bodies import Body, Name
from app.runs.requests import MAX_HISTORY, team_named
from muster import extras
from muster.run.views import View

router = APIRouter(prefix="/ag-ui", route_class=Route, tags=["protocols"])


class AgUiInput(Body, extra="allow"):
    """AG-UI's `RunAgentInput`."""

    thread_id: Name = Field(alias="threadId", description="Any name of yours for the conversation.")
    run_id: Name = Field(alias="runId")
    messages: list[dict[str, Any]] = Field([], max_length=MAX_HISTORY)


class AgUiEvent(View, extra="allow"):
    """One of AG-UI's events."""

    type: str


@router.post(
    "/{team:path}",
    response_class=Response,
    responses=error_responses(404, 409, 429) | streams(AgUiEvent, "It ends in `RUN_FINISHED` or `RUN_ERROR`."),
)
async def run_ag_ui(team: str, body: AgUiInput, caller: User, services: Services) -> Response:
    """Ask the team, or answer what its run waits for. A client that leaves cancels the run."""
    named = team_named(services.settings.teams, team)
    handler = await extras.load("app.adapters.http.ag_ui.handler")
    response: Response = await handler.respond(services, caller, named, body.model_dump(by_alias=True))
    return response
