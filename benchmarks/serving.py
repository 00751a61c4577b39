"""A gateway beside the scripted model, each a process of its own, and a client's ways of using it."""

import asyncio
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp
import psutil

from benchmarks.contenders import Agno, Muster, check
from benchmarks.measuring import free_port, listening
from benchmarks.script import SPECIALISTS

T = TypeVar("T")

PACED = ("--first-token-seconds", "0.2", "--token-seconds", "0.01")


@dataclass(frozen=True)
class Served:
    process: psutil.Process
    model: psutil.Process
    http: aiohttp.ClientSession
    url: str
    model_url: str
    folder: Path

    @property
    def cpu(self) -> float:
        """User and system time so far, in seconds."""
        return sum(self.process.cpu_times()[:2])

    async def team(self, names: Sequence[str] = SPECIALISTS[:1]) -> dict[str, str]:
        async with self.http.post("/api/multi-agent/init", json={"agent_names": names}) as response:
            response.raise_for_status()
            return (await response.json())["thread_ids"]

    async def open_turn(self, threads: dict[str, str], message: str) -> aiohttp.ClientResponse:
        """The first specialist's."""
        body = {"agent_type": "special", "agent_name": SPECIALISTS[0], "new_message": message}
        return await self.http.post("/api/multi-agent/run/stream", json=body | {"d_agent_thread_id": threads})

    async def turn(self, threads: dict[str, str], message: str) -> tuple[float, float]:
        """Seconds to its first token, and to its end."""
        start, first, last = time.perf_counter(), 0.0, b""
        async with await self.open_turn(threads, message) as response:
            async for chunk in response.content.iter_any():
                if not first and b"event: messages" in chunk:
                    first = time.perf_counter() - start
                last = last[-1000 - len(message) :] + chunk  # The last frame repeats the task.
        check(b'data: {"status"' in last and first > 0, f"a turn ended in {last[-200:]!r}")
        return first, time.perf_counter() - start

    def stalled_request(self, method: str, path: str, body: bytes = b"") -> socket.socket:
        """A connection that has sent a request, and reads nothing of the answer."""
        head = f"{method} {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n"
        reader = socket.socket()
        # As on a slow link. On loopback the kernel's buffers would take megabytes.
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 500)
        reader.connect(("127.0.0.1", urlsplit(self.url).port))
        reader.sendall(f"{head}authorization: {self.http.headers['authorization']}\r\n\r\n".encode() + body)
        return reader

    async def log_in(self, username: str) -> str:
        async with self.http.post("/api/v1/auth/login/username", json={"username": username}) as response:
            return f"Bearer {(await response.json())['access_token']}"


def client_of(url: str) -> aiohttp.ClientSession:
    """The peer's stock uvicorn closes an idle connection after 5 s, perhaps just as we send on it."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    return aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout(total=900))


@asynccontextmanager
async def served(contender: Muster | Agno, *model_flags: str) -> AsyncIterator[Served]:
    """A new server with an empty database."""
    model_port, port = free_port(), free_port()
    model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(model_port), *model_flags]
    url, model_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{model_port}/v1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        async with (
            listening(model, model_port, folder / "model.log") as model_process,
            listening(contender.command(folder, port, model_url), port, folder / "server.log") as process,
            client_of(url) as http,
        ):
            await contender.prepare(http)
            yield Served(process, model_process, http, url, model_url, folder)


async def at_once(count: int, work: Callable[[], Awaitable[T]]) -> list[T]:
    return await asyncio.gather(*(work() for _ in range(count)))


async def cpu_in_turns(*sides: tuple[Muster, Path], jobs: int = 100) -> list[float]:
    """CPU a job in ms for each contender, run from its checkout. All are up, and take turns job by job."""
    async with AsyncExitStack() as opened:
        enter, model_port, running = opened.enter_async_context, free_port(), []
        folders = [Path(opened.enter_context(tempfile.TemporaryDirectory())) for _ in sides]
        model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(model_port)]
        await enter(listening(model, model_port, folders[0] / "model.log"))
        for (contender, source), folder in zip(sides, folders, strict=True):
            command = contender.command(folder, port := free_port(), f"http://127.0.0.1:{model_port}/v1")
            server = await enter(listening(command, port, folder / "server.log", source))
            await contender.prepare(http := await enter(aiohttp.ClientSession(f"http://127.0.0.1:{port}")))
            await contender.job(http)
            running.append((contender, http, server))
        before = [sum(server.cpu_times()[:2]) for _, _, server in running]
        for _ in range(jobs):
            for contender, http, _ in running:
                await contender.job(http)
        return [(sum(side[2].cpu_times()[:2]) - cpu) * 1000 / jobs for side, cpu in zip(running, before, strict=True)]
