"""Puts a team together, with a briefed thread for each member, and prepares and starts its members' turns."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from app.agents.factory import UnknownModel
from app.agents.registry import AgentProfile
from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.capacity import Capacity
from app.errors import BadRequest, Conflict, GatewayError, Unavailable
from app.files import attach, keys_to_attach
from app.settings import Settings
from app.store import runs
from app.store.connection import Connection
from app.store.database import Database
from app.store.runs import FencingToken
from app.store.threads import briefed_team, record_briefing
from app.store.turns import TurnRole
from app.teams.single import SingleTurn
from app.teams.store import FailureRecipients, RequestedTurn, TurnStore
from app.teams.turns import TurnRunner
from app.upstream.protocol import Thread, TurnInput, Upstream
from app.upstream.remote.client import Refusal
from muster.context import truncate
from muster.messages import ORCHESTRATION
from muster.strategies.leader import DEFAULT_LEADER
from muster.teams.notices import LEADER_DESCRIPTION, LEADER_SOUL, Notices, Team
from muster.teams.turns import TeamTurn
from muster.validation import name_key

_TASK_SHOWN = 200
"""How much of a task the leader's failure notice quotes, when the task is too long for its specialist."""


class TeamBuilder:
    """Creates teams with their threads, recovers them from thread maps, and briefs their members."""

    def __init__(self, settings: Settings, upstream: Upstream, database: Database, store: TurnStore) -> None:
        self._limits = settings.limits
        self._upstream = upstream
        self._database = database
        self._store = store

    async def assemble(
        self, caller: Caller, agent_names: Sequence[str], leader: str, model: str | None, language: str | None = None
    ) -> Team:
        """Create a team, with the leader first in its map. Nothing is created unless the whole request is valid."""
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
        """Return the team that has these threads, and its leader. Any `agent_names` must be its specialists."""
        team = team_of(thread_ids, self._limits.team_agents)
        threads = await self._upstream.threads.get(caller, team.threads.values())
        marked = (name for name, thread_id in team.threads.items() if is_leader_thread(threads[thread_id]))
        leader = member_of(team, leader or next(marked, DEFAULT_LEADER))
        if agent_names and {*map(name_key, agent_names)} != {*map(name_key, team.without(leader))}:
            raise BadRequest("agent_names and thread_ids name different teams. Give one of the two.")
        return team, leader

    async def ensure_briefed(self, caller: Caller, notices: Notices, leader: str) -> None:
        """Brief the leader, unless its thread was last briefed on this same team."""
        team = notices.team
        briefed_on = await self._database.read(briefed_team, team.threads[leader])
        if briefed_on == _roster(team, leader):
            return
        profiles = await self._profiles(caller, name_key(leader), [name_key(name) for name in team.without(leader)])
        if briefed_on is None and name_key(leader) not in profiles:
            await self._create_leader(caller, name_key(leader), None)
        await self._database.write_on(
            team.threads.values(), self._brief, caller, notices, leader, profiles, everyone=False
        )

    async def _create_leader(self, caller: Caller, name: str, model: str | None) -> None:
        profile = AgentProfile(name, LEADER_DESCRIPTION, model, [ORCHESTRATION], LEADER_SOUL)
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
        if record_briefing(db, team.threads[leader], _roster(team, leader)):
            found = {name: profiles.get(name_key(name)) for name in team.without(leader)}
            duties = {name: profile.description if profile else "" for name, profile in found.items()}
            leaders, specialists = notices.briefings(str(uuid.uuid4()), leader, duties)
            self._store.post(db, caller.id, [leaders, specialists] if everyone else [leaders])

    async def _profiles(self, caller: Caller, leader: str, specialists: Sequence[str]) -> dict[str, AgentProfile]:
        """Return the members' profiles. A leader that is only registered is left out, so that it gets created."""
        profiles = await self._upstream.catalog.agents(caller, [leader, *specialists])
        if missing := [name for name in specialists if name not in profiles]:
            profiles |= await self._upstream.catalog.specialists(caller, missing)
        return profiles


