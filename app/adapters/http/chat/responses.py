"""A run as a response of OpenAI's Responses API, in that SDK's types. The routes import this when first called."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import count
from typing import Any

from openai import BaseModel
from openai.types import responses as api
from openai.types.responses.response_reasoning_item import Summary
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails

from app.adapters.http.chat.reply import ReplyStream, is_cut_off
from app.adapters.http.chat.responses_request import ResponseId
from app.adapters.http.chat.schemas import ChatError, ChatRun
from app.adapters.http.streaming import RunFailed, pending_as_question
from app.errors import GatewayError, public_error
from muster import sse
from muster.run.views import UNFINISHED, RunView, Status


def response_of(
    response: ResponseId, model: str, run: RunView, reasoning: str = "", error: GatewayError | None = None
) -> dict[str, Any]:
    """Return the response as it stands. Tokens are told once, with the run's end."""
    question = None if error else response.question_in(run)
    text = pending_as_question(question) if question else None if error else run.final
    told: dict[str, Any] = {"status": "completed"}
    if error or (run.status is Status.FAILED and not question):
        told = {
            "status": "failed",
            "error": api.ResponseError(code="server_error", message=str(error or RunFailed(run))),
        }
    elif text is None:
        told = {"status": "in_progress" if run.status in UNFINISHED else "cancelled"}
    elif not question and is_cut_off(run):
        told = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if run.ended_at and not question:
        cached = sum(turn.usage.cached_tokens for turn in run.turns)
        written = sum(turn.usage.cache_write_tokens for turn in run.turns)
        told["usage"] = api.ResponseUsage(
            input_tokens=run.usage.total.prompt_tokens,
            input_tokens_details=InputTokensDetails(cached_tokens=cached, cache_write_tokens=written),
            output_tokens=run.usage.total.completion_tokens,
            output_tokens_details=OutputTokensDetails(reasoning_tokens=0),
            total_tokens=run.usage.total.total_tokens,
        )
    output: list[api.ResponseOutputItem] = [_reasoning(response, reasoning)] if reasoning else []
    output += [] if text is None else [_message(response, text)]
    whole = api.Response(
        id=response.as_id(),
        object="response",
        created_at=int(run.created_at.timestamp()),
        model=model,
        output=output,
        metadata=run.metadata,
        parallel_tool_calls=False,
        tool_choice="auto",
        tools=[],
        **told,
    )
    return _as_json(whole) | {"created_at": int(whole.created_at), "muster": ChatRun.of(run).model_dump(mode="json")}


async def frames(response: ResponseId, model: str, run: RunView, reply_stream: ReplyStream) -> AsyncGenerator[bytes]:
    """Give the events of a response whose run stands as `run` does."""
    stream = _Stream(response)
    opening: dict[str, Any] = response_of(response, model, run) | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "error": None,
    }
    yield stream.about("response.created", opening) + stream.about("response.in_progress", opening)
    try:
        async with aclosing(reply_stream.pieces()) as pieces:
            async for kind, text in pieces:
                yield b"".join(map(stream.frame, stream.write(text) if kind == "content" else stream.think(text)))
        whole = response_of(response, model, reply_stream.reply()[0], stream.reasoning)
    except Exception as raised:
        problem = ChatError.of(error := public_error(raised)).error
        failure = api.ResponseErrorEvent(type="error", code=problem.code, message=problem.message, sequence_number=0)
        # OpenAI's servers give the fields twice, and some clients read only the inner ones.
        yield stream.frame(failure, error=problem.model_dump())
        run = reply_stream.follower.outcome or run
        yield stream.about("response.failed", response_of(response, model, run, stream.reasoning, error))
        return
    yield b"".join(map(stream.frame, stream.end())) + stream.about(f"response.{whole['status']}", whole)


