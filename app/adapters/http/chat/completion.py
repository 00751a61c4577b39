"""A run as a chat completion."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from app.adapters.http.chat import answers
from app.adapters.http.chat.answers import ChatChunk, ChatChunkChoice, ChatDelta, ChatError, ChatRun, FinishReason
from app.adapters.http.chat.request import ChatRequest
from app.adapters.http.chat.telling import ReplyStream, is_cut_off
from app.errors import public_error
from muster import sse
from muster.run.views import RunView


class Completion:
    def __init__(self, reply_stream: ReplyStream, request: ChatRequest) -> None:
        self._reply_stream = reply_stream
        self._usage_apart = request.stream_options.include_usage
        self._heading: dict[str, Any] = {
            "id": f"chatcmpl-{reply_stream.follower.run_id}",
            "created": int(time.time()),
            "model": request.model,
        }

    async def whole(self) -> answers.ChatCompletion:
        reasoning = await self._reply_stream.reasoning()
        run, content, usage = self._reply_stream.reply()
        reply = answers.ChatReply(content=content, reasoning_content=reasoning)
        choices = [answers.ChatChoice(message=reply, finish_reason=_finish_reason(run))]
        return answers.ChatCompletion(**self._heading, choices=choices, usage=usage, muster=ChatRun.of(run))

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
