"""A worker's process: an ordinary server, which gets its connections from the supervisor."""

import os
import pickle
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from app.adapters.loading import collector_paused
from app.adapters.workers.protocol import LOG_LOCK, Worker, WorkerConfig
from muster.exceptions import DSMAError


def main(number: str, descriptor: str, shared: str) -> None:
    """`descriptor` is that of its channel, and `shared` the folder that all workers share."""
    supervisor, folder = os.getppid(), Path(shared)
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)  # A tool's program that held it would hide this process's death.
    is_abandoned = False
    try:
        with collector_paused():
            from app.monitoring.multiprocess import SharedMetrics

            metrics = SharedMetrics(folder, number)
            from app.adapters.http.server import run_server
            from app.adapters.logs import log_as_server

        if not (worker_config := _read_worker_config(channel)):
            is_abandoned = True
            return
        log_as_server(worker_config.settings.logging, number, folder / LOG_LOCK)
        run_server(
            worker_config.settings,
            worker_config.host,
            worker_config.port,
            worker=Worker(channel, metrics, worker_config.is_first),
        )
    except (DSMAError, OSError) as error:
        with suppress(OSError):
            channel.sendall(str(error).encode(errors="backslashreplace"))
        sys.exit(1)
    finally:
        if is_abandoned or os.getppid() != supervisor:  # One that was killed cannot remove its folder.
            shutil.rmtree(folder, ignore_errors=True)


def _read_worker_config(channel: socket.socket) -> WorkerConfig | None:
    """None where the supervisor has gone."""
    with channel.makefile("rb") as stream, suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        worker_config: WorkerConfig = pickle.load(stream)
        return worker_config
    return None
