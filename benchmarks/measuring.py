"""Starts servers, and reads and shows their figures."""

import asyncio
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.contenders import check

ROOT = Path(__file__).parent.parent
_given_ports = set[int]()


def free_port() -> int:
    """Never one that this has given before, as its server may not have taken it yet."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        if (port := probe.getsockname()[1]) in _given_ports:
            return free_port()
    _given_ports.add(port)
    return port


@asynccontextmanager
async def listening(command: list[str], port: int, log: Path, source: Path = ROOT) -> AsyncIterator[psutil.Process]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MUSTER_")}
    with log.open("w") as output:
        process = psutil.Popen(
            command, cwd=source, stdout=output, stderr=subprocess.STDOUT, env=environment | {"AGNO_TELEMETRY": "false"}
        )
    try:
        async with asyncio.timeout(120):
            while True:
                check(process.poll() is None, f"{command[2]} exited:\n{log.read_text()}")
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                await asyncio.sleep(0.1)
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
        await asyncio.to_thread(process.wait)


@contextmanager
def postgres() -> Iterator[str]:
    """The URL of a new server, with the stock settings."""
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        run = partial(subprocess.run, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        run([programs / "initdb", "-D", "data", "--auth", "trust", "--username", "muster", "--encoding", "UTF8"])
        options = f"-p {(port := free_port())} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        run([programs / "pg_ctl", "start", "-D", "data", "-l", "log", "-o", options])
        try:
            yield f"postgresql://muster@127.0.0.1:{port}/postgres"
        finally:
            run([programs / "pg_ctl", "stop", "-D", "data"])


def peak_megabytes(process: psutil.Process) -> float:
    """The kernel's own high-water mark of resident memory, which sampling could miss. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def percentile_99(values: list[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]
