"""What a leader and a specialist do in a turn on their thread, and the threads that the library keeps in memory."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Protocol

from muster.agents.agent import Agent
from muster.agents.backend import Prompt
from muster.exceptions import AgentError, error_in
from muster.messages import ASK_USER
from muster.run.context import Response, RunContext
from muster.run.events import TurnEnd, TurnFailed
from muster.run.journal import Step, recorded_messages
from muster.run.turn import Answer, Turn, TurnSpec
from muster.run.views import PlannedTask
from muster.teams.context import PromptSources, ThreadContext
from muster.teams.dispatch import DISPATCH_TOOL, BadDispatch, Dispatch, read_dispatches
from muster.teams.messages import (
    MessageKind,
    ThreadMessage,
    for_model,
    for_thread,
    kind_of,
    notice_message,
    user_message,
)
from muster.teams.notices import (
    ALL_REPORTED,
    NO_ANSWER,
    RESUMED,
    Notice,
    Notices,
    Outcome,
    Team,
    Wording,
    correction_text,
    failure_message,
)
from muster.teams.prompts import Member, plan
from muster.teams.summaries import MemorySummaries
from muster.tools.toolbox import InputNeeded
from muster.usage import Usage


class InvalidDispatch(AgentError):
    """The leader's plan was still unusable after a correction."""

    phrase = "invalid dispatch"


@dataclass(frozen=True, slots=True)
class TeamTurn:
    """What one member of a team is asked."""

    agent: str
    message: str
    """A specialist's task, or the user's words for a leader. Empty where a run only asks its leader to go on."""
    leads: bool
    all_reported: bool = False
    """Whether all the tasks that the leader handed out have ended."""
    note: str = ""
    """What a run tells its leader, such as that the plan was rejected. Its thread keeps this, hidden from people."""
    feedback: str = ""
    """The user's own words within `note`, which are sent to the specialists too."""
    instruction: str = ""
    """What a run asks of its leader in this turn alone."""


@dataclass(frozen=True, slots=True)
class Exchange:
    """Messages for an agent to answer. Most turns have one exchange, and a leader that is corrected has two."""

    id: str
    messages: Sequence[ThreadMessage]
    instruction: ThreadMessage | None = None
    """A message that follows `messages`, and is kept out of the stored thread where possible."""
    notices: Sequence[Notice] = ()
    """Posted once the exchange is accepted, so that a turn which is refused leaves no trace."""


@dataclass(frozen=True, slots=True)
class TurnResult:
    """The result of a successful team turn, with the notices to post and the tasks to hand out."""

    outcome: Outcome
    notices: Sequence[Notice] = ()
    dispatches: Sequence[Dispatch] = ()

    def answer(self) -> Answer:
        outcome, tasks = self.outcome, [PlannedTask(agent=agent, task=task) for agent, task in self.dispatches]
        text, asks = outcome.question or outcome.text, bool(outcome.question)
        return Answer(text, truncated=outcome.truncated, cached=outcome.cached, question=asks, dispatches=tasks)


class LockedThread(Protocol):
    """An agent's thread, while a turn holds it."""

    async def send(self, exchange: Exchange) -> Outcome:
        """Store the exchange's messages, and have the agent answer them."""

    async def keep(self, outcome: Outcome) -> None:
        """Store an answer before the turn's end, for the next exchange to see."""


async def take_team_turn(
    thread: LockedThread, notices: Notices, asked: TeamTurn, turn: Turn, most_tasks: int
) -> TurnResult:
    """Take a leader's or a specialist's turn on its thread. A leader whose plan is unusable is corrected once.

    The notices of a leader's dispatches are not posted here, but by whoever carries the dispatches out.
    """
    if not asked.leads:
        outcome = await _send(thread, Exchange(turn.id, [user_message(f"{turn.origin}-message", asked.message)]), turn)
        return TurnResult(outcome, [notices.result(turn.id, asked.agent, asked.message, outcome)])

    specialists = notices.team.without(asked.agent)
    # A typed answer may look like a plan, so there only what is marked as one counts.
    read = partial(
        read_dispatches, specialists=specialists, limit=most_tasks, marked=turn.spec.output_schema is not None
    )
    # The turn resumes after a pause, during which the thread may have had other questions.
    if "correction" in turn.steps:
        question = RESUMED.format(message=asked.message) if asked.message else asked.note
        resumed = [_reminder(asked, f"{turn.id}-resumed", question)] if question else []
    else:
        resumed = []
        outcome = await _send(thread, _question(notices, asked, turn), turn)
        try:
            return TurnResult(outcome, dispatches=read(_since_the_user_spoke(outcome)))
        except BadDispatch as problem:
            turn.run.journal.put(turn.key, "correction", str(problem))
            await thread.keep(outcome)

    turn.begin_exchange("corrected")
    text = correction_text(str(turn.steps["correction"]), specialists)
    correction = notice_message(f"{turn.id}-correction", text, MessageKind.CORRECTION, asked.agent)
    last_call = (
        _instruction(asked, f"{turn.id}-last-call") if turn.spec.stop_reason or turn.spec.output_schema else None
    )
    outcome = await _send(thread, Exchange(f"{turn.id}-corrected", [*resumed, correction], last_call), turn)
    try:
        return TurnResult(outcome, dispatches=read(_since_the_user_spoke(outcome)))
    except BadDispatch as again:
        raise InvalidDispatch(
            f"The leader's dispatch could not be used, also after a correction: {again}. "
            "Ask again, or give it a stronger model."
        ) from None


