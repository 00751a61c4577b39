"""The upstream that needs no other server: threads in our own database, and agents in this process."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

from app.agents.registry import AgentProfile
from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.errors import GatewayError, UpstreamError
from app.settings import Settings, name_key
from app.store import inbox, threads
from app.store import messages as bodies
from app.store.connection import DELETIONS, Connection
from app.store.database import Database
from app.store.messages import StoredAnswer
from app.store.summaries import StoredSummaries
from app.store.threads import StoredThread, ThreadCache
from app.upstream.protocol import (
    END_FRAME,
    Finding,
    Thread,
    ThreadFilter,
    TurnInput,
    TurnSink,
    UpstreamOutcome,
    check_references,
    configured_models,
    configured_skills,
    metadata_frame,
    owned,
    thread_of,
)
from muster.agents.agent import Agent
from muster.agents.loop import names_of
from muster.exceptions import AgentError, ConfigError, ProviderError
from muster.messages import ORCHESTRATION
from muster.run.turn import ProviderOutage, Turn
from muster.security import error_text, masked
from muster.teams.context import PromptSources
from muster.teams.messages import ThreadMessage
from muster.teams.notices import Outcome, Team
from muster.teams.prompts import Member
from muster.teams.turns import answer_on_thread


class EmbeddedUpstream:
    is_embedded = True
    directory = None

    def __init__(self, settings: Settings, database: Database, agents: AgentResolver) -> None:
        self.catalog = EmbeddedCatalog(settings, agents)
        self.threads = EmbeddedThreads(database)
        self._settings = settings
        self._agents = agents
        self._database = database

    def running(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: TurnSink) -> UpstreamOutcome:
        agent = await self._agents.for_thread(caller, turn.agent, turn.model, leads=turn.leading)
        thread = await self.threads.cached.read(caller.id, turn.thread_id, of_leader=turn.leading)
        history, prompted = thread.messages, [*turn.messages, *filter(None, [turn.instruction])]
        if turn.in_run and (given := thread.ids.intersection(message["id"] for message in prompted)):
            history = [message for message in history if message["id"] not in given]
        elif not turn.in_run:
            prompted = [message for message in prompted if message["id"] not in thread.ids]

        relay.turn.on_accept = partial(relay.begin, turn.id, metadata_frame(turn.id, turn.thread_id))
        seen = thread.without_waiting(history)
        sources = None if self._settings.full_history else await self._sources(caller, turn, thread.leader)
        outcome = await answer(self._settings, agent, seen, prompted, turn, relay.turn, sources)
        new = [message for message in prompted if message is not turn.instruction]
        values = _values_frame(thread, [*new, *outcome.messages]) if turn.sends_values else []
        return UpstreamOutcome(
            outcome.messages,
            outcome.text,
            outcome.truncated,
            outcome.stopped_on,
            is_forwarded=outcome.is_forwarded,
            run_id=turn.id,
            closing_frames=[*values, END_FRAME],
        )

    async def _sources(self, caller: Caller, turn: TurnInput, leader: str) -> PromptSources:
        team = turn.team or Team({})
        if turn.leading:
            specialists = [name for name, thread_id in team.threads.items() if thread_id != turn.thread_id]
            summaries = StoredSummaries(self._database, caller.id, turn.thread_id)
            return PromptSources(summaries, specialists, members=partial(self._members, caller, specialists))
        led_id = team.threads.get(leader, turn.thread_id)
        summaries = StoredSummaries(self._database, caller.id, turn.thread_id, led_id)
        if led_id == turn.thread_id:
            return PromptSources(summaries, leaders_thread=() if turn.team else None)
        led = await self.threads.cached.read(caller.id, led_id, of_leader=True)
        return PromptSources(summaries, team.without(leader), led.without_waiting(led.messages))

    async def _members(self, caller: Caller, names: Sequence[str]) -> list[Member]:
        profiles = await self.catalog.specialists(caller, list(map(name_key, names)))

        async def member(name: str) -> Member:
            profile = profiles.get(name_key(name)) or AgentProfile(name)
            try:
                grants = self._agents.tool_servers.grants(profile.tools)
            except ConfigError:  # The agent's own turn will report which server is no longer in the config.
                grants = []
            return Member(name, profile.description, await names_of(grants, writes_files=profile.write_files))

        has_tools = any(profile.tools for profile in profiles.values())
        return await asyncio.gather(*map(member, names)) if has_tools else [await member(name) for name in names]

    async def check_ready(self) -> None:
        """Do nothing, as this upstream is ready whenever the database is."""

    async def examine(self) -> AsyncIterator[Finding]:
        yield Finding("ok", "upstream", "embedded")


def _values_frame(thread: StoredThread, added: Sequence[ThreadMessage]) -> list[bytes]:
    unknown = [message for message in added if message["id"] not in thread.ids]
    return [b'event: values\ndata: {"messages":[', *thread.encoded_with(unknown), b"]}\n\n"]


async def answer(
    settings: Settings,
    agent: Agent,
    history: Sequence[ThreadMessage],
    new: Sequence[ThreadMessage],
    given: TurnInput,
    turn: Turn,
    sources: PromptSources | None = None,
) -> Outcome:
    """Have an agent answer on a thread, here or in our LangGraph graph. Raises `UpstreamError` or `ProviderOutage`."""
    skill = settings.skills[ORCHESTRATION].body if given.leading else None
    try:
        return await answer_on_thread(agent, history, new, turn, sources, skill, given.stop_skills)
    except (ProviderOutage, GatewayError):
        raise
    except (AgentError, ProviderError) as error:
        raise UpstreamError(str(error)) from error
    except Exception as error:
        if agent.handler is None:
            raise
        raise UpstreamError(f"Agent {agent.name!r} failed: {masked(error_text(error))}") from error


class EmbeddedCatalog:
    def __init__(self, settings: Settings, agents: AgentResolver) -> None:
        self._settings = settings
        self._resolver = agents
        self._registry = agents.registry

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        return await self._registry.find(caller, names)

    async def specialists(self, caller: Caller, names: Collection[str]) -> dict[str, AgentProfile]:
        found = await self.agents(caller, names)
        return found | await self._resolver.registered_profiles(caller, set(names) - found.keys())

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        await check_references(self, caller, profile.model, profile.skills)
        await self._registry.create(caller, profile)
        return profile

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        await check_references(self, caller, changes.get("model"), changes.get("skills", ()))
        return await self._registry.change(caller, name, changes)

    async def delete_agent(self, caller: Caller, name: str) -> None:
        await self._registry.delete(caller, name)

    async def models(self, caller: Caller) -> Mapping[str, str]:
        return configured_models(self._settings)

    async def skills(self, caller: Caller) -> Mapping[str, str]:
        return configured_skills(self._settings)


class EmbeddedThreads:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.cached = ThreadCache(database)

    async def create(self, caller: Caller, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> list[Thread]:
        rows = await self._database.write_on(metadata_by_id, threads.create, caller.id, metadata_by_id)
        return list(owned(caller.id, metadata_by_id, rows).values())

    async def get(self, caller: Caller, ids: Collection[str]) -> dict[str, Thread]:
        return owned(caller.id, ids, await self._database.read(threads.find, ids))

    async def search(self, caller: Caller, wanted: ThreadFilter, limit: int, offset: int) -> list[Thread]:
        def page(db: Connection) -> list[Thread]:
            matches = filter(
                wanted.matches, map(thread_of, threads.candidates(db, caller.id, wanted.metadata, wanted.ids))
            )
            return list(islice(matches, offset, offset + limit))

        return await self._database.read(page)

    async def read(self, caller: Caller, thread_id: str) -> list[ThreadMessage]:
        return await self._database.read(threads.read, caller.id, thread_id)

    async def delete(self, caller: Caller, thread_id: str) -> None:
        def remove(db: Connection) -> None:
            owned(caller.id, [thread_id], threads.find(db, [thread_id]))
            threads.remove(db, thread_id)

        await self._database.write_on([thread_id, DELETIONS], remove)
        self.cached.forget(thread_id)

    def record(
        self, db: Connection, owner: str, thread_id: str, messages: Sequence[ThreadMessage]
    ) -> StoredAnswer | None:
        placements = [each for message in messages for each in bodies.add(db, owner, message, [thread_id])]
        if not threads.append(db, placements):
            # Either some id was there already, or the thread was deleted as the turn began.
            owned(owner, [thread_id], threads.find(db, [thread_id]))
            return None
        text = messages[-1]["content"] if messages else None
        return StoredAnswer(placements[-1]["message_seq"], text) if text and isinstance(text, str) else None

    def deliver(self, db: Connection, owner: str, thread_ids: Collection[str]) -> None:
        threads.append(db, inbox.take(db, thread_ids))
        # Every turn ends in a delivery to its own thread, so this covers what `record` has added too.
        threads.touch(db, owner, thread_ids)

    async def flush(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """Do nothing, as `deliver` leaves no notice waiting for an idle thread."""

    def flush_soon(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """Do nothing, for the same reason as `flush`."""

    def abandon(self, owner: str, thread_id: str) -> None:
        """Do nothing, as an embedded turn dies with its process."""
