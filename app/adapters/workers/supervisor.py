"""Holds the port, hands each connection to the next worker in turn, and replaces a worker that dies or hangs.

Workers that accept on one socket, as uvicorn's do, leave most connections to whichever wakes first. `SO_REUSEPORT`
spreads them only on Linux, and would let a second server share the port silently.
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
from app.adapters.workers.protocol import BEAT_SECONDS, LOG_LOCK, READY, WorkerConfig
from app.settings import Settings
from muster.exceptions import ConfigError, DSMAError

logger = logging.getLogger(__name__)

_BACKLOG = 2048
"""The same backlog as uvicorn's."""
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
"""The longest pause before a worker is replaced. The pause doubles each time that one dies sooner than this."""
_MAX_EXIT_SECONDS = 10
"""How long a worker may take to exit after the grace period, before it is killed."""
_MAX_SILENT_SECONDS = 60
"""How long a worker's event loop may stand still before the worker is killed."""
_RETRY_SECONDS = 0.02
_READ_BYTES = 4096
# A worker gets our `sys.path`, so that it imports this copy of Muster whatever the working folder holds.
_WORKER = "import sys; sys.path[:] = sys.argv[4:]; from app.adapters.workers.worker import main; main(*sys.argv[1:4])"


class NotStarted(DSMAError):
    """A worker ended before it was ready."""


def run_workers(settings: Settings, host: str, port: int, count: int) -> None:
    """Serve until a signal stops the workers. Raises `DSMAError` if the port is taken, or a worker cannot start."""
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
        """Send the worker its config, and wait until it accepts connections. Raises `NotStarted`."""
        loop, reply = asyncio.get_running_loop(), b""
        with suppress(ConnectionError):
            await loop.sock_sendall(self.channel, pickle.dumps(worker_config))
        with suppress(ConnectionError):
            reply = await loop.sock_recv(self.channel, _READ_BYTES)
        if not reply.startswith(READY):
            raise NotStarted(reply.decode(errors="replace") or f"A worker {await self.wait_for_exit()} as it started.")
        self.is_ready = True

    def take(self, connection: socket.socket) -> bool:
        """Pass a connection to the worker. Return False if it is stopping, or its channel is full."""
        try:
            return bool(socket.send_fds(self.channel, [b"."], [connection.fileno()]))
        except OSError:
            return False

    def send(self, number: signal.Signals) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):  # Not `send_signal`, which may reap it behind asyncio's back.
                os.kill(self.process.pid, number)

    async def hangs(self) -> bool:
        """Return True once the worker's beats have stopped, or False once it has closed its channel."""
        # Count missed beats, and not the time since the last. The whole machine may have been suspended.
        missed = 0
        while missed * BEAT_SECONDS < _MAX_SILENT_SECONDS:
            try:
                async with asyncio.timeout(BEAT_SECONDS):
                    if not await asyncio.get_running_loop().sock_recv(self.channel, _READ_BYTES):
                        return False
                missed = 0
            except TimeoutError:
                missed += 1
            except ConnectionError:
                return False
        return True

    async def wait_for_exit(self) -> str:
        """Wait for the process to exit, and describe how it did."""
        code = await self.process.wait()
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


class _Supervisor:
    """Starts the workers, distributes connections among them, and stops them on a signal."""

    def __init__(self, worker_config: WorkerConfig, folder: Path) -> None:
        self._worker_config = worker_config
        self._folder = folder
        self._children = set[_Child]()
        self._serving = deque[_Child]()
        """The workers that are ready. The first gets the next connection."""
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
            # All workers import at once. Then the first starts alone, and creates the schema, the key and the token.
            children = [await self._spawn(number) for number in range(1, count + 1)]
            for child in children:
                await child.start(replace(self._worker_config, is_first=child is children[0]))
            self._serving.extend(children)
            async with asyncio.TaskGroup() as tasks:
                for number, child in enumerate(children, 1):
                    tasks.create_task(self._keep_running(number, child))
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
                start_new_session=True,  # Otherwise Ctrl-C would reach it twice, which ends the grace period.
            )
            on_failure.pop_all()
        self._children.add(child := _Child(process, ours))
        return child

    async def _keep_running(self, number: int, child: _Child) -> None:
        """Replace the worker of this number each time that it ends."""
        pause, started_at = _FIRST_PAUSE_SECONDS, time.monotonic()
        fault = await self._watch(number, child)
        while True:
            if time.monotonic() - started_at > _MAX_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            logger.error("Worker %d %s Another starts in %g s.", number, fault, pause)
            await asyncio.sleep(pause)
            pause, started_at = min(pause * 2, _MAX_PAUSE_SECONDS), time.monotonic()
            try:
                fault = await self._watch(number, await self._spawn(number))
            except OSError as error:
                fault = f"could not start: {error.strerror}."

    async def _watch(self, number: int, child: _Child) -> str:
        """Start the worker if it is new, wait for it to exit, and return what happened as the end of a sentence."""
        try:
            if not child.is_ready:
                await child.start(self._worker_config)
                self._serving.append(child)
                logger.info("Worker %d is back.", number)
            if has_hung := await child.hangs():
                child.send(signal.SIGKILL)
            end = await child.wait_for_exit()
            fault = f"hung for {_MAX_SILENT_SECONDS} s, and was killed." if has_hung else f"{end}."
            self._serving.remove(child)
        except NotStarted as error:
            fault = f"could not start: {error}"
            await child.wait_for_exit()
        self._children.remove(child)
        child.channel.close()
        await asyncio.to_thread(mark_process_dead, number, str(self._folder))
        return fault

    async def _hand_out(self, listener: socket.socket) -> None:
        """Accept connections and pass them to workers. While none can take one, new ones wait in the backlog."""
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # The client has already disconnected, or the machine is short of descriptors.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            with connection:
                while not self._hand_to_next(connection):  # noqa: ASYNC110
                    await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(0)  # The code above may never have yielded, and a flood must not delay a signal.

    def _hand_to_next(self, connection: socket.socket) -> bool:
        for _ in range(len(self._serving)):
            self._serving.rotate(-1)
            if self._serving[-1].take(connection):
                return True
        return False

    async def _stop_all(self) -> None:
        for child in self._children:
            child.send(signal.SIGTERM)
            child.channel.close()  # This also stops a worker that is just changing its signal handlers.
        seconds = self._worker_config.settings.limits.shutdown_grace_seconds + _MAX_EXIT_SECONDS
        asyncio.get_running_loop().call_later(seconds, self._kill_all)
        for child in self._children:
            await child.wait_for_exit()

    def _kill_all(self) -> None:
        for child in self._children:
            if child.process.returncode is None:
                logger.error("The worker with the process id %d has not stopped, and is killed.", child.process.pid)
                child.send(signal.SIGKILL)


@asynccontextmanager
async def _listening(host: str, port: int) -> AsyncIterator[Sequence[socket.socket]]:
    """Listen on each address of `host`, as uvicorn would. Raises `ConfigError`."""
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
