"""Puts a team together: its leader, a thread for each member, and a briefing in each thread."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson
from sqlalchemy import Connection

from app.auth.caller import Caller
from app.errors import BadRequest, Conflict, GatewayError, Unavailable
from app.settings import Settings, name_key
from app.store import briefings
from app.store.database import Database
from app.store.inbox import Notice
from app.teams import wording
from app.teams.notices import Notices
from app.teams.team import Team, check_size
from app.upstream.messages import Kind, announced
from app.upstream.protocol import AgentProfile, Thread, Upstream
from app.upstream.references import ORCHESTRATION, UnknownModel
from app.upstream.remote.failures import Refusal

DEFAULT_LEADER = "main-agent"


class Assembly:
    def __init__(self, settings: Settings, upstream: Upstream, database: Database, notices: Notices) -> None:
        self._wording = wording.WORDING[settings.language]
        self._limits = settings.limits
        self._upstream = upstream
        self._database = database
        self._notices = notices

    async def assemble(self, caller: Caller, agent_names: Sequence[str], leader: str, model: str | None) -> Team:
        """A new team, with the leader first in its map. Nothing is created unless the whole request is sound."""
        leader, names = name_key(leader), list(dict.fromkeys(map(name_key, agent_names)))
        if not names:
            raise BadRequest("agent_names is empty. Name at least one specialist; GET /api/agents lists them.")
        if leader in names:
            raise BadRequest(f"The leader {leader!r} is among agent_names. List only the specialists there.")
        check_size(len(names) + 1, self._limits.team_agents)
        profiles = await self._upstream.catalog.agents(caller, [leader, *names])
        if unknown := [name for name in names if name not in profiles]:
            detail = f"Unknown agents: {', '.join(map(repr, unknown))}. GET /api/agents lists the known ones."
            raise BadRequest(detail, phrase="unknown agents")
        if model and model not in (models := await self._upstream.catalog.models(caller)):
            raise UnknownModel(model, models)

        if leader not in profiles:
            await self._create_leader(caller, leader, model)
        team = Team({name: str(uuid.uuid4()) for name in (leader, *names)})
        await self._upstream.threads.create(caller, _metadata(team, leader, model))
        await self._database.write(self._brief, caller, team, leader, profiles, everyone=True)
        await self._upstream.threads.flush(caller, team.threads.values())
        return team

    async def reassemble(
        self, caller: Caller, thread_ids: Mapping[str, str], agent_names: Sequence[str], leader: str | None
    ) -> tuple[Team, str]:
        """The team that has these threads, and its leader. Any `agent_names` must be its specialists."""
        team = Team(thread_ids)
        check_size(len(team.threads), self._limits.team_agents)
        threads = await self._upstream.threads.get(caller, team.threads.values())
        marked = (name for name, thread_id in team.threads.items() if is_leaders(threads[thread_id]))
        leader = team.member(leader or next(marked, DEFAULT_LEADER))
        if agent_names and {*map(name_key, agent_names)} != {*map(name_key, team.without(leader))}:
            raise BadRequest("agent_names and thread_ids name different teams. Give one of the two.")
        return team, leader

    async def ensure_briefed(self, caller: Caller, team: Team, leader: str) -> None:
        """Brief a leader whose thread was told of no team, or of another than this."""
        briefed_on = await self._database.read(briefings.roster, team.threads[leader])
        if briefed_on == _roster(team, leader):
            return
        profiles = await self._upstream.catalog.agents(caller, [name_key(name) for name in team.threads])
        if briefed_on is None and name_key(leader) not in profiles:
            await self._create_leader(caller, name_key(leader), None)
        await self._database.write(self._brief, caller, team, leader, profiles, everyone=False)

    async def forget_briefing(self, thread_id: str) -> None:
        """The leader of this thread is briefed again at its next turn."""
        await self._database.write(briefings.forget, thread_id)

    async def _create_leader(self, caller: Caller, name: str, model: str | None) -> None:
        profile = AgentProfile(name, wording.LEADER_DESCRIPTION, model, [ORCHESTRATION], wording.LEADER_SOUL)
        try:
            with suppress(Conflict):
                await self._upstream.catalog.create_agent(caller, profile)
        except (Unavailable, Refusal) as error:
            raise GatewayError(str(error), phrase="leader not created") from error

    def _brief(
        self,
        db: Connection,
        caller: Caller,
        team: Team,
        leader: str,
        profiles: Mapping[str, AgentProfile],
        everyone: bool,
    ) -> None:
        if not briefings.record(db, team.threads[leader], _roster(team, leader)):
            return
        duties = "\n".join(_duty(name, profiles.get(name_key(name))) for name in team.without(leader))
        shared = self._wording.briefing.format(leader=leader, duties=duties)
        notices = [_briefing(f"{shared}\n\n{wording.LEADERS_PART}", leader, [team.threads[leader]])]
        if everyone:
            # One text for all the specialists, so that what is stored does not grow with the square of their number.
            notices.append(
                _briefing(f"{shared}\n\n{self._wording.specialists_part}", leader, team.threads_without(leader))
            )
        self._notices.post(db, caller.id, notices)


def is_leaders(thread: Thread) -> bool:
    return thread.metadata.get("team_role") == "leader"


def chosen_model(thread: Thread) -> str | None:
    """The model that `/init` chose for a leader's thread."""
    model = thread.metadata.get("model")
    return model if isinstance(model, str) and is_leaders(thread) else None


def _briefing(text: str, leader: str, thread_ids: Sequence[str]) -> Notice:
    return Notice(announced(f"{uuid.uuid4()}-briefing", text, Kind.BRIEFING, leader), thread_ids)


def _duty(name: str, profile: AgentProfile | None) -> str:
    return f"- {name}: {' '.join(profile.description.split())}" if profile and profile.description else f"- {name}"


def _roster(team: Team, leader: str) -> str:
    return orjson.dumps([name_key(leader), *sorted(map(name_key, team.without(leader)))]).decode()


def _metadata(team: Team, leader: str, model: str | None) -> dict[str, dict[str, Any]]:
    team_id = str(uuid.uuid4())
    metadata = {
        thread_id: {"team_id": team_id, "agent_name": name, "team_role": "leader" if name == leader else "specialist"}
        for name, thread_id in team.threads.items()
    }
    if model:
        # A leader that is reused stays as it is for its other teams, so this team's choice goes with its thread.
        metadata[team.threads[leader]]["model"] = model
    return metadata
