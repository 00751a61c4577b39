"""Shows a run up to its end, and asks the user about its plans."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from app.adapters.cli.runs.displays import Display, plan_lines
from app.adapters.cli.runs.gateway import RECONNECT_SECONDS, Gateway
from app.errors import Conflict, TooMany, Unavailable
from app.runs.requests import Decision
from muster.exceptions import DSMAError
from muster.run.events import PlanProposed, RunFinished
from muster.run.views import RunView, Status

T = TypeVar("T")

_YES = ("y", "yes", "yes please", "ok", "okay", "approve")
_NO = ("n", "no", "no thanks", "reject")
_QUESTION = "Run this plan? Answer yes, no, or say what to change: "


async def follow(gateway: Gateway, run_id: str, display: Display, *, decides: bool) -> RunView:
    """Raises `EOFError` where the user can no longer be asked."""
    async with aclosing(gateway.follow(run_id)) as events:
        while True:
            waiting = None
            with display:
                async for event in events:
                    display.show(event)
                    if isinstance(event, RunFinished):
                        return event
                    if isinstance(event, PlanProposed) and event.waiting and await _waits(gateway, run_id, event):
                        waiting = event
                        break
            if not waiting:
                raise DSMAError("The run was deleted.")
            if decides:
                decision = await _decision(waiting)
                with suppress(Conflict):
                    await _through_a_restart(gateway.decide, run_id, decision)
            else:
                print("The run waits for a decision on this plan. Add --approve to give it.", file=sys.stderr)


async def _waits(gateway: Gateway, run_id: str, plan: PlanProposed) -> bool:
    """Whoever follows from the start also meets plans that have long been decided."""
    run = await _through_a_restart(gateway.get, run_id)
    return (run.status, run.round) == (Status.WAITING, plan.round)


async def _through_a_restart(request: Callable[..., Awaitable[T]], run_id: str, *more: object) -> T:
    """A decision names its round, so sending it twice does no harm."""
    retry = retry_if_exception_type(Unavailable)
    retrying = AsyncRetrying(retry=retry, stop=stop_after_delay(RECONNECT_SECONDS), wait=wait_fixed(1), reraise=True)
    try:
        return await retrying(request, run_id, *more)
    except (Unavailable, TooMany) as error:
        raise DSMAError(f"{error} The run goes on waiting: try `muster runs follow {run_id} --approve`.") from None


async def _decision(plan: PlanProposed) -> Decision:
    print(f"\nPlan {plan.round}:", *plan_lines(plan.dispatches), sep="\n", file=sys.stderr)
    answer = ""
    while not answer:
        print(_QUESTION, end="", file=sys.stderr, flush=True)
        answer = await _read_line()
    word = answer.lower().rstrip(".!").replace(",", "")
    if word in _YES:
        return Decision(decision="approve", round=plan.round)
    return Decision(decision="reject", feedback="" if word in _NO else answer, round=plan.round)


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
