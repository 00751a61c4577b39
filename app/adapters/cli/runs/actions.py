"""What `muster ask` and the subcommands of `muster runs` do."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from app.adapters.cli.runs.displays import Display, PlainDisplay, entry_lines, plan_lines, print_json
from app.adapters.cli.runs.follow import NOUNS, InputEnded, conclude, follow, upload
from app.adapters.cli.runs.gateway import Gateway
from app.adapters.cli.runs.remote import RemoteGateway
from app.adapters.text import one_line
from app.runs.requests import PendingDecision, RetryRequest, RunRequest
from muster.context import truncate
from muster.exceptions import DSMAError
from muster.run.views import RunReceipt, RunView, Status
from muster.strategies.leader import LEADER

LATEST = "latest"
_PAGE = 50
_CANCEL_SECONDS = 10

Opening = AbstractAsyncContextManager[RemoteGateway]

_CHARS_SHOWN = 60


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


async def list_runs(opening: Opening, status: Status | None, limit: int, *, as_json: bool) -> None:
    async with opening as gateway:
        page = await gateway.page(status, None, limit)
    if as_json:
        print_json(page)
        return
    for run in page.runs:
        began = f"{run.created_at.astimezone():%Y-%m-%d %H:%M}"
        print(f"{run.run_id}  {run.status:9}  {began}  {_line(run.strategy):10}  {_line(run.message)}")
    if not page.runs:
        print("There are no runs.")


async def show_run(opening: Opening, run_id: str, *, as_json: bool) -> None:
    async with opening as gateway:
        run = await gateway.get(run_id)
    if as_json:
        print_json(run)
        return
    print(_heading(run))
    for turn in run.turns:
        print(f"  {turn.status:9}  {_line(turn.agent)}: {_line(turn.detail or turn.text or turn.message)}")
    for entry in run.pending:
        lines = (
            plan_lines(entry.dispatches)
            if entry.kind == "plan"
            else [*entry_lines(entry), _line(f"Its id: {entry.id}", None)]
        )
        print(f"Its {NOUNS[entry.kind]} waits for a decision:", *lines, sep="\n")
    for artifact in run.artifacts:
        print(_line(f"File {artifact.name}, by {artifact.agent}: id {artifact.id}", None))
    PlainDisplay().conclude(run)


async def follow_run(
    opening: Opening, run_id: str, display: Display, output_dir: Path | None, *, decides: bool
) -> bool:
    """False where it gave no answer."""
    async with opening as gateway:
        await gateway.get(run_id)  # Following would wait for a server that is not there.
        try:
            run = await follow(gateway, run_id, display, decides=decides)
        except InputEnded as ended:
            raise DSMAError(f"{ended}. The run goes on waiting.") from None
        return await conclude(gateway, run, display, output_dir)


async def list_pending(opening: Opening, limit: int, *, as_json: bool) -> None:
    async with opening as gateway:
        page = await gateway.client.apending(limit=limit)
    if as_json:
        print_json(page)
        return
    for entry in page.pending:
        print(_line(f"{entry.run_id} {entry.id}", None), *entry_lines(entry), "", sep="\n")
    if not page.pending:
        print("Nothing waits for you.")


async def decide_entry(opening: Opening, run_id: str, entry_id: str, decision: PendingDecision) -> None:
    async with opening as gateway:
        await gateway.decide(run_id, entry_id.strip(), decision)
    print("Decided.")


async def steer_run(opening: Opening, run_id: str, message: str) -> None:
    async with opening as gateway:
        await gateway.client.asteer(run_id, message)
    print("The run has your message.")


async def retry_run(opening: Opening, run_id: str, request: RetryRequest) -> None:
    async with opening as gateway:
        receipt = await gateway.client.aretry(run_id, **request.model_dump(exclude_unset=True))
    print(_line(receipt.run_id, None))


async def cancel_run(opening: Opening, run_id: str) -> None:
    async with opening as gateway:
        print(_heading(await gateway.cancel(run_id)))


def _heading(run: RunView) -> str:
    return _line(f"Run {run.run_id}: {run.status}", None) + (f" ({run.stop_reason})" if run.stop_reason else "")


def _line(text: str, most: int | None = _CHARS_SHOWN) -> str:
    return truncate(one_line(text), most)