def team_of(thread_ids: Mapping[str, str], limit: int) -> Team:
    """Validate a thread map and return its team. Teams are not stored, so clients send the map with each turn."""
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
    """Return the model that `/init` chose for a leader's thread, if any."""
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
        # The choice is stored with the thread, because a reused leader must stay unchanged for its other teams.
        metadata[team.threads[leader]]["model"] = model
    return metadata


# Routing a member's turn.


def new_turn_id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True, slots=True)
class Router:
    """Prepares a team member's turn: its thread, its model, the turns that it waits for, and whom it notifies."""

    team_builder: TeamBuilder
    runner: TurnRunner
    capacity: Capacity
    agents: AgentResolver

    async def start(
        self,
        caller: Caller,
        thread_ids: Mapping[str, str],
        asked: TeamTurn,
        model: str | None,
        stop_skills: Sequence[str],
        file_ids: Sequence[str],
        *,
        wait_for_team: bool,
    ) -> SingleTurn:
        """Start a single turn, and return it once its stream has opened."""
        team = team_of(thread_ids, self.runner.limits.team_agents)
        asked = replace(asked, agent=member_of(team, asked.agent))
        threads = await self.runner.upstream.threads.get(caller, team.threads.values())
        requested = await self.requested(
            caller, Notices(self.runner.store.notices_in(), team), threads, asked, new_turn_id(), model
        )
        given = replace(requested.input, stop_skills=frozenset(map(name_key, stop_skills)))
        requested = replace(requested, input=given, waits_for=requested.waits_for if wait_for_team else ())
        if requested.failure_recipients and await self.agents.overflow_on_thread(
            caller, given.agent, model, asked.message, leads=False
        ):
            # The turn will be refused. Its task is stored only for the leader's notice, so shorten it.
            recipients = requested.failure_recipients | {"task": truncate(asked.message, _TASK_SHOWN)}
            requested = replace(requested, failure_recipients=recipients)
        if file_ids:
            keys = [*requested.keys, *keys_to_attach(file_ids)]
            requested = replace(
                requested, conversation_id=await self.runner.database.write_on(keys, _attach, requested, file_ids)
            )
        return await SingleTurn.start(self.runner, self.capacity, requested)

    async def requested(
        self,
        caller: Caller,
        notices: Notices,
        threads: Mapping[str, Thread],
        asked: TeamTurn,
        turn_id: str,
        model: str | None,
        token: FencingToken | None = None,
    ) -> RequestedTurn:
        """Build a member's `RequestedTurn`, given the team's threads by id. Only a leader waits for other threads."""
        team, agent = notices.team, asked.agent
        thread_id, others = team.threads[agent], team.threads_without(agent)
        given = TurnInput(
            turn_id, thread_id, name_key(agent), (), model, sends_values=not token, in_run=bool(token), team=team
        )
        conversation = threads[thread_id].conversation_id
        requested = RequestedTurn(
            caller, given, agent, TurnRole.LEADER, (asked, notices), token=token, conversation_id=conversation
        )
        if not asked.leads:
            leaders = [other for other in others if is_leader_thread(threads[other])]
            recipients = FailureRecipients(task=asked.message, thread_ids=leaders or others)
            return replace(requested, role=TurnRole.SPECIALIST, failure_recipients=recipients)

        await self.team_builder.ensure_briefed(caller, notices, agent)
        given = replace(given, model=model or chosen_model(threads[thread_id]), leading=True)
        return replace(requested, input=given, waits_for=others)


def _attach(db: Connection, requested: RequestedTurn, file_ids: Sequence[str]) -> str:
    attach(db, requested.caller.id, conversation_id := runs.conversation_for(db, requested.thread_ids), file_ids)
    return conversation_id
