"""The operations on runs and conversations. Any process that shares the database can serve any of them."""

import hashlib
import json
import time
import uuid
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from app.auth.caller import Caller
from app.capacity import Capacity
from app.errors import BadRequest, Conflict, GatewayError, NotFound, TooMany
from app.files import FileService, attach, keys_to_attach
from app.monitoring import log_context
from app.runs import records
from app.runs.builder import RunBuilder, inherit_team
from app.runs.records import RunEnd, owned_run, summary_of
from app.runs.requests import AnyLengthRequest, RetryRequest, RunRequest, UnknownTeam, team_named
from app.runs.worker import RunWorker
from app.settings import Limits
from app.store import journal, runs, traces
from app.store.connection import DELETIONS, Connection, Row
from app.store.database import Database
from app.store.journal import StoredEvent
from app.store.runs import FINISHED, RunSegment
from app.teams.threads import ThreadAccess
from muster.run import events
from muster.run.events import (
    CANCELLED,
    INVALID_OUTPUT,
    REVISION,
    TASK,
    LogEvent,
    RunStarted,
    TurnFailed,
    TurnFinished,
    now,
    read_event,
)
from muster.run.journal import RUN, Outage, Spending, Step, Steps, ToolIntent
from muster.run.state import RunState, TurnState
from muster.run.views import (
    Conclusion,
    Conversation,
    ConversationPage,
    RunPage,
    RunReceipt,
    RunSummary,
    RunView,
    Status,
    TurnUsage,
)
from muster.teams.turns import InvalidDispatch

_CANCELLED_ON_REQUEST = Conclusion(status=Status.CANCELLED, error=CANCELLED, detail="The run was cancelled on request.")
_RETRIED_FIELDS = RunRequest.model_fields.keys() & RunStarted.model_fields.keys() - {"team", "files"}
"""What a retry asks for again. Its team and its files were resolved the first time, and are kept as they are."""
_RETRY_SECONDS = 60
"""For how long after a run has failed an identical request from its client counts as a retry."""


