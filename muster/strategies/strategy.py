"""What every strategy is, the run as a strategy sees it, typed answers, and what several strategies have in common."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from muster import observability
from muster.agents.agent import Agent
from muster.agents.backend import ChatMessages, Prompt
from muster.context import ContextPolicy, keep_end
from muster.exceptions import AgentError, AgentNotFound, StrategyError
from muster.json_schema import checked_schema, violations
from muster.memory import MessageStore, statement
from muster.run.budget import RunLimits
from muster.run.context import Response, RunContext
from muster.run.events import UPSTREAM_ERROR, PlanDecided, PlanProposed, TurnFinished
from muster.run.turn import Answer, Turn, TurnSpec
from muster.run.views import PlannedTask, StopReason, Winner
from muster.teams.turns import TeamThreads
from muster.usage import Usage
from muster.validation import as_json, problem_text, read_models_json, split_commas

_FORMAT = "Write it as one JSON value that is valid against this JSON Schema, with no words around it:\n{schema}"
_FENCED = re.compile(r"^ *```(?:json)? *\r?\n(.*?)^ *``` *\r?$", re.S | re.M | re.I)
_PROBLEMS_SHOWN = 5

MAX_PLANS = 8
"""The default of `max_rounds`."""

Rounds = Annotated[int, AfterValidator(lambda rounds: max(rounds, 1))]
Names = Annotated[list[str], BeforeValidator(split_commas)]
"""Empty means the default."""


class InvalidOutput(Exception):
    """Its message says what is wrong, for the model and for the user."""


@dataclass(frozen=True, slots=True)
class OutputSchema:
    schema: dict[str, Any]
    model: type[BaseModel] | None = None

    @classmethod
    def of(cls, given: object) -> "OutputSchema":
        """From a JSON Schema or a pydantic model. Raises `StrategyError`."""
        if isinstance(given, type) and issubclass(given, BaseModel):
            return cls(given.model_json_schema(), given)
        try:
            if not isinstance(given, dict):
                raise ValueError("Give a JSON Schema as a dict, or a pydantic model")
            return cls(checked_schema(given))
        except ValueError as error:
            raise StrategyError(f"output_schema: {error}.") from None

    @property
    def format(self) -> str:
        """The sentence that asks for it."""
        return _FORMAT.format(schema=as_json(self.schema).decode())

    async def read(self, reply: str) -> tuple[Any, str]:
        """Return the value in a reply, and its JSON. Raises `InvalidOutput` or `Unverifiable`.

        JSON amid words counts only in the reply's one code block. Elsewhere it may be an example, or a citation.
        """
        blocks = _FENCED.findall(reply) if reply.count("```") == 2 else []
        try:
            value = read_models_json(blocks[0] if blocks else reply)
        except ValueError as error:
            raise InvalidOutput(f"It is not JSON alone: {error}.") from None
        if self.model:
            try:
                return self.model.model_validate_json(text := as_json(value)), text.decode()
            except ValidationError as error:
                raise InvalidOutput(" ".join(map(problem_text, error.errors()[:_PROBLEMS_SHOWN]))) from None
        if problems := await violations(value, self.schema):
            raise InvalidOutput(" ".join(problems))
        return value, as_json(value).decode()


@dataclass(frozen=True, slots=True)
class AgentTurn:
    """The `TurnHandler` for an agent with no thread."""

    agent: Agent
    prompt: Prompt

    def estimate(self, turn: Turn) -> Usage:
        try:
            return self.agent.estimate(self.prompt)
        except (AgentError, ValueError):  # It has no usable backend. Its call will say so, and cost nothing.
            return Usage()

    async def answer(self, turn: Turn) -> Answer:
        return await self.agent.answer(self.prompt, turn)

    async def settle(self, turn: Turn) -> None:
        """The journal holds all that there is to store."""


@dataclass
class Run:
    """A strategy reaches the world only through this, so the same responses give the same run."""

    prompt: str
    team: Mapping[str, Agent]
    """In the order of registration."""
    context: RunContext
    limits: RunLimits
    policy: ContextPolicy | None = None
    transcript: MessageStore = field(default_factory=MessageStore)
    """The memory as it was when the run began, followed by `said`. No other run writes to it."""
    threads: TeamThreads | None = None
    """A server's threads, for the strategy `leader`."""
    approve_plans: bool = False
    max_plans: int = MAX_PLANS
    output: OutputSchema | None = None

    said: list[dict[str, Any]] = field(default_factory=list)
    """What this run adds to the memory."""
    records: list[dict[str, Any]] = field(default_factory=list)
    """The result's `rounds`."""
    trace_tasks: list[observability.Task] = field(default_factory=list)
    responses: list[Response] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    """Work that was asked for and not done, other than by a failed call. It makes the result `partial`."""
    warnings: list[str] = field(default_factory=list)

    @property
    def max_chars(self) -> int | None:
        return self.policy.max_chars if self.policy else None

    async def ask(
        self, agent: str, message: object, context: ChatMessages | None = None, *, final: bool = False, **labels: Any
    ) -> Response:
        """Take one turn. `labels` are its `part`, `round` and `task_id`, by which it is recorded and replayed.

        `final` marks a turn whose reply may be the run's answer, and so is asked for in the run's output schema.
        """
        prompt = Prompt.of(message, context, verbatim=False if self.context.streams else None)
        if final and self.output:
            prompt = replace(prompt, instructions=f"Your reply is read by a program. {self.output.format}")
            labels["output_schema"] = self.output.schema
        return await self.context.take_turn(TurnSpec(agent, message, **labels), AgentTurn(self.team[agent], prompt))

    async def ask_all(self, message: object, context: ChatMessages | None = None, **labels: Any) -> list[Response]:
        """Ask the whole team at once."""
        return await gather_in_order(self.ask(name, message, context, **labels) for name in self.team)

    def missed_steering(self, planned: Response) -> bool:
        """Whether a leader or a supervisor must be asked again, as it wrote without the user's latest message."""
        state, start = self.context.journal.state, planned.turn.start
        if planned.error or planned.heard >= len(state.steering):
            return False
        if state.find(self.context.next_key(TurnSpec(start.agent, "", str(start.part), start.round))):
            return True
        # In a replay, the message may have come after the run had gone on from that turn.
        return start.round not in state.plans and start.turn_id == state.own_turns[-1].start.turn_id

    async def propose(self, number: int, tasks: list[PlannedTask], agents: list[str]) -> PlanDecided:
        """Return the decision on the plan of that round. `agents` are those that an edited plan may name."""
        return await self.context.pause(
            PlanProposed(round=number, dispatches=tasks, agents=agents, waiting=self.approve_plans)
        )

    def cut(self, *parts: str) -> tuple[str, ChatMessages | None]:
        """The prompt and `parts` as one message within the policy's limit, and the context to send with it.

        The oldest text goes first. That is the prompt, so a message that was cut has the whole prompt as its context.
        """
        whole = "\n\n".join((self.prompt, *parts))
        message = keep_end(whole, self.max_chars)
        return message, None if message == whole else [{"role": "user", "content": self.prompt}]

    def remember(self, role: str, content: object, agent: str | None = None) -> None:
        self.said.append(self.transcript.add(role, content, agent))

    def record(self, record: dict[str, Any], responses: Collection[Response], *, remember: bool = True) -> None:
        """Add a record to `rounds`, with the responses that it shows.

        Where a limit stopped one of them, this raises it. The record is then kept only if it has finished work.
        """
        stop = next((response.stop for response in responses if response.stop), None)
        if not stop or successes(responses):
            self.records.append(record | {"incomplete": True} if stop else record)
            self.trace_tasks.append(_traced(record, failed=any(response.error for response in responses)))
        self.responses += responses
        for response in successes(responses) if remember else ():
            self.remember("assistant", response.value, response.agent)
        if stop:
            raise stop

    def all_warnings(self) -> list[str]:
        """Return what the answer lacks: the strategy's own warnings, and those that any turn can give."""
        state, budget = self.context.journal.state, self.context.budget
        found = [*self.omissions, *self.warnings]
        for turn in state.turns.values():
            name = turn.start.agent
            found += turn.end.warnings if isinstance(turn.end, TurnFinished) else ()
            if isinstance(turn.end, TurnFinished) and turn.end.truncated:
                found.append(f"A reply of {name} ends at its model's length limit.")
            elif isinstance(turn.end, TurnFinished) and turn.end.question:
                found.append(f"A reply of {name} is a question.")
            if budget.max_cost is not None and not budget.pricer and turn.usage.total_tokens and not turn.usage.cost:
                found.append(f"max_cost does not count {name}, whose model has no price.")
        return list(dict.fromkeys([*found, *state.tool_warnings()]))