def _since_the_user_spoke(outcome: Outcome) -> Sequence[ThreadMessage]:
    """Return the leader's messages that may hold its plan: those since the user last answered or steered.

    If the leader forwarded a specialist's result, none of its messages counts.
    """
    written = () if outcome.is_forwarded else outcome.messages
    spoke = (
        at for at, each in enumerate(written) if kind_of(each) == MessageKind.STEERING or each.get("name") == ASK_USER
    )
    return written[max(spoke, default=0) :]


async def _send(thread: LockedThread, exchange: Exchange, turn: Turn) -> Outcome:
    """Send an exchange.

    With `ask_user`, a question from a remote upstream's agent pauses the turn, and the user's answer is sent as the
    next exchange.
    """
    while True:
        step = f"question{exchange.id.removeprefix(turn.id)}"
        if step not in turn.steps:
            outcome = await thread.send(exchange)
            if not (outcome.question and "question" in turn.run.waits_for):
                return outcome
            turn.run.journal.put(turn.key, step, outcome.question)
            await thread.keep(outcome)
        number = sum(name.startswith("question") for name in takewhile(step.__ne__, turn.steps)) + 1
        decided = turn.ask(f"{turn.id}-question-{number}", kind="question", question=turn.steps[step])
        answer = user_message(f"{decided.id}-answer", NO_ANSWER if decided.answer is None else decided.answer)
        exchange = Exchange(f"{turn.id}-answer-{number}", [answer])


def _question(notices: Notices, asked: TeamTurn, turn: Turn) -> Exchange:
    # Without `ALL_REPORTED`, small models respond to the results by handing out the same tasks again.
    reminders = {"reminder": ALL_REPORTED if asked.all_reported else "", "note": asked.note}
    messages = [_reminder(asked, f"{turn.origin}-{name}", text) for name, text in reminders.items() if text]
    messages += [user_message(f"{turn.origin}-message", asked.message)] if asked.message else []
    # A remote upstream's run is found again by the id of its last message, so that id is as in release 0.1.0.
    instruction = _instruction(asked, f"{turn.id}-instruction" if asked.message else f"{turn.id}-message")
    said = asked.message or asked.feedback
    return Exchange(turn.id, messages, instruction, [notices.request(turn.origin, asked.agent, said)] if said else [])


def _instruction(asked: TeamTurn, message_id: str) -> ThreadMessage | None:
    return _reminder(asked, message_id, asked.instruction) if asked.instruction else None


def _reminder(asked: TeamTurn, message_id: str, text: str) -> ThreadMessage:
    return notice_message(message_id, text, MessageKind.REMINDER, asked.agent)


async def answer_on_thread(
    agent: Agent,
    history: Sequence[ThreadMessage],
    new: Sequence[ThreadMessage],
    turn: Turn,
    sources: PromptSources | None,
    leader_skill: str | None = None,
    stop_skills: frozenset[str] = frozenset(),
) -> Outcome:
    """Have `agent` answer `new` after `history`. The agent acts as the leader if `leader_skill` is given.

    Without `sources`, its model is sent the thread as it is stored.
    """
    leads = leader_skill is not None
    prompt = Prompt((), leader_skill or "", DISPATCH_TOOL if leads else None, stop_skills)
    if sources:
        prompt = replace(prompt, builder=ThreadContext(history, new, turn, sources, leader_skill))
    else:
        prompt = replace(prompt, messages=for_model(history, new, leading=leads))
    answer = await agent.answer(prompt, turn)
    if failure := error_in(answer.value):
        raise AgentError(f"Agent {agent.name!r} failed: {failure}")
    is_empty = answer.value is None or not str(answer.value).strip()
    if is_empty and not agent.calls_model and not answer.usage.total_tokens:
        raise AgentError(f"Agent {agent.name!r} gave an empty answer.")
    written = [for_thread(message, reply) for message, reply in turn.messages.values()]
    return Outcome(
        written, str(answer.value), answer.truncated, answer.stopped_on, None, answer.cached, answer.is_forwarded
    )


class TeamThreads(Protocol):
    """A team's threads, as the leader strategy uses them."""

    @property
    def leader(self) -> str: ...

    @property
    def specialists(self) -> list[str]: ...

    async def take_turn(self, spec: TurnSpec, asked: TeamTurn) -> Response:
        """Take a turn on its agent's thread. The team is notified of a result, and the leader of a failure."""

    def announce(self, number: int, dispatches: Sequence[Dispatch]) -> None:
        """Notify the team that the plan of round `number` is being carried out."""


def likely_usage(run: RunContext) -> Usage:
    """Estimate a turn on a thread as the costliest turn so far, since its prompt is not built yet."""
    spent = (turn.usage for turn in run.journal.state.calls)
    return max(spent, key=lambda usage: (usage.cost, usage.total_tokens), default=Usage())


@dataclass(slots=True)
class _Thread:
    messages: list[ThreadMessage] = field(default_factory=list)
    inbox: list[ThreadMessage] = field(default_factory=list)
    """Notices wait here for the thread's next turn."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, messages: Iterable[ThreadMessage]) -> None:
        """Append the messages that the thread does not have yet. A resumed turn adds some a second time."""
        known = {message["id"] for message in self.messages}
        self.messages += {each["id"]: each for each in messages if each["id"] not in known}.values()


class MemoryThreads:
    """`TeamThreads` in memory, which last for one run. The leader's thread starts with `history`."""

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
    """The `TurnHandler`, and the `LockedThread`, for one turn on `MemoryThreads`."""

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
