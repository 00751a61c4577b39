"""One run, from checking what it is asked to its result."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, InstanceOf, NonNegativeFloat, PositiveFloat

from muster.agents.agent import Agent
from muster.context import ContextPolicy
from muster.exceptions import BudgetExceeded, StrategyError
from muster.files.store import File, MemoryFiles
from muster.memory import MessageStore
from muster.observability import Trace
from muster.run.budget import Budget, BudgetManager, RunLimits
from muster.run.callbacks import Callbacks
from muster.run.context import RunContext
from muster.run.views import Pending
from muster.security import error_text
from muster.strategies.choice import choose
from muster.strategies.finishing import run_to_completion
from muster.strategies.output import OutputSchema
from muster.strategies.strategy import Run
from muster.usage import Usage
from muster.validation import validated

CANCELLED = "The run was cancelled."


class Host(Protocol):
    """What a run needs of its coordinator."""

    memory: MessageStore
    context_policy: ContextPolicy | None
    cache: bool
    limits: RunLimits

    @property
    def agents(self) -> list[Agent]: ...


class CommonOptions(BaseModel):
    """The options that any run takes, whatever its strategy."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    timeout: PositiveFloat | None = None
    run_timeout: NonNegativeFloat | None = None
    cache: bool | None = None
    context: Any = None
    budget: Any = None
    output_schema: Any = None
    files: list[InstanceOf[File] | Path] = []
    on_approval: Callable[[Pending], Any] | None = None
    on_question: Callable[[Pending], Any] | None = None


class Execution:
    """Making one checks everything and calls nobody. It raises `StrategyError`, `AgentNotFound` or `ValueError`."""

    def __init__(
        self, host: Host, prompt: object, strategy: object, options: Mapping[str, Any], trace: Trace | None = None
    ) -> None:
        self._host = host
        self.trace = trace
        team = {agent.name: agent for agent in host.agents}
        self.strategy = choose(strategy, options, team, host.limits)
        common = validated(CommonOptions, options, StrategyError)
        self.context = RunContext(
            trace.run_id if trace else secrets.token_hex(6),
            slots=asyncio.Semaphore(host.limits.team_agents),
            timeout=common.timeout,
            budget=_manager(common.budget),
            chars_left=host.limits.room_for(str(prompt)),
            cache=(host.cache or None) if common.cache is None else common.cache,
        )
        transcript = MessageStore(host.memory.capacity, host.memory.max_chars)
        self.run = Run(str(prompt), team, self.context, host.limits, _policy(common.context, host), transcript)
        self.run.output = None if common.output_schema is None else OutputSchema.of(common.output_schema)
        self.context.files = self._files = MemoryFiles(host.limits, has_artifacts=True)
        self._given = common.files
        callbacks = Callbacks(common.on_approval, common.on_question)
        self.context.waits_for, self.context.decide = callbacks.kinds, callbacks.decide if callbacks.kinds else None
        self._limits = self.context.budget.limits.under(Budget(max_seconds=common.run_timeout))
        self._run_timeout = common.run_timeout
        self._has_budget = isinstance(common.budget, BudgetManager) or self._limits != Budget()
        if trace:
            trace.strategy, trace.spans, trace.tasks = self.strategy.name, self.context.spans, self.run.trace_tasks

    async def result(self) -> dict[str, Any]:
        """Do the run. A spent budget raises `BudgetExceeded`, with the finished work."""
        run, memory, started = self.run, self._host.memory, time.monotonic()
        seconds = [each for each in (self._run_timeout, self.context.budget.seconds_left) if each is not None]
        self.context.deadline = started + min(seconds) if seconds else None
        self.context.max_seconds = self._limits.max_seconds
        run.transcript.extend(memory.all() if self.strategy.reads_memory else ())
        run.remember("user", run.prompt)
        try:
            await self._files.take_in(self._given)
            verdict = await run_to_completion(self.strategy, run)
            failure = verdict.failure
        except BaseException as error:
            failure = CANCELLED if isinstance(error, asyncio.CancelledError) else error_text(error)
            if isinstance(error, BudgetExceeded):
                error.partial, error.meta = run.records, self._meta(started, failure)
                if self.trace:
                    self.trace.partial = run.records
            raise
        finally:
            memory.extend(run.said)
            if self.trace:
                self.trace.finish(failure)
        result: dict[str, Any] = {
            "strategy": self.strategy.name,
            "prompt": run.prompt,
            "rounds": run.records,
            "final": verdict.final,
        }
        stopped = {"stop_reason": verdict.stop_reason} if verdict.stop_reason else {}
        result |= {"output": verdict.output} if run.output else {}
        produced = {each.id for each in self.context.journal.state.artifacts.values()}
        if produced and self._files.has_artifacts:
            files = (file for file in self._files.listed if file.id in produced)
            result["artifacts"] = [File(file.name, await self._files.content(file)) for file in files]
        return result | {"meta": self._meta(started, failure) | stopped}

    def _meta(self, started: float, failure: str | None) -> dict[str, Any]:
        run = self.run
        flawed = run.omissions or any(response.error for response in run.responses)
        optional = {
            "run_id": self.trace and self.trace.run_id,
            "budget": self._has_budget and self.context.budget.snapshot() | {"limits": dict(self._limits)},
            "error": failure,
            "warnings": run.all_warnings(),
        }
        return {
            "status": "failed" if failure else "partial" if flawed else "ok",
            "elapsed_seconds": round(time.monotonic() - started, 3),
            "agents": list(run.team),
            "strategy": self.strategy.name,
            "usage": self._usage(),
        } | {key: value for key, value in optional.items() if value}

    def _usage(self) -> dict[str, Any]:
        state = self.context.journal.state
        by_agent = state.usage_by_agent()
        spent = {name: by_agent[name] for name in (*self.run.team, *by_agent) if name in by_agent}
        total = sum(spent.values(), Usage())
        return {
            "total": total.counts(),
            "agents": {name: usage.counts() for name, usage in spent.items() if usage.total_tokens},
            "cache_hits": len(state.cache_hits),
        } | {key: value for key in ("cost", "estimated") if (value := getattr(total, key))}


def _manager(budget: object) -> BudgetManager:
    return budget if isinstance(budget, BudgetManager) else BudgetManager(**dict(Budget.of(budget)))


def _policy(context: Any, host: Host) -> ContextPolicy | None:
    if context is None:
        return host.context_policy
    return context if isinstance(context, ContextPolicy) else ContextPolicy.from_dict(context)