class Verdict(NamedTuple):
    final: str
    failure: str | None = None
    """Why `final` is no answer."""
    winner: Winner | None = None
    stop_reason: StopReason | None = None
    """Where something other than an answer or a failed call has ended the run."""
    error: str = UPSTREAM_ERROR
    """The `failure` as a phrase that stays the same between versions."""
    given_by: Sequence[Response] = ()
    """The turns whose replies make up `final`."""
    ask_again: Callable[[str, Mapping[str, Any]], Awaitable[Response]] | None = None
    """Has the answer's author write it again, given a request and the turn's labels. Default: in a fresh turn."""
    output: Any = None

    @classmethod
    def by(cls, deciding: Response, reason: str = "It gave the last answer.", **more: Any) -> "Verdict":
        if deciding.error:
            return cls(str(deciding.value), f"{deciding.agent} failed: {deciding.error}")
        winner = Winner(agent=deciding.agent, decided_by=deciding.turn.start.part or "turn", reason=reason, **more)
        return cls(str(deciding.value), winner=winner, given_by=[deciding])

    @classmethod
    def nobody_answered(cls, final: str, responses: Collection[Response]) -> "Verdict":
        return cls(final, f"No agent answered. {cls.by(next(iter(responses))).failure}")


class Strategy(BaseModel, ABC):
    """Its fields are its options. Others are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    name: ClassVar[str]
    reads_memory: ClassVar[bool] = False

    @abstractmethod
    def check(self, team: Collection[str], limits: RunLimits) -> None:
        """Raise where this team cannot play, before any call is made."""

    @abstractmethod
    async def play(self, run: Run) -> Verdict: ...

    def _need(self, count: int, agents: Collection[str]) -> None:
        if len(agents) < count:
            needed = "one agent" if count == 1 else "two agents"
            raise StrategyError(f"The strategy {self.name} needs at least {needed}, and has {len(agents)}.")


def check_names(option: str, names: Iterable[str | None], team: Collection[str]) -> None:
    if unknown := next((name for name in names if name and name not in team), None):
        raise AgentNotFound(f"{option}: agent {unknown!r} is not registered. Use one of: {', '.join(team)}.")


def check_rounds(rounds: int, limits: RunLimits, option: str = "rounds") -> None:
    if rounds > limits.rounds:
        raise StrategyError(f"{option}: at most {limits.rounds}. Ask for fewer, or raise limits.rounds.")


def check_order(order: Collection[str], team: Collection[str], limits: RunLimits) -> None:
    if len(order) > limits.team_agents:
        raise StrategyError(f"order: at most {limits.team_agents} names. List fewer, or raise limits.team_agents.")
    check_names("order", order, team)


def chosen(given: str | None, usual: str, team: Collection[str]) -> str:
    """Who plays a part: the agent given, else the one named for the part, else the first."""
    return given or (usual if usual in team else next(iter(team)))


def statements(responses: Iterable[Response]) -> str:
    return "\n\n".join(statement(response.agent, response.value) for response in successes(responses))


async def gather_in_order(calls: Iterable[Awaitable[Response]]) -> list[Response]:
    """Start the calls in order. Should one raise, the others do not go on without their run."""
    tasks = list(map(asyncio.ensure_future, calls))
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise


def successes(responses: Iterable[Response]) -> list[Response]:
    return [response for response in responses if not response.error]


def by_agent(responses: Iterable[Response]) -> dict[str, Any]:
    return {response.agent: response.value for response in responses}


def _traced(record: Mapping[str, Any], *, failed: bool) -> observability.Task:
    name, kind = (f"round {record['round']}", record["kind"]) if "round" in record else (str(record["step"]),) * 2
    return observability.Task(name, kind, "error" if failed else "ok", record.get("agent"))
