"""Starts and ends a program, a tool server's or a `cli` agent's, together with whatever that starts."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from contextlib import suppress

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
        _close_pipes(process)
        return
    process.stdin.close()
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        _signal(process, "SIGTERM")
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
    finally:
        kill(process)


def kill(process: Process) -> None:
    _signal(process, "SIGKILL")
    _close_pipes(process)


def _close_pipes(process: Process) -> None:
    # Not `wait`, which also waits for its pipes to be read to their end.
    process._transport.close()  # type: ignore[attr-defined]


def _kill_once_started(starting: asyncio.Future[Process]) -> None:
    if not (starting.cancelled() or starting.exception()):
        kill(starting.result())


def _signal(process: Process, name: str) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.Signals[name])
