"""What the protocols share: following a run from where a request has taken it up, to its end or its next wait."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

from starlette.types import Receive, Scope, Send

from app.adapters.http.streaming import FrameStream
from app.auth.caller import Caller
from app.errors import GatewayError
from app.runs.service import RunService
from app.runs.views import http_status
from muster.plain_json import as_json
from muster.run import events
from muster.run.state import plan_id
from muster.run.views import Pending, RunView

PLAN_OPENINGS = ("{", "[", "<", "`")
"""A leader's text that begins so may be a plan, and is held back until it is known to be the answer."""


class RunFailed(GatewayError):
    def __init__(self, run: RunView) -> None:
        super().__init__(f"Run {run.run_id} gave no answer: {run.detail}", phrase=run.error)
        self.status = http_status(run)


@dataclass
class RunFollower:
    """One request's part of a run."""

    runs: RunService
    caller: Caller
    run_id: str
    answered: Collection[str] = ()
    """The entries that this request has decided. What came before the first of those decisions has been told."""
    outcome: RunView | None = field(default=None, init=False)
    """The run, once it has ended or waits for its client."""

    async def batches(
        self, skipped: Collection[str] = (), *, until_waiting: bool = True
    ) -> AsyncGenerator[tuple[list[events.LogEvent], list[events.LogEvent]]]:
        """Give batches of events from the run's start, each split into those told before and the news."""
        is_past = bool(self.answered)
        async with aclosing(
            self.runs.events(self.caller, self.run_id, skipped, until_waiting=until_waiting)
        ) as batches:
            async for batch in batches:
                starts = (at for at, event in enumerate(batch) if self._is_where_it_goes_on(event))
                at = next(starts, len(batch)) if is_past else 0
                is_past = is_past and at == len(batch)
                if batch and isinstance(batch[-1], events.RunFinished):
                    self.outcome = batch[-1]
                yield batch[:at], batch[at:]
        self.outcome = self.outcome or await self.runs.get(self.caller, self.run_id)

    @asynccontextmanager
    async def cancel_on_disconnect(self) -> AsyncIterator[None]:
        """Leaving this cancels a run that has no `outcome`, as its client cannot come back for it."""
        try:
            yield
        finally:
            if not self.outcome:
                with suppress(GatewayError):
                    await self.runs.cancel(self.caller, self.run_id)

    def _is_where_it_goes_on(self, event: events.LogEvent) -> bool:
        if isinstance(event, events.PlanDecided):
            return plan_id(event.round) in self.answered
        return isinstance(event, events.RunFinished) or (
            isinstance(event, events.InputReceived) and event.id in self.answered
        )


class CancelOnDisconnectStream(FrameStream):
    """A client that leaves it cancels the run."""

    def __init__(self, follower: RunFollower, frames: AsyncGenerator[bytes]) -> None:
        self._follower = follower
        super().__init__(frames, follower.runs.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._follower.cancel_on_disconnect():
            await super().__call__(scope, receive, send)


def pending_as_question(entry: Pending) -> str:
    """Put what waits for a person as a question."""
    if entry.kind == "question":
        return "\n".join([str(entry.question), *(f"- {option}" for option in entry.options)]).strip()
    if entry.kind == "plan":
        return "\n".join(["Run this plan?", *(f"- {task.agent}: {task.task}" for task in entry.dispatches)])
    call = f"{entry.tool} with {as_json(entry.arguments).decode()}"
    return f"May {entry.agent} call {call}?" if entry.kind == "tool" else f"{entry.agent} needs the result of {call}."
