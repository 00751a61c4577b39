"""Holds the port, hands each connection to the next worker in turn, and replaces a worker that dies.

Workers that accept on one socket, as uvicorn's do, leave most connections to whichever wakes first. `SO_REUSEPORT`
spreads them only on Linux, and would let a second server share the port without a word.
"""

import asyncio
import logging
import os
import pickle
import signal
import socket
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL, Process
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from app.adapters.logs import log_as_server
from app.adapters.workers.protocol import LOG_LOCK, READY, WorkerConfig
from app.settings import Settings
from muster.exceptions import ConfigError, DSMAError

logger = logging.getLogger(__name__)

_BACKLOG = 2048
"""As uvicorn's."""
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
"""Before a worker is replaced. The pause doubles for each that dies younger than this."""
_MAX_EXIT_SECONDS = 10
"""After the grace period. A worker that has not exited by then is killed."""
_RETRY_SECONDS = 0.02
_CAUSE_BYTES = 4096
# With our own path, so that it is this Muster, whatever the working folder holds.
_WORKER = "import sys; sys.path[:] = sys.argv[4:]; from app.adapters.workers.worker import main; main(*sys.argv[1:4])"


class NotStarted(DSMAError):
    """A worker ended before it was ready."""


def run_workers(settings: Settings, host: str, port: int, count: int) -> None:
    """Blocks until a signal stops it. Raises `DSMAError` where the port is taken, or a worker cannot start."""
    if sys.platform == "win32":
        raise ConfigError("Windows cannot hand connections to workers. Leave --workers out, or use Docker.")
    with tempfile.TemporaryDirectory(prefix="muster-workers-") as folder:
        log_as_server(settings.logging, "supervisor", Path(folder, LOG_LOCK))
        asyncio.run(_Supervisor(WorkerConfig(settings, host, port, is_first=False), Path(folder)).run(count))


class _Child:
    """A worker's process, and our end of its channel."""

    def __init__(self, process: Process, channel: socket.socket) -> None:
        self.process = process
        self.channel = channel
        self.is_ready = False

    async def start(self, worker_config: WorkerConfig) -> None:
        """Return once it takes connections. Raises `NotStarted`."""
        loop, said = asyncio.get_running_loop(), b""
        with suppress(ConnectionError):
            await loop.sock_sendall(self.channel, pickle.dumps(worker_config))
        with suppress(ConnectionError):
            said = await loop.sock_recv(self.channel, _CAUSE_BYTES)
        if not said.startswith(READY):
            raise NotStarted(said.decode(errors="replace") or f"A worker {await self.ending()} as it started.")
        self.is_ready = True

    def take(self, connection: socket.socket) -> bool:
        """False where it is stopping, or has its channel full of connections that it has not got to."""
        try:
            return bool(socket.send_fds(self.channel, [b"."], [connection.fileno()]))
        except OSError:
            return False

    def send(self, number: signal.Signals) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):  # Not `send_signal`, which may reap it behind asyncio's back.
                os.kill(self.process.pid, number)

    async def ending(self) -> str:
        """Wait for it to end, and say how it did."""
        code = await self.process.wait()
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


