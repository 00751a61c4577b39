"""Turns a request for one member's turn into an order: who is asked, whom it waits for, and whom it tells."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.capacity import Capacity
from app.files import attach, keys_to_attach
from app.store import runs
from app.store.connection import Connection
from app.store.runs import FencingToken
from app.store.turns import TurnRole
from app.teams.assembly import TeamBuilder, chosen_model, is_leader_thread, member_of, team_of
from app.teams.single import SingleTurn
from app.teams.store import FailureRecipients, RequestedTurn
from app.teams.turns import TurnRunner
from app.upstream.protocol import Thread, TurnInput
from muster.context import truncate
from muster.teams.notices import Notices
from muster.teams.turns import TeamTurn
from muster.validation import name_key

_TASK_SHOWN = 200
"""Characters that a leader is told of a task which is too long for its specialist."""


def new_turn_id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True, slots=True)
class Router:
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
        """Return the turn once it has a stream."""
        team = team_of(thread_ids, self.runner.limits.team_agents)
        asked = replace(asked, agent=member_of(team, asked.agent))
        threads = await self.runner.upstream.threads.get(caller, team.threads.values())
        requested = await self.requested(
            caller, Notices(self.runner.store.notices_in(), team), threads, asked, new_turn_id(), model
        )
        given = replace(requested.given, stop_skills=frozenset(map(name_key, stop_skills)))
        requested = replace(requested, given=given, waits_for=requested.waits_for if wait_for_team else ())
        if requested.report and await self.agents.overflow_on_thread(
            caller, given.agent, model, asked.message, leads=False
        ):
            # The turn will be refused and its leader told, for which its task is stored.
            requested = replace(requested, report=requested.report | {"task": truncate(asked.message, _TASK_SHOWN)})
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
        """`threads` are the team's, by id. Only a leader's order has to wait for anything."""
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
            report = FailureRecipients(task=asked.message, thread_ids=leaders or others)
            return replace(requested, part=TurnRole.SPECIALIST, report=report)

        await self.team_builder.ensure_briefed(caller, notices, agent)
        given = replace(given, model=model or chosen_model(threads[thread_id]), leading=True)
        return replace(requested, given=given, waits_for=others)


def _attach(db: Connection, requested: RequestedTurn, file_ids: Sequence[str]) -> str:
    attach(db, requested.caller.id, conversation_id := runs.conversation_for(db, requested.thread_ids), file_ids)
    return conversation_id
