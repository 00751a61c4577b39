"""Executes one run, from checking its options to building its result.

After any strategy, the answer is rewritten until it reflects all steering messages and fits the output schema.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, InstanceOf, NonNegativeFloat, PositiveFloat

from muster.agents.agent import Agent
from muster.concurrency import call_either
from muster.context import ContextPolicy
from muster.exceptions import AgentError, BudgetExceeded, StrategyError
from muster.files.store import File, MemoryFiles
from muster.json_schema import Unverifiable, violations
from muster.memory import MessageStore
from muster.observability import Trace
from muster.run.budget import Budget, BudgetManager, RunLimits
from muster.run.context import RunContext
from muster.run.events import INVALID_OUTPUT, REVISION
from muster.run.views import Decided, Pending
from muster.security import error_text
from muster.strategies.choice import choose
from muster.strategies.strategy import InvalidOutput, OutputSchema, Run, Strategy, Verdict
from muster.teams.notices import WORDING, list_of_calls
from muster.usage import Usage
from muster.validation import as_json, validated

MAX_CORRECTIONS = 2
_DRAFT_PROMPT = "The answer so far:\n{answer}"
_STEERING_PROMPT = (
    "The user has added a message since this answer was written. Write the whole answer again, heeding it."
)
_CALLS_MADE_PROMPT = "The team has made these tool calls already. Do not repeat them:"
_CORRECTION_PROMPT = "That answer cannot be used. {problem}\nCorrect it, and keep its facts as they are. {format}"

_DECIDED_BY = "callback"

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
    """A run that is ready to start.

    The constructor checks all options and calls no agent. It raises `StrategyError`, `AgentNotFound` or `ValueError`.
    """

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
            budget=_budget_manager(common.budget),
            chars_left=host.limits.max_reply_chars(str(prompt)),
            cache=(host.cache or None) if common.cache is None else common.cache,
        )
        transcript = MessageStore(host.memory.capacity, host.memory.max_chars)
        self.run = Run(str(prompt), team, self.context, host.limits, _context_policy(common.context, host), transcript)
        self.run.output = None if common.output_schema is None else OutputSchema.of(common.output_schema)
        self.context.files = self._files = MemoryFiles(host.limits, has_artifacts=True)
        self._input_files = common.files
        callbacks = Callbacks(common.on_approval, common.on_question)
        self.context.waits_for, self.context.decide = callbacks.kinds, callbacks.decide if callbacks.kinds else None
        self._limits = self.context.budget.limits.under(Budget(max_seconds=common.run_timeout))
        self._run_timeout = common.run_timeout
        self._has_budget = isinstance(common.budget, BudgetManager) or self._limits != Budget()
        if trace:
            trace.strategy, trace.spans, trace.tasks = self.strategy.name, self.context.spans, self.run.trace_tasks

    async def result(self) -> dict[str, Any]:
        """Execute the run, and return its result. A spent budget raises `BudgetExceeded`, with the finished work."""
        run, memory, started = self.run, self._host.memory, time.monotonic()
        seconds = [each for each in (self._run_timeout, self.context.budget.seconds_left) if each is not None]
        self.context.deadline = started + min(seconds) if seconds else None
        self.context.max_seconds = self._limits.max_seconds
        run.transcript.extend(memory.all() if self.strategy.reads_memory else ())
        run.remember("user", run.prompt)
        try:
            await self._files.take_in(self._input_files)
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


def _budget_manager(budget: object) -> BudgetManager:
    return budget if isinstance(budget, BudgetManager) else BudgetManager(**dict(Budget.of(budget)))


def _context_policy(context: Any, host: Host) -> ContextPolicy | None:
    if context is None:
        return host.context_policy
    return context if isinstance(context, ContextPolicy) else ContextPolicy.from_dict(context)


@dataclass(frozen=True, slots=True)
class Callbacks:
    """Decides pending entries by calling the functions that a user of the library supplied."""

    on_approval: Callable[[Pending], Any] | None
    """True approves, and a dict approves with those arguments. Anything else rejects, and text is its feedback."""
    on_question: Callable[[Pending], Any] | None
    """Returns the answer to a question, or None to decline."""

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, given in (("tool", self.on_approval), ("question", self.on_question)) if given]

    async def decide(self, entry: Pending) -> Decided:
        """Decide an entry through its callback. An error raised here fails the turn that asked."""
        callback = self.on_approval if entry.kind == "tool" else self.on_question
        assert callback
        said = await call_either(callback, entry.model_copy(deep=True))
        if entry.kind != "tool":
            return (
                entry.decided("reject", _DECIDED_BY)
                if said is None
                else entry.decided("answer", _DECIDED_BY, answer=str(said))
            )
        if isinstance(said, dict):
            if problems := await violations(said, entry.parameters or {}):
                raise AgentError(f"on_approval gave arguments that {entry.tool} does not take. {' '.join(problems)}")
            return entry.decided("approve", _DECIDED_BY, arguments=said)
        return entry.decided(
            "approve" if said is True else "reject", _DECIDED_BY, feedback=said if isinstance(said, str) else None
        )


# Revising the answer.


async def run_to_completion(strategy: Strategy, run: Run) -> Verdict:
    """Run `strategy`, and have its answer revised for steering messages and the output schema as needed."""
    verdict, corrections = await strategy.play(run), 0
    for number in count(1):
        if verdict.failure:
            break
        problem = None
        if run.output:
            try:
                output, final = await run.output.read(_reply_in(verdict))
                verdict = verdict._replace(final=final, output=output)
            except InvalidOutput as invalid:
                problem = str(invalid)
            except Unverifiable as error:
                return _invalid(verdict, str(error))
        # Steering is checked last, as the run must end with no `await` after this check.
        if any(each.heard < len(run.context.journal.state.steering) for each in verdict.given_by):
            verdict = await _revised(run, verdict, _STEERING_PROMPT, number, corrects=False)
        elif not (problem and run.output):
            break
        elif corrections == MAX_CORRECTIONS:
            return _invalid(
                verdict, f"The answer breaks output_schema, also after {corrections} corrections. {problem}"
            )
        else:
            request, corrections = _CORRECTION_PROMPT.format(problem=problem, format=run.output.format), corrections + 1
            verdict = await _revised(run, verdict, request, number, corrects=True)
    return verdict


def _reply_in(verdict: Verdict) -> str:
    """Return the answer as text. A handler may have returned a Python value, which is written as JSON."""
    values = [each.value for each in verdict.given_by]
    return as_json(values[0]).decode() if len(values) == 1 and not isinstance(values[0], str) else verdict.final


async def _revised(run: Run, verdict: Verdict, request: str, number: int, *, corrects: bool) -> Verdict:
    labels: dict[str, Any] = {"part": REVISION, "round": number, "offers_tools": not corrects}
    if verdict.ask_again:
        response = await verdict.ask_again(request, labels)
    else:
        made = [] if corrects else _calls_made(run)
        message, context = run.cut(_DRAFT_PROMPT.format(answer=verdict.final), *made, request)
        response = await run.ask(verdict.given_by[0].agent, message, context, final=True, **labels)
    run.record({"step": REVISION, "agent": response.agent, "response": response.value}, [response])
    revised = Verdict.by(response, "It wrote the team's answers as one.")
    is_same_agent = verdict.winner and verdict.winner.agent and not revised.failure
    winner = verdict.winner if is_same_agent else revised.winner
    return revised._replace(winner=winner, stop_reason=verdict.stop_reason, ask_again=verdict.ask_again)


def _calls_made(run: Run) -> list[str]:
    """List the run's tool calls for a revision turn, which has the same tools and might otherwise repeat them."""
    turns = run.context.journal.state.turns.values()
    calls = [(call.tool, call.arguments, call.result) for turn in turns for call in turn.tool_calls]
    return [_CALLS_MADE_PROMPT + list_of_calls(WORDING["en"], calls)] if calls else []


def _invalid(verdict: Verdict, failure: str) -> Verdict:
    return Verdict(verdict.final, failure, error=INVALID_OUTPUT)
