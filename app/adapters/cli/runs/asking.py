"""`muster ask`."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from app.adapters.cli.runs.displays import Display
from app.adapters.cli.runs.files import upload
from app.adapters.cli.runs.following import InputEnded, conclude, follow
from app.adapters.cli.runs.gateway import Gateway
from app.runs.requests import RunRequest
from muster.exceptions import DSMAError
from muster.run.pages import RunReceipt
from muster.run.views import RunView
from muster.strategies.leader import LEADER

LATEST = "latest"
_PAGE = 50
_CANCEL_SECONDS = 10


async def ask_team(
    opening: AbstractAsyncContextManager[Gateway],
    request: RunRequest,
    earlier: str | None,
    display: Display,
    files: Sequence[Path] = (),
    output_dir: Path | None = None,
) -> bool:
    """Do the run and show it. `earlier` is the run to continue, or `LATEST`. False where it gave no answer."""
    try:
        async with opening as gateway:
            request = await _with_team(gateway, request, earlier)
            if files:
                request = request.model_copy(update={"files": [await upload(gateway, path) for path in files]})
            return await conclude(gateway, await _run(gateway, request, display), display, output_dir)
    except DSMAError as error:
        display.refuse(str(error))
        return False


async def _run(gateway: Gateway, request: RunRequest, display: Display) -> RunView:
    starting = asyncio.create_task(gateway.start(request))
    try:
        # Shielded, or Ctrl-C could leave a run behind whose id we never learn.
        return await follow(gateway, (await asyncio.shield(starting)).run_id, display, decides=True)
    except (asyncio.CancelledError, InputEnded) as stop:
        await _cancel(gateway, starting)
        if isinstance(stop, InputEnded):
            raise DSMAError(f"{stop}, so the run is cancelled.") from None
        raise


async def _cancel(gateway: Gateway, starting: asyncio.Task[RunReceipt]) -> None:
    with suppress(DSMAError, TimeoutError):
        async with asyncio.timeout(_CANCEL_SECONDS):
            await gateway.cancel((await starting).run_id)


async def _with_team(gateway: Gateway, request: RunRequest, earlier: str | None) -> RunRequest:
    if earlier:
        threads = await _latest_threads(gateway) if earlier == LATEST else (await gateway.get(earlier)).thread_ids
        if not threads:
            raise DSMAError(f"There is no conversation to continue. Only a run of the strategy {LEADER} leaves one.")
        return request.model_copy(update={"thread_ids": threads})
    if request.agent_names or request.team or request.strategy != LEADER:
        return request
    if not (names := await gateway.specialists()):
        raise DSMAError("There are no specialists. Add some under `agents` in the config.")
    return request.model_copy(update={"agent_names": names})


async def _latest_threads(gateway: Gateway) -> dict[str, str]:
    page = await gateway.page(None, None, _PAGE)
    while not (threads := next((run.thread_ids for run in page.runs if run.thread_ids), {})) and page.next_cursor:
        page = await gateway.page(None, page.next_cursor, _PAGE)
    return threads
