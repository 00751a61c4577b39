"""Runs a turn on a thread of our own, and streams it as a LangGraph server would."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from app.auth.caller import Caller
from app.settings import Settings
from app.store.database import Database
from app.upstream import frames
from app.upstream.embedded.catalog import EmbeddedCatalog
from app.upstream.embedded.engine import Engine
from app.upstream.embedded.narrator import Narrator
from app.upstream.embedded.threads import EmbeddedThreads
from app.upstream.messages import ThreadMessage
from app.upstream.protocol import Finding, Outcome, Relay, TurnInput
from app.upstream.roster import Roster
from muster import sse
from muster.agents.builder import Builder
from muster.models.usage import Usage

_NODES = {"AIMessageChunk": {"langgraph_node": "model"}, "tool": {"langgraph_node": "tools"}}


class EmbeddedUpstream:
    directory = None

    def __init__(self, settings: Settings, database: Database, builder: Builder) -> None:
        self.catalog = EmbeddedCatalog(settings, Roster(settings, database))
        self.threads = EmbeddedThreads(database)
        self._engine = Engine(settings, builder)

    def running(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: Relay) -> Outcome:
        config = await self.catalog.config_of(caller, turn.agent)
        history = await self.threads.read(caller, turn.thread_id)
        if turn.earlier:
            # Given again as new, they are still what the model is to answer.
            given = {message["id"] for message in turn.messages}
            history = [message for message in history if message["id"] not in given]
        known = {message["id"] for message in history}
        new = [message for message in turn.messages if message["id"] not in known]
        narrator = _Streamer(turn, relay)
        answer = await self._engine.answer(config, history, replace(turn, messages=new), narrator)
        state = {"messages": [*history, *new, *narrator.messages]}
        closing_frames = (sse.encode("values", state) if turn.sends_values else b"") + frames.END
        return Outcome(
            turn.id, narrator.messages, str(answer.value), closing_frames, answer.truncated, answer.stopped_on
        )

    async def check_ready(self) -> None:
        """It is ready whenever the database is."""

    async def examine(self) -> AsyncIterator[Finding]:
        yield Finding("ok", "upstream", "embedded")


class _Streamer(Narrator):
    def __init__(self, turn: TurnInput, relay: Relay) -> None:
        super().__init__(turn.id)
        self._turn = turn
        self._relay = relay
        self._begun = False

    async def accepted(self) -> None:
        if not self._begun:
            self._begun = True
            await self._relay.begin(self._turn.id, frames.metadata(self._turn.id, self._turn.thread_id))

    def spent(self, usage: Usage) -> None:
        self._relay.spend(usage)

    def tell(self, message: ThreadMessage) -> None:
        if self._turn.sends_tokens:
            self._relay.send(sse.encode("messages", (message, _NODES[message["type"]])))
