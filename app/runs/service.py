"""What a caller does with runs. Any process that shares the database serves any of it."""

import hashlib
import json
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row

from app.auth.caller import Caller
from app.capacity import Capacity
from app.errors import BadRequest, Conflict, GatewayError, NotFound
from app.observing import activity, ids
from app.run_options import LEADER
from app.runs import plans
from app.runs.events import CANCELLED, RunStarted
from app.runs.legs import Legs
from app.runs.log import stored
from app.runs.log.writer import why_lost
from app.runs.requests import Decision, RunRequest
from app.runs.steps import Leg
from app.runs.strategies import Strategies
from app.runs.views import Conclusion, RunPage, RunReceipt, RunView
from app.settings import Limits
from app.store import runs
from app.store.database import Database
from app.store.run_events import StoredEvent
from app.store.runs import FINISHED, Status
from app.store.sealing import Sealer
from app.teams.threads import ThreadAccess

_ON_REQUEST = Conclusion(status=Status.CANCELLED, error=CANCELLED, detail="The run was cancelled on request.")


@dataclass(frozen=True, slots=True)
class Runs:
    limits: Limits
    database: Database
    capacity: Capacity
    sealer: Sealer
    strategies: Strategies
    legs: Legs
    threads: ThreadAccess

    async def start(self, caller: Caller, request: RunRequest, key: str | None = None) -> RunReceipt:
        """The same `key` gives the same run, for as long as that is kept."""
        fingerprint = _fingerprint(request) if key else None
        if key and (earlier := await self.database.read(runs.with_key, caller.id, key)):
            return _repeated(earlier, fingerprint)
        async with self.capacity.admission(caller.id):
            await self.legs.executor.open()  # Before any thread is made, or the run's time begins.
            terms = await self.strategies.terms(caller, request)
            columns = self._for_attempts(caller) | {"idempotency_key": key, "fingerprint": fingerprint}
            if not (rival := await self.database.write(_begin, caller.id, terms, columns)):
                ids.add(run=terms.run_id)
                self.legs.start(caller.id, Leg(terms.run_id, 1))
                return RunReceipt(run_id=terms.run_id, thread_ids=terms.thread_ids)
        for thread_id in () if request.thread_ids else terms.thread_ids.values():
            with suppress(GatewayError):
                await self.threads.delete(caller, thread_id)
        return _repeated(rival, fingerprint)

    async def page(self, caller: Caller, status: Status | None, cursor: int | None, limit: int) -> RunPage:
        rows = await self.database.read(runs.newest, caller.id, status, cursor, limit + 1)
        next_cursor = str(rows[limit - 1].seq) if len(rows) > limit else None
        return RunPage(runs=list(map(stored.summary_of, rows[:limit])), next_cursor=next_cursor)

    async def get(self, caller: Caller, run_id: str) -> RunView:
        return await self.database.read(lambda db: stored.view_of(db, _owned(db, caller, run_id)))

    async def events(self, caller: Caller, run_id: str, after: int) -> AsyncGenerator[Sequence[StoredEvent]]:
        """Those after that id, up to the run's last. An empty batch is due a heartbeat."""
        row = await self.database.read(_owned, caller, run_id)
        if after > row.last_event:
            raise BadRequest(f"Last-Event-ID is past this run's latest event, {row.last_event}. Is it another run's?")
        return self.legs.readers.follow(run_id, after, self.limits.heartbeat_seconds)

    async def outcome(self, caller: Caller, run_id: str) -> RunView:
        """The run, once it has finished."""
        row = await self.database.read(_owned, caller, run_id)
        async with aclosing(await self.events(caller, run_id, row.last_event)) as batches:
            async for _ in batches:
                pass
        return await self.get(caller, run_id)

    async def decide(self, caller: Caller, run_id: str, decision: Decision) -> RunView:
        def store(db: Connection) -> tuple[Leg, RunView]:
            row = _owned(db, caller, run_id)
            if row.status != Status.WAITING:
                raise plans.NotWaiting(f"This run waits for no decision: its status is {row.status}.")
            story = stored.story_of(db, run_id)
            story.add(event := plans.decided(story, decision, self.limits.plan_tasks))
            going_on = {"status": Status.RUNNING, "leg": row.leg + 1, "seen_at": time.time()}
            stored.break_in(db, row, [event], **going_on | self._for_attempts(caller))
            return Leg(run_id, row.leg + 1), story.view(Conclusion(status=Status.RUNNING))

        async with self.capacity.admission(caller.id):
            await self.legs.executor.open()
            leg, view = await self.database.write(store)
            self.legs.start(caller.id, leg)
        self.legs.readers.tell(run_id)
        return view

    async def cancel(self, caller: Caller, run_id: str) -> RunView:
        """One that has finished stays as it is."""

        def store(db: Connection) -> tuple[RunView, bool]:
            row = _owned(db, caller, run_id)
            if row.status in FINISHED:
                return stored.view_of(db, row), False
            run = stored.conclude(db, row, _ON_REQUEST)
            if row.status == Status.WAITING and run.strategy == LEADER:
                self.strategies.leader.drop_plan(db, caller, run)
            return run, True

        await self.legs.flush(run_id)
        view, has_ended_it = await self.database.write(store)
        if has_ended_it:
            activity.run_ended(run_id, view.strategy, view.status)
        self.legs.stop(run_id, why_lost(None))
        self.legs.readers.tell(run_id)
        return view

    async def delete(self, caller: Caller, run_id: str) -> None:
        """Its threads stay."""

        def remove(db: Connection) -> None:
            if _owned(db, caller, run_id).status not in FINISHED:
                raise Conflict("This run has not finished. Cancel it first.", phrase="not finished")
            runs.remove(db, [run_id])

        await self.database.write(remove)

    def _for_attempts(self, caller: Caller) -> dict[str, Any]:
        token = caller.upstream_token and self.sealer.seal(caller.upstream_token)
        return {"durable": self.legs.executor.durable, "upstream_token": token}


def _owned(db: Connection, caller: Caller, run_id: str) -> Row[Any]:
    row = runs.find(db, run_id)
    if row is None or row.owner != caller.id:
        raise NotFound(f"You have no run {run_id!r}. GET /api/multi-agent/runs lists yours.", phrase="run not found")
    return row


def _begin(db: Connection, owner: str, terms: RunStarted, columns: dict[str, Any]) -> Row[Any] | None:
    """Returns the run of a request that had the same key, and was quicker."""
    if (key := columns["idempotency_key"]) and (rival := runs.with_key(db, owner, key)):
        return rival
    stored.begin(db, owner, terms, **columns)
    return None


def _fingerprint(request: RunRequest) -> str:
    asked = request.model_dump(mode="json", exclude_defaults=True)
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def _repeated(row: Row[Any], fingerprint: str | None) -> RunReceipt:
    if row.fingerprint != fingerprint:
        detail = f"This Idempotency-Key has started run {row.id}, with another body. Use a new key."
        raise Conflict(detail, phrase="idempotency key reused")
    return RunReceipt(run_id=row.id, thread_ids=row.summary["thread_ids"])
