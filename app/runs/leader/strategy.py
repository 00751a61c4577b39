"""What `leader` asks of a request, and what it plays a run with."""

from dataclasses import dataclass

from sqlalchemy import Connection

from app.auth.caller import Caller
from app.errors import BadRequest
from app.run_options import LEADER
from app.runs.attempt import Attempt
from app.runs.events import RunStarted
from app.runs.leader.loop import lead
from app.runs.leader.turns import LeaderTurns
from app.runs.requests import RunRequest
from app.runs.views import Conclusion, RunView
from app.settings import name_key
from app.store.database import Database
from app.teams.assembly import DEFAULT_LEADER, Assembly
from app.teams.dispatch import Dispatch
from app.teams.router import Router
from app.teams.runner import Runner
from app.teams.threads import ThreadAccess
from app.teams.turn import Cancelled
from app.upstream.messages import as_type, typed
from app.upstream.protocol import Upstream
from app.upstream.references import UnknownModel


@dataclass(frozen=True, slots=True)
class Leader:
    database: Database
    upstream: Upstream
    assembly: Assembly
    router: Router
    runner: Runner
    threads: ThreadAccess

    async def settle(self, caller: Caller, request: RunRequest, terms: RunStarted) -> RunStarted:
        """Threads are made last, once nothing else can be refused."""
        if empty := next((name for name, limit in terms.budget if limit == 0), None):
            raise BadRequest(f"budget.{empty} is 0, which leaves the leader no call. Raise it, or leave it out.")
        if wanted := {terms.model, terms.specialist_model} - {None}:
            known = await self.upstream.catalog.models(caller)
            if unknown := wanted - known.keys():
                raise UnknownModel(str(unknown.pop()), known)
        if request.thread_ids:
            team, leader = await self.assembly.reassemble(
                caller, request.thread_ids, request.agent_names, request.main_agent_name
            )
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
        ignored = [f"{name} is ignored: the strategy {LEADER} has no such option." for name in terms.options]
        return terms.model_copy(update=members | {"options": {}, "warnings": ignored})

    async def play(self, attempt: Attempt) -> Conclusion:
        return await lead(attempt, LeaderTurns(attempt, self.database, self.router, self.runner))

    def drop_plan(self, db: Connection, caller: Caller, run: RunView) -> None:
        """Of a run that has ended as it waited. Its leader may be asked again, and must not wait for those tasks."""
        turn = run.turns[-1]
        dispatches = [Dispatch(task.agent, task.task) for task in turn.dispatches]
        thread_id, reason = run.thread_ids[turn.agent], Cancelled(str(run.detail))
        self.router.report_undone(db, caller, thread_id, turn.turn_id, dispatches, reason)
