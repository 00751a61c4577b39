"""What the server does as it starts and as it stops."""

import asyncio
import logging
import shlex
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from types import FrameType

from fastapi import FastAPI

from app.auth.first_token import ensure_first_token, token_file
from app.chores import every
from app.observing import metrics
from app.services import Services, open_services

logger = logging.getLogger(__name__)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Services]]:
    async with open_services(app.state.settings, app.state.blueprint) as services:
        if not (services.settings.auth.tokens or services.settings.auth.users):
            await _offer_first_token(services)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                _also_on(number, services.drain)
        if not await services.coordination.sealer.matches(services.database):
            logger.warning("The server before this one had another encryption key. Give all one MUSTER_ENCRYPTION_KEY.")
        async with every(services.upkeep.pause, services.upkeep.expire), every(0, metrics.measure_lag):
            yield {"services": services}


async def _offer_first_token(services: Services) -> None:
    data_dir = services.settings.data_dir
    token = await ensure_first_token(services.tokens, data_dir)
    if sys.stderr.isatty():
        print(f"The config names no token or user, so here is an admin token:\n\n{token}\n", file=sys.stderr)
    else:
        logger.info("To print the admin token, run: cat %s", shlex.quote(str(token_file(data_dir))))


def _also_on(number: signal.Signals, callback: Callable[[], None]) -> None:
    """The server ends a lifespan only after the last stream has closed, and the grace period must start before that.

    It restores its own predecessor's handler when it exits, which removes this one too.
    """
    loop = asyncio.get_running_loop()
    servers_handler = signal.getsignal(number)

    def handle(received: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        if callable(servers_handler):
            servers_handler(received, frame)

    if callable(servers_handler):
        signal.signal(number, handle)