@dataclass(frozen=True, slots=True)
class RunService:
    """Starts, reads, follows, retries, cancels and deletes a caller's runs."""

    limits: Limits
    database: Database
    capacity: Capacity
    files: FileService
    run_builder: RunBuilder
    worker: RunWorker
    threads: ThreadAccess

    async def start(
        self,
        caller: Caller,
        request: RunRequest,
        key: str | None = None,
        *,
        conversation_name: str | None = None,
        may_be_retry: bool = False,
    ) -> RunReceipt:
        """Store a run and schedule it. The same idempotency `key` returns the same run, for as long as that is kept.

        A protocol's own id for a conversation is its `conversation_name`: the run then continues the latest one there.
        `may_be_retry` is for clients that repeat a failed request on their own, and must not pay twice.
        """
        fingerprint = _fingerprint(request) if key or may_be_retry else None
        if key and (earlier := await self.database.read(runs.with_key, caller.id, key)):
            return _repeated(earlier, fingerprint)
        if fingerprint and may_be_retry:
            last = await self.database.read(runs.last_ended, caller.id, fingerprint, time.time() - _RETRY_SECONDS)
            if last and last.status == Status.FAILED and not last.retried_as:
                return await self.retry(caller, last.id, RetryRequest())
        conversation = None
        if conversation_name:
            conversation, latest = await self.conversation(caller, conversation_name)
            request = request.model_copy(update={"continues": latest and latest.run_id})
        if request.continues:
            row, continued = await self.database.read(_read_started, caller, request.continues)
            request, conversation = inherit_team(request, self._of_known_team(continued)), row.conversation_id

        def begin(db: Connection) -> Row | bool:
            if key and (rival := runs.with_key(db, caller.id, key)):
                return rival
            keyed = {"idempotency_key": key, "fingerprint": fingerprint}
            return self._begin(db, caller, started, (), conversation, joins=bool(request.thread_ids), **keyed)

        async with self.capacity.admission(caller.id):
            await self._check_queue_limit(caller, may_wait=bool(conversation or request.thread_ids))
            started = await self.run_builder.describe(caller, request)
            thread_ids = _leaders_first(started)
            of_threads = await self.database.read(runs.conversation_on, thread_ids) if request.thread_ids else None
            keys = [conversation or of_threads or started.run_id, *thread_ids, *keys_to_attach(request.files)]
            if isinstance(stored := await self.database.write_on(keys, begin), bool):
                return self._scheduled(caller, started, is_behind=stored)
        for thread_id in () if request.thread_ids else started.thread_ids.values():
            with suppress(GatewayError):
                await self.threads.delete(caller, thread_id)
        return _repeated(stored, fingerprint)

    async def retry(self, caller: Caller, run_id: str, request: RetryRequest) -> RunReceipt:
        """Start a run that reuses the finished work of a failed or cancelled run. A run has at most one retry."""
        row, failed = await self.database.read(_read_started, caller, run_id)
        if row.status not in (Status.FAILED, Status.CANCELLED):
            raise Conflict(
                f"Only a failed or cancelled run can be retried, and this one's status is {row.status}.",
                phrase="not retryable",
            )
        if row.retried_as:
            if not await self.database.read(runs.find, row.retried_as):
                raise Conflict(
                    "This run has had its retry, which was deleted. Start a new run.", phrase="not retryable"
                )
            return RunReceipt(run_id=row.retried_as, thread_ids=failed.thread_ids)

        def begin(db: Connection) -> str | bool:
            row = owned_run(db, caller, run_id)
            if row.retried_as:
                return str(row.retried_as)
            runs.set_columns(db, run_id, retried_as=started.run_id)
            log, own_threads = (
                list(records.read_log(db, row).values()),
                self.run_builder.router.runner.upstream.is_embedded,
            )
            reused, steps = carry_over(log, journal.steps(db, run_id), started.run_id, own_threads=own_threads)
            journal.put_steps(db, started.run_id, steps)
            journal.drop_steps(db, run_id)
            fingerprint = None if row.idempotency_key else row.fingerprint
            return self._begin(db, caller, started, reused, row.conversation_id, joins=True, fingerprint=fingerprint)

        async with self.capacity.admission(caller.id):
            await self._check_queue_limit(caller, may_wait=True)
            started = await self.run_builder.describe(caller, self._retry_request(failed, request))
            kept = {"team": failed.team, "files": failed.files, "stream_answer": failed.stream_answer}
            started = started.model_copy(update=kept | {"retry_of": run_id, "warnings": request.warnings})
            if isinstance(stored := await self.database.write_on(runs.keys(row), begin), bool):
                return self._scheduled(caller, started, is_behind=stored)
        return RunReceipt(run_id=stored, thread_ids=failed.thread_ids)

    async def page(
        self,
        caller: Caller,
        status: Status | None,
        cursor: int | None,
        limit: int,
        conversation_id: str | None = None,
        words: str = "",
        team: str | None = None,
    ) -> RunPage:
        rows = await self.database.read(
            runs.newest, caller.id, cursor, limit + 1, words, team, status=status, conversation_id=conversation_id
        )
        return RunPage(runs=list(map(summary_of, rows[:limit])), next_cursor=_next_cursor(rows, limit))

    async def count(self, caller: Caller, status: Status | None, conversation_id: str | None, team: str) -> int:
        return await self.database.read(runs.count, caller.id, team, status=status, conversation_id=conversation_id)

    async def get(self, caller: Caller, run_id: str) -> RunView:
        return await self.database.read(lambda db: records.read_view(db, owned_run(db, caller, run_id)))

    async def summary(self, caller: Caller, run_id: str) -> RunSummary:
        return summary_of(await self.database.read(owned_run, caller, run_id))

    async def conversation(self, caller: Caller, name: str) -> tuple[str, RunSummary | None]:
        """Return the id and the latest run of a conversation, given its id or the caller's own name for it."""
        named = str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps([caller.id, name])))

        def find(db: Connection) -> tuple[str, RunSummary | None]:
            rows = (row for each in (named, name) for row in runs.newest(db, caller.id, None, 1, conversation_id=each))
            return next(((row.conversation_id, summary_of(row)) for row in rows), (named, None))

        return await self.database.read(find)

    async def follow(
        self, caller: Caller, run_id: str, after: int, *, until_waiting: bool = False
    ) -> AsyncGenerator[Sequence[StoredEvent]]:
        """Return a stream of the events after id `after`, to the run's end. An empty batch calls for a heartbeat."""
        row = await self.database.read(owned_run, caller, run_id)
        if after > row.last_event:
            raise BadRequest(f"Last-Event-ID is past this run's latest event, {row.last_event}. Is it another run's?")
        return self.worker.broker.follow(run_id, after, self.limits.heartbeat_seconds, until_waiting=until_waiting)

    async def events(
        self, caller: Caller, run_id: str, skipped: Collection[str] = (), *, until_waiting: bool = False
    ) -> AsyncGenerator[list[LogEvent]]:
        """Yield batches of a run's events, without the `skipped` types. An empty batch calls for a heartbeat.

        With `until_waiting` they also end where nothing goes on until a person has decided.
        """
        async with aclosing(await self.follow(caller, run_id, 0, until_waiting=until_waiting)) as batches:
            async for batch in batches:
                # A run does not count as waiting while a tool call of its own holds a question open.
                if until_waiting and not batch and (await self.get(caller, run_id)).pending:
                    return
                pieces = self.worker.broker.pieces
                yield [
                    read_event("".join([piece async for piece in pieces(run_id, each)]))
                    for each in batch
                    if each.type not in skipped
                ]

    async def outcome(self, caller: Caller, run_id: str) -> RunView:
        """Return the run once it has finished."""
        row = await self.database.read(owned_run, caller, run_id)
        async with aclosing(await self.follow(caller, run_id, row.last_event)) as batches:
            async for _ in batches:
                pass
        return await self.get(caller, run_id)

    async def cancel(self, caller: Caller, run_id: str) -> RunView:
        """Cancel a run and return it. A run that has already finished is returned unchanged."""

        def store(db: Connection) -> RunView | RunEnd:
            row = owned_run(db, caller, run_id)
            return (
                records.read_view(db, row)
                if row.status in FINISHED
                else self.run_builder.finalizer.conclude(db, row, _CANCELLED_ON_REQUEST)
            )

        keys = runs.keys(await self.database.read(owned_run, caller, run_id))
        await self.worker.flush(run_id)
        if isinstance(end := await self.database.write_on(keys, store), RunView):
            return end
        await self.worker.after_external_end(end, caller)
        return end.finished

    async def delete(self, caller: Caller, run_id: str) -> None:
        """Delete a finished run, but keep its threads."""
        await self.database.write_on(
            [run_id, DELETIONS],
            lambda db: _remove(db, [owned_run(db, caller, run_id)], "This run has not finished. Cancel it first."),
        )
        await self.files.purge()

    async def conversations(
        self, caller: Caller, cursor: int | None, limit: int, words: str, status: Status | None
    ) -> ConversationPage:
        found = await self.database.read(runs.conversations, caller.id, cursor, limit + 1, words, status)
        listed = [
            Conversation(
                conversation_id=last.conversation_id,
                message=first.summary["message"],
                created_at=first.summary["created_at"],
                runs=count,
                last_run=summary_of(last),
            )
            for first, last, count in found[:limit]
        ]
        return ConversationPage(conversations=listed, next_cursor=_next_cursor([last for _, last, _ in found], limit))

    async def delete_conversation(self, caller: Caller, conversation_id: str) -> None:
        """Delete a conversation's threads and then its runs, so that this can be repeated if the upstream fails."""
        unfinished = "A run of this conversation has not finished. Cancel it first."

        def runs_in(db: Connection) -> Sequence[Row]:
            return runs.newest(db, caller.id, None, None, conversation_id=conversation_id)

        def remove(db: Connection) -> None:
            _remove(db, latest := runs_in(db), unfinished)
            traces.remove(db, [row.id for row in latest])  # Each holds the start of its question.

        rows, thread_ids = await self.database.read(
            lambda db: (runs_in(db), runs.conversation_threads(db, caller.id, conversation_id))
        )
        if not (rows or thread_ids):
            detail = f"You have no conversation {conversation_id!r}. GET /api/multi-agent/conversations lists yours."
            raise NotFound(detail, phrase="conversation not found")
        _check_finished(rows, unfinished)
        for thread_id in thread_ids:
            with suppress(NotFound):
                await self.threads.delete(caller, thread_id)
        await self.database.write_on([conversation_id, DELETIONS], remove)
        await self.files.purge()

    async def _check_queue_limit(self, caller: Caller, *, may_wait: bool) -> None:
        """Refuse a run that would have to be queued while its caller's part of the queue is full."""
        most = self.limits.turns_per_caller
        if (may_wait or not self.worker.has_free_slot(caller.id)) and await self.database.read(
            runs.count_running, caller.id
        ) >= most:
            raise TooMany(f"You are at your limit of {most} turns and runs. Wait for one.", retry_after=1)
        await self.worker.queue.open()  # Do this before any thread is created or the run's clock starts.

    def _begin(
        self,
        db: Connection,
        caller: Caller,
        started: RunStarted,
        more: Sequence[LogEvent],
        conversation: str | None,
        *,
        joins: bool,
        **columns: Any,
    ) -> bool:
        """Store a run, and return whether it waits behind another. `joins` says that its threads already existed."""
        thread_ids = _leaders_first(started)
        of_threads = runs.conversation_on(db, thread_ids) if joins else None
        if conversation and of_threads not in (None, conversation) and not started.retry_of:
            raise BadRequest("These thread_ids are of another conversation than the run in `continues`. Send only one.")
        conversation = conversation or of_threads
        position = runs.position(db, caller.id, conversation, thread_ids) if conversation else {}
        started = started.model_copy(update={"conversation_id": conversation or str(uuid.uuid4()), "at": now()})
        records.begin(db, caller.id, [started, *more], **columns | position | self.worker.columns_for(caller))
        if started.files and not started.retry_of:
            attach(db, caller.id, started.conversation_id, [file.id for file in started.files])
        return bool(position.get("behind"))

    def _scheduled(self, caller: Caller, started: RunStarted, *, is_behind: bool) -> RunReceipt:
        log_context.add(run=started.run_id)
        self.worker.schedule(RunSegment(started.run_id, 1, caller.id), is_behind=is_behind)
        return RunReceipt(run_id=started.run_id, thread_ids=started.thread_ids)

    def _of_known_team(self, started: RunStarted) -> RunStarted:
        """Return `started`, without its team's name if that team is no longer in the config."""
        try:
            return started.model_copy(
                update={"team": started.team and team_named(self.run_builder.teams, started.team).name}
            )
        except UnknownTeam:
            return started.model_copy(update={"team": None})

    def _retry_request(self, failed: RunStarted, request: RetryRequest) -> RunRequest:
        """Return the request that starts a run as `failed` was started. A named team's budget stays the ceiling."""
        asked = {name: getattr(failed, name) for name in _RETRIED_FIELDS} | failed.options
        if request.budget:
            team = self._of_known_team(failed).team
            asked["budget"] = (
                request.budget.under(team_named(self.run_builder.teams, team).budget) if team else request.budget
            )
        if request.model:
            asked["model"] = request.model
            if not failed.thread_ids:
                asked["specialist_model"] = None
            elif failed.model and failed.specialist_model == failed.model:
                asked["specialist_model"] = request.model
        return AnyLengthRequest.model_construct(**asked)


