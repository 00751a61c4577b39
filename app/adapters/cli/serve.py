"""`muster serve`."""

import asyncio
import gc
import math
import signal
import sys
from contextlib import suppress

import uvicorn

from app.adapters.cli.addresses import is_loopback
from app.adapters.http.application import create_app
from app.services import open_tokens
from app.settings import Settings

_OPEN_FILES = 65_536
_CLOSING_SECONDS = 2
"""After the grace period, for the last error frames to go out."""


def run_server(settings: Settings, host: str, port: int) -> None:
    if settings.demo and is_loopback(host):
        settings = settings.model_copy(update={"auth": settings.auth.model_copy(update={"passwordless_login": True})})
    _allow_many_sockets()
    asyncio.run(_check_database(settings))
    # uvicorn raises the signal again once it has stopped, and a stop that was asked for should exit with 0.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    app = create_app(settings)
    gc.freeze()  # What is loaded by now stays for good, and the collector need not walk it again and again.
    uvicorn.run(
        app,
        host=host,
        port=port,
        server_header=False,
        proxy_headers=False,  # The app reads them itself, from `trusted_proxies` alone.
        timeout_graceful_shutdown=math.ceil(settings.limits.shutdown_grace_seconds) + _CLOSING_SECONDS,
    )


def _allow_many_sockets() -> None:
    """A turn holds two, and a process usually starts with leave to open 1,024 files or fewer."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


async def _check_database(settings: Settings) -> None:
    """Here a database that cannot be opened is one line. Inside the server's start-up it would be a stack trace."""
    async with open_tokens(settings):
        pass
