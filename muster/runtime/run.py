"""A run as its strategy sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from muster import observability
from muster.agents.agent import Agent
from muster.agents.backend import ChatMessages
from muster.context import ContextPolicy, keep_end
from muster.memory import MessageStore
from muster.runtime.calls import Calls, Response
from muster.runtime.limits import RunLimits
from muster.runtime.scheduler import Wait
from muster.runtime.task import TaskPlan


class Review(NamedTuple):
    """What a person made of a plan."""

    plan: TaskPlan | None
    """The one to run. None asks for another."""
    feedback: str | None = None


@dataclass
class Run:
    """A strategy reaches the world only through `calls`, `wait` and `review`: the same responses give the same run."""

    prompt: str
    team: Mapping[str, Agent]
    """In the order of registration."""
    calls: Calls
    policy: ContextPolicy | None
    limits: RunLimits
    transcript: MessageStore
    """The memory as it was when the run began, followed by `said`. No other run writes to it."""
    wait: Wait = asyncio.wait
    review: Callable[[TaskPlan, Sequence[str]], Awaitable[Review]] | None = None
    """Is shown each plan before it runs, with the workers that it could use."""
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

    async def ask(self, agent: str, message: str, context: ChatMessages | None = None) -> Response:
        return await self.calls.make(self.team[agent], message, context)

    async def ask_all(self, message: str, context: ChatMessages | None = None) -> list[Response]:
        """The whole team at once."""
        return await together(self.ask(name, message, context) for name in self.team)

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


async def together(calls: Iterable[Awaitable[Response]]) -> list[Response]:
    """Started in order. Should one raise, the others do not go on without their run."""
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