def _leaders_first(started: RunStarted) -> list[str]:
    """Return the ids of a run's threads, with the leader's first."""
    names = sorted(started.thread_ids, key=lambda name: name != started.main_agent_name)
    return [started.thread_ids[name] for name in names]


def _read_started(db: Connection, caller: Caller, run_id: str) -> tuple[Row, RunStarted]:
    return owned_run(db, caller, run_id), RunStarted.model_validate_json(journal.event(db, run_id, 1))


def _check_finished(rows: Sequence[Row], detail: str) -> None:
    if any(row.status not in FINISHED for row in rows):
        raise Conflict(detail, phrase="not finished")


def _remove(db: Connection, rows: Sequence[Row], detail: str) -> None:
    _check_finished(rows, detail)
    runs.remove(db, [row.id for row in rows])


def _next_cursor(rows: Sequence[Row], limit: int) -> str | None:
    return str(rows[limit - 1].seq) if len(rows) > limit else None


def _fingerprint(request: RunRequest) -> str:
    asked = request.model_dump(mode="json", exclude_defaults=True)
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def _repeated(row: Row, fingerprint: str | None) -> RunReceipt:
    if row.fingerprint != fingerprint:
        detail = f"This Idempotency-Key has started run {row.id}, with another body. Use a new key."
        raise Conflict(detail, phrase="idempotency key reused")
    return RunReceipt(run_id=row.id, thread_ids=row.summary["thread_ids"])


