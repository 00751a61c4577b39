"""Queued runs and webhook deliveries as DBOS workflows, on fair queues. No other module imports DBOS."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from datetime import UTC, datetime, timedelta
from typing import Any

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from sqlalchemy import URL, Engine, event

from app.errors import Unavailable
from app.runs.webhooks import Webhooks
from app.settings import Limits
from app.store.engines import is_sqlite, make_engine
from app.store.outbox import Delivery
from app.store.runs import RunSegment
from app.store.transactions import DatabaseUnavailable
from app.workload import HandedOver

logger = logging.getLogger(__name__)
# Without a handler, DBOS writes to stderr itself and bypasses the log's format.
logging.getLogger("dbos").addHandler(logging.NullHandler())

_VERSION = "2"
"""DBOS resumes only workflows of this version. Its default is a hash of the code, so upgrades would strand runs."""
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_THREADS = 32
_NAME, _QUEUE = "run", "runs"
_DELIVERY, _WEBHOOKS = "delivery", "webhooks"
_MAX_POSTS = 8
"""How many posts one process may have in flight to one webhook."""
_ACTIVE = ["PENDING", "ENQUEUED", "DELAYED"]
_WAKE_SECONDS = 0.05
_SWEPT_AT_ONCE = 500
_ABANDONED_AFTER = timedelta(hours=1)
_NOT_LAUNCHED = (
    "The runs' checkpoints could not be opened. The server's log has the cause. "
    "On PostgreSQL, the account must be able to create the schema dbos."
)

_launched: "Workflows | None" = None


class Workflows:
    """Owns the DBOS instance, of which a process can have only one."""

    def __init__(
        self, execute: Callable[[RunSegment], Coroutine[Any, Any, bool]], webhooks: Webhooks, engine: Engine
    ) -> None:
        self.execute = execute
        self.webhooks = webhooks
        self.loop = asyncio.get_running_loop()
        self._engine = engine
        self._may_have_queued = self._is_closing = False

    @classmethod
    async def launch(
        cls,
        execute: Callable[[RunSegment], Coroutine[Any, Any, bool]],
        webhooks: Webhooks,
        address: URL,
        limits: Limits,
        process: str,
    ) -> "Workflows":
        global _launched
        if _launched:
            raise Unavailable("Another Muster app in this process has durable runs. Give each its own process.")
        # One connection on SQLite, where writers that meet would sleep instead of queueing.
        # On PostgreSQL, DBOS keeps one of the four for a lock.
        engine = make_engine(address, pool_size=1 if is_sqlite(address) else 4, max_overflow=0, pool_pre_ping=True)
        _launched = workflows = cls(execute, webhooks, engine)
        try:
            await asyncio.to_thread(_launch, engine, limits, process, has_webhooks=bool(webhooks.by_name))
        except Exception:  # DBOS has logged it.
            await workflows.close()
            raise Unavailable(_NOT_LAUNCHED, phrase=DatabaseUnavailable.phrase) from None
        return workflows

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        """Queue a workflow for the segment, unless it already has one."""
        with (
            SetWorkflowID(_id_of(segment)),
            SetEnqueueOptions(queue_partition_key=segment.owner, delay_seconds=delay or None),
        ):
            await DBOS.enqueue_workflow_async(_QUEUE, _workflow, *segment)
        self._may_have_queued = True

    async def enqueue_deliveries(self, deliveries: Iterable[Delivery]) -> None:
        """Queue a workflow for each delivery's next try, delayed until it is due, unless it already has one."""
        for delivery in deliveries:
            if delivery.webhook not in self.webhooks.by_name:
                # This drops the delivery.
                await self.webhooks.deliver(delivery.run_id, delivery.entry_id, delivery.tries)
                continue
            delay = max(delivery.due_at - time.time(), 0)
            options = SetEnqueueOptions(queue_partition_key=delivery.webhook, delay_seconds=delay or None)
            with SetWorkflowID(f"{delivery.run_id}:{delivery.entry_id}:{_DELIVERY}:{delivery.tries}"), options:
                await DBOS.enqueue_workflow_async(
                    _WEBHOOKS, _delivery, delivery.run_id, delivery.entry_id, delivery.tries
                )
            self.wake(_WEBHOOKS)

    async def deliver(self, run_id: str, entry_id: str, tries: int) -> None:
        await self.enqueue_deliveries(filter(None, [await self.webhooks.deliver(run_id, entry_id, tries)]))

    async def recover(self, executors: Collection[str]) -> None:
        if executors:
            await DBOS.recover_workflows_async(list(executors))

    async def without_workflow(self, segments: Collection[RunSegment]) -> set[RunSegment]:
        """Return those of these segments that no workflow is executing or waiting to execute."""
        active = await _ids(name=_NAME, status=_ACTIVE) if segments else set()
        return {segment for segment in segments if _id_of(segment) not in active}

    async def enqueue_again(self, segment: RunSegment, delay: float) -> None:
        """Queue a workflow for the segment, in place of any that has ended."""
        known = await DBOS.get_workflow_status_async(_id_of(segment))
        if known and known.status not in _ACTIVE:
            await DBOS.delete_workflow_async(_id_of(segment))
        await self.enqueue(segment, delay)

    async def sweep(self, needed: Collection[RunSegment]) -> None:
        """Delete the workflows that have ended, and the old ones whose segments are not `needed`."""
        # Release 0.1.0 named its workflows "leg". Its runs resume from their logs, under new workflows.
        for wanted in ({"name": [_NAME, _DELIVERY], "status": _ENDED}, {"name": "leg"}):
            while ended := await _ids(**wanted, limit=_SWEPT_AT_ONCE):
                await DBOS.delete_workflows_async(list(ended))
        old = await _ids(name=_NAME, end_time=(datetime.now(UTC) - _ABANDONED_AFTER).isoformat())
        # A workflow is abandoned if, for example, its run was cancelled while no process was executing it.
        if abandoned := old - set(map(_id_of, needed)):
            await DBOS.delete_workflows_async(list(abandoned))

    def wake(self, queue: str = _QUEUE) -> None:
        """Make DBOS poll a queue now, because it has new work, or work that ended here may have freed a slot."""
        if not self._is_closing and (self._may_have_queued or queue != _QUEUE):
            DBOS.wake_queue(queue)

    def wake_soon(self, queue: str) -> None:
        """Wake a queue from any thread, after a delay. DBOS counts a workflow as active until its end is stored."""
        self.loop.call_soon_threadsafe(lambda: self.loop.call_later(_WAKE_SECONDS, self.wake, queue))

    async def close(self) -> None:
        global _launched
        self._is_closing = True
        event.listen(self._engine, "handle_error", _abort_retries)
        # DBOS made its own thread pool the loop's default executor, and is about to shut that pool down.
        self.loop.set_default_executor(ThreadPoolExecutor())
        await asyncio.to_thread(DBOS.destroy)
        await asyncio.to_thread(self._engine.dispose)
        _launched = None


