"""Streams a run as both of OpenAI's APIs do, and encodes it as a chat completion.

The run's answer is the content, and all before that is reasoning.
"""

import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from app.adapters.http.chat import schemas
from app.adapters.http.chat.schemas import (
    ChatChunk,
    ChatChunkChoice,
    ChatDelta,
    ChatError,
    ChatRequest,
    ChatRun,
    FinishReason,
)
from app.adapters.http.streaming import PLAN_OPENINGS, RunFailed, RunFollower, pending_as_question
from app.auth.caller import Caller
from app.errors import BadRequest, GatewayError, UpstreamError, public_error
from app.runs.requests import PendingDecision, RunRequest, team_named
from app.services import Services
from muster import sse
from muster.context import truncate
from muster.run import events
from muster.run.events import Said
from muster.run.views import Pending, RunView, Tokens
from muster.validation import validated

_TASK_SHOWN = 200
_COMMITTING_BYTES = 160
"""A leader that has written this much prose is answering. Less may be a remark before it hands out tasks."""


class ReplyChunk(NamedTuple):
    kind: Literal["reasoning", "content"]
    text: str


class AnswerInterrupted(UpstreamError):
    phrase = "answer broke off"

    def __init__(self, run_id: str) -> None:
        super().__init__(
            f"What has been sent is not the answer of run {run_id}: its leader broke off, or did something else after "
            "all. Ask again, or turn the team's stream_answer off."
        )


async def start_reply(services: Services, caller: Caller, request: ChatRequest, **fields: Any) -> "ReplyStream":
    """Start a run or, where the last message answers a run's question, go on with that one.

    `fields` are more of the run's request.
    """
    asked, runs = request.run_request(**fields), services.runs
    team = team_named(services.settings.teams, request.model)
    streams = request.stream and team.stream_answer
    if waiting := await _asking(services, caller, asked, team.name):
        if any(part.type != "text" for part in request.messages[-1].content):
            raise BadRequest("The team has asked a question, and its answer can only be text. Leave the files out.")
        run_id, entry = waiting
        answer = validated(PendingDecision, {"answer": asked.message}, BadRequest)
        await services.human_input.decide(caller, run_id, entry.id, answer)
        return ReplyStream(RunFollower(runs, caller, run_id, [entry.id]), streams)
    asked.files, left_out = await request.stored_files(services.files, caller.id)
    asked.warnings.extend(left_out)
    return ReplyStream(RunFollower(runs, caller, (await runs.start(caller, asked, may_be_retry=True)).run_id), streams)


async def _asking(services: Services, caller: Caller, asked: RunRequest, team: str) -> tuple[str, Pending] | None:
    """A chat has no id, so its run is known by what was said: the run's own messages, and then its question."""
    history = asked.history
    if asked.continues:
        entry = question_of(await services.runs.get(caller, asked.continues))
        return (asked.continues, entry) if entry else None
    if not (history and history[-1].role == "assistant"):
        return None
    for listed, started in await services.human_input.questions_to(caller):
        opening = [*_without_system(started.history), Said(role="user", content=started.message)]
        is_of_chat = started.team == team and _without_system(history)[: len(opening)] == opening
        if is_of_chat and history[-1].content.strip().endswith(pending_as_question(listed)):
            return listed.run_id, listed
    return None


def _without_system(history: list[Said]) -> list[Said]:
    """A client may write its system message anew for each request, with the time in it."""
    return [said for said in history if said.role != "system"]


def question_of(run: RunView) -> Pending | None:
    return next((entry for entry in run.pending if entry.question), None)


def is_cut_off(run: RunView) -> bool:
    return any(turn.truncated and turn.text.strip() in str(run.final) for turn in run.turns)


@dataclass
class _Draft:
    """The leader's latest reply, and how much of it has been sent as the answer."""

    turn: events.TurnStarted | None = None
    text: str = ""
    sent: str = ""

    def on_event(self, news: Iterable[events.LogEvent]) -> bool:
        """Return whether what has been sent can still be the start of the answer."""
        for event in news:
            if isinstance(event, events.TurnStarted) and event.leads:
                self.turn = event
            if not (self.turn and isinstance(event, events.TurnEvent) and event.turn_id == self.turn.turn_id):
                continue
            if isinstance(event, events.TurnDelta):
                self.text = (self.text + event.text).lstrip()
            elif not isinstance(event, events.TurnFinished) or event.dispatches:
                self.text = ""
                if self.sent:
                    return False
        return True

    def take(self) -> str:
        """Return what can be sent now. Space at the end waits, as the answer has none."""
        is_last_call = self.turn is not None and self.turn.stop_reason is not None
        is_committed = self.sent or is_last_call or len(self.text.encode()) >= _COMMITTING_BYTES
        if not is_committed or self.text.startswith(PLAN_OPENINGS):
            return ""
        new, self.sent = self.text.rstrip()[len(self.sent) :], self.text.rstrip()
        return new


