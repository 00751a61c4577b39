"""`AgentCoordinator`: a team, its memory and its traces."""

import asyncio
import secrets
import threading
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from muster.agents.agent import Agent
from muster.concurrency import run_blocking
from muster.context import ContextPolicy
from muster.exceptions import NoAgents
from muster.memory import MessageStore
from muster.observability import RunRegistry, Trace
from muster.run.budget import Budget, BudgetManager, RunLimits
from muster.run.context import RunContext
from muster.run.journal import MemoryJournal
from muster.runtime.events import RunEvent, RunFinished, RunStarted, streaming_to
from muster.security import error_text
from muster.strategies.choice import AUTO
from muster.strategies.execution import Execution
from muster.strategies.strategy import Run, by_agent

MEMORY_MESSAGES = 100
MEMORY_CHARS = 100_000


class AgentCoordinator:
    """Runs strategies over its agents. Any number of runs may be under way, on any threads or loops.

    `timeout` is the seconds that each agent call may take. `budget` applies afresh to each run that gives none.
    `strategy` and `rounds` stand in where a run gives none.
    """

    def __init__(
        self,
        memory: MessageStore | None = None,
        timeout: float | None = 15.0,
        context_policy: ContextPolicy | None = None,
        cache: bool = False,
        budget: Mapping[str, float | None] | BudgetManager | None = None,
        *,
        strategy: str = AUTO,
        rounds: int | None = None,
        limits: RunLimits | None = None,
    ) -> None:
        Budget.of(budget)
        self.memory = MessageStore(MEMORY_MESSAGES, MEMORY_CHARS) if memory is None else memory
        self.timeout = timeout
        self.context_policy = context_policy
        self.cache = cache
        self.default_budget = budget
        self.default_strategy = strategy
        self.default_rounds = rounds
        self.limits = limits or RunLimits()
        self.runs = RunRegistry()
        self._agents: dict[str, Agent] = {}
        self._lock = threading.Lock()

    @property
    def agents(self) -> list[Agent]:
        """In the order of registration."""
        with self._lock:
            return list(self._agents.values())

    @property
    def agent_names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    def register_agent(self, agent: Agent, replace: bool = True) -> None:
        """An agent that replaces another takes its place in the order. Runs under way keep the team that they had."""
        with self._lock:
            if not replace and agent.name in self._agents:
                raise ValueError(f"Agent {agent.name!r} is already registered. Rename it, or pass replace=True.")
            self._agents[agent.name] = agent
        if self.cache and agent.calls_model:
            agent.cache = True

    def unregister_agent(self, name: str) -> None:
        with self._lock:
            self._agents.pop(name, None)

    def get_agent(self, name: str) -> Agent | None:
        return self._agents.get(name)

    def __len__(self) -> int:
        return len(self._agents)

    async def arun(self, prompt: str, strategy: str | None = None, **kwargs: Any) -> dict[str, Any]:
        """`{strategy, prompt, rounds, final, meta}`. `final` is an answer unless `meta["status"]` is `failed`.

        An agent's failure is part of the result. A wrong request raises `ValueError` before any call, and a spent
        budget raises `BudgetExceeded` with the finished work. Cancelling this ends the calls under way.
        """
        return await self.prepare(prompt, strategy, kwargs).result()

    def run(self, prompt: str, strategy: str | None = None, **kwargs: Any) -> dict[str, Any]:
        """`arun`, blocking."""
        return run_blocking(lambda: self.arun(prompt, strategy, **kwargs))

    async def astream(self, prompt: str, strategy: str | None = None, **kwargs: Any) -> AsyncGenerator[RunEvent]:
        """`arun` as events, the last of which holds its result. Closing the stream cancels the run."""
        execution = self.prepare(prompt, strategy, kwargs)
        assert execution.trace
        # It never holds more than the run's replies, which `limits.run_chars` bounds.
        events: asyncio.Queue[RunEvent | None] = asyncio.Queue()
        execution.context.journal, execution.context.streams = MemoryJournal(streaming_to(events.put_nowait)), True
        events.put_nowait(RunStarted(execution.trace.run_id, execution.strategy.name))
        running = asyncio.create_task(execution.result())
        running.add_done_callback(lambda _: events.put_nowait(None))
        try:
            await asyncio.sleep(0)  # A task that is cancelled before it starts would leave its trace running.
            while event := await events.get():
                yield event
            yield RunFinished(running.result())
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def abroadcast(self, message: object, timeout: float | None = None) -> dict[str, Any]:
        """Each agent's reply to `message`, outside memory, traces and budget."""
        slots = asyncio.Semaphore(self.limits.team_agents)
        seconds = self.timeout if timeout is None else timeout
        context = RunContext(secrets.token_hex(6), slots=slots, timeout=seconds, cache=self.cache or None)
        return by_agent(
            await Run("", {agent.name: agent for agent in self.agents}, context, self.limits).ask_all(message)
        )

    def broadcast(self, message: object, timeout: float | None = None) -> dict[str, Any]:
        """`abroadcast`, blocking."""
        return run_blocking(lambda: self.abroadcast(message, timeout))

    def run_cooperative_task(self, initial_prompt: str, rounds: int = 3) -> list[dict[str, Any]]:
        """The `rounds` of a broadcast run."""
        return list(self.run(initial_prompt, "broadcast", rounds=rounds)["rounds"])

    def prepare(self, prompt: str, strategy: str | None, options: Mapping[str, Any]) -> Execution:
        """A run that has been checked and has its trace, and has not begun."""
        if not self._agents:
            raise NoAgents("There are no agents registered. Register one, or add `agents` to the config.")
        strategy = self.default_strategy if strategy is None else strategy
        defaults = {"timeout": self.timeout, "rounds": self.default_rounds, "budget": self.fresh_budget()}
        given = {name: value for name, value in options.items() if value is not None}
        trace = Trace(prompt, str(strategy), given.get("session_id"))
        self.runs.record(trace)
        try:
            return Execution(self, prompt, strategy, defaults | given, trace)
        except ValueError as error:
            trace.finish(error_text(error))
            raise

    def fresh_budget(self, lower: object = None) -> BudgetManager | None:
        """The default budget with nothing spent yet. `lower` is another, whose limits count where they are lower."""
        limits = Budget.of(lower).under(Budget.of(self.default_budget))
        pricer = self.default_budget.pricer if isinstance(self.default_budget, BudgetManager) else None
        return None if limits == Budget() else BudgetManager(**dict(limits), pricer=pricer)