class _Stream:
    """A response has at most two items: the team's work as reasoning, and then the message."""

    def __init__(self, response: ResponseId) -> None:
        self._response, self._numbers = response, count()
        self._thoughts: list[str] = []
        self._texts: list[str] = []
        self._of_summary: dict[str, Any] = {"item_id": response.as_id("rs"), "output_index": 0, "summary_index": 0}
        self._of_summary["sequence_number"] = 0

    @property
    def reasoning(self) -> str:
        return "".join(self._thoughts)

    @property
    def _of_text(self) -> dict[str, Any]:
        place = {"output_index": int(bool(self._thoughts)), "content_index": 0, "sequence_number": 0}
        return place | {"item_id": self._response.as_id("msg")}

    def frame(self, event: BaseModel, **more: Any) -> bytes:
        data = _as_json(event) | more | {"sequence_number": next(self._numbers)}
        return sse.encode(str(data["type"]), data)

    def about(self, kind: str, response: dict[str, Any]) -> bytes:
        return sse.encode(kind, {"type": kind, "sequence_number": next(self._numbers), "response": response})

    def think(self, text: str) -> Iterator[BaseModel]:
        if not self._thoughts:
            yield _added(_reasoning(self._response, None), 0)
            part: Any = {"type": "summary_text", "text": ""}
            yield api.ResponseReasoningSummaryPartAddedEvent(
                type="response.reasoning_summary_part.added", part=part, **self._of_summary
            )
        self._thoughts.append(text)
        yield api.ResponseReasoningSummaryTextDeltaEvent(
            type="response.reasoning_summary_text.delta", delta=text, **self._of_summary
        )

    def write(self, text: str) -> Iterator[BaseModel]:
        if not self._texts:
            yield from self._end_reasoning() if self._thoughts else ()
            yield _added(_message(self._response, None), self._of_text["output_index"])
            yield api.ResponseContentPartAddedEvent(type="response.content_part.added", part=_text(""), **self._of_text)
        self._texts.append(text)
        yield api.ResponseTextDeltaEvent(type="response.output_text.delta", delta=text, logprobs=[], **self._of_text)

    def end(self) -> Iterator[BaseModel]:
        text = "".join(self._texts)
        yield api.ResponseTextDoneEvent(type="response.output_text.done", text=text, logprobs=[], **self._of_text)
        yield api.ResponseContentPartDoneEvent(type="response.content_part.done", part=_text(text), **self._of_text)
        yield _done(_message(self._response, text), self._of_text["output_index"])

    def _end_reasoning(self) -> Iterator[BaseModel]:
        yield api.ResponseReasoningSummaryTextDoneEvent(
            type="response.reasoning_summary_text.done", text=self.reasoning, **self._of_summary
        )
        part: Any = {"type": "summary_text", "text": self.reasoning}
        yield api.ResponseReasoningSummaryPartDoneEvent(
            type="response.reasoning_summary_part.done", part=part, **self._of_summary
        )
        yield _done(_reasoning(self._response, self.reasoning), 0)


def _reasoning(response: ResponseId, text: str | None) -> api.ResponseReasoningItem:
    summary = [] if text is None else [Summary(type="summary_text", text=text)]
    return api.ResponseReasoningItem(id=response.as_id("rs"), type="reasoning", summary=summary)


def _message(response: ResponseId, text: str | None) -> api.ResponseOutputMessage:
    return api.ResponseOutputMessage(
        id=response.as_id("msg"),
        type="message",
        role="assistant",
        status="in_progress" if text is None else "completed",
        content=[] if text is None else [_text(text)],
    )


def _text(text: str) -> api.ResponseOutputText:
    return api.ResponseOutputText(type="output_text", text=text, annotations=[])


def _added(item: api.ResponseOutputItem, index: int) -> BaseModel:
    kind: Any = "response.output_item.added"
    return api.ResponseOutputItemAddedEvent(type=kind, item=item, output_index=index, sequence_number=0)


def _done(item: api.ResponseOutputItem, index: int) -> BaseModel:
    kind: Any = "response.output_item.done"
    return api.ResponseOutputItemDoneEvent(type=kind, item=item, output_index=index, sequence_number=0)


def _as_json(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)