# What a retry reuses of the run that failed.


def carry_over(
    log: Sequence[LogEvent], steps: Steps, run_id: str, *, own_threads: bool
) -> tuple[list[LogEvent], dict[tuple[str, str], Step]]:
    """Return the events and the steps that a retry reuses from the failed run. The events follow `run.started`.

    With `own_threads`, a turn that is taken again gives its input the ids that it had, so that no thread has it twice.
    """
    state = RunState()
    for event in log:
        state.add(event)
    last = log[-1]
    kept = _kept_turns(state, steps, last.error if isinstance(last, events.RunFinished) else None)
    plans = {number for number in state.plans if _was_plan_acted_on(state, steps, kept, number)}
    return _reused_events(log, kept, plans, run_id), _steps_to_replay(state, steps, kept, plans, own_threads)


def _kept_turns(state: RunState, steps: Steps, error: str | None) -> list[TurnState]:
    """Return the turns that a retry reuses.

    A turn that failed, or that a budget cut short, is taken again unless later work has built on it.
    """
    turns = list(state.turns.values())
    corrections = takewhile(lambda turn: turn.start.part == REVISION and not turn.tool_calls, reversed(turns))
    to_blame = list(corrections) if error == INVALID_OUTPUT else turns[-1:] if error == "no answer" else []

    def is_sound(turn: TurnState) -> bool:
        was_forced = turn.start.stop_reason == "budget" or (turn.end and turn.end.limit)
        return isinstance(turn.end, TurnFinished) and not was_forced and turn not in to_blame

    def builds_on(later: TurnState, turn: TurnState) -> bool:
        if not (turn.end and later.start.at >= turn.end.at and later is not turn):
            return False
        if turn.start.part == later.start.part == TASK and isinstance(turn.end, TurnFailed):
            return later.start.round != turn.start.round  # No task of the same plan is given a failure.
        has_acted = any(isinstance(step, ToolIntent) for step in steps[later.start.key].values())
        return is_sound(later) or (has_acted and turn.start.part == "plan")

    return [turn for turn in turns if is_sound(turn) or any(builds_on(later, turn) for later in turns)]


