"""The threads that the strategy `leader` works on, and their form in memory for a program with no server."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from muster.agents.agent import Agent
from muster.run.context import Response, RunContext
from muster.run.events import TurnEnd, TurnFailed
from muster.run.journal import Step, recorded_messages
from muster.run.turn import Answer, Turn, TurnSpec
from muster.teams.context import PromptSources
from muster.teams.dispatch import Dispatch
from muster.teams.messages import ThreadMessage, for_thread, user_message
from muster.teams.notices import Notice, Notices, Outcome, Team, failure_message
from muster.teams.prompts import Member, plan
from muster.teams.summaries import MemorySummaries
from muster.teams.turns import Exchange, TeamTurn, answer_on_thread, take_team_turn
from muster.teams.wording import Wording
from muster.tools.toolbox import InputNeeded
from muster.usage import Usage


class TeamThreads(Protocol):
    @property
    def leader(self) -> str: ...

    @property
    def specialists(self) -> list[str]: ...

    async def take_turn(self, spec: TurnSpec, asked: TeamTurn) -> Response:
        """Take a turn of the run on its agent's thread. The team hears of its result, and the leader of its failure."""

    def announce(self, number: int, dispatches: Sequence[Dispatch]) -> None:
        """Tell the team that the plan of that round is being carried out."""


def likely_usage(run: RunContext) -> Usage:
    """Estimate a turn on a thread, whose prompt is not known yet: as much as the dearest turn so far."""
    spent = (turn.usage for turn in run.journal.state.calls)
    return max(spent, key=lambda usage: (usage.cost, usage.total_tokens), default=Usage())


@dataclass(slots=True)
class _Thread:
    messages: list[ThreadMessage] = field(default_factory=list)
    inbox: list[ThreadMessage] = field(default_factory=list)
    """Notices wait here for the thread's next turn."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, messages: Iterable[ThreadMessage]) -> None:
        """A turn that goes on after a pause gives some of them again."""
        known = {message["id"] for message in self.messages}
        self.messages += {each["id"]: each for each in messages if each["id"] not in known}.values()


class MemoryThreads:
    """`TeamThreads` that last as long as one run. `history` opens the leader's."""

    def __init__(
        self,
        run: RunContext,
        agents: Mapping[str, Agent],
        leader: str,
        history: Iterable[ThreadMessage],
        words: Wording,
        leader_skill: str,
        most_tasks: int,
    ) -> None:
        self.run, self.agents, self.leader = run, agents, leader
        self.leader_skill, self.most_tasks = leader_skill, most_tasks
        self.notices = Notices(words, Team({name: name for name in agents}))
        self.specialists = self.notices.team.without(leader)
        self.threads = {name: _Thread() for name in agents}
        self.summaries = MemorySummaries()
        self.duties = {name: agents[name].description or agents[name].role or "" for name in self.specialists}
        self.post(self.notices.briefings(run.id, leader, self.duties))
        self.threads[leader].inbox += history

    async def members(self) -> list[Member]:
        tools = await asyncio.gather(*(self.agents[name].tool_names() for name in self.specialists))
        return list(map(Member, self.specialists, self.duties.values(), tools))

    async def take_turn(self, spec: TurnSpec, asked: TeamTurn) -> Response:
        earlier = self.run.journal.state.find(self.run.next_key(spec))
        if earlier and earlier.end:
            self._restore(asked, earlier.start.key, earlier.end)
        return await self.run.take_turn(spec, _MemoryTurn(self, asked, self.threads[asked.agent]))

    def announce(self, number: int, dispatches: Sequence[Dispatch]) -> None:
        self.post(self.notices.dispatches(f"{self.run.id}-plan-{number}", self.leader, dispatches))

    def post(self, notices: Iterable[Notice]) -> None:
        for message, thread_ids in notices:
            for thread_id in thread_ids:
                self.threads[thread_id].inbox.append(message)

    def notify_leader(self, asked: TeamTurn, end: TurnFailed, steps: Mapping[str, Step]) -> None:
        failure = failure_message(self.notices.wording, end.turn_id, asked.agent, asked.message, end.detail, steps)
        self.post([Notice(failure, [self.leader])])

    def _restore(self, asked: TeamTurn, key: str, end: TurnEnd) -> None:
        """Put a turn that an earlier attempt has ended back into the threads, from the run's journal."""
        thread, steps = self.threads[asked.agent], self.run.journal.steps[key]
        thread.add([*thread.inbox, *([user_message(f"{end.turn_id}-message", asked.message)] if asked.message else [])])
        thread.inbox = []
        thread.add(for_thread(*each) for each in recorded_messages(steps))
        if isinstance(end, TurnFailed):
            if not asked.leads:
                self.notify_leader(asked, end, steps)
            return
        text = plan([Dispatch(each.agent, each.task) for each in end.dispatches]) if end.dispatches else end.text
        thread.add([reply := user_message(f"{end.turn_id}-reply", text) | {"type": "ai"}])
        if not asked.leads:
            self.post(
                [self.notices.result(end.turn_id, asked.agent, asked.message, Outcome([reply], text, end.truncated))]
            )
        elif asked.message:
            self.post([self.notices.request(end.turn_id, asked.agent, asked.message)])


@dataclass(slots=True)
class _MemoryTurn:
    team: MemoryThreads
    asked: TeamTurn
    thread: _Thread
    turn: Turn = field(init=False)

    def estimate(self, turn: Turn) -> Usage:
        return likely_usage(turn.run)

    async def answer(self, turn: Turn) -> Answer:
        self.turn, thread = turn, self.thread
        async with thread.lock:
            thread.add(thread.inbox)
            thread.inbox = []
            try:
                turn_result = await take_team_turn(self, self.team.notices, self.asked, turn, self.team.most_tasks)
            except BaseException as stop:
                steps = recorded_messages(turn.steps, paused=isinstance(stop, InputNeeded))
                thread.add(for_thread(*each) for each in steps)
                raise
            await self.keep(turn_result.outcome)
        self.team.post(turn_result.notices)
        return turn_result.answer()

    async def settle(self, turn: Turn) -> None:
        if isinstance(end := turn.state.end, TurnFailed) and not self.asked.leads:
            self.team.notify_leader(self.asked, end, turn.steps)

    async def send(self, exchange: Exchange) -> Outcome:
        new = [*exchange.messages, *filter(None, [exchange.instruction])]
        history = [message for message in self.thread.messages if message not in new]
        self.thread.add(exchange.messages)
        self.team.post(exchange.notices)
        team, agent = self.team, self.team.agents[self.asked.agent]
        sources = PromptSources(team.summaries, team.specialists)
        if self.asked.leads:
            sources = replace(sources, members=team.members)
            return await answer_on_thread(agent, history, new, self.turn, sources, team.leader_skill)
        sources = replace(sources, leaders_thread=team.threads[team.leader].messages)
        return await answer_on_thread(agent, history, new, self.turn, sources)

    async def keep(self, outcome: Outcome) -> None:
        self.thread.add(outcome.messages)
