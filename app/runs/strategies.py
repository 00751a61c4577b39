"""For each kind of strategy: how a request becomes a run's terms, and how an attempt plays them."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from app.auth.caller import Caller
from app.capacity import Capacity
from app.errors import BadRequest
from app.run_options import LEADER, STRATEGIES, NamedTeam, StrategyOptions
from app.runs.attempt import Attempt
from app.runs.casting import Casting
from app.runs.coordinated import Coordinated, prepare
from app.runs.events import RunStarted
from app.runs.leader import lead
from app.runs.named import with_its_team
from app.runs.requests import RunRequest
from app.runs.team_turns import TeamTurns
from app.runs.views import Conclusion, RunView
from app.settings import Limits, name_key
from app.store.database import Database
from app.teams.assembly import DEFAULT_LEADER, Assembly
from app.teams.dispatch import Dispatch
from app.teams.router import Router
from app.teams.runner import Runner
from app.teams.team import Team, check_size
from app.teams.threads import ThreadAccess
from app.teams.turn import Cancelled
from app.upstream.messages import as_type, typed
from app.upstream.protocol import Upstream
from app.upstream.references import UnknownModel
from muster.runtime.budget import Budget
from muster.strategies.supervisor import Supervisor
from muster.telemetry import trace_headers

_ROUNDS = 8
_THREADS_UNUSED = f"Only the strategy {LEADER} works on threads. This run took their specialists' names alone."


@dataclass(frozen=True, slots=True)
class Strategies:
    limits: Limits
    database: Database
    capacity: Capacity
    upstream: Upstream
    assembly: Assembly
    router: Router
    turns: Runner
    casting: Casting
    threads: ThreadAccess
    teams: Sequence[NamedTeam]

    async def terms(self, caller: Caller, request: RunRequest) -> RunStarted:
        """Threads are made last, once nothing else can be refused."""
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
            trace=trace_headers(),
        )
        settle = self._for_leader if request.strategy == LEADER else self._for_coordinator
        return await settle(caller, request, terms)

    async def play(self, attempt: Attempt) -> Conclusion:
        terms = attempt.terms
        if terms.strategy == LEADER:
            return await lead(attempt, TeamTurns(attempt, self.database, self.router, self.turns))
        coordinator = await self.casting.coordinator(attempt.caller, terms.agent_names, _one_model(terms))
        return await Coordinated(attempt, prepare(coordinator, terms), self.limits, self.capacity).play(self.database)

    def drop_plan(self, db: Connection, caller: Caller, run: RunView) -> None:
        """Of a run that has ended as it waited. Its leader may be asked again, and must not wait for those tasks."""
        if run.strategy == LEADER:
            turn = run.turns[-1]
            dispatches = [Dispatch(task.agent, task.task) for task in turn.dispatches]
            thread_id, reason = run.thread_ids[turn.agent], Cancelled(str(run.detail))
            self.router.report_undone(db, caller, thread_id, turn.turn_id, dispatches, reason)

    async def _for_leader(self, caller: Caller, request: RunRequest, terms: RunStarted) -> RunStarted:
        if empty := next((name for name, limit in terms.budget if limit == 0), None):
            raise BadRequest(f"budget.{empty} is 0, which leaves the leader no call. Raise it, or leave it out.")
        if wanted := {terms.model, terms.specialist_model} - {None}:
            known = await self.upstream.catalog.models(caller)
            if unknown := wanted - known.keys():
                raise UnknownModel(str(unknown.pop()), known)
        if request.thread_ids:
            team, leader = await self._continued(caller, request)
        else:
            leader = name_key(request.main_agent_name or DEFAULT_LEADER)
            # Without the model, which is this run's alone and would stay with a leader that is created now.
            team = await self.assembly.assemble(caller, request.agent_names, leader, None)
        if terms.history:
            said = (
                typed(f"{terms.run_id}-said-{place}", each.content) | {"type": as_type(each.role)}
                for place, each in enumerate(terms.history)
            )
            await self.threads.append(caller, team.threads[leader], list(said))
        members = {"agent_names": team.without(leader), "main_agent_name": leader, "thread_ids": dict(team.threads)}
        ignored = [f"{name} is ignored: the strategy {LEADER} has no such option." for name in _options(request)]
        return terms.model_copy(update=members | {"warnings": ignored})

    async def _for_coordinator(self, caller: Caller, request: RunRequest, terms: RunStarted) -> RunStarted:
        self.casting.coordination.admit(caller)
        if request.thread_ids:
            team, leader = await self._continued(caller, request)
            terms = terms.model_copy(update={"agent_names": team.without(leader), "warnings": [_THREADS_UNUSED]})
        options = _options(request)
        terms = terms.model_copy(update={"options": options})
        coordinator = await self.casting.coordinator(caller, terms.agent_names, _one_model(terms))
        strategy = prepare(coordinator, terms).strategy
        if terms.approve_plans and not isinstance(strategy, Supervisor):
            raise BadRequest(f"The strategy {strategy.name} makes no plan to approve. Leave approve_plans out.")
        # With its defaults spelt out, so that a replay under a changed config makes the same calls.
        settled = {"strategy": strategy.name, "options": options | strategy.model_dump(exclude_none=True)}
        return terms.model_copy(update=settled | {"agent_names": coordinator.agent_names})

    async def _continued(self, caller: Caller, request: RunRequest) -> tuple[Team, str]:
        team = Team(request.thread_ids)
        check_size(len(team.threads), self.limits.team_agents)
        threads = await self.upstream.threads.get(caller, team.threads.values())
        marked = (name for name, each in team.threads.items() if threads[each].metadata.get("team_role") == "leader")
        leader = team.member(request.main_agent_name or next(marked, DEFAULT_LEADER))
        if request.agent_names and {*map(name_key, request.agent_names)} != {*map(name_key, team.without(leader))}:
            raise BadRequest("agent_names and thread_ids name different teams. Give one of the two.")
        return team, leader


def _options(request: RunRequest) -> dict[str, Any]:
    return request.model_dump(include=set(StrategyOptions.model_fields), exclude_none=True)


def _one_model(terms: RunStarted) -> str | None:
    return terms.specialist_model or terms.model
