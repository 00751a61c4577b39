"""Turns a request into a `run.started` event, and a stored run into a strategy that is ready to execute."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from app.agents.factory import UnknownModel
from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.bodies import STRATEGIES, NamedTeam, StrategyOptions
from app.errors import BadRequest, as_gateway_errors
from app.files import ConversationFiles
from app.monitoring import metrics
from app.runs.journal import SqlJournal
from app.runs.records import RunFinalizer
from app.runs.requests import RunRequest, apply_named_team, team_named
from app.runs.threads import RunThreads
from app.store import files, journal, runs
from app.store.connection import Connection, Row
from app.store.turns import TurnRole
from app.teams.router import Router, check_size, chosen_model
from app.workload import HandedOver
from muster.json_schema import checked_schema
from muster.run.budget import Budget, BudgetManager
from muster.run.context import RunContext
from muster.run.events import CANCELLED, RunStarted, Said
from muster.run.turn import Turn
from muster.run.views import Conclusion, FileView, Status
from muster.strategies.execution import Execution
from muster.strategies.leader import DEFAULT_LEADER, LEADER, Leader
from muster.strategies.strategy import MAX_PLANS, OutputSchema, Run, Strategy
from muster.strategies.supervisor import Supervisor
from muster.teams.messages import as_type, user_message
from muster.telemetry import trace_headers
from muster.validation import name_key

_MAX_RUNS_RECALLED = 50
"""How many earlier runs of a conversation supply their question and answer to a run that lacks their threads."""
_THREADS_UNUSED = f"Only the strategy {LEADER} works on threads. This run took their specialists' names alone."


@dataclass(frozen=True, slots=True)
class RunBuilder:
    """Validates requests for runs, and builds the strategy and the context that each attempt executes."""

    teams: Sequence[NamedTeam]
    webhooks: Sequence[str]
    agents: AgentResolver
    router: Router
    finalizer: RunFinalizer

    async def describe(self, caller: Caller, request: RunRequest) -> RunStarted:
        """Validate a request, and return its `run.started` with the defaults filled in. A new team gets threads."""
        limits, warnings = self.router.runner.limits, request.warnings
        request = apply_named_team(request, self.teams)
        if request.strategy not in STRATEGIES:
            raise BadRequest(f"Unknown strategy {request.strategy[:100]!r}. Use one of: {', '.join(STRATEGIES)}.")
        if (request.max_rounds or 0) > limits.rounds:
            raise BadRequest(f"max_rounds: at most {limits.rounds}. Ask for fewer, or raise limits.rounds.")
        if request.webhook and request.webhook not in self.webhooks:
            known = (
                f"Use one of: {', '.join(self.webhooks)}."
                if self.webhooks
                else "List it under `webhooks` in the config."
            )
            raise BadRequest(f"There is no webhook {request.webhook!r}. {known}", phrase="unknown webhook")
        if request.client_tools and request.strategy == LEADER and not self.router.runner.upstream.is_embedded:
            warnings = [
                *warnings,
                "client_tools were left out: the upstream server's agents have only their own tools.",
            ]
        if request.output_schema is not None:
            try:
                await asyncio.to_thread(checked_schema, request.output_schema)
            except ValueError as error:
                raise BadRequest(f"output_schema: {error}.") from None
        started = RunStarted(
            **{name: getattr(request, name) for name in _COPIED_FIELDS},
            run_id=str(uuid.uuid4()),
            model=request.model or None,
            specialist_model=request.specialist_model or None,
            max_rounds=request.max_rounds or min(MAX_PLANS, limits.rounds),
            budget=request.budget.under(Budget(max_seconds=request.run_timeout)),
            options=request.model_dump(include=set(StrategyOptions.model_fields), exclude_none=True),
            trace=trace_headers(),
            stream_answer=bool(request.team and team_named(self.teams, request.team).stream_answer)
            and request.output_schema is None,
            files=list(map(FileView.of, await self.router.runner.files.find(caller.id, request.files))),
        )
        resolved = await (self._leader_fields if started.strategy == LEADER else self._strategy_fields)(
            caller, request, started
        )
        return started.model_copy(update=resolved | {"warnings": [*warnings, *resolved.get("warnings", ())]})

    async def load(self, caller: Caller, row: Row, journal: SqlJournal) -> tuple[Strategy, Run]:
        """Return a stored run's strategy and its `Run`, with the spending of earlier attempts carried over."""
        runner, state = self.router.runner, journal.state
        started, limits = state.started, runner.limits
        # A leader's thread is given the history once. Other strategies need it in the prompt of every attempt.
        needs_history = started.continues and not (started.thread_ids and state.turns)
        earlier = await runner.database.read(_earlier_runs, row) if needs_history else []
        strategy: Strategy
        if started.strategy == LEADER:
            context = RunContext(row.id, caller=caller.id, budget=BudgetManager(**dict(started.budget)), cache=False)
            threads = RunThreads(self.router, self.finalizer, caller, context, journal)
            if not state.turns:
                history = [*_exchanges(earlier, started), *_given_history(started, threads.origin)]
                threads.seed_history(
                    [user_message(key, said.content) | {"type": as_type(said.role)} for key, said in history]
                )
            strategy, run = Leader(), Run(started.message, {}, context, limits, threads=threads)
        else:
            history = [*_exchanges(earlier, started), *_given_history(started, row.id)]
            execution = await self._execution(caller, started, [said for _, said in history])
            strategy, run, context = execution.strategy, execution.run, execution.context
            self.router.capacity.apply_limits(context, caller.id, cache_scope=caller.id)
            context.chars_left -= sum(len(turn.text) for turn in state.turns.values() if turn.end)
            run.remember("user", run.prompt)

        run.approve_plans, run.max_plans = started.approve_plans, started.max_rounds
        context.id, context.journal, context.metadata, context.streams = row.id, journal, started.metadata, True
        context.provider_wait, context.is_stopping = limits.provider_wait_seconds, lambda: runner.workload.draining
        context.on_turn_end = partial(_record_turn_metrics, journal)
        context.waits_for, journal.on_input = ("tool", "question") if started.ask_user else ("tool",), context.notify
        context.client_tools, context.shows_answer = started.client_tools, started.stream_answer
        context.will_be_resumed = lambda: isinstance(journal.cancel_scope.reason, HandedOver)
        run.output = None if started.output_schema is None else OutputSchema(started.output_schema)
        listed = await runner.database.read(files.of_conversation, row.conversation_id)
        context.files = ConversationFiles(runner.files, caller.id, listed, lambda _: row.conversation_id)
        kept = {file.id for file in listed}
        run.warnings += (f"{file.name} has been deleted." for file in started.files if file.id not in kept)
        context.budget.carry_over((turn.usage for turn in state.calls), state.seconds_elapsed - row.queued_seconds)
        if (seconds_left := context.budget.seconds_left) is not None:
            context.max_seconds, context.deadline = context.budget.max_seconds, time.monotonic() + seconds_left
        return strategy, run

    async def _leader_fields(self, caller: Caller, request: RunRequest, started: RunStarted) -> dict[str, Any]:
        """Return the fields of `run.started` for a leader's run. Threads are created last, after every check."""
        team_builder = self.router.team_builder
        if empty := next((name for name, limit in started.budget if limit == 0), None):
            raise BadRequest(f"budget.{empty} is 0, which leaves the leader no call. Raise it, or leave it out.")
        if wanted := {started.model, started.specialist_model} - {None}:
            known = await self.router.runner.upstream.catalog.models(caller)
            if unknown := wanted - known.keys():
                raise UnknownModel(str(unknown.pop()), known)
        if request.thread_ids:
            team, leader = await team_builder.reassemble(
                caller, request.thread_ids, request.agent_names, request.main_agent_name
            )
            await self._check_approvals(caller, list(team.threads))
            await self._check_length(caller, request, leader, team.threads[leader])
        else:
            leader = name_key(request.main_agent_name or DEFAULT_LEADER)
            await self._check_approvals(caller, [leader, *request.agent_names])
            await self._check_length(caller, request, leader, None)
            # Pass no model: the request's is for this run only, and a leader that is created now would keep it.
            team = await team_builder.assemble(caller, request.agent_names, leader, None, request.language)
        members = {"agent_names": team.without(leader), "main_agent_name": leader, "thread_ids": dict(team.threads)}
        ignored = [f"{name} is ignored: the strategy {LEADER} has no such option." for name in started.options]
        return members | {"options": {}, "warnings": ignored}

    async def _check_length(self, caller: Caller, request: RunRequest, leader: str, thread_id: str | None) -> None:
        """Refuse a request whose message and system messages overflow the leader's window. They are never cut."""
        text = "".join({request.message, *(said.content for said in request.history if said.role == "system")})
        if not (request.checks_length and self.agents.may_overflow_on_thread(text)):
            return
        model = request.model or None
        if thread_id and not model:
            model = chosen_model((await self.router.runner.upstream.threads.get(caller, [thread_id]))[thread_id])
        if refusal := await self.agents.overflow_on_thread(caller, name_key(leader), model, text, leads=True):
            raise refusal

    async def _check_approvals(self, caller: Caller, names: Sequence[str]) -> None:
        """Refuse tools that need approval on a remote upstream, which calls them itself and cannot ask first."""
        upstream, servers = self.router.runner.upstream, self.agents.tool_servers
        if upstream.is_embedded or not any(server.config.approve for server in servers.by_name.values()):
            return
        for name, profile in (await upstream.catalog.specialists(caller, list(map(name_key, names)))).items():
            with as_gateway_errors():
                guarded = [grant.server.config.name for grant in servers.grants(profile.tools) if grant.needs_approval]
            if guarded:
                raise BadRequest(
                    f"{name} has a tool of {guarded[0]} that needs approval, and on the upstream server its calls "
                    f"cannot wait for one. Use a strategy other than {LEADER}, or the embedded upstream.",
                    phrase="cannot approve",
                )

    async def _strategy_fields(self, caller: Caller, request: RunRequest, started: RunStarted) -> dict[str, Any]:
        """Return the fields of `run.started` for a run under any strategy other than `leader`."""
        self.agents.require_access(caller)
        resolved: dict[str, Any] = {}
        if request.thread_ids:
            team, leader = await self.router.team_builder.reassemble(
                caller, request.thread_ids, request.agent_names, request.main_agent_name
            )
            started, resolved = (
                started.model_copy(update={"agent_names": team.without(leader)}),
                {"warnings": [_THREADS_UNUSED]},
            )
        execution = await self._execution(caller, started, ())
        strategy = execution.strategy
        if started.approve_plans and not isinstance(strategy, Supervisor):
            raise BadRequest(f"The strategy {strategy.name} makes no plan to approve. Leave approve_plans out.")
        if request.checks_length:
            texts = [*(said.content for said in started.history), started.message]
            await self.agents.check_length(execution.run, texts, is_durable=True)
        # Store the defaults too, so that a replay under a changed config makes the same calls.
        return resolved | {
            "strategy": strategy.name,
            "options": started.options | strategy.model_dump(exclude_none=True),
            "agent_names": list(execution.run.team),
            "budget": execution.context.budget.limits,
        }

    async def _execution(self, caller: Caller, started: RunStarted, history: Sequence[Said]) -> Execution:
        """Validate the team, the strategy and its options, and return the execution without calling any agent."""
        check_size(len(started.agent_names), self.router.runner.limits.team_agents)
        coordinator = await self.agents.for_strategy(
            caller, started.agent_names, started.specialist_model or started.model
        )
        said = [f"{each.role}: {each.content}" for each in history]
        opening = ["The conversation so far:", *said, "Answer the user's new message:"] if said else []
        with as_gateway_errors():
            options = started.options | {"budget": coordinator.fresh_budget(started.budget)}
            return coordinator.prepare("\n\n".join([*opening, started.message]), started.strategy, options)


