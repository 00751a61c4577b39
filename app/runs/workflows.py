"""Each leg of a run as a DBOS workflow, and each turn as a step. Nothing else imports DBOS."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetWorkflowID, WorkflowHandleAsync
from dbos import error as dbos_errors
from sqlalchemy import URL, Engine, event

from app.errors import Unavailable
from app.runs.steps import Leg, Play
from app.store.engines import is_sqlite, make_engine
from app.store.transactions import DatabaseAway
from app.teams.turn import HandedOver

logger = logging.getLogger(__name__)
# Where it finds no handler, DBOS writes to stderr itself, past our log's format.
logging.getLogger("dbos").addHandler(logging.NullHandler())

_VERSION = "1"
"""DBOS resumes only workflows of this version. Left alone it would hash our code, and an upgrade would strand runs."""
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_THREADS = 32
_QUEUE_POLL_SECONDS = 0.5
_SWEPT_AT_ONCE = 500
_ABANDONED_AFTER = timedelta(hours=1)
_NOT_LAUNCHED = (
    "The runs' checkpoints could not be opened. The server's log has the cause. "
    "On PostgreSQL, the account must be able to create the schema dbos."
)

_launched: "Workflows | None" = None


class Workflows:
    """DBOS is one per process."""

    def __init__(self, play: Play, engine: Engine) -> None:
        self.play = play
        self.loop = asyncio.get_running_loop()
        self._engine = engine

    @classmethod
    async def launch(cls, play: Play, address: URL) -> "Workflows":
        global _launched
        if _launched:
            raise Unavailable("Another Muster app in this process has durable runs. Give each its own process.")
        # One connection on SQLite, where writers that meet would sleep instead of queueing.
        # On PostgreSQL, DBOS keeps one of the four for a lock.
        engine = make_engine(address, pool_size=1 if is_sqlite(address) else 4, max_overflow=0, pool_pre_ping=True)
        _launched = workflows = cls(play, engine)
        try:
            await asyncio.to_thread(_launch, engine)
        except Exception:  # DBOS has logged it.
            await workflows.close()
            raise Unavailable(_NOT_LAUNCHED, phrase=DatabaseAway.phrase) from None
        return workflows

    async def start(self, leg: Leg) -> None:
        with SetWorkflowID(_id_of(leg)):
            await DBOS.start_workflow_async(_workflow, *leg)

    async def resume(self, leg: Leg) -> None:
        """Not by recovering its executor, which would also run again what that has taken up since it came back."""
        known = await DBOS.get_workflow_status_async(_id_of(leg))
        if known and known.status not in _ENDED:
            handle: WorkflowHandleAsync[None] = await DBOS.resume_workflow_async(_id_of(leg))
            # That only queues it, for a poll each second. Unless it is attended meanwhile, it would be resumed twice.
            while (await handle.get_status()).status == "ENQUEUED":  # noqa: ASYNC110
                await asyncio.sleep(_QUEUE_POLL_SECONDS)
            return
        if known:
            await DBOS.delete_workflow_async(_id_of(leg))
        await self.start(leg)

    async def sweep(self, under_way: Callable[[], Awaitable[Collection[Leg]]]) -> None:
        while ended := await _ids(status=_ENDED, limit=_SWEPT_AT_ONCE):
            await DBOS.delete_workflows_async(list(ended))
        # Such as that of a run which was cancelled while no process had it.
        old = await _ids(end_time=(datetime.now(UTC) - _ABANDONED_AFTER).isoformat())
        if old and (abandoned := old - set(map(_id_of, await under_way()))):
            await DBOS.delete_workflows_async(list(abandoned))

    async def close(self) -> None:
        global _launched
        event.listen(self._engine, "handle_error", _give_up)
        # DBOS has made its own pool the loop's, and shuts that down.
        self.loop.set_default_executor(ThreadPoolExecutor())
        await asyncio.to_thread(DBOS.destroy)
        await asyncio.to_thread(self._engine.dispose)
        _launched = None

    async def step(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        with _handing_over_on_failure():
            await DBOS.run_step_async({"name": name}, work)

    async def wait(self, tasks: list[Any], *, return_when: str) -> tuple[Any, Any]:
        with _handing_over_on_failure():
            return await DBOS.asyncio_wait(tasks, return_when=return_when)


def _give_up(_failure: object) -> None:
    """DBOS retries a database that is away for ever, in threads that the process would wait for as it exits."""
    raise HandedOver


def _launch(engine: Engine) -> None:
    config: DBOSConfig = {
        "name": "muster",
        # With no URL beside it: DBOS has stricter rules for one than the driver has.
        "system_database_engine": engine,
        "application_version": _VERSION,
        # A second process under one id would adopt the first one's workflows as it starts.
        "executor_id": str(uuid.uuid4()),
        "serializer": DBOSPortableJSONSerializer(),
        "use_listen_notify": False,
        "notification_listener_polling_interval_sec": 0.2,  # We use none, but stopping waits for one.
        "max_executor_threads": _THREADS,
        "log_level": "ERROR",
    }
    DBOS(config=config)
    DBOS.launch()


@DBOS.workflow(name="leg", max_recovery_attempts=None)
async def _workflow(run_id: str, number: int) -> None:
    assert _launched
    # One that is resumed arrives on a loop of DBOS's own. The context, which names the workflow, goes along.
    attempt = asyncio.run_coroutine_threadsafe(_launched.play(Leg(run_id, number), _launched), _launched.loop)
    if not await asyncio.wrap_future(attempt):
        raise asyncio.CancelledError  # The one way out that leaves it pending.


@contextmanager
def _handing_over_on_failure() -> Iterator[None]:
    """Most often the workflow has passed to another process. In no case is the run itself at fault."""
    try:
        yield
    except (Exception, dbos_errors.DBOSBaseException) as error:
        logger.warning("A run is handed over, as its checkpoint failed: %s", type(error).__name__)
        raise HandedOver from None


def _id_of(leg: Leg) -> str:
    return f"{leg.run_id}/{leg.number}"


async def _ids(**wanted: Any) -> set[str]:
    found = await DBOS.list_workflows_async(name="leg", load_input=False, load_output=False, **wanted)
    return {workflow.workflow_id for workflow in found}
