"""The router: assembling a team, and its members' turns."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import Field

from app.adapters.http.openapi import error_responses, streams
from app.adapters.http.routing import Reader, Route, Services, User
from app.adapters.http.schemas import TurnFrame
from app.adapters.http.streaming import TurnStream
from app.bodies import Body, FileIds, ModelName, Name, NamedTeam, Text
from app.settings import name_key
from muster.run.views import View
from muster.strategies.leader import DEFAULT_LEADER
from muster.teams.turns import TeamTurn

router = APIRouter(prefix="/api/multi-agent", route_class=Route, tags=["teams"])


class InitRequest(Body):
    agent_names: list[Name] = Field(description="The specialists: agents that exist.")
    main_agent_name: Name = Field(DEFAULT_LEADER, description="The leader, created unless it exists.")
    model: ModelName | None = Field(None, description="The leader's model.")


class InitResponse(View):
    status: Literal["success"] = "success"
    main_agent_name: str
    thread_ids: dict[str, str] = Field(description="Keep this, and send it with each turn.")


class TurnRequest(Body):
    agent_type: Literal["leader", "special"] = "leader"
    d_agent_thread_id: dict[Name, Name] = Field(min_length=1, description="The team: `thread_ids` from `/init`.")
    agent_name: Name = Field(description="Whose turn it is: a key of that map.")
    new_message: Text
    skill_stop_names: list[str] = Field([], description="Skills that end the turn when the agent invokes one.")
    model: ModelName | None = Field(None, description="A name from `GET /api/models`.")
    wait_for_team: bool = Field(True, description="A leader first waits for the specialists' turns then in flight.")
    files: FileIds = []


class TeamList(View):
    teams: list[NamedTeam]


@router.get("/teams")
async def list_teams(caller: Reader, services: Services) -> TeamList:
    """The config's `teams`. A run names one in `team`."""
    return TeamList(teams=services.settings.teams)


@router.post("/init")
async def init_team(body: InitRequest, caller: User, services: Services) -> InitResponse:
    """Create a leader if need be, and a briefed thread for it and for each specialist."""
    team = await services.team_builder.assemble(caller, body.agent_names, body.main_agent_name, body.model or None)
    return InitResponse(main_agent_name=name_key(body.main_agent_name), thread_ids=dict(team.threads))


@router.post(
    "/run/stream",
    response_class=Response,
    responses=error_responses(404, 409, 429) | streams(TurnFrame, "The turn's frames."),
)
async def stream_team_turn(body: TurnRequest, caller: User, services: Services) -> Response:
    """One member's turn. It ends in a bare `data:` frame with its `status`, or else in an `error` frame."""
    asked = TeamTurn(body.agent_name, body.new_message, leads=body.agent_type == "leader")
    turn = await services.router.start(
        caller,
        body.d_agent_thread_id,
        asked,
        body.model or None,
        body.skill_stop_names,
        body.files,
        wait_for_team=body.wait_for_team,
    )
    return TurnStream(turn, services.settings.limits)