_COPIED_FIELDS = (
    "message",
    "history",
    "team",
    "strategy",
    "agent_names",
    "approve_plans",
    "continues",
    "metadata",
    "language",
    "ask_user",
    "output_schema",
    "client_tools",
    "webhook",
)


def inherit_team(request: RunRequest, earlier: RunStarted) -> RunRequest:
    """Fill in a request from the run that it `continues`. A team or agents that the request names are kept."""
    given = {name for name in request.model_fields_set if getattr(request, name) not in ([], {})}
    taken: dict[str, Any] = {"language": earlier.language}
    if "thread_ids" not in given and name_key(request.team or "") in ("", name_key(earlier.team or "")):
        taken |= {
            name: getattr(earlier, name) for name in ("team", "strategy", "model", "specialist_model", "agent_names")
        }
        if request.strategy == earlier.strategy or "strategy" not in given:
            is_same_team = "agent_names" not in given or {*map(name_key, request.agent_names)} == {
                *map(name_key, earlier.agent_names)
            }
            taken |= {"main_agent_name": earlier.main_agent_name}
            taken |= earlier.options | {"thread_ids": earlier.thread_ids} if is_same_team else {}
    return request.model_copy(update={name: value for name, value in taken.items() if name not in given and value})


def _earlier_runs(db: Connection, row: Row) -> list[tuple[RunStarted, Conclusion]]:
    """Return the latest runs of the same conversation that gave an answer, oldest first."""
    rows = runs.newest(
        db, row.owner, row.seq, _MAX_RUNS_RECALLED, conversation_id=row.conversation_id, status=Status.SUCCEEDED
    )
    return [
        (
            RunStarted.model_validate_json(journal.event(db, each.id, 1)),
            Conclusion.model_validate_json(journal.event(db, each.id, each.last_event)),
        )
        for each in reversed(rows)
    ]


def _exchanges(earlier: Sequence[tuple[RunStarted, Conclusion]], started: RunStarted) -> Iterator[tuple[str, Said]]:
    """Yield the earlier runs' messages that are not in this run's threads, each with a message id."""
    for asked, answered in earlier:
        if not started.thread_ids or asked.thread_ids != started.thread_ids:
            yield from _given_history(asked, asked.run_id)
            yield f"{asked.run_id}-question", Said(role="user", content=asked.message)
            yield f"{asked.run_id}-answer", Said(role="assistant", content=str(answered.final))


def _given_history(started: RunStarted, source: str) -> list[tuple[str, Said]]:
    return [(f"{source}-said-{index}", said) for index, said in enumerate(started.history)]


def _record_turn_metrics(journal: SqlJournal, turn: Turn, outcome: str, result: object) -> None:
    if outcome == CANCELLED and isinstance(reason := journal.cancel_scope.reason, HandedOver):
        outcome, result = "handed_over", reason
    on_thread = TurnRole.LEADER if turn.state.start.leads else TurnRole.SPECIALIST
    metrics.turn_ended(on_thread if journal.state.started.strategy == LEADER else "call", turn, outcome, result)
