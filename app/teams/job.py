"""The leader loop: the leader, then all its dispatches at once, then the leader again, until it answers."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import orjson

from app.teams import wording
from app.teams.assembly import DEFAULT_LEADER
from app.teams.router import TeamTurn
from app.teams.team import Team
from app.upstream.messages import in_our_shape, text_of
from muster import sse
from muster.exceptions import DSMAError
from muster.models.usage import Usage

_MAX_FRAME_BYTES = 256 * 2**20
"""A `values` frame holds a whole thread."""


class Gateway(Protocol):
    """The router as a client sees it, in this process or over HTTP. A refusal raises `DSMAError`."""

    async def specialists(self) -> list[str]: ...

    async def assemble(self, agent_names: Sequence[str]) -> Team: ...

    def stream(self, asked: TeamTurn) -> AsyncGenerator[bytes]: ...


@dataclass(slots=True, eq=False)
class TurnLog:
    agent: str
    message: str
    leads: bool
    text: str = ""
    """The agent's last message."""
    dispatches: list[tuple[str, str]] = field(default_factory=list)
    truncated: bool = False
    usage: Usage = field(default_factory=Usage)
    error: str | None = None


class Watcher:
    """Follows a job. Every method does nothing until overridden."""

    def started(self, turn: TurnLog) -> None: ...

    def wrote(self, turn: TurnLog, text: str) -> None: ...

    def ended(self, turn: TurnLog) -> None: ...


@dataclass(slots=True)
class Job:
    """One question to a team. What it has done so far can be read also after it has failed."""

    watcher: Watcher
    model: str | None = None
    turns: list[TurnLog] = field(default_factory=list)
    team: Team | None = None
    answer: str | None = None

    @property
    def usage(self) -> Usage:
        return sum((turn.usage for turn in self.turns), Usage())

    async def run(self, gateway: Gateway, question: str, agent_names: Sequence[str], max_rounds: int) -> None:
        """Sets `answer`, or raises `DSMAError`. With no `agent_names`, every specialist is on the team."""
        if not (names := agent_names or await gateway.specialists()):
            raise DSMAError("There are no specialists. Add some under `agents` in the config.")
        self.team = await gateway.assemble(names)
        take_turn = partial(self._turn, gateway, self.team)
        done: list[set[tuple[str, str]]] = []
        leader = await take_turn(DEFAULT_LEADER, question, leads=True)
        for rounds_left in reversed(range(max_rounds)):
            if not leader.dispatches:
                break
            repeated = set(leader.dispatches) in done
            if not repeated:
                work = await asyncio.gather(*(take_turn(*pair, leads=False) for pair in leader.dispatches))
                # Trying a failed task again is no repeat.
                done += [] if any(turn.error for turn in work) else [set(leader.dispatches)]
            last = repeated or not rounds_left
            leader = await take_turn(DEFAULT_LEADER, wording.LAST_CALL if last else wording.ASK_AGAIN, leads=True)
            if last:
                break
        if leader.error or leader.dispatches:
            raise DSMAError(leader.error or "The leader kept handing out tasks, and gave no answer.")
        self.answer = leader.text

    async def _turn(self, gateway: Gateway, team: Team, agent: str, message: str, *, leads: bool) -> TurnLog:
        turn = TurnLog(agent, message, leads)
        self.turns.append(turn)
        self.watcher.started(turn)
        try:
            await self._follow(turn, gateway.stream(TeamTurn(team, agent, message, leads, self.model)))
        except DSMAError as error:
            turn.error = str(error)
        self.watcher.ended(turn)
        return turn

    async def _follow(self, turn: TurnLog, stream: AsyncGenerator[bytes]) -> None:
        frames = sse.FrameReader(_MAX_FRAME_BYTES)
        last_frame = None
        async with aclosing(stream):
            async for chunk in stream:
                for event in filter(None, map(sse.parse, frames.feed(chunk))):
                    data = orjson.loads(event.data)
                    if event.name == "error":
                        raise DSMAError(data["message"])
                    if event.name == "messages" and _is_the_agents(*data):
                        self._hear(turn, data[0])
                    elif event.name == "values":
                        turn.text = _last_words(data.get("messages") or [])
                    elif not event.name:
                        last_frame = data
        if last_frame is None:
            raise DSMAError("The stream ended before the turn did. Is the server still running?")
        turn.text = last_frame.get("question") or turn.text
        turn.truncated = last_frame.get("truncated", False)
        turn.dispatches = [(agent, task) for agent, task in last_frame["status"]] if turn.leads else []

    def _hear(self, turn: TurnLog, chunk: dict[str, Any]) -> None:
        if text := text_of(chunk):
            self.watcher.wrote(turn, text)
        if counted := chunk.get("usage_metadata"):
            estimated = chunk.get("response_metadata", {}).get("usage_estimated", False)
            turn.usage += Usage(counted["input_tokens"], counted["output_tokens"], estimated=estimated)


def _is_the_agents(message: dict[str, Any], about: dict[str, Any]) -> bool:
    """DeerFlow streams titles and summaries in the same way."""
    aside = any(tag.startswith("middleware:") for tag in about.get("tags") or ())
    return message.get("type") == "AIMessageChunk" and not aside


def _last_words(thread: Sequence[Any]) -> str:
    messages = (in_our_shape(message, 0) for message in reversed(thread))
    return next((text_of(message) for message in messages if message["type"] == "ai"), "")
