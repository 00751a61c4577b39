"""A whole team as the backend of one agent. Its turns are turns of the same run, in the same journal."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from muster.agents.agent import Agent
from muster.agents.backend import Prompt
from muster.context import ContextPolicy
from muster.exceptions import AgentError, BudgetExceeded
from muster.messages import ORCHESTRATION
from muster.run import events
from muster.run.budget import NO_RESERVE, BudgetManager, BudgetReserve, RunLimits
from muster.run.context import RunContext
from muster.run.journal import Outage, Step
from muster.run.turn import Answer, ProviderOutage, Turn
from muster.run.views import PlannedTask
from muster.strategies.choice import choose
from muster.strategies.execution import run_to_completion
from muster.strategies.strategy import OutputSchema, Run
from muster.tools.toolbox import InputNeeded
from muster.usage import Usage

T = TypeVar("T")

_TASKS = TypeAdapter(list[PlannedTask])


class _NestedBudget:
    """A view of the run's `BudgetManager` that also keeps back the reserves of the enclosing teams."""

    def __init__(self, whole: BudgetManager, kept: BudgetReserve) -> None:
        self._outer, self._outer_reserve = whole, kept

    def __getattr__(self, name: str) -> Any:
        return getattr(self._outer, name)

    async def claim(self, estimate: Callable[[], Usage], reserve: BudgetReserve | None = NO_RESERVE) -> Usage:
        return await self._outer.claim(estimate, self._plus_outer_reserve(reserve or NO_RESERVE))

    def limit_reached(self, reserve: BudgetReserve, spent: Usage | None = None) -> str | None:
        return self._outer.limit_reached(self._plus_outer_reserve(reserve), spent)

    def _plus_outer_reserve(self, reserve: BudgetReserve) -> BudgetReserve:
        return BudgetReserve(*(own + kept for own, kept in zip(reserve, self._outer_reserve, strict=True)))  # type: ignore[arg-type]


class _NestedJournal:
    """A view of the run's `Journal` for a nested team. Suspending it suspends only that team."""

    def __init__(self, parent: Turn) -> None:
        self._outer = parent.run.journal
        self.durable, self.steps = self._outer.durable, self._outer.steps
        self.state = self._outer.state.within(parent.key)
        self.suspended: asyncio.Future[float] = asyncio.get_running_loop().create_future()

    def emit(self, event: events.Event) -> None:
        # The stream of a run that is not durable cannot tell one turn's text from another's.
        if self.durable or not isinstance(event, events.TextChunk | events.MessageAdded):
            self._outer.emit(event)

    def put(self, scope: str, name: str, step: Step) -> None:
        self._outer.put(scope, name, step)

    def charge(self, usage: Usage, *, interrupted: bool = False) -> None:
        self._outer.charge(usage, interrupted=interrupted)

    async def flush(self) -> None:
        await self._outer.flush()

    def suspend(self, until: float) -> None:
        if self.durable and not self.suspended.done():
            self.suspended.set_result(until)


