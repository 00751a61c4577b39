"""Turns a request into a run's terms. Its kind of strategy settles the rest of them, and later plays them."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from app.auth.caller import Caller
from app.errors import BadRequest
from app.run_options import LEADER, STRATEGIES, NamedTeam, StrategyOptions
from app.runs.attempt import Attempt
from app.runs.coordinated.strategy import Coordinated
from app.runs.events import RunStarted
from app.runs.leader.strategy import Leader
from app.runs.named import with_its_team
from app.runs.requests import RunRequest
from app.runs.views import Conclusion
from app.settings import Limits
from muster.runtime.budget import Budget
from muster.telemetry import trace_headers

_ROUNDS = 8


@dataclass(frozen=True, slots=True)
class Strategies:
    limits: Limits
    teams: Sequence[NamedTeam]
    leader: Leader
    coordinated: Coordinated

    async def terms(self, caller: Caller, request: RunRequest) -> RunStarted:
        request = with_its_team(request, self.teams)
        if request.strategy not in STRATEGIES:
            raise BadRequest(f"Unknown strategy {request.strategy[:100]!r}. Use one of: {', '.join(STRATEGIES)}.")
        if (request.max_rounds or 0) > self.limits.rounds:
            raise BadRequest(f"max_rounds: at most {self.limits.rounds}. Ask for fewer, or raise limits.rounds.")
        terms = RunStarted(
            run_id=str(uuid.uuid4()),
            message=request.message,
            history=request.history,
            team=request.team,
            strategy=request.strategy,
            agent_names=request.agent_names,
            model=request.model or None,
            specialist_model=request.specialist_model or None,
            max_rounds=request.max_rounds or min(_ROUNDS, self.limits.rounds),
            budget=request.budget.under(Budget(max_seconds=request.run_timeout)),
            approve_plans=request.approve_plans,
            options=request.model_dump(include=set(StrategyOptions.model_fields), exclude_none=True),
            trace=trace_headers(),
        )
        return await self._named(terms.strategy).settle(caller, request, terms)

    async def play(self, attempt: Attempt) -> Conclusion:
        return await self._named(attempt.terms.strategy).play(attempt)

    def _named(self, strategy: str) -> Leader | Coordinated:
        return self.leader if strategy == LEADER else self.coordinated
