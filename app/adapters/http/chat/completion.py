"""Tells a run as a chat completion: its answer as the content, and all before that as reasoning."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from app.adapters.http.chat import answers
from app.adapters.http.chat.answers import ChatChunk, ChatChunkChoice, ChatDelta, ChatError, ChatRun, FinishReason
from app.adapters.http.chat.request import ChatRequest
from app.auth.caller import Caller
from app.errors import GatewayError, presentable
from app.runs.service import Runs
from app.runs.views import http_status
from muster import sse
from muster.context import truncate
from muster.run import events
from muster.run.views import RunView

_TASK_SHOWN = 200


class RunFailed(GatewayError):
    def __init__(self, run: RunView) -> None:
        super().__init__(f"Run {run.run_id} gave no answer: {run.detail}", phrase=run.error)
        self.status = http_status(run)


class Completion:
    def __init__(self, runs: Runs, caller: Caller, run_id: str, request: ChatRequest) -> None:
        self._runs = runs
        self._caller = caller
        self._run_id = run_id
        self._usage_apart = request.stream_options.include_usage
        self._heading: dict[str, Any] = {
            "id": f"chatcmpl-{run_id}",
            "created": int(time.time()),
            "model": request.model,
        }
        self._finished: RunView | None = None

    @asynccontextmanager
    async def attended(self) -> AsyncIterator[None]:
        """Leaving this cancels a run that has not finished: its client cannot come back for it."""
        try:
            yield
        finally:
            if not self._finished:
                with suppress(GatewayError):
                    await self._runs.cancel(self._caller, self._run_id)

    async def whole(self) -> answers.ChatCompletion:
        reasoning = "".join([text async for text in self._progress()])
        run = self._answered()
        reply = answers.ChatReply(content=str(run.final), reasoning_content=reasoning)
        choices = [answers.ChatChoice(message=reply, finish_reason=_finish_reason(run))]
        return answers.ChatCompletion(**self._heading, choices=choices, usage=run.usage.total, muster=ChatRun.of(run))

    async def frames(self) -> AsyncGenerator[bytes]:
        """The answer comes at the end, whole: only then is it known to be the answer, and no failure."""
        yield self._chunk(ChatDelta(role="assistant", content=""))
        try:
            async with aclosing(self._progress()) as progress:
                async for text in progress:
                    yield self._chunk(ChatDelta(reasoning_content=text))
            run = self._answered()
        except Exception as error:
            yield sse.encode(None, ChatError.of(presentable(error)).model_dump())
            return
        yield self._chunk(ChatDelta(content=run.final))
        usage = run.usage.total
        yield self._chunk(
            ChatDelta(), _finish_reason(run), usage=None if self._usage_apart else usage, muster=ChatRun.of(run)
        )
        if self._usage_apart:
            yield self._chunk(None, usage=usage)
        yield b"data: [DONE]\n\n"

    async def _progress(self) -> AsyncGenerator[str]:
        """An empty piece is a heartbeat. A comment would not get past a gateway that parses the stream."""
        patience, told_at = self._runs.limits.heartbeat_seconds, time.monotonic()
        leading: set[str] = set()
        async with aclosing(self._runs.events(self._caller, self._run_id, skipped={"turn.delta"})) as batches:
            async for news in batches:
                leading |= {each.turn_id for each in news if isinstance(each, events.TurnStarted) and each.leads}
                if news and isinstance(news[-1], events.RunFinished):
                    self._finished = news[-1]
                text = "".join(f"{line}\n\n" for event in news if (line := self._line(event, leading)))
                if text or time.monotonic() - told_at >= patience:
                    told_at = time.monotonic()
                    yield text

    def _line(self, event: events.LogEvent, leading: set[str]) -> str | None:
        match event:
            case events.TurnStarted(leads=True):
                return f"[{event.agent}] ..."
            case events.TurnStarted():
                return f"[{event.agent}] <- {truncate(' '.join(event.message.split()), _TASK_SHOWN)}"
            case events.ToolStarted():
                return f"[{event.agent}] {event.tool}(...)"
            case events.TurnFinished() if event.turn_id not in leading:
                return f"[{event.agent}] {event.text}"
            case events.TurnFailed():
                return f"[{event.agent}] failed: {event.detail}"
            case events.PlanProposed(waiting=True):
                return f"The plan of run {self._run_id} waits for approval: decide on it in the console."
            case events.RunFinished():
                return "\n".join(f"Warning: {warning}" for warning in event.warnings)
        return None

    def _answered(self) -> RunView:
        if self._finished is None:
            raise GatewayError(f"Run {self._run_id} was deleted before it could be read.")
        if self._finished.final is None:
            raise RunFailed(self._finished)
        return self._finished

    def _chunk(self, delta: ChatDelta | None, finish_reason: FinishReason | None = None, **more: Any) -> bytes:
        choices = [] if delta is None else [ChatChunkChoice(delta=delta, finish_reason=finish_reason)]
        return sse.encode(None, ChatChunk(**self._heading, choices=choices, **more).model_dump())


def _finish_reason(run: RunView) -> FinishReason:
    return "length" if any(turn.truncated and turn.text.strip() in str(run.final) for turn in run.turns) else "stop"
