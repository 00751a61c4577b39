"""Runs the app on uvicorn."""

import asyncio
import gc
import math
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import uvicorn
from fastapi import FastAPI

from app.adapters.http.application import create_app
from app.adapters.http.connections import HttpProtocol, HttpServer, WorkerServer
from app.adapters.http.lifespan import CLOSING_SECONDS, STOP_SIGNALS
from app.adapters.logs import log_as_server, log_to_stderr
from app.adapters.workers.protocol import Worker
from app.agents.factory import Overrides, open_history
from app.observing.exporting import export_spans
from app.services import open_store
from app.settings import Settings
from app.store.sealing import SecretCipher
from muster.security import is_loopback

_OPEN_FILES = 65_536
_ALLOCATIONS_PER_COLLECTION = 50_000
"""At the default of 700, a burst of requests spends a tenth of its time walking objects that are still in use."""
_IDLE_SECONDS = 75
"""Longer than clients and proxies keep a connection. At uvicorn's 5 s it may close just as one sends on it."""


def run_server(
    settings: Settings, host: str, port: int, overrides: Overrides | None = None, *, worker: Worker | None = None
) -> None:
    """Blocks until a signal stops it. A `worker` has set up its log already, and does not listen itself."""
    if not worker:
        log_to_stderr()
    if settings.demo and is_loopback(host):
        settings = settings.model_copy(update={"auth": settings.auth.model_copy(update={"passwordless_login": True})})
    _allow_many_sockets()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    app = create_app(settings, overrides)
    app.state.worker, config = worker, server_config(app, host, port)
    server = WorkerServer(config, worker.channel) if worker else HttpServer(config)
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_serve(app, server))


def server_config(app: FastAPI, host: str, port: int) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        host=host,
        port=port,
        http=HttpProtocol,
        ws="none",
        server_header=False,
        log_config=None,
        access_log=False,
        proxy_headers=False,  # The app reads them itself, from `trusted_proxies` alone.
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=math.ceil(app.state.settings.limits.shutdown_grace_seconds) + CLOSING_SECONDS,
    )


def _allow_many_sockets() -> None:
    """A turn holds two, and a process usually starts with leave to open 1,024 files or fewer."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


async def _serve(app: FastAPI, server: uvicorn.Server) -> None:
    """The files are opened here, where a failure is one line. Inside the app's start-up it would be a stack trace."""
    settings, overrides = app.state.settings, app.state.overrides or Overrides()
    async with open_store(settings) as database:
        await SecretCipher.open(settings, database)
        if overrides.history is None:
            overrides = replace(overrides, history=await asyncio.to_thread(open_history, settings))
        app.state.database, app.state.overrides = database, overrides
        export_spans()
        # uvicorn raises the signal again once it has stopped, and a stop that was asked for should exit with 0.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
        if not app.state.worker:
            log_as_server(settings.logging)
        gc.freeze()  # What is loaded by now stays for good, and the collector need not walk it again and again.
        await server.serve()
