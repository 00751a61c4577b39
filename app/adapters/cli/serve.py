"""`muster serve`."""

import asyncio
import math
import signal

import uvicorn

from app.adapters.cli.addresses import is_loopback
from app.adapters.http.application import create_app
from app.services import open_tokens
from app.settings import Settings

_CLOSING_SECONDS = 2
"""After the grace period, for the last error frames to go out."""


def run_server(settings: Settings, host: str, port: int) -> None:
    if settings.demo and is_loopback(host):
        settings = settings.model_copy(update={"auth": settings.auth.model_copy(update={"passwordless_login": True})})
    asyncio.run(_check_database(settings))
    # uvicorn raises the signal again once it has stopped, and a stop that was asked for should exit with 0.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    uvicorn.run(
        create_app(settings),
        host=host,
        port=port,
        server_header=False,
        timeout_graceful_shutdown=math.ceil(settings.limits.shutdown_grace_seconds) + _CLOSING_SECONDS,
    )


async def _check_database(settings: Settings) -> None:
    """Here a database that cannot be opened is one line. Inside the server's start-up it would be a stack trace."""
    async with open_tokens(settings):
        pass