@dataclass
class ReplyStream:
    follower: RunFollower
    streams_answer: bool
    _leading: set[str] = field(default_factory=set)
    _draft: _Draft = field(default_factory=_Draft)

    async def pieces(self) -> AsyncGenerator[ReplyChunk]:
        """An empty piece is a heartbeat. Raises `GatewayError` where the run gives neither an answer nor a question."""
        follower, draft = self.follower, self._draft
        patience, told_at, has_asked = follower.runs.limits.heartbeat_seconds, time.monotonic(), False
        skipped = () if self.streams_answer else {"turn.delta"}
        async with aclosing(follower.batches(skipped, until_waiting=False)) as batches:
            async for past, news in batches:
                for event in (*past, *news):
                    if isinstance(event, events.RunStarted):
                        self.streams_answer &= event.stream_answer
                    elif isinstance(event, events.TurnStarted) and event.leads:
                        self._leading.add(event.turn_id)
                    has_asked |= isinstance(event, events.InputRequested) and bool(event.question)
                if self.streams_answer and not draft.on_event(news) and not follower.outcome:
                    raise AnswerInterrupted(follower.run_id)
                reasoning = "" if draft.sent else "".join(f"{line}\n\n" for line in map(self._line, news) if line)
                pieces = [
                    ReplyChunk("reasoning", reasoning),
                    ReplyChunk("content", "" if follower.outcome else draft.take()),
                ]
                is_due = time.monotonic() - told_at >= patience
                for piece in [each for each in pieces if each.text] or ([pieces[bool(draft.sent)]] if is_due else []):
                    told_at = time.monotonic()
                    yield piece
                if has_asked and not follower.outcome and (news or not follower.answered):
                    run, has_asked = await follower.runs.get(follower.caller, follower.run_id), False
                    if question_of(run):
                        follower.outcome = run
                        break
        content = self.reply()[1]
        if not content.lstrip().startswith(draft.sent):
            raise AnswerInterrupted(follower.run_id)
        yield ReplyChunk("content", content.lstrip()[len(draft.sent) :] if draft.sent else content)

    async def reasoning(self) -> str:
        """Return all of it, once there is a `reply`."""
        return "".join([piece.text async for piece in self.pieces() if piece.kind == "reasoning"])

    def reply(self) -> tuple[RunView, str, Tokens]:
        """Return the run, its answer or its question, and its tokens. Those are told once, with the answer."""
        if (run := self.follower.outcome) is None:
            raise GatewayError(f"Run {self.follower.run_id} has not ended.")
        if question := question_of(run):
            return run, pending_as_question(question), Tokens()
        if run.final is None:
            raise RunFailed(run)
        return run, run.final, run.usage.total

    def _line(self, event: events.LogEvent) -> str | None:
        run_id = self.follower.run_id
        match event:
            case events.TurnStarted(resumed=True):
                return None
            case events.TurnStarted(leads=True):
                return f"[{event.agent}] ..."
            case events.TurnStarted():
                return f"[{event.agent}] <- {truncate(' '.join(event.message.split()), _TASK_SHOWN)}"
            case events.ToolStarted():
                return f"[{event.agent}] {event.tool}(...)"
            case events.TurnFinished() if event.turn_id not in self._leading:
                return f"[{event.agent}] {event.text}"
            case events.TurnFailed():
                return f"[{event.agent}] failed: {event.detail}"
            case events.PlanProposed(waiting=True):
                return f"The plan of run {run_id} waits for approval: decide on it in the console."
            case events.InputRequested(kind="tool"):
                route = f"/api/multi-agent/runs/{run_id}/pending/{event.id}"
                return f"[{event.agent}] {event.tool}(...) waits for approval: decide on it with POST {route}."
            case events.RunFinished():
                return "\n".join(f"Warning: {warning}" for warning in event.warnings)
        return None


class Completion:
    def __init__(self, reply_stream: ReplyStream, request: ChatRequest) -> None:
        self._reply_stream = reply_stream
        self._usage_apart = request.stream_options.include_usage
        self._heading: dict[str, Any] = {
            "id": f"chatcmpl-{reply_stream.follower.run_id}",
            "created": int(time.time()),
            "model": request.model,
        }

    async def whole(self) -> schemas.ChatCompletion:
        reasoning = await self._reply_stream.reasoning()
        run, content, usage = self._reply_stream.reply()
        reply = schemas.ChatReply(content=content, reasoning_content=reasoning)
        choices = [schemas.ChatChoice(message=reply, finish_reason=_finish_reason(run))]
        return schemas.ChatCompletion(**self._heading, choices=choices, usage=usage, muster=ChatRun.of(run))

    async def frames(self) -> AsyncGenerator[bytes]:
        """A heartbeat is an empty piece, as a comment would not get past a gateway that parses the stream."""
        yield self._chunk(ChatDelta(role="assistant", content=""))
        try:
            async with aclosing(self._reply_stream.pieces()) as pieces:
                async for kind, text in pieces:
                    yield self._chunk(
                        ChatDelta(content=text) if kind == "content" else ChatDelta(reasoning_content=text)
                    )
            run, _, usage = self._reply_stream.reply()
        except Exception as error:
            yield sse.encode(None, ChatError.of(public_error(error)).model_dump())
            return
        yield self._chunk(
            ChatDelta(), _finish_reason(run), usage=None if self._usage_apart else usage, muster=ChatRun.of(run)
        )
        if self._usage_apart:
            yield self._chunk(None, usage=usage)
        yield b"data: [DONE]\n\n"

    def _chunk(self, delta: ChatDelta | None, finish_reason: FinishReason | None = None, **more: Any) -> bytes:
        choices = [] if delta is None else [ChatChunkChoice(delta=delta, finish_reason=finish_reason)]
        return sse.encode(None, ChatChunk(**self._heading, choices=choices, **more).model_dump())


def _finish_reason(run: RunView) -> FinishReason:
    return "length" if is_cut_off(run) else "stop"
