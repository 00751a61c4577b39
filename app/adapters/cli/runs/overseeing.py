"""`muster runs`."""

from contextlib import AbstractAsyncContextManager

from app.adapters.cli.runs.displays import Display, PlainDisplay, plan_lines, print_json
from app.adapters.cli.runs.following import follow
from app.adapters.cli.runs.gateway import Gateway
from app.adapters.text import one_line
from muster.context import truncate
from muster.exceptions import DSMAError
from muster.run.views import RunView, Status

Opening = AbstractAsyncContextManager[Gateway]

_CHARS_SHOWN = 60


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
    if run.status is Status.WAITING:
        print("Its plan waits for a decision:", *plan_lines(run.plan or ()), sep="\n")
    PlainDisplay().conclude(run)


async def follow_run(opening: Opening, run_id: str, display: Display, *, decides: bool) -> bool:
    """False where it gave no answer."""
    async with opening as gateway:
        await gateway.get(run_id)  # Following would wait for a server that is not there.
        try:
            run = await follow(gateway, run_id, display, decides=decides)
        except EOFError:
            raise DSMAError("The input ended before the plan was decided. The run goes on waiting.") from None
    display.conclude(run)
    return run.status is Status.SUCCEEDED


async def cancel_run(opening: Opening, run_id: str) -> None:
    async with opening as gateway:
        print(_heading(await gateway.cancel(run_id)))


def _heading(run: RunView) -> str:
    return _line(f"Run {run.run_id}: {run.status}", None) + (f" ({run.stop_reason})" if run.stop_reason else "")


def _line(text: str, most: int | None = _CHARS_SHOWN) -> str:
    return truncate(one_line(text), most)
