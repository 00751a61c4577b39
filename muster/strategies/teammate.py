"""A whole team as the backend of one agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from muster.agents.agent import Agent
from muster.agents.backend import Prompt
from muster.context import ContextPolicy
from muster.exceptions import AgentError, BudgetExceeded
from muster.run.budget import RunLimits
from muster.run.nested import NestedContext
from muster.run.turn import Answer, Turn
from muster.strategies.choice import choose
from muster.strategies.finishing import run_to_completion
from muster.strategies.output import OutputSchema
from muster.strategies.strategy import Run
from muster.usage import Usage


@dataclass(frozen=True, slots=True)
class TeamBackend:
    """Plays a strategy within its agent's turn, on that turn's budget."""

    name: str
    agents: Callable[[], Mapping[str, Agent]]
    options: Mapping[str, Any]
    """Those of a named team: its `strategy`, that strategy's own, and how it asks people."""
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
        # Its agents hear the user's added messages themselves.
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
        """Its turns make their own claims."""
        return Usage()
