"""The chat-completions client: it sends a request, and reads the reply as it comes."""

import asyncio
import math
from dataclasses import dataclass

import orjson

from muster import sse, telemetry
from muster.deadline import Deadline, deadline_in
from muster.messages import Reply
from muster.models.chunks import ChunkReader
from muster.models.config import ModelConfig
from muster.models.failures import TransientError, refusal, timed_out, unreachable
from muster.models.http import HttpResponse, NetworkError, Transport, read_chunk, read_up_to
from muster.models.model import Listener, Request
from muster.models.pacing import ReadThrottle
from muster.models.request import request_body

_MAX_ERROR_BYTES = 64 * 1024
_LARGE_CHUNK_BYTES = 16 * 1024
_USAGE_WAIT_SECONDS = 2.0
"""How long a finished answer waits for the chunk that counts its tokens."""
_READS = ReadThrottle(per_second=2000)


@dataclass(frozen=True, slots=True)
class ChatCompletionsModel:
    """A `Model` on a server that speaks chat completions."""

    config: ModelConfig
    http: Transport

    def fingerprint(self, request: Request) -> object:
        return self.config.url, request_body(self.config, request)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        body = orjson.dumps(request_body(self.config, request))
        call = _Call(self.http, self.config, body, listener)
        try:
            return await call.attempt(ChunkReader(self.config, len(body), request.thinking_tags()))
        except TransientError as error:
            error.retry_now &= not call.heard
            raise


class _Call:
    """One request and its reply."""

    def __init__(self, http: Transport, model: ModelConfig, body: bytes, listener: Listener) -> None:
        self._http = http
        self._model = model
        self._key = model.key()
        self._body = body
        self._listener = listener
        self._accepted = False
        self.heard = False

    async def attempt(self, builder: ChunkReader) -> Reply:
        model = self._model
        abandoned = False
        try:
            # One deadline that only tokens move: a read timeout would be reset by a queued provider's keep-alives.
            async with deadline_in(model.timeout) as deadline:
                await self._exchange(builder, deadline)
        except asyncio.CancelledError:
            abandoned = True
            raise
        except NetworkError as error:
            # Once accepted, the finish reason decides whether the answer is whole.
            if not self._accepted:
                raise unreachable(model, error) from None
        except TimeoutError:
            abandoned = True
            if not builder.finish_reason:
                raise timed_out(model) from None
        except sse.FrameTooLarge:
            raise builder.too_long() from None
        finally:
            # A provider that we stop waiting for may well charge for the prompt.
            if self._accepted or abandoned:
                self._listener.spent(usage := builder.usage())
        reply = builder.reply(usage)
        self._tell(*builder.take_new_text(last=True))
        return reply

    async def _exchange(self, builder: ChunkReader, deadline: Deadline) -> None:
        headers = {"content-type": "application/json", **telemetry.trace_headers()}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
        headers |= self._model.extra_headers()
        async with self._http.request("POST", self._model.address("chat/completions"), headers, self._body) as response:
            if response.status >= 300:
                body = await read_up_to(response, _MAX_ERROR_BYTES)
                raise refusal(self._model, response.status, response.headers, body)
            if "text/event-stream" in response.headers.get("content-type", ""):
                await self._accept()
                await self._read_stream(response, builder, deadline)
                return
            body = await read_up_to(response, self._model.max_reply_bytes)
        if len(body) > self._model.max_reply_bytes:
            raise builder.too_long()
        builder.add(body, whole=True)
        deadline.set(math.inf)
        await self._accept()

    async def _read_stream(self, response: HttpResponse, builder: ChunkReader, deadline: Deadline) -> None:
        frames = sse.FrameReader(self._model.max_reply_bytes)
        ended = False
        while chunk := await read_chunk(response):
            size = builder.size
            try:
                done = _assemble(frames.feed(chunk), builder)
            finally:
                self._tell(*builder.take_new_text())
            if done:
                # Reading on to the body's end lets the connection be used again.
                deadline.set(0.1)
                await read_up_to(response, _LARGE_CHUNK_BYTES)
                return
            if builder.finish_reason and not ended:
                ended = True
                deadline.set(_USAGE_WAIT_SECONDS)
            elif builder.size > size:
                deadline.set(self._model.timeout)
            if len(chunk) > _LARGE_CHUNK_BYTES:
                # A compressed body can give a thousand such chunks without one wait for the network.
                await asyncio.sleep(0)
            elif not ended and (seconds := _READS.next_pause()):
                await asyncio.sleep(seconds)
        _assemble([frames.rest()] if frames.rest().rstrip().endswith(b"}") else [], builder)

    async def _accept(self) -> None:
        self._accepted = True
        await self._listener.accepted()

    def _tell(self, text: str, thinking: str) -> None:
        if text or thinking:
            self.heard = True
            self._listener.wrote(text, thinking)


def _assemble(frames: list[bytes], builder: ChunkReader) -> bool:
    """Add frames to the reply. True once the provider says that it is done."""
    for frame in frames:
        if frame[:7] == b"data: {" and b"\n" not in frame:  # Nearly every frame is so, and needs no parsing.
            builder.add(frame[6:])
        elif (event := sse.parse(frame)) and (data := event.data.strip()):
            if data == b"[DONE]":
                return True
            builder.add(data)
    return False
