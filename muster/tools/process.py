"""Starts and stops the program of a tool server or a `cli` agent, together with its child processes."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from contextlib import suppress

import anyio

from muster.models.config import MAX_REPLY_BYTES

_GRACE_SECONDS = 2


async def start(*command: str, cwd: str | None, env: Mapping[str, str] | None = None) -> Process:
    """Start a program with no shell, and a pipe for each stream.

    `readline` raises `ValueError` past `MAX_REPLY_BYTES`.
    """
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
    """Stop a program as MCP prescribes: close its input, then send SIGTERM, and then kill it."""
    assert process.stdin
    if process.returncode is not None:  # It may have exited long ago, and its id may now be another process's.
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
    """Kill a program and wait for it. Cancellation is delayed meanwhile, as nothing else would reap the process."""
    _cut_off(process)
    ending = asyncio.ensure_future(_wait_for(process))
    cancel = None
    while not ending.done():
        try:
            await asyncio.wait([ending])
        except asyncio.CancelledError as error:
            cancel = error
    # Any earlier, this would reap the process behind asyncio's back, which then warns.
    _transport_of(process).close()
    if cancel:
        raise cancel


def _kill_once_started(starting: asyncio.Future[Process]) -> None:
    if not (starting.cancelled() or starting.exception()):
        _cut_off(starting.result())


def _cut_off(process: Process) -> None:
    """Kill the program and close its pipes. With open pipes it would count as running until they were drained."""
    _signal(process, "SIGKILL")
    for pipe in filter(None, map(_transport_of(process).get_pipe_transport, range(3))):
        pipe.close()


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
