"""What the server does as it starts and as it stops."""

import asyncio
import logging
import shlex
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from fastapi import FastAPI

from app.adapters.workers.protocol import Worker
from app.auth.tokens import ensure_first_token, token_file
from app.monitoring import metrics
from app.services import Services, open_services
from app.workload import every

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
CLOSING_SECONDS = 2
"""After the grace period, for the last error frames to go out."""
_REPORT_SECONDS = 1
"""How often a worker writes down its gauges, which the others cannot ask it for."""


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Services]]:
    async with open_services(app.state.settings, app.state.overrides, database=app.state.database) as services:
        worker: Worker | None = app.state.worker
        if not (services.settings.auth.tokens or services.settings.auth.users) and (not worker or worker.is_first):
            await _offer_first_token(services)
        if threading.current_thread() is threading.main_thread():
            _follow_signals(services)
        if not await services.cipher.matches(services.database):
            logger.warning("The server before this one had another encryption key. Give all one MUSTER_ENCRYPTION_KEY.")
        async with (
            every(services.retention.pause, services.retention.expire),
            every(0, metrics.measure_lag),
            _reporting(worker, services) if worker else nullcontext(),
        ):
            yield {"services": services}


def _reporting(worker: Worker, services: Services) -> AbstractAsyncContextManager[None]:
    async def report() -> None:
        metrics.measure_work(services.capacity.in_flight)
        await worker.metrics.report_process()

    return every(_REPORT_SECONDS, report)


async def _offer_first_token(services: Services) -> None:
    data_dir = services.settings.data_dir
    token = await ensure_first_token(services.tokens, data_dir)
    if sys.stderr.isatty():
        print(f"The config names no token or user, so here is an admin token:\n\n{token}\n", file=sys.stderr)
    else:
        logger.info("To print the admin token, run: cat %s", shlex.quote(str(token_file(data_dir))))


def _follow_signals(services: Services) -> None:
    """The first starts the grace period, and a second Ctrl-C ends it.

    The server ends a lifespan only after the last stream has closed, which is too late for either. It restores its own
    predecessor's handlers when it exits, which removes these too.
    """
    loop = asyncio.get_running_loop()
    servers = {number: handler for number in STOP_SIGNALS if callable(handler := signal.getsignal(number))}
    draining = False

    def stop(number: signal.Signals) -> None:
        nonlocal draining
        if draining and number == signal.SIGINT:
            services.stop()
            loop.call_later(CLOSING_SECONDS, servers[number], number, None)  # The server then waits for nothing.
        else:
            draining = True
            services.drain()
            servers[number](number, None)

    for number in servers:
        signal.signal(number, lambda received, _: loop.call_soon_threadsafe(stop, signal.Signals(received)))