class _Supervisor:
    def __init__(self, worker_config: WorkerConfig, folder: Path) -> None:
        self._worker_config = worker_config
        self._folder = folder
        self._children = set[_Child]()
        self._serving = deque[_Child]()
        """The first is next to get a connection."""
        self._stopping = asyncio.Event()

    async def run(self, count: int) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_signal, number)
        serving = asyncio.create_task(self._serve(count))
        serving.add_done_callback(lambda _: self._stopping.set())
        await self._stopping.wait()
        serving.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await serving
        finally:
            await self._stop_all()

    def _on_signal(self, number: signal.Signals) -> None:
        if self._stopping.is_set() and number == signal.SIGINT:
            for child in self._children:
                child.send(signal.SIGINT if child.is_ready else signal.SIGKILL)
            asyncio.get_running_loop().call_later(_MAX_EXIT_SECONDS, self._kill_all)
        self._stopping.set()

    async def _serve(self, count: int) -> None:
        async with _listening(self._worker_config.host, self._worker_config.port) as listeners:
            # All import at once. Then the first starts alone, and makes the schema, the key and the first token.
            children = [await self._spawn(number) for number in range(1, count + 1)]
            for child in children:
                await child.start(replace(self._worker_config, is_first=child is children[0]))
            self._serving.extend(children)
            async with asyncio.TaskGroup() as tasks:
                for number, child in enumerate(children, 1):
                    tasks.create_task(self._keep_filled(number, child))
                for listener in listeners:
                    tasks.create_task(self._hand_out(listener))
                host, port = self._worker_config.host, listeners[0].getsockname()[1]
                address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                logger.info("%d workers running on http://%s (Press CTRL+C to quit)", count, address)

    async def _spawn(self, number: int) -> _Child:
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(ours).setblocking(False)
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", _WORKER, str(number), str(theirs.fileno()), str(self._folder), *sys.path),
                stdin=DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Or a terminal's Ctrl-C would reach it twice, which ends the grace period.
            )
            on_failure.pop_all()
        self._children.add(child := _Child(process, ours))
        return child

    async def _keep_filled(self, number: int, child: _Child) -> None:
        """Replace the worker of this number each time that it ends."""
        pause, born = _FIRST_PAUSE_SECONDS, time.monotonic()
        fault = await self._watch(number, child)
        while True:
            if time.monotonic() - born > _MAX_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            logger.error("Worker %d %s Another starts in %g s.", number, fault, pause)
            await asyncio.sleep(pause)
            pause, born = min(pause * 2, _MAX_PAUSE_SECONDS), time.monotonic()
            try:
                fault = await self._watch(number, await self._spawn(number))
            except OSError as error:
                fault = f"could not start: {error.strerror}."

    async def _watch(self, number: int, child: _Child) -> str:
        """Start it if it is new, wait for it to end, and return what happened as the rest of a sentence."""
        try:
            if not child.is_ready:
                await child.start(self._worker_config)
                self._serving.append(child)
                logger.info("Worker %d is back.", number)
            fault = f"{await child.ending()}."
            self._serving.remove(child)
        except NotStarted as error:
            fault = f"could not start: {error}"
            await child.ending()
        self._children.remove(child)
        child.channel.close()
        await asyncio.to_thread(mark_process_dead, number, str(self._folder))
        return fault

    async def _hand_out(self, listener: socket.socket) -> None:
        """While no worker can take a connection, the next ones wait in the listener's backlog."""
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Its client has left already, or the machine is short of descriptors.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            with connection:
                while not self._hand_to_next(connection):  # noqa: ASYNC110
                    await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(0)  # Nothing above need have waited, and a flood must not hold up a signal.

    def _hand_to_next(self, connection: socket.socket) -> bool:
        for _ in range(len(self._serving)):
            self._serving.rotate(-1)
            if self._serving[-1].take(connection):
                return True
        return False

    async def _stop_all(self) -> None:
        for child in self._children:
            child.send(signal.SIGTERM)
            child.channel.close()  # This also reaches one that is just changing its signal handlers.
        seconds = self._worker_config.settings.limits.shutdown_grace_seconds + _MAX_EXIT_SECONDS
        asyncio.get_running_loop().call_later(seconds, self._kill_all)
        for child in self._children:
            await child.ending()

    def _kill_all(self) -> None:
        for child in self._children:
            if child.process.returncode is None:
                logger.error("The worker with the process id %d has not stopped, and is killed.", child.process.pid)
                child.send(signal.SIGKILL)


@asynccontextmanager
async def _listening(host: str, port: int) -> AsyncIterator[Sequence[socket.socket]]:
    """On each address of `host`, as uvicorn would."""
    with ExitStack() as opened:
        try:
            bound = await asyncio.get_running_loop().create_server(asyncio.Protocol, host, port, start_serving=False)
            async with bound:
                listeners = [opened.enter_context(each.dup()) for each in bound.sockets]
            for listener in listeners:
                listener.listen(_BACKLOG)
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise ConfigError(f"Cannot listen on {host}, port {port} ({cause}). Check --host and --port.") from None
        yield listeners
