"""Follows a run from a command: sends its files, shows it, asks the user what it waits for, and saves its artifacts."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from pathlib import Path
from typing import IO, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from app.adapters.cli.runs.displays import Display, entry_lines
from app.adapters.cli.runs.gateway import Gateway
from app.adapters.text import indented
from app.errors import BadRequest, Conflict, TooMany, Unavailable
from app.runs.decisions import parse_typed_decision
from muster.client import RECONNECT_SECONDS
from muster.exceptions import DSMAError
from muster.files.reading import clean_name
from muster.files.store import numbered_names
from muster.run.events import InputRequested, LogEvent, PlanProposed, RunFinished
from muster.run.state import plan_id
from muster.run.views import Artifact, Pending, RunView, Status

T = TypeVar("T")

_PROMPTS = {
    "plan": "Run this plan? Answer yes, no, or say what to change: ",
    "tool": "Make this call? Answer yes, no, say what to change, or give other arguments as JSON: ",
    "question": "Your answer: ",
    "client_tool": "Its result: ",
}
NOUNS = {"plan": "plan", "tool": "tool call", "question": "question", "client_tool": "tool call"}


async def upload(gateway: Gateway, path: Path) -> str:
    """Return the file's id."""
    try:
        with await asyncio.to_thread(path.open, "rb") as content:
            return await gateway.upload(clean_name(path.name), content)
    except OSError as error:
        raise DSMAError(f"{path}: {error.strerror or 'it is no ordinary file'}.") from None


async def save(gateway: Gateway, artifact: Artifact, folder: Path) -> Path:
    """Return where it is. No file is overwritten, and none is hidden: a model has chosen the name."""
    try:
        path, file = await asyncio.to_thread(_create, folder, clean_name(artifact.name).lstrip(". -").replace(":", "_"))
        try:
            with file:
                async with aclosing(gateway.download(artifact.id)) as chunks:
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
        except BaseException:
            await asyncio.to_thread(path.unlink)
            raise
    except OSError as error:
        raise DSMAError(f"{folder}: {error.strerror}.") from None
    return path


def _create(folder: Path, name: str) -> tuple[Path, IO[bytes]]:
    folder.mkdir(parents=True, exist_ok=True)
    names = iter(numbered_names(name or "file"))
    while True:
        with suppress(FileExistsError):
            return (path := folder / next(names)), path.open("xb")


class InputEnded(EOFError):
    def __init__(self, entry: Pending) -> None:
        super().__init__(f"The input ended before the {NOUNS[entry.kind]} was decided")


async def follow(gateway: Gateway, run_id: str, display: Display, *, decides: bool) -> RunView:
    """Raises `InputEnded` where the user can no longer be asked."""
    async with aclosing(gateway.follow(run_id)) as events:
        while True:
            waiting = None
            with display:
                async for event in events:
                    display.show(event)
                    if isinstance(event, RunFinished):
                        return event
                    if waiting := await _still_pending(gateway, run_id, event):
                        break
            if not waiting:
                raise DSMAError("The run was deleted.")
            if decides:
                await _decide(gateway, run_id, waiting)
            else:
                if waiting.kind != "plan":  # The display has shown that.
                    print(*entry_lines(waiting), sep="\n", file=sys.stderr)
                noun = NOUNS[waiting.kind]
                print(f"The run waits for a decision on this {noun}. Add --approve to give it.", file=sys.stderr)


async def conclude(gateway: Gateway, run: RunView, display: Display, output_dir: Path | None) -> bool:
    """Show how a run has ended, and save its artifacts. False where it gave no answer, or one was not saved."""
    display.conclude(run)
    unsaved = 0
    for artifact in run.artifacts:
        try:
            where = f"saved as {await save(gateway, artifact, output_dir)}" if output_dir else f"id {artifact.id}"
        except DSMAError as error:
            where, unsaved = f"not saved. {error}", unsaved + 1
        print(indented(f"File {artifact.name}, by {artifact.agent}: {where}"), file=sys.stderr)
    if run.artifacts and not output_dir:
        print("Add --output-dir to save a run's files.", file=sys.stderr)
    return run.status is Status.SUCCEEDED and not unsaved


async def _still_pending(gateway: Gateway, run_id: str, event: LogEvent) -> Pending | None:
    """Whoever follows from the start also meets entries that have long been decided."""
    if isinstance(event, PlanProposed) and event.waiting:
        entry_id = plan_id(event.round)
    elif isinstance(event, InputRequested):
        entry_id = event.id
    else:
        return None
    run = await _through_a_restart(gateway.get, run_id)
    return next((entry for entry in run.pending if entry.id == entry_id), None)


async def _through_a_restart(request: Callable[..., Awaitable[T]], run_id: str, *more: object) -> T:
    """A decision names its entry, so sending it twice does no harm."""
    retry = retry_if_exception_type(Unavailable)
    retrying = AsyncRetrying(retry=retry, stop=stop_after_delay(RECONNECT_SECONDS), wait=wait_fixed(1), reraise=True)
    try:
        return await retrying(request, run_id, *more)
    except (Unavailable, TooMany) as error:
        raise DSMAError(f"{error} The run goes on waiting: try `muster runs follow {run_id} --approve`.") from None


async def _decide(gateway: Gateway, run_id: str, entry: Pending) -> None:
    print("", *entry_lines(entry), sep="\n", file=sys.stderr)
    if entry.approver_role and not (await gateway.role()).includes(entry.approver_role):
        print(f"The run waits until a caller with the role {entry.approver_role} decides.", file=sys.stderr)
        return
    while True:
        print(_PROMPTS[entry.kind], end="", file=sys.stderr, flush=True)
        try:
            if typed := await _read_line():
                decision = parse_typed_decision(entry, typed)
                with suppress(Conflict):
                    await _through_a_restart(gateway.decide, run_id, entry.id, decision)
                return
        except BadRequest as refusal:
            print(indented(str(refusal)), file=sys.stderr)
        except EOFError:
            raise InputEnded(entry) from None


async def _read_line() -> str:
    """In a daemon thread, and past the buffer of `sys.stdin`: either would keep Ctrl-C from ending the process."""
    line = Future[bytes]()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            with open(0, "rb", buffering=0, closefd=False) as stdin:
                line.set_result(stdin.readline())
        except OSError:
            line.set_result(b"")

    threading.Thread(target=read, daemon=True).start()
    if not (typed := await asyncio.wrap_future(line)):
        raise EOFError
    return typed.decode("utf-8-sig", errors="replace").strip()