class NestedContext(RunContext):
    """The context of a team that works inside the turn `parent`.

    It shares the run's budget, files and decisions. Its plans are recorded as steps of `parent`, because the run's plan
    events belong to the outer team.
    """

    parent: Turn
    journal: _NestedJournal

    def __init__(self, parent: Turn, waits_for: Collection[str]) -> None:
        run, kept = parent.run, parent.spec.reserve or NO_RESERVE
        own: dict[str, Any] = {
            "parent": parent,
            "journal": _NestedJournal(parent),
            "budget": cast(BudgetManager, _NestedBudget(run.budget, kept)),
            "deadline": run.deadline and run.deadline - kept.seconds,
            "waits_for": waits_for,
            "shows_answer": False,
            "will_be_resumed": lambda: self.journal.suspended.done() or run.will_be_resumed(),
            # The parent holds a slot, and must not wait for its own turns to get one.
            "slots": nullcontext(),
            "shared_slot": nullcontext,
            "_key_counts": Counter[str](),
            "_active": 0,
            "_waits": [],
        }
        super().__init__(**{field.name: getattr(run, field.name) for field in fields(run)} | own)
        for name, step in parent.steps.items():
            if name.startswith("plan/"):
                self.journal.state.add(events.PlanProposed.model_validate_json(str(step)))

    async def play(self, work: Awaitable[T]) -> T:
        """Await the team's `work`. If all the team's turns are waiting, pause the parent turn in their place."""
        parent, state, suspended = self.parent, self.journal.state, self.journal.suspended
        if parent.claim != Usage():  # The team's turns make their own claims, and must not wait for the parent's.
            parent.claim = parent.run.budget.set_aside(parent.claim)
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, suspended], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        finally:
            parent.heard = len(state.steering)
            task.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            return task.result()
        if suspended.result() < math.inf:
            raise ProviderOutage(Outage("An agent of its team has to wait.", suspended.result(), since=time.time()))
        inner = {
            turn.start.turn_id for turn in state.open_turns if turn.start.key.startswith(parent.key + events.NESTED)
        }
        # If every request has just been decided, the list is empty and the parent resumes at once.
        raise InputNeeded(*(each.id for each in state.open_requests if each.turn_id in inner))

    async def pause(self, request: events.PlanProposed) -> events.PlanDecided:
        """Propose the team's plan. If it needs approval, present it as a call of the tool that hands out tasks."""
        if request.round not in self.journal.state.plans:
            self.journal.put(self.parent.key, f"plan/{request.round}", request.model_dump_json())
            self.journal.state.add(request)
        if not request.waiting:
            return await super().pause(request)
        agent = {"enum": request.agents}
        task = {
            "type": "object",
            "properties": {"agent": agent, "task": {"type": "string"}},
            "required": ["agent", "task"],
        }
        tasks = {"type": "array", "items": task, "minItems": 1}
        decided = self.parent.ask(
            f"{self.parent.id}-plan-{request.round}",
            kind="tool",
            tool=ORCHESTRATION,
            arguments={"dispatches": _TASKS.dump_python(request.dispatches, mode="json")},
            parameters={"type": "object", "properties": {"dispatches": tasks}, "required": ["dispatches"]},
        )
        if decided.decision == "approve" and decided.arguments:
            with suppress(ValidationError):
                approved = _TASKS.validate_python(decided.arguments["dispatches"])
                return events.PlanDecided(
                    round=request.round, decision="approve", dispatches=approved, feedback=decided.feedback
                )
        return events.PlanDecided(round=request.round, decision="reject", dispatches=[], feedback=decided.feedback)


@dataclass(frozen=True, slots=True)
class TeamBackend:
    """A backend that runs a team's strategy inside one agent's turn, on that turn's budget."""

    name: str
    agents: Callable[[], Mapping[str, Agent]]
    options: Mapping[str, Any]
    """The named team's options: its `strategy`, that strategy's options, and when it asks people."""
    limits: RunLimits

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        options, waits_for = self.options, turn.run.waits_for
        if turn.spec.reserve is None:
            raise AgentError(f"{turn.spec.agent} is a team, and so cannot lead one.")
        if options.get("approve_plans") and "tool" not in waits_for:
            raise AgentError(f"The plans of {self.name} need approval, and only a run can wait for one.")
        await turn.accepted()
        team = self.agents()
        strategy = choose(options["strategy"], options, team, self.limits)
        context = NestedContext(turn, {*waits_for, "question"} if waits_for and options.get("ask_user") else waits_for)
        policy = ContextPolicy.from_dict(options["context"]) if "context" in options else None
        # The team's agents read the steering messages themselves.
        run = Run(prompt.as_text(()), team, context, self.limits, policy, approve_plans=options["approve_plans"])
        run.output = OutputSchema(options["output_schema"]) if "output_schema" in options else None
        run.remember("user", run.prompt)
        try:
            verdict = await context.play(run_to_completion(strategy, run))
        except BudgetExceeded as stop:
            raise AgentError(f"The team {self.name} gave no answer. {stop}") from None
        if verdict.failure:
            raise AgentError(f"The team {self.name} gave no answer. {verdict.failure}")
        turn.warnings += (*run.omissions, *run.warnings)
        await turn.add_answer(verdict.final)
        return Answer(verdict.final)

    def estimate(self, prompt: Prompt) -> Usage:
        """Return no usage: the team's turns make their own claims on the budget."""
        return Usage()
