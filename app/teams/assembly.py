"""Puts a team together: its leader, a thread for each member, and a briefing in each thread."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from app.agents.factory import UnknownModel
from app.agents.roster import AgentProfile
from app.auth.caller import Caller
from app.errors import BadRequest, Conflict, GatewayError, Unavailable
from app.settings import Settings, name_key
from app.store import briefings
from app.store.connection import Connection
from app.store.database import Database
from app.teams.store import TurnStore
from app.upstream.protocol import Thread, Upstream
from app.upstream.remote.failures import Refusal
from muster.messages import ORCHESTRATION
from muster.strategies.leader import DEFAULT_LEADER
from muster.teams import wording
from muster.teams.notices import Notices, Team


class TeamBuilder:
    def __init__(self, settings: Settings, upstream: Upstream, database: Database, store: TurnStore) -> None:
        self._limits = settings.limits
        self._upstream = upstream
        self._database = database
        self._store = store

    async def assemble(
        self, caller: Caller, agent_names: Sequence[str], leader: str, model: str | None, language: str | None = None
    ) -> Team:
        """A new team, with the leader first in its map. Nothing is created unless the whole request is sound."""
        leader, names = name_key(leader), list(dict.fromkeys(map(name_key, agent_names)))
        if not names:
            raise BadRequest("agent_names is empty. Name at least one specialist; GET /api/agents lists them.")
        if leader in names:
            raise BadRequest(f"The leader {leader!r} is among agent_names. List only the specialists there.")
        check_size(len(names) + 1, self._limits.team_agents)
        profiles = await self._profiles(caller, leader, names)
        if unknown := [name for name in names if name not in profiles]:
            detail = f"Unknown agents: {', '.join(map(repr, unknown))}. GET /api/agents lists the known ones."
            raise BadRequest(detail, phrase="unknown agents")
        if model and model not in (models := await self._upstream.catalog.models(caller)):
            raise UnknownModel(model, models)

        if leader not in profiles:
            await self._create_leader(caller, leader, model)
        team = Team({name: str(uuid.uuid4()) for name in (leader, *names)})
        await self._upstream.threads.create(caller, _metadata(team, leader, model))
        await self._database.write_on(
            team.threads.values(),
            self._brief,
            caller,
            Notices(self._store.notices_in(language), team),
            leader,
            profiles,
            everyone=True,
        )
        await self._upstream.threads.flush(caller, team.threads.values())
        return team

    async def reassemble(
        self, caller: Caller, thread_ids: Mapping[str, str], agent_names: Sequence[str], leader: str | None
    ) -> tuple[Team, str]:
        """The team that has these threads, and its leader. Any `agent_names` must be its specialists."""
        team = team_of(thread_ids, self._limits.team_agents)
        threads = await self._upstream.threads.get(caller, team.threads.values())
        marked = (name for name, thread_id in team.threads.items() if is_leader_thread(threads[thread_id]))
        leader = member_of(team, leader or next(marked, DEFAULT_LEADER))
        if agent_names and {*map(name_key, agent_names)} != {*map(name_key, team.without(leader))}:
            raise BadRequest("agent_names and thread_ids name different teams. Give one of the two.")
        return team, leader

    async def ensure_briefed(self, caller: Caller, notices: Notices, leader: str) -> None:
        """Brief a leader whose thread was told of no team, or of another than this."""
        team = notices.team
        briefed_on = await self._database.read(briefings.briefed_team, team.threads[leader])
        if briefed_on == _roster(team, leader):
            return
        profiles = await self._profiles(caller, name_key(leader), [name_key(name) for name in team.without(leader)])
        if briefed_on is None and name_key(leader) not in profiles:
            await self._create_leader(caller, name_key(leader), None)
        await self._database.write_on(
            team.threads.values(), self._brief, caller, notices, leader, profiles, everyone=False
        )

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
        notices: Notices,
        leader: str,
        profiles: Mapping[str, AgentProfile],
        everyone: bool,
    ) -> None:
        team = notices.team
        if briefings.record_briefing(db, team.threads[leader], _roster(team, leader)):
            found = {name: profiles.get(name_key(name)) for name in team.without(leader)}
            duties = {name: profile.description if profile else "" for name, profile in found.items()}
            leaders, specialists = notices.briefings(str(uuid.uuid4()), leader, duties)
            self._store.post(db, caller.id, [leaders, specialists] if everyone else [leaders])

    async def _profiles(self, caller: Caller, leader: str, specialists: Sequence[str]) -> dict[str, AgentProfile]:
        """A leader that is only registered counts as missing, and is created."""
        profiles = await self._upstream.catalog.agents(caller, [leader, *specialists])
        if missing := [name for name in specialists if name not in profiles]:
            profiles |= await self._upstream.catalog.specialists(caller, missing)
        return profiles


def team_of(thread_ids: Mapping[str, str], limit: int) -> Team:
    """Check a thread map. Nothing about a team is stored: clients send this with each turn."""
    if len({name_key(name) for name in thread_ids}) < len(thread_ids):
        raise BadRequest("Two names in the thread map differ only in case or spaces. Keep one of them.")
    if len(set(thread_ids.values())) < len(thread_ids):
        raise BadRequest("One thread stands under two names in the thread map. Give each agent its own.")
    check_size(len(thread_ids), limit)
    return Team(thread_ids)


def member_of(team: Team, name: str) -> str:
    """Return the thread map's spelling of `name`."""
    for member in team.threads:
        if name_key(member) == name_key(name):
            return member
    raise BadRequest(f"{name!r} has no thread in the map. Pick one of {', '.join(team.threads)}.")


def check_size(members: int, limit: int) -> None:
    if members > limit:
        raise BadRequest(f"A team has at most {limit} agents, leader included, and this one has {members}.")


def is_leader_thread(thread: Thread) -> bool:
    return thread.metadata.get("team_role") == "leader"


def chosen_model(thread: Thread) -> str | None:
    """The model that `/init` chose for a leader's thread."""
    model = thread.metadata.get("model")
    return model if isinstance(model, str) and is_leader_thread(thread) else None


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