def _abort_retries(_failure: object) -> None:
    """Abort DBOS's retries. In an outage they never end, and the exiting process would wait for their threads."""
    raise HandedOver


def _launch(engine: Engine, limits: Limits, process: str, *, has_webhooks: bool) -> None:
    config: DBOSConfig = {
        "name": "muster",
        # Give no URL as well, because DBOS has stricter rules for URLs than the driver has.
        "system_database_engine": engine,
        "application_version": _VERSION,
        # A second process under one id would adopt the first one's workflows as it starts.
        "executor_id": process,
        "serializer": DBOSPortableJSONSerializer(),
        "use_listen_notify": False,
        # Muster uses no notifications, but shutdown waits for one interval.
        "notification_listener_polling_interval_sec": 0.2,
        "max_executor_threads": _THREADS,
        "log_level": "ERROR",
    }
    DBOS(config=config)
    DBOS.launch()
    DBOS.register_queue(
        _QUEUE,
        worker_concurrency=limits.turns,
        partition_worker_concurrency=min(limits.runs_per_caller, limits.turns),
        on_conflict="always_update",
    )
    if has_webhooks:
        DBOS.register_queue(_WEBHOOKS, partition_worker_concurrency=_MAX_POSTS, on_conflict="always_update")


@DBOS.workflow(name=_NAME, max_recovery_attempts=None)
async def _workflow(run_id: str, number: int, owner: str) -> None:
    """Execute a segment. The workflow has no DBOS steps: the journal keeps them, by key instead of by order."""
    workflows = _launched
    assert workflows
    # A queued workflow is called on DBOS's own event loop.
    attempt = Context().run(
        asyncio.run_coroutine_threadsafe, workflows.execute(RunSegment(run_id, number, owner)), workflows.loop
    )
    if not await asyncio.wrap_future(attempt):
        raise RuntimeError("The attempt failed. A sweep queues the run again.")
    workflows.wake_soon(_QUEUE)


@DBOS.workflow(name=_DELIVERY, max_recovery_attempts=None)
async def _delivery(run_id: str, entry_id: str, tries: int) -> None:
    workflows = _launched
    assert workflows
    await asyncio.wrap_future(
        Context().run(asyncio.run_coroutine_threadsafe, workflows.deliver(run_id, entry_id, tries), workflows.loop)
    )
    workflows.wake_soon(_WEBHOOKS)


def _id_of(segment: RunSegment) -> str:
    return f"{segment.run_id}:{segment.number}"


async def _ids(**wanted: Any) -> set[str]:
    found = await DBOS.list_workflows_async(load_input=False, load_output=False, **wanted)
    return {workflow.workflow_id for workflow in found}
