"""Tells a run as a chat completion: its answer as the content, and all before that as reasoning."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from app.adapters.http.chat import answers
from app.adapters.http.chat.answers import ChatChunk, ChatChunkChoice, ChatDelta, ChatError, ChatRun, FinishReason
from app.adapters.http.chat.request import ChatRequest
from app.auth.caller import Caller
from app.errors import BadRequest, GatewayError, presentable
from app.runs.requests import PendingDecision, RunRequest, team_named
from app.runs.service import Runs
from app.runs.views import RunPending, http_status
from app.services import Services
from muster import sse
from muster.context import truncate
from muster.run import events
from muster.run.events import Said
from muster.run.views import Pending, RunView, Tokens
from muster.validation import validated

_TASK_SHOWN = 200


class RunFailed(GatewayError):
    def __init__(self, run: RunView) -> None:
        super().__init__(f"Run {run.run_id} gave no answer: {run.detail}", phrase=run.error)
        self.status = http_status(run)


async def begin(services: Services, caller: Caller, request: ChatRequest) -> "Completion":
    """Start a run or, where the last message answers a run's question, go on with that one."""
    asked = request.run_request()
    if waiting := await _asking(services, caller, asked):
        if any(part.type != "text" for part in request.messages[-1].content):
            raise BadRequest("The team has asked a question, and its answer can only be text. Leave the files out.")
        answer = validated(PendingDecision, {"answer": asked.message}, BadRequest)
        await services.people.decide(caller, waiting.run_id, waiting.id, answer)
        return Completion(services.runs, caller, waiting.run_id, request, answered=waiting.id)
    asked.files, left_out = await request.stored_files(services.files, caller.id)
    asked.warnings.extend(left_out)
    return Completion(services.runs, caller, (await services.runs.start(caller, asked)).run_id, request)


async def _asking(services: Services, caller: Caller, asked: RunRequest) -> RunPending | None:
    """A chat has no id, so its run is known by what was said: the run's own messages, and then its question."""
    team, history = team_named(services.settings.teams, str(asked.team)), asked.history
    if not (team.ask_user and history and history[-1].role == "assistant"):
        return None
    for entry, started in await services.people.questions_to(caller):
        opening = [*_without_system(started.history), Said(role="user", content=started.message)]
        is_of_chat = started.team == team.name and _without_system(history)[: len(opening)] == opening
        if is_of_chat and history[-1].content.strip().endswith(_as_content(entry)):
            return entry
    return None


def _without_system(history: list[Said]) -> list[Said]:
    """A client may write its system message anew for each request, with the time in it."""
    return [said for said in history if said.role != "system"]


def _as_content(question: Pending) -> str:
    return "\n".join([str(question.question), *(f"- {option}" for option in question.options)]).strip()


class Completion:
    """`answered` is the question that this request has answered. What came before that has been told already."""

    def __init__(
        self, runs: Runs, caller: Caller, run_id: str, request: ChatRequest, answered: str | None = None
    ) -> None:
        self._answered_id = answered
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
        """The run, once it has ended or has a question."""

    @asynccontextmanager
    async def attended(self) -> AsyncIterator[None]:
        """Leaving this cancels a run that has given no answer and no question: its client cannot come back for it."""
        try:
            yield
        finally:
            if not self._finished:
                with suppress(GatewayError):
                    await self._runs.cancel(self._caller, self._run_id)

    async def whole(self) -> answers.ChatCompletion:
        reasoning = "".join([text async for text in self._progress()])
        run, content, usage = self._reply()
        reply = answers.ChatReply(content=content, reasoning_content=reasoning)
        choices = [answers.ChatChoice(message=reply, finish_reason=_finish_reason(run))]
        return answers.ChatCompletion(**self._heading, choices=choices, usage=usage, muster=ChatRun.of(run))

    async def frames(self) -> AsyncGenerator[bytes]:
        """The answer comes at the end, whole: only then is it known to be the answer, and no failure."""
        yield self._chunk(ChatDelta(role="assistant", content=""))
        try:
            async with aclosing(self._progress()) as progress:
                async for text in progress:
                    yield self._chunk(ChatDelta(reasoning_content=text))
            run, content, usage = self._reply()
        except Exception as error:
            yield sse.encode(None, ChatError.of(presentable(error)).model_dump())
            return
        yield self._chunk(ChatDelta(content=content))
        yield self._chunk(
            ChatDelta(), _finish_reason(run), usage=None if self._usage_apart else usage, muster=ChatRun.of(run)
        )
        if self._usage_apart:
            yield self._chunk(None, usage=usage)
        yield b"data: [DONE]\n\n"

    async def _progress(self) -> AsyncGenerator[str]:
        """An empty piece is a heartbeat. A comment would not get past a gateway that parses the stream."""
        patience, told_at = self._runs.limits.heartbeat_seconds, time.monotonic()
        leading, has_asked = set[str](), False
        async with aclosing(self._runs.events(self._caller, self._run_id, skipped={"turn.delta"})) as batches:
            async for news in batches:
                leading |= {each.turn_id for each in news if isinstance(each, events.TurnStarted) and each.leads}
                if news and isinstance(news[-1], events.RunFinished):
                    self._finished = news[-1]
                lines = [self._line(event, leading) for event in self._untold(news)]
                text = "".join(f"{line}\n\n" for line in lines if line)
                if text or time.monotonic() - told_at >= patience:
                    told_at = time.monotonic()
                    yield text
                has_asked |= any(isinstance(each, events.InputRequested) and each.question for each in news)
                if has_asked and not (self._answered_id or self._finished):
                    run, has_asked = await self._runs.get(self._caller, self._run_id), False
                    if any(entry.question for entry in run.pending):
                        self._finished = run
                        return

    def _untold(self, news: list[events.LogEvent]) -> Iterator[events.LogEvent]:
        for event in news:
            if not self._answered_id:
                yield event
            elif isinstance(event, events.InputReceived) and event.id == self._answered_id:
                self._answered_id = None

    def _line(self, event: events.LogEvent, leading: set[str]) -> str | None:
        match event:
            case events.TurnStarted(resumed=True):
                return None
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
            case events.InputRequested(kind="tool"):
                route = f"/api/multi-agent/runs/{self._run_id}/pending/{event.id}"
                return f"[{event.agent}] {event.tool}(...) waits for approval: decide on it with POST {route}."
            case events.RunFinished():
                return "\n".join(f"Warning: {warning}" for warning in event.warnings)
        return None

    def _reply(self) -> tuple[RunView, str, Tokens]:
        """Return the run, its answer or its question, and its tokens. Those are told once, with the answer."""
        if (run := self._finished) is None:
            raise GatewayError(f"Run {self._run_id} was deleted before it could be read.")
        if question := next((entry for entry in run.pending if entry.question), None):
            return run, _as_content(question), Tokens()
        if run.final is None:
            raise RunFailed(run)
        return run, run.final, run.usage.total

    def _chunk(self, delta: ChatDelta | None, finish_reason: FinishReason | None = None, **more: Any) -> bytes:
        choices = [] if delta is None else [ChatChunkChoice(delta=delta, finish_reason=finish_reason)]
        return sse.encode(None, ChatChunk(**self._heading, choices=choices, **more).model_dump())


def _finish_reason(run: RunView) -> FinishReason:
    return "length" if any(turn.truncated and turn.text.strip() in str(run.final) for turn in run.turns) else "stop"
