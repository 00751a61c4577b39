"""Starts and ends a program, a tool server's or a `cli` agent's, together with whatever that starts."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from contextlib import suppress

import anyio

from muster.models.model import MAX_REPLY_BYTES

_GRACE_SECONDS = 2


async def start(*command: str, cwd: str | None, env: Mapping[str, str] | None = None) -> Process:
    """With no shell, and a pipe for each stream. `readline` raises `ValueError` past `MAX_REPLY_BYTES`."""
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *command,
            cwd=cwd,
            env=env,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            limit=MAX_REPLY_BYTES,
            start_new_session=True,
        )
    )
    try:
        # Cancelled half way, asyncio would kill the program alone, and then wait for its children.
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        starting.add_done_callback(_kill_once_started)
        raise


async def stop(process: Process) -> None:
    """As MCP asks: by closing its input, then by SIGTERM, and then by force."""
    assert process.stdin
    if process.returncode is not None:  # Perhaps long ago, so that its id is another's by now.
        _transport_of(process).close()
        return
    process.stdin.close()
    try:
        await _wait_for(process)
        _signal(process, "SIGTERM")
        await _wait_for(process)
    finally:
        await kill(process)


async def kill(process: Process) -> None:
    _signal(process, "SIGKILL")
    transport = _transport_of(process)
    try:
        # Or the wait would last until they had been read to their end.
        for pipe in filter(None, map(transport.get_pipe_transport, range(3))):
            pipe.close()
        # Closing the transport first would reap the process behind asyncio's back, which then warns.
        await _wait_for(process)
    finally:
        transport.close()


def _kill_once_started(starting: asyncio.Future[Process]) -> None:
    if not (starting.cancelled() or starting.exception()):
        _signal(starting.result(), "SIGKILL")
        _transport_of(starting.result()).close()


async def _wait_for(process: Process) -> None:
    with anyio.move_on_after(_GRACE_SECONDS, shield=True):
        await process.wait()


def _transport_of(process: Process) -> asyncio.SubprocessTransport:
    return process._transport  # type: ignore[attr-defined, no-any-return]


def _signal(process: Process, name: str) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.Signals[name])