def _was_plan_acted_on(state: RunState, steps: Steps, kept: Sequence[TurnState], number: int) -> bool:
    """Return whether the decision on a round's plan has been acted on. If not, the retry asks for it again."""
    starts = (turn.start for turn in kept if not turn.start.scope)
    if not any(start.part in ("lead", "plan") and start.round == number for start in starts):
        return False
    is_rejected = number in state.decisions and state.decisions[number].decision == "reject"
    has_begun = any(not turn.start.refused for turn in state.tasks_of(number).values())
    return is_rejected or has_begun or any(scope.startswith(f"{TASK}/{number}/") and steps[scope] for scope in steps)


def _reused_events(log: Sequence[LogEvent], kept: Sequence[TurnState], plans: set[int], run_id: str) -> list[LogEvent]:
    """Return the events of the kept turns, the used plans and the steering messages, under the retry's ids."""
    new_ids = {(turn.start.turn_id, turn.start.attempt): f"{run_id}-{number}" for number, turn in enumerate(kept, 1)}
    renamed: list[LogEvent] = []
    for event in log:
        changes: dict[str, Any] = {"at": events.now()}
        is_of_used_plan = isinstance(event, events.PlanProposed | events.PlanDecided) and event.round in plans
        if is_of_used_plan or isinstance(event, events.MessageReceived):
            renamed.append(event.model_copy(update=changes))
        elif isinstance(event, events.TurnEvent) and (turn_id := new_ids.get((event.turn_id, event.attempt))):
            changes |= {"turn_id": turn_id, "attempt": 1}
            if isinstance(event, events.TurnStarted):
                parents = (new for (old, _), new in new_ids.items() if old == event.parent)
                changes |= {"reused": True, "parent": next(parents, None)}
            elif isinstance(event, events.TurnEnd):
                renamed += [events.TurnDelta(**changes, agent=event.agent, text=event.text)] if event.text else []
                changes["usage"] = TurnUsage()
            renamed.append(event.model_copy(update=changes))
    return renamed


def _steps_to_replay(
    state: RunState, steps: Steps, kept: Sequence[TurnState], plans: set[int], own_threads: bool
) -> dict[tuple[str, str], Step]:
    done = {turn.start.key for turn in kept}
    replanned = tuple(f"{TASK}/{number}/" for number in state.plans.keys() - plans)
    # These leaders' replies are what failed the run. Their threads have them, with any tool calls that they made.
    to_blame = {
        turn.start.key
        for turn in state.turns.values()
        if turn.start.leads and not (isinstance(turn.end, TurnFailed) and turn.end.error != InvalidDispatch.phrase)
    }
    origins = {turn.start.key: turn.start.turn_id for turn in state.turns.values() if own_threads}
    carried: dict[tuple[str, str], Step] = {
        (scope, "origin"): each for scope, each in (origins | {RUN: state.started.run_id}).items()
    }
    for scope, of_turn in steps.items():
        for name, step in of_turn.items():
            is_of_an_attempt = scope != RUN and isinstance(step, Spending | Outage)
            if name == "origin" or not (is_of_an_attempt or scope in to_blame):
                carried[scope, name] = step
    return {key: step for key, step in carried.items() if key[0] not in done and not key[0].startswith(replanned)}
